"""`kasr evaluate`."""

import json
import os
import re
from pathlib import Path
from typing import Any

import click

import kasr
from kasr.cli.decoding import scoring_flags, tier_flag


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--out", type=click.Path(dir_okay=False, readable=False, path_type=Path), help="Write each utterance's result here."
)
@click.option("--drafts", is_flag=True, help="Also score the rows whose text a model wrote.")
@tier_flag
@scoring_flags
def evaluate(
    model: str,
    data: tuple[str, ...],
    as_json: bool,
    out: Path | None,
    drafts: bool,
    tier: tuple[str, ...],
    decode: dict[str, Any],
) -> None:
    """Score a model or an export.

    DATA is a manifest, a corpus folder or CORPUS:SPLIT; by default, the test data of MODEL's recipe.
    """
    from kasr.io import console, storage
    from kasr.io.remote import require_local
    from kasr.runs import TRANSLATIONS, Run, enclosing_run
    from kasr.scoring.summary import summarize

    if out:
        require_local(out)
    if out and out.is_file() and not storage.is_stream(out) and not _holds_results(out):
        raise click.UsageError(
            f"--out would overwrite {out}, which `kasr evaluate` did not write. Choose another name."
        )
    scores = kasr.evaluate(model, data, tier=tier, drafts=drafts, **decode)
    result = scores.to_json()
    click.echo(json.dumps(result, ensure_ascii=False) if as_json else summarize(next(iter(scores.sets)), result))
    if out:
        storage.write_json(out, [each.to_json() for part in scores.sets.values() for each in part.ranked()])
    path, files = Path(model), []
    run = Run(path) if Run(path).exists else enclosing_run(path)
    if out and not storage.is_stream(out):
        files = scores.save_texts(out.parent, out.stem, replace=False)
    elif run and os.access(run.folder, os.W_OK):
        label = "evaluate" if run.folder == path else f"evaluate-{path.name}"
        files = scores.save_texts(run.folder / TRANSLATIONS, label)
    if files:
        console.say(f"Saved the translations and references: {', '.join(map(str, files))}")


def _holds_results(path: Path) -> bool:
    """Whether the file is empty, or starts like one that `--out` wrote earlier."""
    with path.open("rb") as file:
        head = file.read(8192)
    return not head or re.match(rb'\[\n  \{\n    "wav_filename": ".*",\n    "src": "', head) is not None
