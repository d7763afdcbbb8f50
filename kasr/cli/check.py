"""`kasr check`."""

import dataclasses
import json
from pathlib import Path

import click

from kasr.io import console


@click.command()
@click.argument("target", metavar="RECIPE|DATA")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--preview",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Add a few augmented clips, and pictures of their features, to this folder.",
)
def check(target: str, overrides: tuple[str, ...], as_json: bool, preview: Path | None) -> None:
    """Find what is wrong with data before training does.

    It finds broken rows; missing, unreadable, truncated or silent audio; empty text, or text too long for
    its audio; and duplicates. With a recipe, also characters that the model would lack, and dev or test
    clips that the training data lists too. The exit status is 1 if there is any problem.
    """
    from kasr.data.checking import check_data, check_prepared, names_recipe
    from kasr.recipe import load_recipe, parse_overrides
    from kasr.tasks import task_of

    if names_recipe(target):
        recipe = load_recipe(target, parse_overrides(overrides))
        if preview and recipe.model.takes != "audio":
            raise click.UsageError("--preview draws augmented speech, and this recipe is not for speech.")
        data = task_of(recipe.model.task).prepare(recipe)
        findings = check_prepared(data, recipe.data, target)
        if preview and data.examples:
            from kasr.training.preview import write_preview

            write_preview(recipe, data.examples, preview)
        elif preview:
            console.warn("No training utterance is usable, so there is nothing to preview.")
    elif preview:
        raise click.UsageError(f"--preview shows a recipe's augmentations, and {target} is data. Give a RECIPE.")
    elif overrides:
        raise click.UsageError(f"Give one RECIPE or one DATA. Only a recipe takes overrides, found {overrides[0]}.")
    else:
        findings = check_data(target)
    for note in findings.notes:
        console.say(note)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(findings), ensure_ascii=False))
    else:
        for problem in findings.problems:
            click.echo(problem)
        count, hours = len(findings.problems), f"{findings.hours:.3g} hours, " * bool(findings.hours)
        click.echo(f"{findings.utterances:,} usable utterances, {hours}{count or 'no'} problem{'s' * (count != 1)}.")
        if findings.dropped_utterances:
            hours = f", with {findings.dropped_hours:.3g} hours of readable audio" * bool(findings.dropped_hours)
            click.echo(f"Dropped: {findings.dropped_utterances:,}{hours}.")
    if findings.problems:
        raise SystemExit(1)
