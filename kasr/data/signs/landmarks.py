"""Landmarks: which layout a model expects, and getting them from videos."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kasr import registry
from kasr.data.records import Record
from kasr.data.signs.contracts import Estimator, Landmarks, SignFeatures
from kasr.data.signs.inputs import FeatureFile, landmark_shape
from kasr.data.signs.poses import HAND_POINTS
from kasr.data.signs.video import Video, map_pictures
from kasr.errors import DataError, UsageError
from kasr.io import storage
from kasr.recipe.loading import validate_section

DRAWN_FRAMES, DRAWN_COLUMNS, DRAWN_WIDTH = 12, 4, 360


def described(options: Landmarks, records: Sequence[Record]) -> Landmarks:
    """The options, with what the estimator or most of the files say of the points filled in."""
    files = [record.inputs["features"] for record in records if "features" in record.inputs][:9]
    shapes = list(map(landmark_shape, files))
    if is_estimator(options.estimator):
        found = dict(open_estimator(str(options.estimator)).roles)
    elif not (shape := max(shapes, key=shapes.count, default=None)):
        raise UsageError(
            "features: these rows have no landmarks, shaped (frames, ..., points, 2 or 3). "
            "For other features, set features: sign. For videos, set features.estimator."
        )
    elif poses := files[shapes.index(shape)].poses:
        found = {"shape": shape, "estimator": poses.estimator, "frame_rate": poses.frame_rate, **poses.roles()}
    else:
        found = {"shape": shape}
        if shape[:-1] == (2, HAND_POINTS):
            found |= {"hands": (0, HAND_POINTS), "steady_hands": True}
    given = {key: value for key, value in options if key in options.model_fields_set and value is not None}
    values = dict(options) | found | given
    return validate_section(Landmarks, values | {"size": math.prod(values["shape"])}, ["features"], Path())


def require_layout(source: FeatureFile | np.ndarray, options: SignFeatures) -> None:
    """Raises `DataError` unless the source has the kind of features, and the points, that the options describe."""
    name, shape = "The array" if isinstance(source, np.ndarray) else source, landmark_shape(source)
    if not isinstance(options, Landmarks):
        if shape:
            raise DataError(
                f"{name} holds landmarks, and this model takes flat features. Train with features: landmarks."
            )
        return
    poses = None if isinstance(source, np.ndarray) else source.poses
    if shape != options.shape or (poses and poses.estimator != options.estimator):
        raise DataError(
            f"{name} has {_points(shape, poses.estimator if poses else None)}, and the model takes "
            f"{_points(options.shape, options.estimator)}. Get them all from the same estimator."
        )


def _points(shape: tuple[int, ...] | None, estimator: str | None) -> str:
    return f"points shaped {shape}" + (f" from {estimator}" if estimator else "") if shape else "flat features"


def is_estimator(name: str | None) -> bool:
    return (name or "").partition(":")[0] in registry.names("estimators")


def open_estimator(given: str) -> Estimator:
    """`given` is NAME, or NAME:FILE for weights of one's own."""
    name, _, weights = given.partition(":")
    return registry.load("estimators", name)(Path(weights) if weights else None)


def estimate(estimator: Estimator, video: Video) -> np.ndarray:
    """The points of every frame, as float32."""
    with estimator.tracker() as track:
        return np.array(map_pictures(video, track), np.float32)


def draw(estimator: Estimator, video: Video, points: np.ndarray, path: Path) -> None:
    """Draws the points on evenly spaced frames of their video, as one PNG."""
    from PIL import Image, ImageDraw

    chosen, frames = np.linspace(0, len(points) - 1, DRAWN_FRAMES).round(), iter(enumerate(points))

    def drawn(picture: np.ndarray) -> Image.Image | None:
        index, own = next(frames)
        if index not in chosen:
            return None
        image = Image.fromarray(picture).resize((DRAWN_WIDTH, DRAWN_WIDTH * picture.shape[0] // picture.shape[1]))
        pen, places = ImageDraw.Draw(image), own.reshape(-1, own.shape[-1])[:, :2] * image.size
        for bone in (places[list(pair)] for pair in estimator.bones):
            if np.isfinite(bone).all():
                pen.line(bone.ravel().tolist(), "lime")
        for x, y in places[np.isfinite(places).all(1)]:
            pen.ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), "red")
        pen.text((4, 2), str(index), "white", stroke_width=1, stroke_fill="black")
        return image

    images = list(filter(None, map_pictures(video, drawn)))
    height = images[0].height
    sheet = Image.new("RGB", (DRAWN_COLUMNS * DRAWN_WIDTH, -(-len(images) // DRAWN_COLUMNS) * height))
    for place, image in enumerate(images):
        sheet.paste(image, (place % DRAWN_COLUMNS * DRAWN_WIDTH, place // DRAWN_COLUMNS * height))
    sheet.save(buffer := io.BytesIO(), "PNG")
    storage.write_bytes(path, buffer.getvalue())
