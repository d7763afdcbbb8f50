"""Deep Q-learning (Mnih et al. 2015) directly from audio features, with a replay buffer and a target network."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kasr.nn  # noqa: F401  # isort: skip
import keras
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.errors import KasrError
from kasr.io import console
from kasr.io.storage import Arrays
from kasr.nn import backend, get_weights, named_weights, set_weights
from kasr.training.transfer import load_into
from kasr_plugins.spoken_lake.agent import ACTIONS, Agent, Choice, best_action
from kasr_plugins.spoken_lake.network import QNetwork
from kasr_plugins.spoken_lake.recipe import AqnRecipe
from kasr_plugins.spoken_lake.recordings import Utterance

#: XLA compiles anew for each shape, so clips are padded to a multiple of this many frames.
PAD_FRAMES = 32


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function` with XLA for the CPU.

    So small a recurrent network is fastest on the CPU, and several times faster under XLA.
    """
    compiled = tf.function(function, jit_compile=True, autograph=False, reduce_retracing=True)

    def run(*arrays: Any) -> Any:
        with tf.device("CPU:0"):
            return compiled(*arrays).numpy()

    return run


def _padded(clips: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(clip) for clip in clips], np.int32)
    x = np.zeros((len(clips), -(-lengths.max() // PAD_FRAMES) * PAD_FRAMES, clips[0].shape[1]), np.float32)
    for row, clip in zip(x, clips, strict=True):
        row[: len(clip)] = clip
    return x, lengths


class Replay:
    """A ring buffer of the latest `size` moves.

    It holds the indices of the recordings and not their features, so it is small to save.
    """

    def __init__(self, size: int, parts: int) -> None:
        fields: list[Any] = [("before", np.int32, (parts,)), ("action", np.int32), ("reward", np.float32)]
        fields += [("after", np.int32, (parts,)), ("terminated", np.bool_), ("succeeded", np.bool_)]
        self._moves = np.zeros(size, fields)
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._moves))

    def add(self, before: Utterance, action: int, reward: float, after: Utterance, terminated: bool) -> None:
        self._moves[self._added % len(self._moves)] = before, action, reward, after, terminated, False
        self._added += 1

    def mark_success(self, count: int) -> None:
        """Marks the last `count` moves as an episode that reached the goal."""
        self._moves["succeeded"][np.arange(self._added - count, self._added) % len(self._moves)] = True

    def sample(self, count: int, rng: np.random.Generator, success_share: float = 0.0) -> np.ndarray:
        """Samples `count` moves, as a structured array whose fields are the arguments of `add`.

        The fraction `success_share` comes from successful episodes, if there are any.
        """
        chosen = rng.integers(len(self), size=count)
        if success_share and len(successes := np.flatnonzero(self._moves["succeeded"])):
            favoured = round(count * success_share)
            chosen[:favoured] = rng.choice(successes, favoured)
        return self._moves[chosen]

    def get_state(self) -> dict[str, np.ndarray]:
        columns = {f"replay/{name}": self._moves[name][: len(self)].copy() for name in self._moves.dtype.names or ()}
        return columns | {"replay/added": np.array(self._added)}

    def set_state(self, state: Arrays) -> None:
        self._added = int(state["replay/added"])
        for name in self._moves.dtype.names or ():
            self._moves[name][: len(self)] = state[f"replay/{name}"]


class AqnAgent(Agent):
    def __init__(self, recipe: AqnRecipe) -> None:
        self.recipe, self.options = recipe, recipe.agent
        backend.limit_op_threads(1)
        keras.utils.set_random_seed(recipe.train.seed)
        with tf.device("CPU:0"):
            self.network = QNetwork(recipe.agent, recipe.features)
        self._values = _compiled(lambda x, lengths: self.network(x, lengths))

    @property
    def observed(self) -> dict[str, Any]:
        return {"observation": "mfcc", "features": self.recipe.features}

    @property
    def progress(self) -> int:
        return self.step

    @property
    def has_learnt(self) -> bool:
        return self.step >= self.options.warmup_steps

    def choose(self, observation: np.ndarray, rng: np.random.Generator) -> Choice:
        values = self._values(*_padded([observation]))[0]
        return Choice(best_action(values, rng), values)

    def begin(self, env: Any, resuming: bool) -> None:
        recipe, options, network = self.recipe, self.options, self.network
        self._lake = lake = env.unwrapped
        features = recipe.features.model_dump(mode="json")
        loaded = load_into(recipe.init, network, features, resuming) if recipe.init else []
        if recipe.features.normalize == "global" and not resuming and "front_end/normalizer/mean" not in loaded:
            network.front_end.normalizer.adapt(map(lake.clip, range(len(lake.recordings.records))))
        self.replay = Replay(options.replay_size, 2 if recipe.lake.speech == "joined" else 1)

        updates = max(1, options.learning_rate_steps // options.update_steps)
        schedule = keras.optimizers.schedules.PolynomialDecay(
            options.learning_rate, updates, options.final_learning_rate
        )
        with tf.device("CPU:0"):
            self.target = QNetwork(options, recipe.features)
            self.optimizer = keras.optimizers.Adam(schedule, clipnorm=options.clip_norm)
            self.optimizer.build(network.trainable_weights)
        self._copy_to_target()
        self._frozen = not network.model.gru.trainable_weights
        self._update = _compiled(self._gradient_step)
        summarise = _compiled(network.summarise)
        # A frozen GRU encodes each utterance once, and not each time that it is sampled from the replay buffer.
        self._summary = functools.lru_cache(2 * options.replay_size)(
            lambda utterance: summarise(*_padded([lake.observe(utterance)]))[0]
        )

    def train_episode(self, env: Any, seed: int, rng: np.random.Generator) -> dict[str, Any]:
        options, start, total, losses, done = self.options, self.step, 0.0, [], False
        observation, info = env.reset(seed=seed)
        while not done:
            epsilon = self._epsilon()
            explores = rng.random() < epsilon
            action = int(rng.integers(len(ACTIONS))) if explores else self.choose(observation, rng).action
            before = info["utterance"]
            observation, reward, terminated, truncated, info = env.step(action)
            self.replay.add(before, action, reward, info["utterance"], terminated)
            self.step, total = self.step + 1, total + reward
            if len(self.replay) >= options.warmup_steps and self.step % options.update_steps == 0:
                losses.append(self.learn(self.replay.sample(options.batch_size, rng, options.success_share)))
            if self.step % options.target_steps == 0 and self.has_learnt:
                self._copy_to_target()
            done = terminated or truncated or self.step >= self.recipe.train.max_steps
        if total:
            self.replay.mark_success(self.step - start)
        return {"reward": total, "epsilon": epsilon} | ({"loss": float(np.mean(losses))} if losses else {})

    def _epsilon(self) -> float:
        """The exploration rate. It is 1 during the warm-up, since an untrained network only walks into walls."""
        options = self.options
        steps = [options.warmup_steps, options.warmup_steps + options.epsilon_steps]
        return float(np.interp(self.step, steps, [options.epsilon, options.final_epsilon], left=1.0))

    def learn(self, moves: np.ndarray) -> float:
        """Makes one update on moves from the replay buffer. Returns their mean squared error before the update."""
        utterances: list[Utterance] = list(map(tuple, np.concatenate([moves["before"], moves["after"]]).tolist()))
        if self._frozen:
            inputs: Sequence[np.ndarray] = [np.stack([self._summary(each) for each in utterances])]
        else:
            inputs = _padded([self._lake.observe(each) for each in utterances])
        before, after = zip(*(np.split(each, 2) for each in inputs), strict=True)
        discounts = np.where(moves["terminated"], 0, self.options.discount).astype(np.float32)
        loss = float(self._update(before, moves["action"], moves["reward"], after, discounts))
        if not math.isfinite(loss):
            raise KasrError(f"The loss at step {self.step:,} is not finite. Lower agent.learning_rate, and --restart.")
        return loss

    def _gradient_step(self, before: Any, actions: Tensor, rewards: Tensor, after: Any, discounts: Tensor) -> Tensor:
        online, target = (each.model.action_values if self._frozen else each for each in (self.network, self.target))
        targets = rewards + discounts * tf.reduce_max(target(*after), 1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.gather(online(*before), actions, batch_dims=1) - targets))
        weights = self.network.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    def _copy_to_target(self) -> None:
        weights = named_weights(self.network)
        for name, copy in named_weights(self.target).items():
            copy.assign(weights[name])

    def get_weights(self) -> dict[str, np.ndarray]:
        return get_weights(self.network)

    def set_weights(self, weights: Arrays, origin: object) -> None:
        set_weights(self.network, weights, origin)

    def get_state(self) -> dict[str, np.ndarray]:
        state = {name: np.array(variable.numpy()) for name, variable in self._variables().items()}
        return super().get_state() | state | self.replay.get_state() | {"recordings": self._fingerprint()}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        for name, variable in self._variables().items():
            variable.assign(state[name])
        if np.array_equal(state["recordings"], self._fingerprint()):
            self.replay.set_state(state)
        else:
            console.warn(
                "The training recordings have changed since this run began. It resumes with an empty replay buffer."
            )

    def _variables(self) -> dict[str, Any]:
        slots = {f"optimizer/{variable.name}": variable for variable in self.optimizer.variables}
        return slots | {f"target/{name}": weight for name, weight in named_weights(self.target).items()}

    def _fingerprint(self) -> np.ndarray:
        return np.frombuffer(bytes.fromhex(self._lake.recordings.fingerprint), np.uint8)
