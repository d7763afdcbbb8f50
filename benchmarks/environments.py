"""Creates a virtual environment for each side of a benchmark: kasr, or a library that it is compared with."""

import contextlib
import importlib.util
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"
REQUIREMENTS = {
    "kasr": ["--editable", f"{ROOT}[onnx]", "soundfile", "jiwer"],
    "tensorflowasr": ["TensorFlowASR==3.1.1", "keras==3.15.1"],
    "torch": [TORCH, "torchaudio==2.11.0", "numpy"],
    "transformers": [TORCH, "transformers", "librosa"],
    "pyctcdecode": ["pyctcdecode==0.5.0", "kenlm"],
    "tensorflow": ["tensorflow>=2.22,<2.23"],
}


def python_of(name: str, folder: Path) -> str:
    """The Python executable of the environment `name`, which is installed under `folder` unless it is there already."""
    if name == "kasr" and _has_this_kasr():
        return sys.executable
    home, wanted = folder / name, " ".join(REQUIREMENTS[name])
    python, marker = str(home / "bin" / "python"), home / "installed.txt"
    if not marker.exists() or marker.read_text() != wanted:
        print(f"Installing {wanted}", file=sys.stderr)
        base = _python_312() if name == "tensorflowasr" else sys.executable
        subprocess.run([base, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS[name]], check=True, stdout=sys.stderr)
        marker.write_text(wanted)
    return python


def _has_this_kasr() -> bool:
    kasr, *extra = map(importlib.util.find_spec, ("kasr", "tf2onnx", "onnxruntime", "soundfile", "jiwer"))
    return bool(kasr and ROOT in Path(kasr.origin or "").parents and all(extra))


def _python_312() -> str:
    searches = {
        ("python3.12", "-c", "import sys; print(sys.executable)"): "",
        ("pyenv", "prefix", "3.12"): "/bin/python",
        ("uv", "python", "find", "3.12"): "",
    }
    for command, rest in searches.items():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip() + rest
    sys.exit("TensorFlowASR needs Python 3.12. Put python3.12 on the PATH, or install it with pyenv or uv.")
