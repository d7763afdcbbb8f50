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
@click.option("--reset-learning-rate", is_flag=True, help="Resume without the plateau cuts, or with a new rate.")
def train(recipe: str, overrides: tuple[str, ...], out: str | None, restart: bool, reset_learning_rate: bool) -> None:
    """Train a model, or resume, then score it.

    RECIPE is a YAML file or the name of a packaged recipe. Ctrl-C saves; the same command goes on.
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
        click.echo(
            summarize(f"Test on {Path(parallel_files(first).get('source', first)).name}", run.scores, brief=True)
        )
    exports = [run.folder / "exports" / exporter.folder_name for exporter in options.export]
    exports = [folder for folder in exports if folder.exists()]
    for folder in exports:
        click.echo(summary(folder))
    words: list[object] = ["export", home, "--tflite"]
    if options.model.takes == "video":
        words = ["embed", home, "clip.mp4", "--out", "clip.npy"]
    elif exports:
        first_export, speech = home / "exports" / exports[0].name, options.model.takes == "audio"
        words = ["transcribe", first_export, _a_clip(run)] if speech else ["translate", first_export, "INPUT"]
    click.echo(f"Next: {shlex.join([_program(), *map(str, words)])}")


def _program() -> str:
    """`kasr` as the user can call it, whether or not its environment is active."""
    called = sys.argv[0]
    if Path(called).stem != "kasr" or shutil.which("kasr") == called:
        return "kasr"
    return called


def _a_clip(run: "Run") -> str:
    from kasr.data import read_source

    with contextlib.suppress(KasrError):
        for source in run.data.test:
            for record in read_source(source, "test", limit=1).records:
                if (audio := record.audio).duration is None and not audio.member:
                    return (
                        min(str(audio), os.path.relpath(audio.path), key=len)
                        if isinstance(audio.path, Path)
                        else str(audio)
                    )
    return "clip.wav"
