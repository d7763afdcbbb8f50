"""What several commands share: the decoding flags, and the output formats for timed words."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kasr.errors import UsageError, suggest
from kasr.io.process import garbage_collection_paused

if TYPE_CHECKING:
    from kasr.decoding import Transcript
    from kasr.inference import InferenceModel

_LM = click.option(
    "--lm", metavar="FILE", help="An ARPA model, KenLM binary or Coqui scorer; `none` drops a stored one."
)
_GRAMMAR = click.option(
    "--grammar", metavar="FILE", help="Recognise only these commands; `none` drops a stored grammar."
)
_HOTWORD = click.option("--hotword", multiple=True, metavar="PHRASE", help="Favour this phrase. Can be repeated.")
_TASK = click.option(
    "--task",
    type=click.Choice(["sign2text", "sign2gloss", "gloss2text", "text2gloss", "text2text"]),
    help="For sign language.  [default: the first that the model and the input allow]",
)
_BEAM = click.option("--beam", type=click.IntRange(min=1), metavar="N", help="The beam width.")
_ANY = click.option("--decode", multiple=True, metavar="KEY=VALUE", help="Any key of a recipe's decode section.")

tier_flag = click.option(
    "--tier", multiple=True, metavar="NAME", help="The tier of ELAN files or TextGrids; * is anything. Can be repeated."
)

Command = Callable[..., None]


def _with_flags(flags: Sequence[Any], command: Command) -> Command:
    """Adds the flags to a command, and passes it the `decode` keys that they set as one dict, `decode`."""

    @functools.wraps(command)
    def run(decode: tuple[str, ...], **rest: Any) -> None:
        with garbage_collection_paused():
            import kasr.inference  # noqa: F401
            from kasr.recipe import parse_overrides
            from kasr.recipe.schema import DECODE_KEYS

        changes = {key.removeprefix("decode."): value for key, value in parse_overrides(decode).items()}
        for key in changes.keys() - DECODE_KEYS.keys():
            raise UsageError(f"--decode {key}: unknown key. {suggest(key, DECODE_KEYS)}")
        keys = {"beam": "beam", "hotword": "hotwords", "task": "task"}
        changes |= {key: value for flag, key in keys.items() if (value := rest.pop(flag, None))}
        for key in ("lm", "grammar"):
            if (file := rest.pop(key, None)) is not None:
                changes[key] = None if file == "none" else file
        command(decode=changes, **rest)

    return functools.reduce(lambda inner, flag: flag(inner), reversed(flags), run)


decoding_flags = functools.partial(_with_flags, (_GRAMMAR, _LM, _BEAM, _HOTWORD, _ANY))
lm_flags = functools.partial(_with_flags, (_LM, _BEAM, _HOTWORD, _ANY))
search_flags = functools.partial(_with_flags, (_TASK, _BEAM, _ANY))
scoring_flags = functools.partial(_with_flags, (_TASK, _GRAMMAR, _LM, _BEAM, _HOTWORD, _ANY))


def format_flag(description: str) -> Callable[[Command], Command]:
    formats = click.Choice(["text", "json", "srt", "vtt"])
    return click.option("--format", "style", type=formats, default="text", help=description)


def formatted(transcript: "Transcript", style: str, file: str, **more: Any) -> str:
    """Returns the transcript in the format `style`, including the final line end."""
    from kasr.decoding.words import subtitles

    if style == "json":
        return json.dumps({"file": file, **transcript.to_json(), **more}, ensure_ascii=False) + "\n"
    return transcript.text + "\n" if style == "text" else subtitles(transcript.words, style, text=transcript.text)


def model_name(given: str, model: "InferenceModel") -> str:
    """What a model's drafts are marked with: its published name or that of its run, and no path of this machine."""
    from kasr.runs import enclosing_run

    if given.startswith("hf:"):
        return given
    run = model.folder and enclosing_run(model.folder)
    origin = model.bundle.origin if not model.bundle.training else None
    return run.folder.resolve().name if run else origin["source"] if origin else Path(given).resolve().name
