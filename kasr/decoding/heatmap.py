"""A picture of where each word of a translation looked."""

import io
import itertools
import re
from pathlib import Path

from kasr.decoding.translation import Translation
from kasr.errors import UsageError, require_packages
from kasr.io import storage


def heatmap_path(folder: Path, name: str) -> Path:
    """A file that does not exist yet."""
    stem = re.sub(r"[^\w.-]+", "-", Path(name).name).strip(".-") or "sentence"
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.png" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def draw_heatmap(translation: Translation, title: str, path: Path) -> None:
    """Words run down, and frames or source tokens across. Each word's span has a box."""
    if translation.attention is None:
        raise UsageError("This model has no attention to draw.")
    require_packages("Drawing a heat map", "matplotlib")
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    rows, columns = translation.attention.shape
    figure = Figure(figsize=(9, min(30, 1.6 + 0.28 * rows + 0.8 * bool(translation.source))), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(translation.attention, "Blues", vmin=0, aspect="auto", extent=(0, columns, rows, 0))
    figure.colorbar(image, label="attention")
    axes.set_title(title, parse_math=False)
    axes.set_yticks([row + 0.5 for row in range(rows)], translation.text.split(), parse_math=False)
    if translation.source:
        places = [column + 0.5 for column in range(columns)]
        axes.set_xticks(places, translation.source, rotation=60, ha="right", rotation_mode="anchor", parse_math=False)
    else:
        axes.set_xlabel("frame of the features")
    for row, word in enumerate(translation.words):
        start, end = word.frames
        axes.add_patch(Rectangle((start, row), end - start, 1, fill=False, edgecolor="darkorange", linewidth=1.5))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    storage.write_bytes(path, buffer.getvalue())
