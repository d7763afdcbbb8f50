"""`kasr transcribe`."""

import dataclasses
import json

import click

from kasr import api
from kasr.errors import DataError


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json"]),
    default="text",
    help="text: the transcript alone. json: an object a line, with word times.",
)
def transcribe(model: str, files: tuple[str, ...], style: str) -> None:
    """Print what audio files say, one line each.

    A file that cannot be read is reported and leaves its line empty, so the lines stay in step.
    """
    recognizer = api.load(model)
    failed = False
    for file in files:
        try:
            result = dataclasses.asdict(recognizer.transcribe(file))
        except DataError as error:
            click.echo(f"Error: {error}", err=True)
            result, failed = {"text": "", "words": [], "error": str(error)}, True
        click.echo(result["text"] if style == "text" else json.dumps({"file": file, **result}, ensure_ascii=False))
    if failed:
        raise SystemExit(1)
