"""Prints the figures of docs/results.md for voice commands, on Picovoice's coffee orders in $KASR_DATA/coffee.

    python benchmarks/commands.py train
    python benchmarks/commands.py accuracy|pocketsphinx|listen [EXPORT] [dev|test]

train:        `kasr init` on the grammar, and its recipe unedited. It needs espeak-ng and Piper.
accuracy:     commands understood, clean and in kitchen noise, and other speech accepted.
pocketsphinx: the same, with its own English model under the same grammar. It needs `pip install pocketsphinx`.
listen:       the clips joined with pauses for an hour, and an hour of noise.
"""

import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sides import work

from kasr import load
from kasr.contracts import Normalization
from kasr.data import Audio, read_audio, read_source
from kasr.text.grammar import Meaning, read_grammar
from recipes import kasr

DATA, OUT, RATE = Path(os.environ.get("KASR_DATA", "")), Path("runs", "benchmark-commands"), 16000
COFFEE = DATA / "coffee"
EXPORT, SPLIT = (*sys.argv[2:], *(OUT / "run/exports/tflite-int8", "test")[len(sys.argv[2:]) :])


def train() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    began = time.monotonic()
    print(kasr("init", COFFEE / "grammar.yaml", "--out", OUT / "coffee.yaml"), end="")
    print(f"After {time.monotonic() - began:.0f} s", flush=True)
    print(kasr("train", OUT / "coffee.yaml", "--out", OUT / "run"), end="")
    print(f"From the first command to the last exit: {time.monotonic() - began:.0f} s")


def orders() -> list[tuple[np.ndarray, Meaning]]:
    return [
        (read_audio(each.audio, RATE), each.meaning) for each in read_source(COFFEE / f"{SPLIT}.jsonl", "test").records
    ]


def others() -> dict[str, list[np.ndarray]]:
    """For dev, these are other corpora, so that tuning never sees the test's."""
    folders = {"wake words": COFFEE / "not-commands", "LibriSpeech": DATA / "LibriSpeech"}
    if SPLIT == "dev":
        folders = {"AN4": DATA / "an4/wav/an4test_clstk", "Common Voice": DATA / "common-voice/en"}
    files = {name: sorted(folder.rglob("*")) for name, folder in folders.items()}
    sounds = ".opus", ".flac", ".mp3", ".wav"
    return {
        name: [read_audio(Audio(each), RATE) for each in paths if each.suffix in sounds]
        for name, paths in files.items()
    }


def in_noise(clip: np.ndarray, noise: np.ndarray, decibels: float, rng: np.random.Generator) -> np.ndarray:
    """By Picovoice's rule, the ratio is that of the loudest frames."""

    def loudest(samples: np.ndarray) -> float:
        return np.square(samples[: len(samples) // 2048 * 2048].reshape(-1, 2048)).sum(1).max()

    noise = noise[(start := rng.integers(len(noise) - len(clip))) : start + len(clip)]
    mix = clip + noise * np.sqrt(loudest(clip) / loudest(noise) / 10 ** (decibels / 10))
    return (mix * 0.5 / np.abs(mix).max()).astype(np.float32)


def is_right(found: Meaning, expected: Meaning) -> bool:
    return found.intent == expected.intent and found.slots.items() >= expected.slots.items()


def report(understand: Callable[[np.ndarray], Meaning], size: int) -> None:
    rows, noise = orders(), read_audio(Audio(COFFEE / "kitchen.flac"), RATE)
    for decibels in (None, 12, 6):
        rng = np.random.default_rng(0)
        clips = [clip if decibels is None else in_noise(clip, noise, decibels, rng) for clip, _ in rows]
        began = time.process_time()
        right = sum(is_right(understand(clip), meaning) for clip, (_, meaning) in zip(clips, rows, strict=True))
        cost = (time.process_time() - began) * RATE / sum(map(len, clips))
        print(
            f"{f'{decibels} dB' if decibels else 'Clean'}: {right} of {len(rows)} right; {cost:.3f} s of CPU a second"
        )
    for name, clips in others().items():
        print(f"{name}: {sum(bool(understand(clip).intent) for clip in clips)} of {len(clips)} accepted", flush=True)
    print(f"Size: {size / 1e6:.1f} MB")


def accuracy() -> None:
    model = load(EXPORT)
    report(
        lambda clip: Meaning((found := model.transcribe(clip, RATE)).intent, found.slots), model.bundle.export["bytes"]
    )


def pocketsphinx() -> None:
    from pocketsphinx import Decoder

    graph, decoder = read_grammar(COFFEE / "grammar.yaml", Normalization()), Decoder(lm=None, loglevel="FATAL")
    if missing := [word for word in graph.words if not decoder.lookup_word(word)]:
        sys.exit(f"pocketsphinx's dictionary lacks {missing}")
    end = 1 + max(arc.target for arc in graph.arcs)
    arcs = [(arc.source, arc.target, 1.0, arc.text) for arc in graph.arcs] + [(node, end, 1.0) for node in graph.finals]
    decoder.add_fsg("coffee", decoder.create_fsg("coffee", 0, end, arcs))
    decoder.activate_search("coffee")

    def understand(clip: np.ndarray) -> Meaning:
        decoder.start_utt()
        decoder.process_raw((clip * 32767).astype("<i2").tobytes(), full_utt=True)
        decoder.end_utt()
        return graph.meaning(found.hypstr if (found := decoder.hyp()) else "")

    files = [*Path(decoder.config["hmm"]).iterdir(), Path(decoder.config["dict"])]
    report(understand, sum(each.stat().st_size for each in files))


def listen() -> None:
    model, rows, rng, spans, heard = load(EXPORT), orders(), np.random.default_rng(0), [], 0.0

    def blocks(pieces: Iterator[tuple[np.ndarray, Meaning | None]]) -> Iterator[np.ndarray]:
        nonlocal heard
        for clip, meaning in pieces:
            if heard >= 3600:
                return
            spans.extend([(heard, heard + len(clip) / RATE, meaning)] if meaning else [])
            for start in range(0, len(clip), 800):
                heard += len(block := clip[start : start + 800]) / RATE
                yield block

    def pause() -> tuple[np.ndarray, None]:
        return rng.normal(0, 3e-4, round(rng.uniform(1.5, 3) * RATE)).astype(np.float32), None

    joined, answers, memory = (each for row in itertools.cycle(rows) for each in (row, pause())), [], {}
    for utterance in model.utterances(blocks(joined), RATE):
        answers.append((utterance, heard))
        memory[int(heard // 600)] = round(work.peak_megabytes())
    found = [[pair for pair in answers if start <= (pair[0].start + pair[0].end) / 2 <= end] for start, end, _ in spans]
    pairs = [(*each[0], span) for each, span in zip(found, spans, strict=True) if len(each) == 1]
    right = sum(is_right(Meaning(each.intent, each.slots), span[2]) for each, _, span in pairs)
    print(f"{len(pairs)} of {len(spans)} clips give exactly one utterance, and {right} the right command")
    for name, delays in (
        ("clip", [when - span[1] for _, when, span in pairs]),
        ("speech", [when - each.end for each, when, _ in pairs]),
    ):
        print(f"After the {name}'s end: median {np.median(delays):.2f} s, {np.mean(np.less(delays, 0.8)):.1%} in 0.8 s")
    print(f"Peak memory in MB, by ten minutes: {list(memory.values())}", flush=True)

    sounds, heard = (
        [read_audio(Audio(each), RATE) for each in (COFFEE / "kitchen.flac", *DATA.glob("noise/*.ogg"))],
        0.0,
    )
    noise = ((each * np.float32(rng.uniform(0.1, 1)), None) for each in itertools.cycle(sounds))
    found = list(model.utterances(blocks(noise), RATE))
    print(f"An hour of noise: {len(found)} utterances, {sum(bool(each.intent) for each in found)} commands")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (train, accuracy, pocketsphinx, listen)}
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()
