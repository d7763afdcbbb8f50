"""`kasr check --preview`: a few clips as training would see them, through its own loader and front end."""

import io
import itertools
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from keras import ops
from matplotlib.figure import Figure

from kasr.contracts import Span, Stage
from kasr.data import wav_bytes
from kasr.data.loader import Loader
from kasr.data.preparation import Example
from kasr.io import console, storage
from kasr.nn import FrontEnd, backend
from kasr.nn.front_end import Hook
from kasr.recipe import Recipe
from kasr.tasks.speech.loading import adapt_normalizer, stage_reader
from kasr.tasks.speech.network import augmenter

CLIPS = 4
#: How many random draws are searched for augmentations with a low probability.
TRIES = 500
_TITLES = {"start": "Start of training", "end": "End of training"}


@dataclass(frozen=True)
class Version:
    """A clip with or without augmentation: samples [N], and the features [T, size] that the model gets."""

    name: str
    title: str
    samples: np.ndarray
    features: np.ndarray


def write_preview(recipe: Recipe, examples: list[Example], folder: Path) -> None:
    """Adds WAV files and a picture for each clip. Their numbers follow the highest there, so nothing is replaced."""
    front_end = FrontEnd(recipe.features)
    rate = recipe.features.sample_rate
    backend.build(front_end, np.zeros((1, rate), np.float32), np.array([rate], np.int32))
    if recipe.features.normalize == "global":
        adapt_normalizer(recipe, examples, front_end)
    loader = Loader(recipe, examples, stage_reader(recipe, front_end, "samples"), "samples")
    taken = [int(match[1]) for path in folder.glob("*") if (match := re.match(r"(\d+)-", path.name))]
    for number, (index, epoch) in enumerate(_choose(loader), max(taken, default=0) + 1):
        record, versions = examples[index].record, list(_versions(loader, front_end, index, epoch))
        stem = f"{number:02d}-{record.audio.path.stem[:40]}"
        for version in versions:
            sound = wav_bytes(version.samples, rate)
            storage.write_bytes(folder / f"{stem}.{version.name}.wav", sound)
        storage.write_bytes(folder / f"{stem}.png", _picture(recipe, f"{record.id}: {record.text}", versions))
        console.say(f"Wrote {folder / stem}.png and {len(versions)} WAV. {versions[-1].title}.")
    if not recipe.augment:
        console.warn("The recipe has no augmentations, so the preview shows only the original clips.")


def _choose(loader: Loader) -> Iterator[tuple[int, int]]:
    """Examples with their epochs: `CLIPS` that were changed, and more until every augmentation has been seen."""
    order = np.random.default_rng(loader.recipe.train.seed).permutation(len(loader.examples))
    possible = {place for place, augmentation in enumerate(loader.recipe.augment) if augmentation.p}
    unseen, count = set(possible), 0
    draws = ((int(index), epoch) for epoch in itertools.count() for index in order)
    for index, epoch in itertools.islice(draws, TRIES if possible else len(order)):
        chosen = set(loader.augment(index, epoch, 0.0).chosen)
        if chosen & unseen or (count < CLIPS and (chosen or not possible)):
            unseen, count = unseen - chosen, count + 1
            yield index, epoch
        if count >= CLIPS and not unseen:
            return
    for place in sorted(unseen):
        console.warn(f"augment.{place} never came up in {TRIES} draws. Add augment.{place}.p=1 to see it.")


def _versions(loader: Loader, front_end: FrontEnd, index: int, epoch: int) -> Iterator[Version]:
    def run(clip: np.ndarray, stop: Stage, hook: Hook | None = None) -> np.ndarray:
        x, lengths = front_end(clip[None], np.array([len(clip)], np.int32), stop=stop, hook=hook)
        return np.array(x)[0, : int(lengths[0])]

    original, items = loader.read(loader.examples[index].record.audio), loader.recipe.augment
    yield Version("original", "Original", original, run(original, "normalized"))
    moves = any(isinstance(value, Span) and value.start != value.end for item in items for _, value in item)
    for name, progress in ({"start": 0.0, "end": 1.0} if moves else {"augmented": 0.0} if items else {}).items():
        augmented = loader.augment(index, epoch, progress)
        names = ", ".join(items[place].name for place in augmented.chosen) or "nothing"
        title = f"{_TITLES.get(name, 'Augmented')}: {names}"
        if not augmented.fits:
            title += " (too short for its text, so training skips it)"
        hook = augmenter(loader, ops.convert_to_tensor(augmented.draws[None]))
        yield Version(name, title, run(augmented.clip, "samples", hook), run(augmented.clip, "normalized", hook))


def _picture(recipe: Recipe, title: str, versions: list[Version]) -> bytes:
    """A row for each version, all on the same scales."""
    rate, hop = recipe.features.sample_rate, recipe.features.hop
    figure = Figure(figsize=(12, 0.9 + 2.3 * len(versions)), layout="constrained")
    figure.suptitle(textwrap.shorten(title, 100), parse_math=False)
    rows = figure.subplots(len(versions), 2, sharex=True, sharey="col", squeeze=False, width_ratios=(3, 1))
    # Masks lie far below everything else, and would wash the rest out if they set the scale.
    low, high = np.percentile(versions[0].features, [0.1, 99.9])
    margin = 0.15 * (high - low)
    for (left, right), version in zip(rows, versions, strict=True):
        extent = (0, max(1, len(version.features)) * hop / rate, 0, recipe.features.size)
        scale = {"vmin": low - margin, "vmax": high + margin, "cmap": "magma", "interpolation": "nearest"}
        image = left.imshow(version.features.T, origin="lower", aspect="auto", extent=extent, **scale)
        left.set_title(textwrap.fill(version.title, 100), loc="left", fontsize="medium")
        left.set_ylabel(recipe.features.name)
        right.plot(np.arange(len(version.samples)) / rate, version.samples, linewidth=0.4)
    rows[0, 1].set_title("Samples", fontsize="medium")
    rows[0, 0].set_xlim(0, max(max(len(each.samples), len(each.features) * hop) for each in versions) / rate)
    for axes in rows[-1]:
        axes.set_xlabel("seconds")
        axes.locator_params("x", nbins=6)
    figure.colorbar(image, ax=rows[:, 0], pad=0.01, aspect=12 * len(versions), extend="both")
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
