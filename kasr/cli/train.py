"""`kasr train`."""

import contextlib
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

import kasr
from kasr.errors import KasrError

if TYPE_CHECKING:
    from kasr.runs import Run


@click.command()
@click.argument("recipe")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--out", metavar="RUN", help="The run's folder or URL.  [default: runs/<recipe name>]")
@click.option("--restart", is_flag=True, help="Move the run that is there aside, and start again.")
@click.option("--reset-learning-rate", is_flag=True, help="Undo plateau cuts, or accept a new learning rate.")
def train(recipe: str, overrides: tuple[str, ...], out: str | None, restart: bool, reset_learning_rate: bool) -> None:
    """Train a model, or resume, then score it.

    RECIPE is a YAML file or the name of a packaged recipe. Ctrl-C saves; the same command resumes.
    """
    from kasr.exporting.card import summary
    from kasr.recipe import cluster, parse_overrides
    from kasr.recipe.paths import parallel_files
    from kasr.scoring.summary import summarize

    changes = parse_overrides(overrides)
    run = kasr.train(recipe, changes, out=out, restart=restart, reset_learning_rate=reset_learning_rate)
    if not cluster.current().is_chief:
        return
    options = run.recipe
    home = getattr(run, "url", run.folder)
    click.echo(f"Model: {home / 'best'}\nReport: {home / 'report.html'}")
    if run.scores:
        first = (options.data.test or options.data.train)[0]
        name = Path(parallel_files(first).get("source", first)).name
        click.echo(summarize(f"Test on {name}", run.scores, brief=True))
    exports = [run.folder / "exports" / exporter.folder_name for exporter in options.export]
    exports = [folder for folder in exports if folder.exists()]
    for folder in exports:
        click.echo(summary(folder))
    words: list[object] = ["export", home, "--tflite"]
    if options.model.takes == "video":
        words = ["embed", home, "clip.mp4", "--out", "clip.npy"]
    elif exports:
        export, speech = home / "exports" / exports[0].name, options.model.takes == "audio"
        words = ["transcribe", export, _example_clip(run)] if speech else ["translate", export, "INPUT"]
    click.echo(f"Next: {shlex.join([_program(), *map(str, words)])}")


def _program() -> str:
    """Returns the name or path by which the user can call `kasr`, whether or not its environment is active."""
    called = sys.argv[0]
    return called if Path(called).stem == "kasr" and shutil.which("kasr") != called else "kasr"


def _example_clip(run: "Run") -> str:
    from kasr.data import read_source

    with contextlib.suppress(KasrError):
        for source in run.data.test:
            for record in read_source(source, "test", limit=1).records:
                if (audio := record.audio).duration is None and not audio.member:
                    if isinstance(audio.path, Path):
                        return min(str(audio), os.path.relpath(audio.path), key=len)
                    return str(audio)
    return "clip.wav"
