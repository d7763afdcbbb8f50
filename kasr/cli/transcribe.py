"""`kasr transcribe` and `kasr align`."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kasr
from kasr.cli.decoding import decoding_flags, format_flag, formatted
from kasr.errors import DataError
from kasr.io import console
from kasr.io.remote import locate

if TYPE_CHECKING:
    from kasr.data import Audio
    from kasr.decoding import Transcript
    from kasr.inference import Recognizer

STREAM_BLOCK_SECONDS = 0.25


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@format_flag("text: the transcript alone. json: an object a line, with word times. srt, vtt: subtitles.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write a file here for each FILE."
)
@click.option("--stream", is_flag=True, help="Decode as the audio arrives, with partial results on stderr.")
@click.option(
    "--rate",
    type=click.IntRange(1000, 384000),
    metavar="HZ",
    help="The sample rate of raw PCM.  [default: the model's]",
)
@click.option("--channel", type=click.IntRange(min=0), metavar="N", help="Use only this channel, counted from 0.")
@click.option("--nbest", type=click.IntRange(min=1), metavar="N", help="With json, list the N best texts.")
@decoding_flags
def transcribe(
    model: str,
    files: tuple[str, ...],
    style: str,
    out: Path | None,
    stream: bool,
    rate: int | None,
    channel: int | None,
    nbest: int | None,
    decode: dict[str, Any],
) -> None:
    """Transcribe audio or video files, one line each. They may be of any length.

    A file that cannot be read is reported and leaves its line empty, so that lines still match files.
    With --stream, the FILE - is raw 16-bit mono PCM on standard input, which Ctrl-C ends.
    """
    from kasr.data import Audio
    from kasr.decoding import Transcript
    from kasr.inference import Recognizer
    from kasr.io import storage

    if "-" in files and not stream:
        raise click.UsageError("Standard input is read as a stream. Add --stream.")
    if rate and "-" not in files:
        raise click.UsageError("--rate is for raw PCM on standard input. Files record their own sample rate.")
    if channel and "-" in files:
        raise click.UsageError("--channel is for files. Standard input has one channel.")
    if nbest and style != "json":
        raise click.UsageError("--nbest needs --format json.")
    if style in ("srt", "vtt") and len(files) > 1 and not out:
        raise click.UsageError("Each recording needs its own subtitle file. Add --out DIR.")
    targets = _targets(files, out, style) if out else {}
    recognizer = Recognizer.of(kasr.load(model)).with_decoding(**decode | ({"nbest": nbest} if nbest else {}))
    failed = False
    for file in files:
        try:
            audio = Audio(locate(file), channel=channel)
            if stream:
                transcript = _streamed(recognizer, None if file == "-" else audio, rate)
            else:
                transcript = recognizer.transcribe(audio)
            text = formatted(transcript, style, file)
        except DataError as error:
            click.echo(f"Error: {error}", err=True)
            text, failed = formatted(Transcript(""), style, file, error=str(error)), True
            if out:
                continue
        if out:
            storage.write_text(targets[file], text)
        click.echo(f"{targets[file]}\n" if out else text, nl=False)
    if failed:
        raise SystemExit(1)


@click.command()
@click.argument("model")
@click.argument("audio")
@click.argument("text")
@format_flag("text: start, end, confidence and word, separated by tabs. json, srt, vtt: as for transcribe.")
def align(model: str, audio: str, text: str, style: str) -> None:
    """Find when each word of a known transcript is spoken.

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


def _targets(files: tuple[str, ...], out: Path, style: str) -> dict[str, Path]:
    from kasr.io import storage

    owners: dict[Path, str] = {}
    for file in files:
        target = out / f"{'stdin' if file == '-' else Path(file).stem}.{'txt' if style == 'text' else style}"
        if owners.setdefault(target, file) != file:
            raise click.UsageError(f"{owners[target]} and {file} would both be written to {target}. Rename one.")
        if os.path.exists(target) and not storage.is_stream(target):
            raise click.UsageError(f"{target} exists, and is left as it is. Remove it, or choose another --out.")
    return {file: target for target, file in owners.items()}


def _streamed(recognizer: "Recognizer", audio: "Audio | None", rate: int | None) -> "Transcript":
    """Transcribes `audio` as a stream, or standard input if `audio` is None."""
    from kasr.data.audio import pcm_blocks, read_blocks

    if audio:
        rate, _, blocks = read_blocks(audio, STREAM_BLOCK_SECONDS)
    else:
        blocks = pcm_blocks(sys.stdin.buffer)  # type: ignore[arg-type]
    stream = recognizer.stream(rate)
    with console.running_text() as show:
        try:
            for block in blocks:
                show(stream.feed(block).text)
        except KeyboardInterrupt:
            if audio:
                raise
    return stream.finish()
