"""`kasr export` and `kasr import`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

import kasr
from kasr import registry
from kasr.cli.decoding import decoding_flags
from kasr.io import console


def _format_flags() -> list[click.Option]:
    """Returns a flag for each installed exporter."""
    return [
        click.Option([f"--{name.replace('_', '-')}"], is_flag=True, help=f"Export as {name}.")
        for name in registry.names("exporters")
    ]


@click.command(params=_format_flags())
@click.argument("arguments", nargs=-1, metavar="[MODEL] [KEY=VALUE]...")
@click.option("--int8", is_flag=True, help="Store the weights in 8 bits.")
@click.option("--max-wer-increase", type=click.FloatRange(min=0), help="For int8, in points.  [default: 1]")
@click.option("--zip", is_flag=True, help="Also pack the folder as DIR.zip.")
@click.option("--data", multiple=True, metavar="DATA", help="Clips to verify on.  [default: the model's dev data]")
@click.option("--out", metavar="DIR", help="A folder or URL.  [default: RUN/exports/<format>[-int8]]")
@decoding_flags
def export(
    arguments: tuple[str, ...], data: tuple[str, ...], out: str | None, decode: dict[str, Any], **flags: Any
) -> None:
    """Convert a model for devices, and verify it.

    With no MODEL, the newest run under runs/ is taken. An export that disagrees with Keras is not kept.
    KEY=VALUE sets the keys of a recipe's export item, as in card.author=Ann or chunk_frames=8.
    """
    from kasr.exporting.card import summary
    from kasr.io.remote import is_url
    from kasr.recipe import parse_overrides
    from kasr.recipe.overrides import apply_overrides
    from kasr.runs.resolving import newest_run

    chosen = [name for name in registry.names("exporters") if flags.pop(name.replace("-", "_"))]
    if len(chosen) != 1:
        raise click.UsageError(f"Choose one format: {', '.join(flag.opts[0] for flag in _format_flags())}.")
    models = [each for each in arguments if "=" not in each or os.path.exists(each) or is_url(each)]
    if len(models) > 1:
        raise click.UsageError(f"Give one MODEL, found {models[0]} and {models[1]}.")
    options = apply_overrides({}, parse_overrides(each for each in arguments if each not in models))
    for key in options.keys() & {"name", "out", "data", "model", "format"}:
        raise click.UsageError(f"{key} is not set with KEY=VALUE here. See the options in --help.")
    options |= {key: value for key, value in flags.items() if value is not None and value is not False}
    if not (model := "".join(models)):
        model = str(newest_run().folder)
        console.say(f"Exporting the newest run, {model}.")
    folder = kasr.export(model, chosen[0], out=out, data=data, **options | decode)
    click.echo(summary(folder))


@click.command("import")
@click.argument("source")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="MODEL", help="A new folder.")
def import_model(source: str, overrides: tuple[str, ...], out: Path) -> None:
    """Turn another toolkit's model into a kasr model.

    Overrides supply what SOURCE does not record, as in text.alphabet=alphabet.txt.
    """
    from kasr.recipe import parse_overrides
    from kasr.recipe.overrides import apply_overrides
    from kasr.recipe.yaml12 import dump_line
    from kasr.tasks import model_folder

    model = model_folder.import_model(source, out, apply_overrides({}, parse_overrides(overrides)))
    click.echo(f"Wrote {out}: {model.bundle.plugin['name']}, {model.network.parameters:,} parameters.")
    click.echo(f"To fine-tune it, put this in a recipe:\n  init: {dump_line({'from': str(out)})}")
    for section in model_folder.SECTIONS:
        click.echo(f"  {section}: {dump_line(getattr(model.bundle, section))}")
    if model.bundle.task_options:
        click.echo(f"  task: {dump_line(model.bundle.objective.model_dump(mode='json'))}")
    click.echo(f"Next: kasr transcribe {shlex.quote(str(out))} clip.wav")
