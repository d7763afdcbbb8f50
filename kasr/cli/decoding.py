"""The flags that choose a search, and the formats of timed words, which several commands share."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from kasr.errors import UsageError, suggest

if TYPE_CHECKING:
    from kasr.decoding.words import Transcript

FORMATS = ("text", "json", "srt", "vtt")
_FLAGS = (
    click.option(
        "--lm", metavar="FILE", help="An ARPA model, KenLM binary or Coqui scorer; `none` drops a stored one."
    ),
    click.option("--beam", type=click.IntRange(min=1), metavar="N", help="The search's width."),
    click.option("--hotword", multiple=True, metavar="PHRASE", help="Favour this phrase. Can be repeated."),
    click.option("--decode", multiple=True, metavar="KEY=VALUE", help="Any key of a recipe's decode section."),
)


def decoding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags, and hands the command the keys that they set as `decode`."""

    @functools.wraps(command)
    def run(lm: str | None, beam: int | None, hotword: tuple[str, ...], decode: tuple[str, ...], **rest: Any) -> None:
        from kasr.recipe import Decode, parse_overrides

        changes = {key.removeprefix("decode."): value for key, value in parse_overrides(decode).items()}
        for key in changes.keys() - Decode.model_fields.keys():
            raise UsageError(f"--decode {key}: unknown key. {suggest(key, Decode.model_fields)}")
        changes |= {key: value for key, value in {"beam": beam, "hotwords": hotword}.items() if value}
        if lm is not None:
            changes["lm"] = None if lm == "none" else lm
        command(decode=changes, **rest)

    return functools.reduce(lambda inner, flag: flag(inner), reversed(_FLAGS), run)


def formatted(transcript: "Transcript", style: str, file: str, **more: Any) -> str:
    """With its last line end."""
    from kasr.decoding.subtitles import subtitles

    if style == "json":
        fields = dataclasses.asdict(transcript)
        if not transcript.alternatives:
            del fields["alternatives"]
        return json.dumps({"file": file, **fields, **more}, ensure_ascii=False) + "\n"
    return transcript.text + "\n" if style == "text" else subtitles(transcript.words, style)
