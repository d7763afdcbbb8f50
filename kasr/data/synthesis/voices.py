"""The voices of espeak-ng and Piper. Both are under the GPL, so the user installs them."""

import functools
import importlib.util
import random
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kasr.data.audio import read_audio
from kasr.data.records import Audio
from kasr.data.samples import convert
from kasr.errors import KasrError, UsageError, suggest
from kasr.io import console, storage

RATE = 16000
PIPER_REPOSITORY = "rhasspy/piper-voices"
#: By language, Piper's voices whose recordings are in the public domain, and so bind no model that learns from them.
PIPER_DEFAULTS = {"en": ("en_US-ljspeech-medium", "en_US-john-medium")}
_UNLIKE_PEOPLE = re.compile("robo|whisper|demonic|tweaky|fast|croak|announcer|storm|ricishay", re.IGNORECASE)
_PIPER_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")
#: Piper finds its phonemes with a library that is not safe across threads, and then uses every core.
_PIPER_LOCK = threading.Lock()


class Voice(Protocol):
    @property
    def name(self) -> str: ...

    def speak(self, text: str, rng: random.Random) -> np.ndarray:
        """Samples at `RATE`, at a random speed."""


@dataclass(frozen=True)
class EspeakVoice:
    variant: str
    accents: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"espeak-ng {self.variant}"

    def speak(self, text: str, rng: random.Random) -> np.ndarray:
        voice = f"{rng.choice(self.accents)}+{self.variant}"
        with tempfile.TemporaryDirectory() as scratch:
            style = ["-s", rng.randint(140, 240), "-p", rng.randint(25, 75), "-w", path := Path(scratch, "clip.wav")]
            _espeak("-v", voice, *style, "-b", 1, "--stdin", text=text)
            return read_audio(Audio(path), RATE)


@dataclass(frozen=True)
class PiperVoice:
    model: Path
    speaker: int | None

    @property
    def name(self) -> str:
        return f"piper {self.model.stem}{'' if self.speaker is None else f' {self.speaker}'}"

    def speak(self, text: str, rng: random.Random) -> np.ndarray:
        from piper import SynthesisConfig

        style = SynthesisConfig(self.speaker, rng.uniform(0.65, 1.15), rng.uniform(0.5, 0.95), rng.uniform(0.6, 1.1))
        with _PIPER_LOCK:
            chunks = list(_piper(self.model).synthesize(text, style))
        if not chunks:
            return np.zeros(0, np.float32)
        return convert(np.concatenate([each.audio_float_array for each in chunks]), chunks[0].sample_rate, RATE)


def espeak_voices(language: str) -> list[EspeakVoice]:
    """A voice for each variant that sounds like a person, in all the accents of the language."""
    code = language.lower().replace("_", "-")
    spoken = {row[1]: " ".join(row[5:]) for row in _listing("") if not row[4].startswith("mb/")}
    for wanted in (code, code.partition("-")[0]):
        own = re.compile(rf"(^|\(){re.escape(wanted)}\b")
        if accents := tuple(sorted(name for name, others in spoken.items() if own.search(f"{name} {others}"))):
            variants = sorted(row[4].removeprefix("!v/") for row in _listing("variant") if len(row) == 5)
            return [EspeakVoice(each, accents) for each in variants if not _UNLIKE_PEOPLE.search(each)]
    raise UsageError(f"espeak-ng does not speak {language}. Name a language with like sounds. {suggest(code, spoken)}")


def piper_voices(language: str, names: Sequence[str]) -> list[PiperVoice]:
    """Each speaker of the models that are named, or else of the language's usual ones if Piper is installed."""
    defaults = PIPER_DEFAULTS.get(re.split("[-_]", language)[0].lower(), ())
    if not importlib.util.find_spec("piper"):
        if names:
            raise KasrError("--voice needs Piper. Run: pip install piper-tts")
        console.warn("Only espeak-ng speaks. Piper's voices make a better model: pip install piper-tts")
        return []
    if not (names or defaults):
        console.warn(
            f"Only espeak-ng speaks. For a better model, add --voice NAME from huggingface.co/{PIPER_REPOSITORY}."
        )
    voices = []
    for model in map(_piper_model, names or defaults):
        count = _piper(model).config.num_speakers
        voices += [PiperVoice(model, speaker) for speaker in (range(count) if count > 1 else [None])]
    return voices


def _piper_model(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if not (match := _PIPER_NAME.fullmatch(name)):
        raise UsageError(f"--voice {name}: expected an .onnx file, or a name such as en_US-john-medium.")
    from huggingface_hub import hf_hub_download

    file = f"{match[2]}/{match[1]}/{match[3]}/{match[4]}/{name}.onnx"
    try:
        with console.silenced():
            return [Path(hf_hub_download(PIPER_REPOSITORY, each)) for each in (f"{file}.json", file)][1]
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise KasrError(
            f"Piper's voice {name} cannot be fetched from huggingface.co/{PIPER_REPOSITORY}. Check the name and the "
            "connection, or download it elsewhere and give its .onnx file to --voice."
        ) from error


@functools.lru_cache(4)
def _piper(model: Path) -> Any:
    import piper

    storage.read_json(Path(f"{model}.json"))  # This names the file if it is missing or damaged.
    try:
        return piper.PiperVoice.load(model)
    except Exception as error:  # ONNX Runtime's exceptions share no other base.
        raise KasrError(f"{model}: Piper cannot open this ({error}). Download it again.") from error


def _listing(kind: str) -> list[list[str]]:
    """Each row has a priority, a language, a gender, a name, a file, and any other languages."""
    return [line.split() for line in _espeak(f"--voices={kind}" if kind else "--voices").splitlines()[1:]]


def _espeak(*arguments: object, text: str = "") -> str:
    if not (program := shutil.which("espeak-ng")):
        raise KasrError(
            "Speaking a grammar needs espeak-ng. Run: sudo apt install espeak-ng, or on macOS: brew install espeak-ng"
        )
    done = subprocess.run([program, *map(str, arguments)], input=text.encode(), capture_output=True)
    if done.returncode:
        raise KasrError(f"espeak-ng failed: {done.stderr.decode(errors='replace').strip()[:200]}")
    return done.stdout.decode(errors="replace")
