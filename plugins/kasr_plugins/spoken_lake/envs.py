"""FrozenLake with its state spoken as two digits. Importing this module registers it with Gymnasium."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from kasr.contracts import Features
from kasr.data import read_audio
from kasr.errors import KasrError, UsageError
from kasr_plugins.spoken_lake.recipe import SAMPLE_RATE, Lake, audio_features
from kasr_plugins.spoken_lake.recordings import Data, Recordings, Speech, Utterance

try:
    import gymnasium
    from gymnasium import spaces
    from gymnasium.envs.toy_text import FrozenLakeEnv
except ImportError as error:
    raise KasrError(f"Agents need Gymnasium, which does not import ({error}). Run `pip install gymnasium`.") from error

#: Gymnasium's own limits on an episode.
MAX_STEPS = {"4x4": 100, "8x8": 200}


class Frames(spaces.Sequence):
    """The space of float32 arrays [T, *shape] of any length, with values within `bound` of zero."""

    def __init__(self, shape: tuple[int, ...], bound: float) -> None:
        super().__init__(spaces.Box(-bound, bound, shape, np.float32), stack=True)
        self._frame_shape, self._bound = shape, bound

    def contains(self, x: Any) -> bool:
        """Gives the same answer as `Sequence.contains`, without its loop over each sample."""
        if not (isinstance(x, np.ndarray) and x.ndim and x.dtype == np.float32):
            return False
        return x.shape[1:] == self._frame_shape and bool((np.abs(x) <= self._bound).all())


class SpokenFrozenLake(FrozenLakeEnv):
    """The observation is samples [N] at `sample_rate`, or `features` [T, F] before they are normalised.

    `info` has the true `state`, and the `utterance` that was played, which `observe` plays again.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        data: Data = "fsdd:train",
        speech: Speech = "joined",
        observation: Literal["audio", "mfcc"] = "audio",
        sample_rate: int = SAMPLE_RATE,
        features: Features | Mapping[str, Any] | None = None,
        role: str = "train",
        **lake: Any,
    ) -> None:
        if observation not in ("audio", "mfcc"):
            raise UsageError(f"observation: expected 'audio' or 'mfcc', found {observation!r}.")
        if features is not None and observation == "audio":
            raise UsageError("features: these would go unused. Pass observation='mfcc' too.")
        super().__init__(**lake)
        self.states = self.nrow * self.ncol
        if self.states > 100:
            raise UsageError(f"Two digits can speak 100 states, and this lake has {self.states}.")
        self.recordings = Recordings(data, self.states, speech, role)
        self.sample_rate = sample_rate
        self._convert: Callable[[np.ndarray], np.ndarray] = lambda samples: samples.clip(-1, 1)
        self.observation_space = Frames((), 1.0)
        if observation == "mfcc":
            from kasr_plugins.spoken_lake.network import extractor

            if not isinstance(features, Features):
                features = audio_features({"sample_rate": sample_rate, **(features or {})})
            self.sample_rate, self._convert = features.sample_rate, extractor(features)
            self.observation_space = Frames((features.size,), float(np.finfo(np.float32).max))
        self._clips: dict[int, np.ndarray] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        state, info = super().reset(seed=seed, options=options)
        # Speech has its own generator, so that the ice slips exactly as in FrozenLake with the same seed.
        (self._speech_rng,) = self.np_random.spawn(1)
        return self._speak(state, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = super().step(int(action))
        observation, info = self._speak(state, info)
        return observation, float(reward), terminated, truncated, info

    def observe(self, utterance: Utterance) -> np.ndarray:
        """The observation of an utterance. Features are extracted from each recording, and then joined."""
        return np.concatenate([self.clip(index) for index in utterance])

    def clip(self, index: int) -> np.ndarray:
        if index not in self._clips:
            self._clips[index] = self._convert(read_audio(self.recordings.records[index].audio, self.sample_rate))
        return self._clips[index]

    def _speak(self, state: int, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        utterance = self.recordings.draw(state, self._speech_rng)
        return self.observe(utterance), info | {"state": state, "utterance": utterance}


def env_id(size: str, slippery: bool) -> str:
    return f"kasr/SpokenFrozenLake{'Slippery' if slippery else ''}{size}-v0"


def make_env(lake: Lake, data: Data, role: str, **observed: Any) -> Any:
    """The environment of a recipe's `lake` section."""
    name = env_id(lake.size, lake.slippery)
    return gymnasium.make(name, max_episode_steps=lake.max_steps, data=data, role=role, speech=lake.speech, **observed)


for _size, _limit in MAX_STEPS.items():
    for _slippery in (False, True):
        gymnasium.register(
            env_id(_size, _slippery),
            f"{__name__}:SpokenFrozenLake",
            max_episode_steps=_limit,
            kwargs={"map_name": _size, "is_slippery": _slippery},
        )
