"""wav2vec2 models from the Hugging Face Hub, as `hf:ORG/NAME[@REVISION]`, or from a folder."""

import re
import tempfile
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr.contracts import Imported, Importer
from kasr.errors import KasrError, UsageError
from kasr.io import console, storage
from kasr.recipe import choose
from kasr.text import BLANK, TOKENS_FILE, WORD_START
from kasr_plugins.wav2vec2 import checkpoint

PREFIX = "hf:"
RETRY_WAITS = (1, 4, 15)


class HuggingFace(Importer):
    reads: ClassVar[str] = "a Hugging Face wav2vec2 model (hf:ORG/NAME, or a folder with config.json)"

    def recognises(self, source: str) -> bool:
        return source.startswith(PREFIX) or Path(source, checkpoint.CONFIG).is_file()

    def version(self, source: str) -> str:
        if source.startswith(PREFIX):
            return source  # The Hub is queried only once, so the model never changes and works offline.
        files = [*Path(source).glob("*.json"), *Path(source).glob("*.safetensors")]
        statuses = [(path.name, path.stat()) for path in sorted(files) if path.exists()]
        return repr([(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in statuses])

    def read(self, source: str, settings: Mapping[str, Any]) -> Imported:
        def section(kind: str, key: str, values: dict[str, Any]) -> Any:
            try:
                return choose(kind, values | settings.get(key, {}), key)
            except UsageError as error:
                raise UsageError(f"{source}: {error}") from error

        # The settings come first, so that a model of another kind is refused before its weights are fetched.
        folder = _folder(source, checkpoint.SETTINGS)
        model = section("models", "model", checkpoint.model_section(folder))
        features = section("features", "features", checkpoint.features_section(folder))
        tensors = checkpoint.read_tensors(_folder(source, [*checkpoint.SETTINGS, *checkpoint.shard_names(folder)]))
        if "lm_head.bias" in tensors:
            vocabulary = checkpoint.read_vocabulary(folder, len(tensors["lm_head.bias"]))
        else:
            console.warn(f"{source} has no CTC head, so it cannot transcribe yet. Fine-tune it, with init.from.")
            vocabulary = checkpoint.Vocabulary([WORD_START], [0, 1], {"name": "char"})
            tensors["lm_head.weight"] = np.zeros((2, model.width), np.float32)
            tensors["lm_head.bias"] = np.zeros(2, np.float32)
        if any(name.startswith(f"encoder.layers.{model.blocks}.") for name in tensors):
            raise KasrError(
                f"{source}: the weights have more blocks than {checkpoint.CONFIG}. Use the model's own files."
            )
        try:
            weights = checkpoint.convert_weights(tensors, model, vocabulary.rows)
        except KeyError as error:
            raise KasrError(
                f"{source}: the weights lack {error}, which {checkpoint.CONFIG} calls for. Use the model's own files."
            ) from error

        text = section("tokenizers", "text", vocabulary.text)
        with tempfile.TemporaryDirectory() as scratch:
            storage.write_text(Path(scratch, TOKENS_FILE), "\n".join([*vocabulary.tokens, BLANK]))
            return Imported(model, features, text, text.load(Path(scratch)), weights)


def _folder(source: str, files: Sequence[str]) -> Path:
    """A local folder with those of `files` that the source has, downloaded from the Hub if need be."""
    if not source.startswith(PREFIX):
        return Path(source)
    match = re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(?:@(.+))?", source)
    if not match:
        raise UsageError(f"{source}: expected hf:ORG/NAME, as in hf:facebook/wav2vec2-base-960h.")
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
            f"{source} has no {checkpoint.WEIGHTS}: its weights are a PyTorch pickle (pytorch_model.bin), "
            "which kasr does not open. "
            "The Hub's bot adds safetensors as a pull request; find it under the model's Community tab, or "
            f"make one at huggingface.co/spaces/safetensors/convert, and name that revision, as in {name}@refs/pr/1."
        )
    shown = textwrap.shorten(str(cause), 160).rstrip(".") or type(cause).__name__
    return (
        f"{source}: cannot be fetched from the Hugging Face Hub ({shown}). Check the name and the connection, "
        "set HF_TOKEN for a private model, or download it elsewhere and give its folder."
    )
