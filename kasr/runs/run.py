"""A run's folder: where its files are, and whether a given recipe may resume it."""

import contextlib
import itertools
import json
import math
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from kasr.contracts import Options
from kasr.errors import KasrError, UsageError
from kasr.io import console, storage
from kasr.recipe import Data, Recipe, dump_recipe, load_recipe
from kasr.recipe.loading import read_sections, validate_section
from kasr.runs import bundle

RUNS = Path("runs")
TRANSLATIONS = "translations"
RECIPE, LOCK = "recipe.yaml", ".lock"

R = TypeVar("R", bound=Options)


@dataclass(frozen=True)
class BaseRun(ABC, Generic[R]):
    """The folder of any kind of run. A plugin that trains something other than a kasr model derives from this."""

    #: The file that holds its state, and marks the folder as its kind of run.
    marker: ClassVar[str]
    #: The prefixes of the recipe keys that may hold paths.
    path_keys: ClassVar[tuple[str, ...]]

    folder: Path

    @property
    @abstractmethod
    def length_keys(self) -> tuple[str, ...]:
        """The recipe keys that may change when the run is resumed, so that it trains for longer."""

    @abstractmethod
    def read_recipe(self, overrides: Mapping[str, Any] | None = None) -> R:
        """Loads the stored recipe, and applies any overrides."""

    @abstractmethod
    def length(self, recipe: R) -> int:
        """How long the run would last under `recipe`, in the unit of its state's `total_steps`."""

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def recipe_file(self) -> Path:
        return self.folder / RECIPE

    @property
    def exists(self) -> bool:
        return (self.folder / self.marker).is_file()

    @property
    def state(self) -> dict[str, Any]:
        return bundle.read_versioned(self.folder / self.marker) if self.exists else {}

    @property
    def finished(self) -> bool:
        """Whether training, the exports and the test score are all done."""
        return bool(self.state.get("finished"))

    @property
    def scores(self) -> dict[str, Any] | None:
        """The best model's scores on `data.test`, as `kasr evaluate --json` prints them."""
        return self.state.get("scores")

    @property
    def recipe(self) -> R:
        return self.read_recipe()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.folder / "metrics.jsonl")

    def is_finished_for(self, recipe: R) -> bool:
        """Whether nothing is left to do for a recipe that `continued` accepted. If so, it tells the user."""
        state = self.state
        if self.finished and self.length(recipe) <= state["total_steps"]:
            console.say(
                f"{self.folder} is finished, at step {state['step']:,}. "
                f"Raise {' or '.join(self.length_keys)} to go on, or start again with --restart."
            )
            return True
        return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the run, or raises if another process is training it. A lock ends with its process, even if killed."""
        import filelock  # This is slow to import, and a transcription does not need it.

        lock = filelock.FileLock(self.folder / LOCK, blocking=False)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise KasrError(
                f"{self.folder} is being trained by another process. Wait for it or stop it, or choose another --out."
            ) from error
        except NotImplementedError:
            console.warn(f"{self.folder}: its file system has no locks, so a second process would not be refused.")
        except OSError as error:
            raise KasrError(f"{self.folder}: cannot be written: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def require_idle(self) -> None:
        """Raises if another process is training the run. Call it before anything slow or irreversible."""
        if os.access(self.folder / LOCK, os.W_OK):
            with self.locked():
                pass

    def update(self, **changes: Any) -> None:
        bundle.write_versioned(self.folder / self.marker, self.state | changes)

    def start(self, recipe: R, **state: Any) -> None:
        """Records the recipe that the run follows from here on."""
        given = self.state["given_keys"] if self._has_saved() else sorted(_flattened(recipe, given_only=True))
        storage.write_text(self.recipe_file, dump_recipe(recipe, self.folder))
        self.update(given_keys=given, finished=False, scores=None, **state)

    def move_aside(self) -> None:
        self.require_idle()
        if self.exists:
            folder = self.folder.resolve()
            names = (folder.with_name(f"{folder.name}.old-{number}") for number in itertools.count(1))
            aside = folder.replace(next(name for name in names if not name.exists()))
            console.say(f"Moved the old run to {os.path.relpath(aside)}.")

    def continued(self, recipe: R, reset_learning_rate: bool = False) -> R:
        """Returns the recipe to resume with: the stored one, with the changes that a resumed run accepts."""
        if not self.exists:
            self._refuse_other_files(recipe)
            return recipe
        if not self._has_saved():
            return recipe  # Nothing was saved, so nothing can be lost.
        stored, state = self.recipe, self.state
        old, new = _flattened(stored), _flattened(recipe)
        # A key that neither recipe gave can differ only because a default changed; the stored value holds.
        given = {*state["given_keys"], *_flattened(recipe, given_only=True), *self.length_keys}
        changed = [key for key in old | new if old.get(key) != new.get(key) and given & {key, key.rpartition(".")[0]}]
        paths = [key for key in changed if key.startswith(self.path_keys)]
        accepted = [key for key in paths if _has_moved(old.get(key), new.get(key))]
        if self.length(recipe) >= state["total_steps"]:
            accepted += self.length_keys
        accepted += [key for key in changed if key.startswith(("data.test", "data.limit.test"))]
        if reset_learning_rate:
            accepted.append("train.learning_rate")
        if refused := [key for key in changed if key not in accepted]:
            lines = [f"  {key}: was {json.dumps(old.get(key))}, now {json.dumps(new.get(key))}" for key in refused]
            hint = " --reset-learning-rate accepts a new learning rate." if "train.learning_rate" in refused else ""
            raise UsageError(
                f"{self.folder} was started with another recipe:\n" + "\n".join(lines) + "\n"
                f"Train into a new folder with --out, or move this run aside with --restart.{hint}"
            )
        changes = {key: new[key] for key in changed if not key.startswith("data.test")}
        if any(key.startswith("data.test") for key in changed):
            changes["data.test"] = recipe.model_dump(mode="json")["data"]["test"]
        return self.read_recipe(changes) if changes else stored

    def _has_saved(self) -> bool:
        return bool(checkpoints(self.folder)) or bundle.is_complete(self.folder / "best")

    def _refuse_other_files(self, recipe: R) -> None:
        if self.folder.is_file():
            raise UsageError(f"{self.folder} is a file. Give --out a new or empty folder.")
        others = [path for path in self.folder.glob("[!.]*") if path != self.recipe_file]
        # A kill between the first two writes leaves the resolved recipe alone in the folder.
        is_own_recipe = not self.recipe_file.exists() or storage.read_text(self.recipe_file) == dump_recipe(
            recipe, self.folder
        )
        if others or not is_own_recipe:
            raise UsageError(f"{self.folder} holds files and is not a run. Give --out a new or empty folder.")


class Run(BaseRun[Recipe]):
    """A run on disk. It can stand wherever a path or a MODEL is expected."""

    marker = "run.json"
    path_keys = ("data.", "text.", "features.", "augment.", "init.", "decode.")
    length_keys = ("train.epochs", "train.max_steps")

    def read_recipe(self, overrides: Mapping[str, Any] | None = None) -> Recipe:
        return load_recipe(self.recipe_file, overrides, stored=True)

    def length(self, recipe: Recipe) -> int:
        return recipe.train.total_steps(self.state["steps_per_epoch"])

    @property
    def data(self) -> Data:
        """The recipe's data section, which can be read without the model's plugin."""
        section = read_sections(self.recipe_file).get("data") or {}
        return validate_section(Data, section, ["data"], self.folder.resolve())

    def export_section(self, name: str) -> dict[str, Any]:
        """Returns the options of the recipe's first export in that format, other than `int8` and `zip`."""
        exports: list[dict[str, Any]] = read_sections(self.recipe_file).get("export") or []
        section = next((each for each in exports if each["name"] == name), {})
        return {key: value for key, value in section.items() if key not in ("int8", "zip")}


def _flattened(recipe: Options, given_only: bool = False) -> dict[str, Any]:
    def walk(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict | list) and value:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(f"{prefix}{key}.", item)
        else:
            yield prefix[:-1], None if value == [] else value

    return dict(walk("", recipe.model_dump(mode="json", by_alias=True, exclude_unset=given_only)))


def _has_moved(old: Any, new: Any) -> bool:
    """Whether the stored path `old` is gone, as after moving the run or its data, and `new` has the same name."""
    is_path = isinstance(old, str) and isinstance(new, str) and os.path.isabs(old)
    return is_path and Path(old).name == Path(new).name and not Path(old).exists()


def checkpoints(folder: Path, kind: str = "step") -> list[Path]:
    """Lists a run's complete checkpoints of one kind (`step` or `best`), oldest first."""
    return [path for path in sorted(folder.glob(f"checkpoints/{kind}-*")) if bundle.is_complete(path)]


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Parses the lines of `metrics.jsonl`, skipping any that a crash truncated."""
    lines = storage.read_bytes(path).split(b"\n")[:-1] if path.is_file() else []
    return [values for line in lines if (values := _parse_metrics(line))]


def truncate_metrics(path: Path, after: int) -> None:
    """Removes the lines after step `after`. It reads from the end, so a long run resumes as quickly as a short one."""
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = text.rfind(b"\n") + 1
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                if _parse_metrics(text[start:end]).get("step", math.inf) <= after:
                    break
                end = start
        file.truncate(end)


def _parse_metrics(line: bytes) -> dict[str, Any]:
    try:
        values = json.loads(line)
    except ValueError:
        return {}
    return values if isinstance(values, dict) else {}


def enclosing_run(folder: Path) -> Run | None:
    """Returns the run that contains a model or export folder, if any."""
    nearby = [*folder.parents[:2], *folder.resolve().parents[:2]]
    return next((run for path in nearby if (run := Run(path)).exists), None)
