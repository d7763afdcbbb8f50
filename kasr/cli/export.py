"""`kasr export`."""

import os
from typing import Any

import click

import kasr
from kasr import registry
from kasr.cli.decoding import decoding_flags
from kasr.io import console


def _format_flags() -> list[click.Option]:
    """A flag for each installed exporter."""
    return [
        click.Option([f"--{name.replace('_', '-')}"], is_flag=True, help=f"Export as {name}.")
        for name in registry.names("exporters")
    ]


@click.command(params=_format_flags())
@click.argument("arguments", nargs=-1, metavar="[MODEL] [KEY=VALUE]...")
@click.option("--int8", is_flag=True, help="Store the weights in 8 bits.")
@click.option("--max-wer-increase", type=click.FloatRange(min=0), help="For int8, in points.  [default: 1]")
@click.option("--zip", "packed", is_flag=True, help="Also pack the folder as DIR.zip.")
@click.option("--data", multiple=True, metavar="DATA", help="Clips to verify on.  [default: the model's dev data]")
@click.option("--out", metavar="DIR", help="A folder or URL.  [default: RUN/exports/<format>[-int8]]")
@decoding_flags
def export(
    arguments: tuple[str, ...],
    int8: bool,
    max_wer_increase: float | None,
    packed: bool,
    data: tuple[str, ...],
    out: str | None,
    decode: dict[str, Any],
    **formats: bool,
) -> None:
    """Convert a model for devices, and verify it.

    With no MODEL, the newest run under runs/ is taken. An export that disagrees with Keras is not kept.
    KEY=VALUE sets the keys of a recipe's export item, as in card.author=Ann or chunk_frames=8.
    """
    from kasr.exporting.card import summary
    from kasr.io.remote import is_url
    from kasr.recipe.overrides import apply_overrides, parse_overrides
    from kasr.runs.resolving import newest_run

    chosen = [name for name in registry.names("exporters") if formats[name.replace("-", "_")]]
    if len(chosen) != 1:
        raise click.UsageError(f"Choose one format: {', '.join(flag.opts[0] for flag in _format_flags())}.")
    models = [each for each in arguments if "=" not in each or os.path.exists(each) or is_url(each)]
    if len(models) > 1:
        raise click.UsageError(f"Give one MODEL, found {models[0]} and {models[1]}.")
    options = apply_overrides({}, parse_overrides(each for each in arguments if each not in models))
    for key in options.keys() & {"name", "out", "data", "model", "format"}:
        raise click.UsageError(f"{key} is not set with KEY=VALUE here. See the options in --help.")
    flags = {"int8": int8 or None, "zip": packed or None, "max_wer_increase": max_wer_increase}
    options |= {key: value for key, value in flags.items() if value is not None}
    if not (model := "".join(models)):
        model = str(newest_run().folder)
        console.say(f"Exporting the newest run, {model}.")
    folder = kasr.export(model, chosen[0], out=out, data=data, **options | decode)
    click.echo(summary(folder))
