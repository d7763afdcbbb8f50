"""The `kasr embed` command."""

from pathlib import Path

import click


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .h5 file; for one video, .npy too."
)
@click.option(
    "--copies", type=click.IntRange(1, 1000), default=1, help="Copies of each video. All but the first are augmented."
)
@click.option(
    "--draw", type=click.Path(dir_okay=False, path_type=Path), metavar="PNG", help="Draw the first video's landmarks."
)
def embed(model: str, inputs: tuple[str, ...], out: Path, copies: int, draw: Path | None) -> None:
    """Turn videos of signing into features or landmarks.

    MODEL is an embedder, a model that has one, or an estimator such as mediapipe_hands.
    INPUT is a video, a folder of frames, a text file that lists those, a manifest or CORPUS:SPLIT. The HDF5 keys
    number the videos from 0, as in SLTUNet. If the rows have glosses or text, a manifest is written beside the file.
    """
    from kasr.inference.translation.embedding import embed_all

    for path in embed_all(model, inputs, out, copies, draw):
        click.echo(path)
