"""`kasr import`."""

import shlex
from pathlib import Path

import click


@click.command("import")
@click.argument("source")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="MODEL", help="A new folder.")
def import_model(source: str, overrides: tuple[str, ...], out: Path) -> None:
    """Turn another toolkit's model into a kasr model.

    Overrides supply what SOURCE does not record, as in text.alphabet=alphabet.txt.
    """
    from kasr.recipe.overrides import apply_overrides, parse_overrides
    from kasr.recipe.yaml12 import dump_line
    from kasr.tasks import model_folder

    model = model_folder.import_model(source, out, apply_overrides({}, parse_overrides(overrides)))
    click.echo(f"Wrote {out}: {model.bundle.plugin['name']}, {model.network.parameters:,} parameters.")
    click.echo(f"To fine-tune it, put this in a recipe:\n  init: {dump_line({'from': str(out)})}")
    for section in model_folder.SECTIONS:
        click.echo(f"  {section}: {dump_line(getattr(model.bundle, section))}")
    click.echo(f"Next: kasr transcribe {shlex.quote(str(out))} clip.wav")
