"""`kasr align`."""

import os
import re
from pathlib import Path

import click

import kasr
from kasr.cli.decoding import FORMATS, formatted


@click.command()
@click.argument("model")
@click.argument("audio")
@click.argument("text")
@click.option(
    "--format",
    "style",
    type=click.Choice(FORMATS),
    default="text",
    help="text: start, end, confidence and word, parted by tabs. json, srt, vtt: as for transcribe.",
)
def align(model: str, audio: str, text: str, style: str) -> None:
    """Find when each word of a known transcript is said.

    TEXT is a text file, or the transcript itself. The recording may be of any length.
    """
    from kasr.io import storage

    if os.path.exists(text) or re.fullmatch(r"\S+\.(txt|lab)", text, re.IGNORECASE):
        text = storage.read_text(Path(text))
    transcript = kasr.load(model).align(audio, text)
    if style == "text":
        for word in transcript.words:
            click.echo(f"{word.start:.3f}\t{word.end:.3f}\t{word.confidence:.2f}\t{word.word}")
    else:
        click.echo(formatted(transcript, style, audio), nl=False)
