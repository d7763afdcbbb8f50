"""`kasr translate`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kasr
from kasr.cli.decoding import format_flag, search_flags
from kasr.errors import DataError

if TYPE_CHECKING:
    from kasr.decoding import Translation

ALTERNATIVES = 5


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@format_flag("text: the translation alone. json: an object a line, with each word's frames. srt, vtt: subtitles.")
@click.option(
    "--heatmaps",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Draw each sentence's attention here.",
)
@click.option(
    "--embedder",
    metavar="MODEL",
    help="The model or estimator that turns videos into features.  [default: the model's own]",
)
@click.option("--nbest", type=click.IntRange(1, 100), metavar="N", help="List the N likeliest isolated signs.")
@search_flags
def translate(
    model: str,
    inputs: tuple[str, ...],
    style: str,
    heatmaps: Path | None,
    embedder: str | None,
    nbest: int | None,
    decode: dict[str, Any],
) -> None:
    """Translate signing or glosses, one line for each sentence.

    INPUT is a video, a folder of frames, a .npy, .pose or HDF5 file of features, a text file with a sentence a line
    (- is standard input), a manifest or CORPUS:SPLIT. An input that cannot be read is reported, and leaves
    its line empty.
    """
    from kasr.decoding.translation import draw_heatmap, heatmap_path
    from kasr.inference.translation.sentences import sentences_in
    from kasr.inference.translation.translator import Translator

    translator = Translator.of(kasr.load(model)).with_decoding(**decode)
    if embedder:
        translator = translator.with_embedder(embedder)
    if nbest and translator.bundle.task != "isolated":
        raise click.UsageError("--nbest is for a model of isolated signs.")
    groups = [sentences_in(source, translator, decode.get("task")) for source in inputs]
    is_one_video = len(groups) == 1 and len(groups[0].names) == 1 and groups[0].task.startswith("sign")
    if style in ("srt", "vtt") and not is_one_video:
        raise click.UsageError("Subtitles are for one video, or its features, at a time.")
    failed = False
    for group in groups:
        for name, result in zip(group.names, group.translated(translator), strict=True):
            if isinstance(result, DataError):
                click.echo(f"Error: {result}", err=True)
                empty = json.dumps({"file": name, "text": "", "error": str(result)}, ensure_ascii=False)
                click.echo(empty if style == "json" else "")
                failed = True
                continue
            click.echo(_formatted(result, style, name, group.task, nbest), nl=False)
            if heatmaps and result.text:
                draw_heatmap(result, name, heatmap_path(heatmaps, name))
    if failed:
        raise SystemExit(1)


def _formatted(result: "Translation", style: str, name: str, task: str, nbest: int | None) -> str:
    from kasr.decoding.words import subtitles

    if style == "json":
        words = [dataclasses.asdict(word) for word in result.words]
        fields = {"file": name, "task": task, "text": result.text, "score": result.score, "words": words}
        ranked = [dataclasses.asdict(each) for each in result.alternatives[: nbest or ALTERNATIVES]]
        return json.dumps(fields | ({"alternatives": ranked} if ranked else {}), ensure_ascii=False) + "\n"
    if nbest and style == "text":
        return "\t".join(f"{each.text}\t{each.confidence:.3f}" for each in result.alternatives[:nbest]) + "\n"
    return result.text + "\n" if style == "text" else subtitles(result.in_reading_order(), style)
