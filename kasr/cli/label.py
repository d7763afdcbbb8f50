"""`kasr label`."""

import shlex
from pathlib import Path
from typing import Any

import click

import kasr
from kasr.cli.decoding import decoding_flags, model_name
from kasr.errors import DataError
from kasr.io.remote import locate, require_local


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="AUDIO|FOLDER...")
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="MANIFEST", help="JSON lines."
)
@click.option("--channel", type=click.IntRange(min=0), metavar="N", help="Use only this channel, counted from 0.")
@decoding_flags
def label(model: str, inputs: tuple[str, ...], out: Path, channel: int | None, decode: dict[str, Any]) -> None:
    """Cut recordings into clips to train on, and draft their text.

    A text file beside a recording is aligned to it instead. Rows are only ever added to MANIFEST,
    so the same command resumes, and takes in new recordings, without touching your corrections.
    """
    from kasr.data import Audio, read_manifest
    from kasr.data.recordings import audio_in
    from kasr.inference import Recognizer, labelling

    require_local(out)
    paths = []
    for source, path in zip(inputs, map(locate, inputs), strict=True):
        if not (
            found := [path] if path.is_file() else [path / name for name in audio_in(path)] if path.is_dir() else []
        ):
            raise DataError(f"{source}: there is no recording here. Give audio or video files, or a folder of them.")
        paths += found
    recognizer = Recognizer.of(kasr.load(model)).with_decoding(**decode)
    recordings = [Audio(path, channel=channel) for path in dict.fromkeys(paths)]
    problems = labelling.label(recognizer, model_name(model, recognizer), recordings, out)
    for problem in problems:
        click.echo(f"Error: {problem}", err=True)
    seconds = [getattr(row, "audio", Audio(out)).duration or 0 for row in read_manifest(out, needs_text=False)]
    click.echo(f"{out} has {len(seconds):,} clips, with {sum(seconds) / 60:,.1f} minutes of audio.")
    if seconds:
        click.echo(f"Next: kasr init {shlex.quote(str(out))} --pretrained")
    if problems:
        raise SystemExit(1)
