"""`kasr score`."""

import json
from pathlib import Path

import click

from kasr import console


@click.command()
@click.argument("ref", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("hyp", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--case-sensitive", is_flag=True, help="Count a difference in case as an error.")
@click.option("--ignore-punctuation", is_flag=True, help="Remove punctuation from both sides first.")
@click.option("--bleu", is_flag=True, help="Score them as translations too.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def score(ref: Path, hyp: Path, case_sensitive: bool, ignore_punctuation: bool, bleu: bool, as_json: bool) -> None:
    """Score any system's transcripts.

    REF and HYP hold `ID text` lines, parted by a space or a tab, in any order.
    """
    from kasr.contracts import Normalization
    from kasr.scoring.summary import summarize
    from kasr.scoring.transcripts import score_files

    rules = Normalization(
        case="keep" if case_sensitive else "lower", punctuation="remove" if ignore_punctuation else "keep"
    )
    result = score_files(ref, hyp, rules, bleu).to_json()
    if not case_sensitive:
        console.say("Ignoring case; --case-sensitive counts it.")
    click.echo(json.dumps(result, ensure_ascii=False) if as_json else summarize(hyp.name, result))
