"""The format for browsers: an ONNX model, ONNX Runtime's WebAssembly, `kasr.js` and a page."""

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from kasr.contracts import Features, Model, Text
from kasr.errors import ExportError, KasrError, UsageError
from kasr.exporting.onnx import Onnx
from kasr.io import console, pages, storage

#: web/package.json names the same version.
RUNTIME, VERSION = "onnxruntime-web", "1.31.1"
SHA256 = "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c"
#: Many file servers send `.mjs` with a type that browsers refuse.
_RUNTIME_FILES = {"ort.js": "ort.wasm.bundle.min.mjs", "ort.wasm": "ort-wasm-simd-threaded.wasm"}
_PLAIN_SEARCH = {"lm": None, "lexicon": None, "hotwords": (), "beam": None, "nbest": 1}


class Web(Onnx):
    """A static folder for any file server."""

    tasks: ClassVar[tuple[str, ...]] = ("ctc",)
    usage: ClassVar[str] = (
        "python -m http.server --bind 127.0.0.1  # in this folder; then open the address that it prints\n\n"
        'import { load } from "./kasr.js";\n'
        'const model = await load("./");\n'
        "const { text, words } = await model.transcribe(samples, 16000);"
    )

    def check(self, model: Model, features: Features, text: Text) -> None:
        super().check(model, features, text)
        if self.batch_size > 1:
            raise UsageError("batch_size: kasr.js takes one clip at a time.")
        if not _archive().is_file() and not shutil.which("npm"):
            raise KasrError(
                f"The first web export fetches {RUNTIME} with npm, which is not installed. Install Node.js "
                f"(sudo apt install npm), or put that package's file at {_archive()}."
            )

    def signatures(self, model: Any) -> dict[str, Any]:
        """Each signature is a file with all the weights, and `stream` takes whole clips too."""
        signatures = super().signatures(model)
        return {"stream": signatures["stream"]} if "stream" in signatures else signatures

    def adapted(self, model: Any) -> Any:
        options = model.decoder.options
        if options.lm or options.lexicon or options.hotwords:
            console.say("kasr.js has no beam search, so this export has no language model, lexicon or hotwords.")
        return model.with_decoding(**_PLAIN_SEARCH)

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        with tarfile.open(_fetched()) as archive:
            for name, source in _RUNTIME_FILES.items():
                file = archive.extractfile(f"package/dist/{source}")
                assert file
                storage.write_bytes(folder / name, file.read())
        for name, path in pages.files("export").items():
            storage.copy_file(path, folder / name)
        return super().write(model, folder)


def _archive() -> Path:
    return storage.cache_folder("web") / f"{RUNTIME}-{VERSION}.tgz"


def _fetched() -> Path:
    """The runtime's package, which is downloaded once. npm knows the user's mirror and proxy."""
    if not (path := _archive()).is_file():
        console.say(f"Fetching {RUNTIME} {VERSION} (35 MB).")
        with tempfile.TemporaryDirectory() as scratch:
            command = [shutil.which("npm") or "npm", "pack", "--loglevel=error", f"{RUNTIME}@{VERSION}"]
            if (done := subprocess.run(command, cwd=scratch, capture_output=True, text=True)).returncode:
                cause = " ".join(done.stderr.split())[:300]
                raise ExportError(f"npm could not fetch {RUNTIME}: {cause} Try again, or put its file at {path}.")
            storage.copy_file(Path(scratch, path.name), path)
    if hashlib.sha256(storage.read_bytes(path)).hexdigest() != SHA256:
        raise ExportError(f"{path} is not the file that {RUNTIME}'s makers published. Delete it, and export again.")
    return path
