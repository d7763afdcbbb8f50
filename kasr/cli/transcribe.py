"""`kasr transcribe`."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kasr import api, console
from kasr.errors import DataError

if TYPE_CHECKING:
    from kasr.decoding.ctc import Transcript
    from kasr.inference import Recognizer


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
@click.option("--stream", is_flag=True, help="Decode as the audio arrives, with partial results on stderr.")
@click.option(
    "--rate", type=click.IntRange(1000, 384000), metavar="HZ", help="The rate of raw PCM.  [default: the model's]"
)
def transcribe(model: str, files: tuple[str, ...], style: str, stream: bool, rate: int | None) -> None:
    """Print what audio files say, one line each.

    A file that cannot be read is reported and leaves its line empty, so the lines stay in step.
    With --stream, the FILE - is raw 16-bit mono PCM on standard input, which Ctrl-C ends.
    """
    if "-" in files and not stream:
        raise click.UsageError("Standard input is read as a stream. Add --stream.")
    if rate and "-" not in files:
        raise click.UsageError("--rate is for raw PCM on standard input. Files state their own.")
    recognizer = api.load(model)
    failed = False
    for file in files:
        result: dict[str, Any]
        try:
            result = dataclasses.asdict(_streamed(recognizer, file, rate) if stream else recognizer.transcribe(file))
        except DataError as error:
            click.echo(f"Error: {error}", err=True)
            result, failed = {"text": "", "words": [], "error": str(error)}, True
        click.echo(result["text"] if style == "text" else json.dumps({"file": file, **result}, ensure_ascii=False))
    if failed:
        raise SystemExit(1)


def _streamed(recognizer: "Recognizer", file: str, rate: int | None) -> "Transcript":
    from kasr.data.blocks import file_blocks, pcm_blocks

    pipe: Any = sys.stdin.buffer
    rate, blocks = (rate, pcm_blocks(pipe)) if file == "-" else file_blocks(Path(file))
    stream = recognizer.stream(rate)
    with console.running_text() as show:
        try:
            for block in blocks:
                show(stream.feed(block).text)
        except KeyboardInterrupt:
            if file != "-":
                raise
    return stream.finish()
