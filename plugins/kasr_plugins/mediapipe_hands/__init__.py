"""Both hands' 21 points, from MediaPipe's Hand Landmarker."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr.data import downloaded
from kasr.data.signs.contracts import Estimator
from kasr.errors import KasrError, require_extra
from kasr.io import console, storage

URL = "https://storage.googleapis.com/mediapipe-models/hand_landmarker/hand_landmarker/float16/1/hand_landmarker.task"
VARIABLE, SIZE = "KASR_HAND_LANDMARKER", 7_800_000
#: The tracker wants rising times, and the points do not depend on their spacing.
FRAME_MILLISECONDS = 40
_CHAINS = ((0, 1, 2, 3, 4), (0, 5, 6, 7, 8), (9, 10, 11, 12), (13, 14, 15, 16), (0, 17, 18, 19, 20), (5, 9, 13, 17))


class MediaPipeHands(Estimator):
    """The hands are in the order in which it finds them."""

    roles: ClassVar[Mapping[str, Any]] = {"shape": (2, 21, 3), "hands": (0, 21), "steady_hands": True}
    bones: ClassVar[Sequence[tuple[int, int]]] = [
        (hand + one, hand + other) for hand in (0, 21) for chain in _CHAINS for one, other in itertools.pairwise(chain)
    ]

    @contextlib.contextmanager
    def tracker(self) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        require_extra("landmarks", "mediapipe")
        path = self.weights or Path(os.environ.get(VARIABLE) or downloaded(URL, SIZE, f"Or set {VARIABLE} to a copy."))
        content, clock = storage.read_bytes(path), itertools.count(0, FRAME_MILLISECONDS)
        with console.silenced():
            import mediapipe

            vision = mediapipe.tasks.vision
            base = mediapipe.tasks.BaseOptions(model_asset_buffer=content)
            try:
                options = vision.HandLandmarkerOptions(base, vision.RunningMode.VIDEO, num_hands=2)
                landmarker = vision.HandLandmarker.create_from_options(options)
            except (RuntimeError, ValueError) as error:
                raise KasrError(f"{path}: this is not MediaPipe's hand_landmarker.task ({error}).") from error

        def track(picture: np.ndarray) -> np.ndarray:
            image = mediapipe.Image(mediapipe.ImageFormat.SRGB, np.ascontiguousarray(picture))
            points = np.full(self.roles["shape"], np.nan)
            with console.silenced():
                for slot, hand in enumerate(landmarker.detect_for_video(image, next(clock)).hand_landmarks[:2]):
                    points[slot] = [(each.x, each.y, each.z) for each in hand]
            return points

        try:
            yield track
        finally:
            with console.silenced():
                landmarker.close()
