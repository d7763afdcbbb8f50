"""`kasr lm build` and `kasr lm tune`."""

import dataclasses
import json
import re
from typing import Any

import click

import kasr
from kasr.cli.decoding import lm_flags


@click.group()
def lm() -> None:
    """Build and tune n-gram language models."""


@lm.command()
@click.argument("text", nargs=-1, required=True, metavar="TEXT...")
@click.option("--out", required=True, metavar="FILE", help="The ARPA file; gzipped if it ends in .gz.")
@click.option("--model", metavar="MODEL", help="Normalise the text as this model does.")
@click.option("--characters", is_flag=True, help="Model characters, which suits little text and long words.")
@click.option("--order", type=click.IntRange(2, 6), help="The longest n-gram.  [default: 3, or 6 with --characters]")
@click.option("--prune", metavar="COUNTS", help="Drop n-grams seen this often or less, by length, as in 0,0,1.")
@click.option("--max-words", type=click.IntRange(min=1), metavar="N", help="Keep only the N most frequent words.")
@click.option("--ids/--no-ids", default=None, help="Whether each line starts with an ID.  [default: detected]")
@click.option("--keep-held-out", is_flag=True, help="Also learn the dev and test sentences of MODEL's run.")
@click.option("--keep-tags", is_flag=True, help="Learn tags such as [noise] as words.")
def build(text: tuple[str, ...], out: str, prune: str | None, **options: Any) -> None:
    """Estimate a modified Kneser-Ney model.

    TEXT is a file with a sentence on each line, a manifest, a corpus folder or CORPUS:SPLIT.
    """
    if prune is not None and not re.fullmatch(r"\d+([,| ]+\d+)*", prune):
        raise click.UsageError(f"--prune: expected counts such as 0,0,1, found {prune!r}.")
    counts = [int(count) for count in re.findall(r"\d+", prune or "")]
    click.echo(kasr.build_lm(text, out, prune=counts, **options))


@lm.command()
@click.argument("model")
@click.argument("data", nargs=-1)
@lm_flags
@click.option("--trials", type=click.IntRange(min=1), help="How many sets of weights to try.  [default: 60]")
@click.option("--max-weight", type=click.FloatRange(min=0), help="The largest lm_weight to try.  [default: 3]")
@click.option("--max-bonus", type=click.FloatRange(min=0), help="The largest word_bonus to try.  [default: 5]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def tune(model: str, data: tuple[str, ...], decode: dict[str, Any], as_json: bool, **limits: Any) -> None:
    """Find a language model's weights, and store both with MODEL.

    DATA is by default the dev data of MODEL's recipe.
    """
    found = kasr.tune_lm(model, data, **{key: value for key, value in limits.items() if value is not None}, **decode)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(found)))
        return
    click.echo(
        f"lm_weight {found.lm_weight:g}, word_bonus {found.word_bonus:g}, unknown_penalty {found.unknown_penalty:g}\n"
        f"WER on these {found.words:,} words: {found.greedy_wer:.2%} greedy, {found.untuned_wer:.2%} before "
        f"tuning, {found.wer:.2%} after"
    )
