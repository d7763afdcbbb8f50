"""Models from the Hugging Face Hub, as `hf:ORG/NAME[@REVISION]`, or from a folder that transformers saved."""

import contextlib
import functools
import re
import tempfile
import textwrap
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr import registry
from kasr.contracts import Imported, Importer
from kasr.errors import KasrError, UsageError, some_of
from kasr.io import console, storage
from kasr.recipe import choose, yaml12
from kasr.text import BLANK, TOKENS_FILE, WORD_START

PREFIX = "hf:"
RETRY_WAITS = (1, 4, 15)
CONFIG, CARD, WEIGHTS, INDEX = "config.json", "README.md", "model.safetensors", "model.safetensors.index.json"
SETTINGS = (
    CONFIG,
    CARD,
    "vocab.json",
    "added_tokens.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    INDEX,
)


class HuggingFace(Importer):
    """The `model_type` in config.json names the `kasr.converters` plugin that knows the model's layout."""

    reads: ClassVar[str] = "a Hugging Face model (hf:ORG/NAME, or a folder with config.json)"

    def recognises(self, source: str) -> bool:
        return source.startswith(PREFIX) or Path(source, CONFIG).is_file()

    def version(self, source: str) -> str:
        if source.startswith(PREFIX):
            return source  # The Hub is queried only once, so the model never changes and works offline.
        files = [*Path(source).glob("*.json"), *Path(source).glob("*.safetensors")]
        statuses = [(path.name, path.stat()) for path in sorted(files) if path.exists()]
        return repr([(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in statuses])

    def read(self, source: str, settings: Mapping[str, Any]) -> Imported:
        def section(kind: str, key: str, values: Mapping[str, Any]) -> Any:
            try:
                return choose(kind, {**values, **settings.get(key, {})}, key)
            except UsageError as error:
                raise UsageError(f"{source}: {error}") from error

        # The settings come first, so that a model of another kind is refused before its weights are fetched.
        checkpoint, known = SavedCheckpoint(source), registry.names("converters")
        if (kind := checkpoint.settings().get("model_type")) not in known:
            raise KasrError(
                f"{checkpoint.folder / CONFIG}: the model_type is {kind!r}, and kasr reads {some_of(known)}. "
                "Choose a model such as hf:openai/whisper-tiny."
            )
        converter = registry.load("converters", kind)()
        model, features = map(section, ("models", "features"), ("model", "features"), converter.sections(checkpoint))
        converted = converter.convert(checkpoint, model)
        text = section("tokenizers", "text", converted.text or {"name": "char"})
        with tempfile.TemporaryDirectory() as scratch:
            storage.write_text(Path(scratch, TOKENS_FILE), "\n".join([*(converted.tokens or [WORD_START]), BLANK]))
            tokenizer = text.load(Path(scratch))
        return Imported(model, features, text, tokenizer, converted.weights, checkpoint.license(), converted.task)


class SavedCheckpoint:
    """A `kasr.contracts.Checkpoint` in safetensors files, of which only the tensors that are asked for are read."""

    def __init__(self, source: str) -> None:
        self._source, self.folder = source, _folder(source, SETTINGS)

    def settings(self, file: str = CONFIG) -> dict[str, Any]:
        values = storage.read_json(self.folder / file) if (self.folder / file).exists() else {}
        if not isinstance(values, dict):
            raise KasrError(f"{self.folder / file}: expected a JSON object. Restore it from a copy.")
        return values

    def license(self) -> str | None:
        """The licence that the header of the model card names."""
        with contextlib.suppress(KasrError):  # A card that is missing or cannot be read names none.
            header = re.match(r"---\s*\n(.*?)\n---", storage.read_text(self.folder / CARD), re.DOTALL)
            fields = yaml12.parse(header[1], CARD) if header else None
            if isinstance(fields, dict) and (named := fields.get("license_name") or fields.get("license")):
                return " and ".join(map(str, named)) if isinstance(named, list) else str(named)
        return None

    def names(self) -> Collection[str]:
        return self._files.keys()

    def tensor(self, name: str) -> np.ndarray:
        if name not in self._files:
            raise KasrError(
                f"{self._source}: the weights lack {name!r}, which {CONFIG} calls for. Use the model's own files."
            )
        return self._files[name].get_tensor(name).astype(np.float32, copy=False)

    @functools.cached_property
    def _files(self) -> dict[str, Any]:
        """The open file that holds each tensor."""
        import ml_dtypes  # noqa: F401  # It adds bfloat16 to NumPy.
        from safetensors import SafetensorError, safe_open

        shards = sorted({Path(name).name for name in self.settings(INDEX).get("weight_map", {}).values()}) or [WEIGHTS]
        folder, files = _folder(self._source, [*SETTINGS, *shards]), dict[str, Any]()
        for path in (folder / name for name in shards):
            if not path.exists():
                pickles = some_of(each.name for each in folder.glob("*.bin"))
                note = f", and kasr does not open PyTorch pickles ({pickles})" if pickles else ""
                raise KasrError(
                    f"{path}: missing{note}. In transformers, `save_pretrained(FOLDER)` of the loaded model writes it."
                )
            try:
                file = safe_open(path, "numpy")
            except (SafetensorError, OSError) as error:
                raise KasrError(f"{path}: the file is damaged ({error}). Download or copy it again.") from error
            files |= dict.fromkeys(file.keys(), file)
        return files


def _folder(source: str, files: Sequence[str]) -> Path:
    """A local folder with those of `files` that the source has, downloaded from the Hub if need be."""
    if not source.startswith(PREFIX):
        return Path(source)
    match = re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(?:@(.+))?", source)
    if not match:
        raise UsageError(f"{source}: expected hf:ORG/NAME, as in hf:openai/whisper-tiny.")
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    if quieten := not (console.on_terminal() or are_progress_bars_disabled()):
        disable_progress_bars()
    try:
        waits = iter(RETRY_WAITS)
        while True:
            try:
                folder = Path(snapshot_download(match[1], revision=match[2], allow_patterns=list(files)))
                # When the Hub fails, its client returns whatever it has cached, so the weights are requested by name.
                if not (folder / files[-1]).exists() and files[-1].endswith(".safetensors"):
                    hf_hub_download(match[1], files[-1], revision=match[2])
                return folder
            except Exception as error:  # The client raises its HTTP library's errors as well as its own.
                cause = error.__cause__ or error
                status = _http_status(error) or _http_status(cause)
                if not (status == 429 or status >= 500) or (seconds := next(waits, None)) is None:
                    raise KasrError(_explain(source, cause, isinstance(error, RemoteEntryNotFoundError))) from error
                console.say(f"The Hugging Face Hub answered {status}. Trying again in {seconds} s.")
                time.sleep(seconds)
    finally:
        if quieten:
            enable_progress_bars()


def _http_status(error: BaseException) -> int:
    """The status code of the response that `error` carries, or 0 if it has none."""
    return getattr(getattr(error, "response", None), "status_code", 0) or 0


def _explain(source: str, cause: BaseException, lacks_weights: bool) -> str:
    if lacks_weights:
        name = source.partition("@")[0]
        return (
            f"{source} has no {WEIGHTS}: its weights are a PyTorch pickle (pytorch_model.bin), "
            "which kasr does not open. "
            "The Hub's bot adds safetensors as a pull request; find it under the model's Community tab, or "
            f"make one at huggingface.co/spaces/safetensors/convert, and name that revision, as in {name}@refs/pr/1."
        )
    shown = textwrap.shorten(str(cause), 160).rstrip(".") or type(cause).__name__
    return (
        f"{source}: cannot be fetched from the Hugging Face Hub ({shown}). Check the name and the connection, "
        "set HF_TOKEN for a private model, or download it elsewhere and give its folder."
    )
