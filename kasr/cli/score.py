"""`kasr score`."""

import json
from pathlib import Path
from typing import Any

import click

from kasr.io import console


@click.command()
@click.argument("ref", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("hyp", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--case-sensitive", is_flag=True, help="Count a difference in case as an error.")
@click.option("--ignore-punctuation", is_flag=True, help="Remove punctuation from both sides first.")
@click.option("--keep", default="", metavar="MARKS", help="With --ignore-punctuation, marks that count as letters.")
@click.option("--keep-tags", is_flag=True, help="Count tags such as [noise] and <unk> as words.")
@click.option("--language", metavar="CODE", help="Ignore case by this language's rules, as for tr.")
@click.option("--phoenix", is_flag=True, help="Clean glosses up as PHOENIX-2014T's evaluation does.")
@click.option("--ids/--by-line", default=None, help="Pair lines by the ID that starts each, or in order.")
@click.option("--bleu", is_flag=True, help="Score them as translations too.")
@click.option(
    "--tokenize",
    type=click.Choice(["auto", "13a", "none", "intl", "zh", "char"]),
    default="auto",
    help="sacreBLEU's tokeniser. With none, only spaces separate words, in any script.  [default: by the script]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def score(
    ref: Path,
    hyp: Path,
    case_sensitive: bool,
    ignore_punctuation: bool,
    keep: str,
    keep_tags: bool,
    language: str | None,
    bleu: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Score any system's transcripts.

    REF and HYP hold `ID text` lines, separated by a space or a tab, in any order.
    """
    from pydantic import ValidationError

    from kasr.contracts import Normalization
    from kasr.scoring.summary import summarize
    from kasr.scoring.transcripts import score_files

    try:
        rules = Normalization(
            case="keep" if case_sensitive else "lower",
            punctuation="remove" if ignore_punctuation else "keep",
            keep=keep,
            tags="keep" if keep_tags else "remove",
            language=language,
        )
    except ValidationError as error:
        raise click.UsageError(f"--language: expected a code such as tr or pt-BR, found {language!r}.") from error
    result = score_files(ref, hyp, rules, bleu, **options).to_json()
    if not case_sensitive:
        console.say("Ignoring case; --case-sensitive counts it.")
    click.echo(json.dumps(result, ensure_ascii=False) if as_json else summarize(hyp.name, result))
