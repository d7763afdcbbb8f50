"""`kasr init`."""

import os
import re
import shlex
import textwrap
from pathlib import Path

import click

from kasr import registry
from kasr.errors import UsageError
from kasr.io import console

FROM_SCRATCH_HOURS = 10


@click.command()
@click.argument("data")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="RECIPE",
    help="[default: <DATA's name>.yaml]",
)
@click.option("--pretrained", is_flag=True, help="Fine-tune published weights, which training will download.")
def init(data: str, out: Path | None, pretrained: bool) -> None:
    """Write a recipe sized to your data.

    DATA is a manifest, a corpus folder or CORPUS:SPLIT. The recipe trains unedited.
    """
    from kasr.data.sources import open_corpus, read_source
    from kasr.data.splits import measure
    from kasr.data.starter import Starter
    from kasr.io import storage

    name = Path(Path(data).resolve().name.removesuffix(".gz")).stem
    out = out or Path(re.sub(r"[^\w.-]+", "_", name) + "-pretrained" * pretrained + ".yaml")
    if os.path.lexists(out):
        raise UsageError(f"{out} exists, and is left as it is. Give --out another name.")
    if not os.path.exists(data) and data in registry.names("corpora"):
        corpus = open_corpus(data)
        splits = [split for split in corpus.splits_in(corpus.home()) or corpus.splits if split.startswith("train")]
        data = f"{data}:{splits[0]}" if splits else data
    dataset = measure(read_source(data, "train"))
    starter = Starter(data, dataset, out.parent.resolve())
    offer = starter.best_offer()
    if pretrained and not offer:
        raise UsageError("--pretrained: no installed model offers weights to start from.")
    recipe = starter.recipe(offer if pretrained else None)
    advice = ""
    if offer and offer.recommended and not pretrained:
        advice = f"For far fewer errors on data like this, start from {offer.about}:\n"
        advice += f"  kasr init {shlex.quote(data)} --pretrained\n"
        recipe = textwrap.indent(advice, "# ") + "\n" + recipe
    storage.write_text(out, recipe)
    if marks := starter.about_marks():
        console.say(marks)
    if dataset.problems:
        console.warn(f"{len(dataset.problems):,} rows cannot be read. `kasr check {data}` lists them.")
    if offer and pretrained and not offer.recommended:
        console.warn(f"This data may not suit {offer.about}. init.from can name another model.")
    if starter.is_speech and not pretrained and dataset.hours < FROM_SCRATCH_HOURS and "name: word" not in recipe:
        console.warn(
            f"{dataset.hours:.2g} hours is little for learning an open vocabulary from scratch. Expect many errors."
        )
    click.echo(f"Wrote {out}\n{advice}Next: kasr train {shlex.quote(str(out))}")
