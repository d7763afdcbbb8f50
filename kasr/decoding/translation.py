"""A translator's result: a sentence, the frames that each of its words attends to, and a heat map of the attention."""

import dataclasses
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kasr.decoding.ctc.alignment import Aligner
from kasr.decoding.words import Word
from kasr.errors import UsageError, require_packages
from kasr.io import storage
from kasr.text import CONTINUATION

#: Signing starts and ends at these fractions of its greatest distance from rest. They were chosen on Boston-104.
RISEN, DROPPED = 0.2, 0.5


@dataclass(frozen=True)
class SignedWord(Word):
    """A word with its span of feature `frames`: the first frame, and the one after the last."""

    frames: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class RankedSign:
    text: str
    confidence: float


@dataclass(frozen=True)
class Translation:
    """A translated sentence. `score` is what the search maximised. `words` is empty unless the input is signing.

    `attention` [words, columns] is each word's attention over the frames, or else over the tokens in `source`.
    """

    text: str
    score: float = 0.0
    words: tuple[SignedWord, ...] = ()
    attention: np.ndarray | None = field(default=None, compare=False, repr=False)
    source: tuple[str, ...] = ()
    #: For an isolated sign, the likeliest ones in order, starting with `text`.
    alternatives: tuple[RankedSign, ...] = field(default=(), repr=False)

    def in_reading_order(self) -> list[SignedWord]:
        """Returns the words for subtitles. A translation reorders the signs, so the spans are sorted by time."""
        times = sorted((word.start, word.end) for word in self.words)
        return [
            dataclasses.replace(word, start=start, end=end)
            for word, (start, end) in zip(self.words, times, strict=True)
        ]


def word_slices(tokens: Sequence[str]) -> list[slice]:
    """Returns, for each word, the slice of `tokens` that makes it up."""
    ends = [
        index + 1 for index, token in enumerate(tokens) if not token.endswith(CONTINUATION) or index + 1 == len(tokens)
    ]
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def attended_spans(attention: np.ndarray) -> list[tuple[int, int]]:
    """Returns each word's span from attention [words, frames]. A frame goes to the word that attends to it most.

    A word's span is the unbroken run of its frames that holds most of its attention, or its peak frame if it has none.
    """
    owners = attention.argmax(0)
    edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
    spans = []
    for word, row in enumerate(attention):
        runs = [(start, end) for start, end in itertools.pairwise(edges) if owners[start] == word]
        peak = int(row.argmax())
        spans.append(max(runs, key=lambda run: row[run[0] : run[1]].sum(), default=(peak, peak + 1)))
    return spans


def signing_stretch(features: np.ndarray) -> tuple[int, int]:
    """The frames from where a signer leaves the pose of the clip's two ends, to where they drop back towards it."""
    x = np.nan_to_num(features.astype(np.float32))
    away = np.linalg.norm(x - (x[0] + x[-1]) / 2, axis=1)
    return int(np.argmax(away >= RISEN * away.max())), len(x) - int(np.argmax(away[::-1] >= DROPPED * away.max()))


def aligned_spans(
    log_probs: np.ndarray, tokens: Sequence[int], words: Sequence[slice], stretch: Sequence[float]
) -> list[tuple[float, float]]:
    """Each gloss's span from CTC's log-probabilities [frames, V], or none if the tokens do not fit in the frames.

    CTC marks a moment of each sign, and not always its middle. So the marks move halfway to even spacing over the
    `stretch` of signing, and the spans meet between them.
    """
    (aligner := Aligner(tokens, [b" "] * (log_probs.shape[1] - 1))).feed(log_probs)
    if not (found := aligner.finish()):
        return []
    marks = np.array([(found[word.start][0] + found[word.stop - 1][1]) / 2 for word in words])
    start, end = min(stretch[0], found[0][1] - 1), max(stretch[1], found[-1][0] + 1)
    centres = (marks + np.linspace(start, end, 2 * len(words) + 1)[1::2]) / 2
    inner = ((centres[1:] + centres[:-1]) / 2).clip(start, end)
    return list(itertools.pairwise([start, *inner.tolist(), end]))


def ordered_spans(attention: np.ndarray) -> list[tuple[int, int]]:
    """Splits all frames into consecutive spans, one for each gloss, since glosses are in the order of the signs.

    The split maximises the sum of log-attention. With more glosses than frames, it falls back on `attended_spans`.
    """
    words, frames = attention.shape
    if words > frames:
        return attended_spans(attention)
    gains = np.log(attention + 1e-6)
    best = np.full((words + 1, frames + 1), -np.inf)
    best[0, 0] = 0.0
    for frame in range(frames):
        best[1:, frame + 1] = np.maximum(best[1:, frame], best[:-1, frame]) + gains[:, frame]
    edges, word = [frames], words
    for frame in range(frames - 1, -1, -1):
        if best[word - 1, frame] >= best[word, frame]:
            edges.append(frame)
            word -= 1
    return list(itertools.pairwise(reversed(edges)))


def heatmap_path(folder: Path, name: str) -> Path:
    """Returns a path in `folder` that does not exist yet."""
    stem = re.sub(r"[^\w.-]+", "-", Path(name).name).strip(".-") or "sentence"
    paths = (folder / (f"{stem}-{number}.png" if number > 1 else f"{stem}.png") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def draw_heatmap(translation: Translation, title: str, path: Path) -> None:
    """Draws the attention with a row for each word, a column for each frame or source token, and boxed spans."""
    if translation.attention is None:
        raise UsageError("This model has no attention to draw.")
    require_packages("Drawing a heat map", "matplotlib")
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    rows, columns = translation.attention.shape
    height = 1.6 + 0.28 * rows + (0.8 if translation.source else 0.0)
    figure = Figure(figsize=(9, min(30, height)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(translation.attention, "Blues", vmin=0, aspect="auto", extent=(0, columns, rows, 0))
    figure.colorbar(image, label="attention")
    axes.set_title(title, parse_math=False)
    axes.set_yticks([row + 0.5 for row in range(rows)], translation.text.split(), parse_math=False)
    if translation.source:
        ticks = [column + 0.5 for column in range(columns)]
        axes.set_xticks(ticks, translation.source, rotation=60, ha="right", rotation_mode="anchor", parse_math=False)
    else:
        axes.set_xlabel("frame of the features")
    for row, word in enumerate(translation.words):
        start, end = word.frames
        axes.add_patch(Rectangle((start, row), end - start, 1, fill=False, edgecolor="darkorange", linewidth=1.5))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    storage.write_bytes(path, buffer.getvalue())
