"""The commands that come before training: `kasr download`, `check`, `init`, `recipes` and `plugins`."""

import dataclasses
import json
import os
import re
import shlex
import textwrap
from pathlib import Path

import click

from kasr import registry
from kasr.cli.decoding import tier_flag
from kasr.errors import UsageError
from kasr.io import console

FROM_SCRATCH_HOURS = 10


@click.command()
@click.argument("corpora", nargs=-1, required=True, metavar="CORPUS[:SPLIT]...")
@click.option("--mirror", metavar="URL", envvar="KASR_MIRROR", help="Fetch the same file names from here.")
def download(corpora: tuple[str, ...], mirror: str | None) -> None:
    """Download corpora into $KASR_DATA.

    An interrupted download resumes when the command is run again.
    """
    from kasr.data import download as downloads

    for source in corpora:
        click.echo(f"{source}: {downloads.download(source, mirror)}")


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
@tier_flag
def check(target: str, overrides: tuple[str, ...], as_json: bool, preview: Path | None, tier: tuple[str, ...]) -> None:
    """Find what is wrong with data before training does.

    It finds broken rows; missing, unreadable, truncated or silent audio; empty text, or text too long for
    its audio; and duplicates. With a recipe, also characters that the model would lack, and dev or test
    clips that the training data lists too. The exit status is 1 if there is any problem.
    """
    from kasr.data.checking import check_data, check_prepared, names_recipe
    from kasr.recipe import load_recipe, parse_overrides
    from kasr.tasks import task_of

    if names_recipe(target):
        recipe = load_recipe(target, parse_overrides(overrides) | ({"data.tier": list(tier)} if tier else {}))
        if preview and recipe.model.takes != "audio":
            raise click.UsageError("--preview draws augmented speech, and this recipe is not for speech.")
        data = task_of(recipe.task).prepare(recipe)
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
        findings = check_data(target, tier)
    for note in findings.notes:
        console.say(note)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(findings), ensure_ascii=False))
    else:
        for problem in findings.problems:
            click.echo(problem)
        hours = f"{findings.hours:.3g} hours, " if findings.hours else ""
        problems = "1 problem" if len(findings.problems) == 1 else f"{len(findings.problems) or 'no'} problems"
        click.echo(f"{findings.utterances:,} usable utterances, {hours}{problems}.")
        if findings.dropped_utterances:
            hours = f", with {findings.dropped_hours:.3g} hours of readable audio" if findings.dropped_hours else ""
            click.echo(f"Dropped: {findings.dropped_utterances:,}{hours}.")
    if findings.problems:
        raise SystemExit(1)


@click.command()
@click.argument("data", metavar="DATA|GRAMMAR")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), metavar="RECIPE", help="[default: <DATA's name>.yaml]"
)
@click.option("--pretrained", is_flag=True, help="Fine-tune the published weights that suit the data and machine.")
@click.option("--from", "model", metavar="MODEL", help="Fine-tune this run, model or hf:ORG/NAME.")
@click.option("--streaming", is_flag=True, help="Make a model that transcribes while the speech goes on.")
@tier_flag
@click.option("--voice", multiple=True, metavar="NAME", help="For a grammar: a voice of Piper's. Can be repeated.")
def init(
    data: str,
    out: Path | None,
    pretrained: bool,
    model: str | None,
    streaming: bool,
    tier: tuple[str, ...],
    voice: tuple[str, ...],
) -> None:
    """Write a recipe sized to your data.

    DATA is a manifest, a corpus folder or CORPUS:SPLIT. For a GRAMMAR of commands, synthesisers speak the data.
    The recipe trains unedited.
    """
    from kasr.data import measure, read_source
    from kasr.data.sources import open_corpus
    from kasr.data.starter import Starter
    from kasr.data.starter.commands import CommandStarter, is_grammar
    from kasr.data.synthesis import synthesize
    from kasr.io import storage

    grammar = data if is_grammar(Path(data)) else None
    if voice and not grammar:
        raise UsageError(f"--voice is for a grammar, and {data} is not one.")
    name = Path(Path(data).resolve().name.removesuffix(".gz")).stem
    pretrained = pretrained or model is not None
    speech = Path(re.sub(r"[^\w.-]+", "_", name) + "-speech")
    name += ("-model" if grammar else "-pretrained" if pretrained else "") + ("-streaming" if streaming else "")
    out = out or Path(re.sub(r"[^\w.-]+", "_", name) + ".yaml")
    if os.path.lexists(out):
        raise UsageError(f"{out} exists, and is left as it is. Give --out another name.")
    if not os.path.exists(data) and data in registry.names("corpora"):
        corpus = open_corpus(data)
        splits = [split for split in corpus.splits_in(corpus.home()) or corpus.splits if split.startswith("train")]
        data = f"{data}:{splits[0]}" if splits else data
    if grammar:
        data, pretrained = str(synthesize(Path(grammar), out.parent / speech, voice)), True
    dataset = measure(read_source(data, "train", tiers=tier))
    given = data, dataset, out.parent.resolve(), streaming, tier
    starter = CommandStarter(*given, grammar) if grammar else Starter(*given)
    if dataset.records and not starter.is_speech and (pretrained or streaming):
        raise UsageError(f"--pretrained, --from and --streaming are for speech, and {data} has no audio.")
    start = starter.best_start() if model is None else starter.start_from(model)
    if pretrained and not start:
        raise UsageError("--pretrained: no installed model offers weights to start from. --from can name some.")
    draft, advice = starter.recipe(start if pretrained else None), ""
    if start and start.offer.recommended and not pretrained and not starter.whole_words:
        advice = f"For far fewer errors on data like this, start from {start.offer.about}:\n"
        advice += f"  kasr init {shlex.quote(data)} --pretrained{' --streaming' if streaming else ''}\n"
    storage.write_text(out, textwrap.indent(advice, "# ") + "\n" + draft.text if advice else draft.text)
    if marks := starter.about_marks():
        console.say(marks)
    if dataset.problems:
        console.warn(f"{len(dataset.problems):,} rows cannot be read. `kasr check {data}` lists them.")
    if start and pretrained and not start.offer.recommended:
        console.warn(f"This data may not suit {start.offer.about}. --from can name another model.")
    if starter.is_speech and not pretrained and dataset.hours < FROM_SCRATCH_HOURS and not starter.whole_words:
        console.warn(
            f"{dataset.hours:.2g} hours is little for learning an open vocabulary from scratch. Expect many errors."
        )
    click.echo(
        "\n".join(filter(None, [f"Wrote {out}", draft.summary, f"{advice}Next: kasr train {shlex.quote(str(out))}"]))
    )


@click.command()
def plugins() -> None:
    """List the installed plugins."""
    for kind in registry.KINDS:
        click.echo(f"{kind}:")
        for entry in registry.entries(kind):
            click.echo(f"  {entry.name:<16} {entry.owner} {entry.version}")


@click.command()
@click.argument("name", required=False)
def recipes(name: str | None) -> None:
    """List the packaged recipes, or print one."""
    from kasr.io import storage
    from kasr.recipe import find_recipe, packaged_recipes

    if name:
        click.echo(storage.read_text(find_recipe(name)), nl=False)
        return
    for stem, path in packaged_recipes().items():
        summary = storage.read_text(path).partition("\n")[0].removeprefix("# ")
        click.echo(f"{stem:<24} {summary}")
