"""Training and dev data from a grammar alone, spoken by synthesisers."""

import json
import os
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr.contracts import Normalization
from kasr.data.audio import wav_bytes
from kasr.data.records import digest_of
from kasr.data.starter.transcripts import CLOSED_WORDS
from kasr.data.synthesis.sentences import OTHER_WORD, Sentence, Sentences
from kasr.data.synthesis.voices import RATE, Voice, espeak_voices, piper_voices
from kasr.errors import KasrError
from kasr.io import console, storage
from kasr.recipe import choose
from kasr.text import scripts
from kasr.text.grammar import WordGraph, read_grammar

#: There are commands for about this long, or this many if they are short; and more until each word is said N times.
COMMAND_SECONDS, MOST_COMMANDS, COVERAGE = 5000, 1500, 6
LETTERS_PER_SECOND = 16
#: How much other speech there is for each command, and how large the dev data is beside the training data.
OTHERS_FRACTION, DEV_FRACTION = 0.5, 0.15
PIPER_FRACTION = 0.5
#: The chance of a pause after a word.
HESITATION = 0.06
#: What makes a synthetic voice sound like a person in a room. Training draws these anew, and dev clips have them fixed.
SURROUNDINGS: list[dict[str, Any]] = [
    {"name": "speed", "factor": "1~0.16"},
    {"name": "pad", "before_ms": "500~500", "after_ms": "500~500"},
    {"name": "room", "p": 0.6},
    {"name": "background", "p": 0.75, "snr": "12~12", "steady": True},
    {"name": "background", "p": 0.6, "snr": "8~12"},
    {"name": "equalizer", "p": 0.8},
]
LEVEL = {"name": "volume", "dbfs": "-14~16"}


@dataclass(frozen=True)
class _Clip:
    sentence: Sentence
    voice: Voice
    #: It tells apart the clips that have the same words and voice.
    take: int
    is_dev: bool

    @property
    def file(self) -> str:
        return f"clips/{digest_of(self.sentence.words, self.voice.name, self.take, self.is_dev):016x}.wav"


def synthesize(grammar: Path, folder: Path, piper_names: Sequence[str] = ()) -> Path:
    """Writes clips and manifests into `folder`, and returns the training manifest. Clips that are there are kept."""
    graph = read_grammar(grammar, Normalization())
    graph = read_grammar(grammar, rules := Normalization(language=graph.language))
    kinds: list[Sequence[Voice]] = [espeak_voices(graph.language), piper_voices(graph.language, piper_names)]
    clips = [clip for is_dev in (False, True) for clip in _plan(graph, rules, kinds, is_dev)]
    missing = [clip for clip in clips if not (folder / clip.file).exists()]
    voices = len({clip.voice.name for clip in clips})
    console.say(f"Speaking {len(missing):,} of {len(clips):,} sentences in {voices:,} voices, into {folder}.")
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        with console.progress("Speaking", len(missing)) as update:
            for done, _ in enumerate(pool.map(lambda clip: _record(clip, folder), missing), 1):
                update(done)
    finally:
        pool.shutdown(cancel_futures=True)

    # The manifests are named after their content, so that a run keeps its own when the grammar changes.
    rows = {role: [_row(clip, graph) for clip in clips if clip.is_dev == (role == "dev")] for role in ("train", "dev")}
    paths = {role: folder / f"{role}-{digest_of(rows):08x}"[: len(role) + 9] for role in rows}
    for role, path in paths.items():
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows[role])
        storage.write_text(path.with_suffix(".jsonl"), "".join(lines))
    return paths["train"].with_suffix(".jsonl")


def _plan(graph: WordGraph, rules: Normalization, kinds: Sequence[Sequence[Voice]], is_dev: bool) -> Iterator[_Clip]:
    """Every seventh voice is kept for dev. Too few of Piper's are all needed for training."""
    rng, scale = random.Random(is_dev), DEV_FRACTION if is_dev else 1.0
    espeak, piper = ([voice for index, voice in enumerate(each, 1) if (index % 7 == 0) == is_dev] for each in kinds)
    sentences, chosen, seconds = Sentences(graph, rules, rng), list[Sentence](), 0.0
    for sentence in sentences.commands():
        chosen.append(sentence)
        seconds += len(" ".join(sentence.words)) / LETTERS_PER_SECOND
        enough = seconds >= scale * COMMAND_SECONDS or len(chosen) >= scale * MOST_COMMANDS
        if enough and (is_dev or sentences.coverage >= COVERAGE):
            break
    chosen += (each for each, _ in zip(sentences.others(), range(round(OTHERS_FRACTION * len(chosen))), strict=False))
    takes: dict[tuple[str, ...], int] = {}
    for sentence in chosen:
        voice = rng.choice(piper if piper and rng.random() < PIPER_FRACTION else espeak)
        key = voice.name, *sentence.words
        takes[key] = takes.get(key, -1) + 1
        yield _Clip(sentence, voice, takes[key], is_dev)


def _record(clip: _Clip, folder: Path) -> None:
    rng = random.Random(clip.file)
    *words, last = clip.sentence.words
    text = " ".join([*(f"{word}," if rng.random() < HESITATION else word for word in words), last + rng.choice("..?!")])
    samples = clip.voice.speak(scripts.without_optional_spaces(text), rng)
    if not samples.any():
        raise KasrError(f"{clip.voice.name} says nothing for {text!r}. Check the grammar's language.")
    draws = np.random.default_rng(rng.getrandbits(32))
    for section in [*SURROUNDINGS, LEVEL] if clip.is_dev else ():
        if draws.uniform() < (augmentation := choose("augmentations", section, "augment")).p:
            samples = augmentation.apply(samples, RATE, draws, 1.0)
    storage.write_bytes(folder / clip.file, wav_bytes(samples, RATE), durable=False)


def _row(clip: _Clip, graph: WordGraph) -> dict[str, Any]:
    words = clip.sentence.words
    if len(graph.words) < CLOSED_WORDS and not scripts.is_unspaced(graph.words):
        words = [word if word in graph.words else OTHER_WORD for word in words]
    row = {"audio_filepath": clip.file, "text": scripts.without_optional_spaces(" ".join(words))}
    return (
        row
        | clip.sentence.meaning._asdict()
        | {"speaker": clip.voice.name, "locale": graph.language, "synthetic": True}
    )
