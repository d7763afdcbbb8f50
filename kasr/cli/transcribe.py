"""`kasr transcribe` and `kasr align`."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kasr
from kasr.cli.decoding import decoding_flags, format_flag, formatted, model_name, tier_flag
from kasr.errors import DataError
from kasr.io import console

if TYPE_CHECKING:
    from kasr.data import Audio
    from kasr.data.recordings import Recording
    from kasr.decoding import Transcript
    from kasr.inference import Recognizer

STREAM_BLOCK_SECONDS = 0.25
SUFFIXES = {"text": "txt", "json": "json", "srt": "srt", "vtt": "vtt", "eaf": "eaf", "textgrid": "TextGrid"}
_TIERED = ("eaf", "textgrid")


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE|FOLDER|DATA...")
@click.option(
    "--format",
    "style",
    type=click.Choice(list(SUFFIXES), case_sensitive=False),
    help="json has word times; eaf is ELAN's.  [default: text, or an annotation file's own]",
)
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
@tier_flag
@decoding_flags
def transcribe(
    model: str,
    files: tuple[str, ...],
    style: str | None,
    out: Path | None,
    stream: bool,
    rate: int | None,
    channel: int | None,
    nbest: int | None,
    tier: tuple[str, ...],
    decode: dict[str, Any],
) -> None:
    """Transcribe audio or video files, one line each. They may be of any length.

    A file that cannot be read is reported and leaves its line empty, so that lines still match files.
    Of an ELAN file or a TextGrid, it writes a copy with the segments transcribed in a new tier.
    With --stream, the FILE - is raw 16-bit mono PCM on standard input, which Ctrl-C ends.
    """
    from kasr.data.recordings import recordings_in
    from kasr.decoding import Transcript
    from kasr.inference import Recognizer
    from kasr.io import storage

    suffixes = {Path(file).suffix[1:].lower() for file in files}
    style = style or (min(suffixes) if len(suffixes) == 1 and suffixes <= {*_TIERED} else "text")
    if "-" in files and not stream:
        raise click.UsageError("Standard input is read as a stream. Add --stream.")
    if rate and "-" not in files:
        raise click.UsageError("--rate is for raw PCM on standard input. Files record their own sample rate.")
    if channel and "-" in files:
        raise click.UsageError("--channel is for files. Standard input has one channel.")
    if nbest and style != "json":
        raise click.UsageError("--nbest needs --format json.")
    recordings = [each for file in files for each in recordings_in(file, tier, channel)]
    if stream and (style in _TIERED or any(each.parts for each in recordings)):
        raise click.UsageError("--stream takes whole recordings, and writes no tiers. `kasr listen` finds utterances.")
    if style not in ("text", "json") and len(recordings) > 1 and not out:
        raise click.UsageError(
            f"Each recording needs its own {'subtitle' if style not in _TIERED else 'annotation'} file. Add --out DIR."
        )
    targets = _targets(recordings, out, style) if out else {}
    recognizer = Recognizer.of(kasr.load(model)).with_decoding(**decode | ({"nbest": nbest} if nbest else {}))
    failed, name = False, model_name(model, recognizer)
    for recording in recordings:
        file, target = recording.name, targets.get(recording.name)
        try:
            if recording.parts or style in _TIERED:
                text = _by_segment(recognizer, recording, style, name, target.parent if target else Path())
            elif stream:
                text = formatted(_streamed(recognizer, None if file == "-" else recording.audio, rate), style, file)
            else:
                text = formatted(recognizer.transcribe(recording.audio), style, file)
        except DataError as error:
            click.echo(f"Error: {error}", err=True)
            text, failed = "" if style in _TIERED else formatted(Transcript(""), style, file, error=str(error)), True
            if out:
                continue
        if target:
            storage.write_text(target, text)
        elif recording.listed and style == "text" and not recording.parts:
            text = f"{file}\t{text}"
        click.echo(f"{target}\n" if target else text, nl=False)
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


def _targets(recordings: "list[Recording]", out: Path, style: str) -> dict[str, Path]:
    from kasr.io import storage

    owners: dict[Path, Recording] = {}
    for recording in recordings:
        target = out / f"{recording.stem}.{SUFFIXES[style]}"
        if (owner := owners.setdefault(target, recording)) != recording:
            remedy = "Sort its rows by recording" if owner.name == recording.name else "Rename one"
            raise click.UsageError(f"{owner.name} and {recording.name} would both be written to {target}. {remedy}.")
        if os.path.exists(target) and not storage.is_stream(target):
            raise click.UsageError(f"{target} exists, and is left as it is. Remove it, or choose another --out.")
    return {recording.name: target for target, recording in owners.items()}


def _by_segment(recognizer: "Recognizer", recording: "Recording", style: str, model: str, folder: Path) -> str:
    from kasr.decoding import Transcript
    from kasr.inference.annotating import annotation_file, transcribed
    from kasr.text import scripts

    found = list(transcribed(recognizer, recording))
    if style in _TIERED:
        return annotation_file(recording, found, model, style, folder)
    if style == "text":
        return "".join(f"{recording.name}@{each.start:g}\t{each.text}\n" for _, each in found)
    if style == "json":
        details = [{key: value for key in ("speaker", "tier") if (value := getattr(part, key))} for part, _ in found]
        return "".join(
            formatted(each, style, recording.name, **more) for (_, each), more in zip(found, details, strict=True)
        )
    words = sorted((word for _, each in found for word in each.words), key=lambda word: word.start)
    return formatted(
        Transcript(scripts.without_optional_spaces(" ".join(each.word for each in words)), tuple(words)), style, ""
    )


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
