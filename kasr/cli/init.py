"""`kasr init`."""

import re
import shlex
from pathlib import Path

import click

from kasr import console
from kasr.errors import UsageError

FROM_SCRATCH_HOURS = 10


@click.command()
@click.argument("data")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="RECIPE",
    help="[default: <DATA's name>.yaml]",
)
def init(data: str, out: Path | None) -> None:
    """Write a recipe sized to your data.

    DATA is a manifest, a corpus folder or CORPUS:SPLIT. The recipe trains unedited.
    """
    from kasr import storage
    from kasr.data.sources import read_source
    from kasr.data.splits import measure
    from kasr.data.starter import starter_recipe

    out = out or Path(re.sub(r"[^\w.-]+", "_", Path(data).resolve().stem) + ".yaml")
    if out.exists():
        raise UsageError(f"{out} exists, and is left as it is. Give --out another name.")
    dataset = measure(read_source(data, "train"))
    recipe = starter_recipe(data, dataset, out.parent.resolve())
    storage.write_text(out, recipe)
    if dataset.problems:
        console.warn(f"{len(dataset.problems):,} rows cannot be read. `kasr check {data}` lists them.")
    if dataset.hours < FROM_SCRATCH_HOURS and "name: word" not in recipe:
        console.warn(
            f"{dataset.hours:.2g} hours is little for learning an open vocabulary from scratch. Expect many errors."
        )
    click.echo(f"Wrote {out}\nNext: kasr train {shlex.quote(str(out))}")
