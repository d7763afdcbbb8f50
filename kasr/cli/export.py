"""`kasr export`."""

import click

from kasr import api, console, registry


def _format_flags() -> list[click.Option]:
    """A flag for each installed exporter."""
    return [
        click.Option([f"--{name.replace('_', '-')}"], is_flag=True, help=f"Export as {name}.")
        for name in registry.names("exporters")
    ]


@click.command(params=_format_flags())
@click.argument("model", required=False)
@click.option("--int8", is_flag=True, help="Store the weights in 8 bits.")
@click.option(
    "--max-wer-increase",
    type=click.FloatRange(min=0),
    default=1.0,
    show_default=True,
    help="For int8, in points.",
)
@click.option("--data", multiple=True, metavar="DATA", help="Clips to verify on.  [default: the model's dev data]")
@click.option("--out", metavar="DIR", help="[default: RUN/exports/<format>[-int8]]")
def export(
    model: str | None,
    int8: bool,
    max_wer_increase: float,
    data: tuple[str, ...],
    out: str | None,
    **formats: bool,
) -> None:
    """Convert a model for devices, and verify it.

    With no MODEL, the newest run under runs/ is taken. An export that disagrees with Keras is not kept.
    """
    from kasr.exporting.card import summary
    from kasr.runs import newest_run

    chosen = [name for name in registry.names("exporters") if formats[name.replace("-", "_")]]
    if len(chosen) != 1:
        raise click.UsageError(f"Choose one format: {', '.join(flag.opts[0] for flag in _format_flags())}.")
    if model is None:
        model = str(newest_run().folder)
        console.say(f"Exporting the newest run, {model}.")
    folder = api.export(model, chosen[0], out=out, data=data, int8=int8, max_wer_increase=max_wer_increase)
    click.echo(summary(folder))
