"""Prints the figures of docs/results.md for `kasr label`, on the data in $KASR_DATA.

    python benchmarks/labelling.py chapter|meetings|coffee TEACHER
    python benchmarks/labelling.py tenfold|mboshi

chapter:  long/chapter.opus with its text as one paragraph; then with a passage deleted and a foreign one added.
tenfold:  time and memory for that recording once, and ten times over, with a quick model that is fitted to it.
meetings: missed speech and false alarms in long/meetings.
coffee:   small models from TEACHER's drafts of coffee/untranscribed, alone and with its grammar's synthetic speech.
mboshi:   the ten-minute model of `whisper.py mboshi` drafts the other 80 minutes, and a new model learns from both.
"""

import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import soundfile
from parakeet import DATA, kasr, plain
from rapidfuzz.distance import Levenshtein

from kasr.recipe import yaml12

OUT, TEACHER = Path("runs", "benchmark-labelling"), "".join(sys.argv[2:3])


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def write(path: Path, rows: list[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def fresh(name: str) -> Path:
    shutil.rmtree(OUT / name, ignore_errors=True)
    (OUT / name).mkdir(parents=True)
    return OUT / name


def label(model: object, source: Path, folder: Path, *flags: object) -> list[dict]:
    kasr("label", model, source, "--out", folder / "drafts.jsonl", *flags)
    return read(folder / "drafts.jsonl")


def paragraph(texts: list[str]) -> str:
    """LibriSpeech has no punctuation, so some is made up."""
    rng, words = random.Random(0), " ".join(texts).split()
    marks = rng.choices(["", ",", ".", ";", "!"], [84, 8, 6, 1, 1], k=len(words))
    return " ".join(
        (word.title() if before in (".", "!") else word) + mark
        for word, mark, before in zip(words, marks, [".", *marks], strict=False)
    )


def chapter() -> None:
    clips = read(DATA / "long/chapter.jsonl")
    foreign = [
        line.partition(" ")[2].lower()
        for line in (DATA / "librispeech-text/test-clean.txt").read_text().splitlines()[:5]
    ]
    for name, kept in (("whole", clips), ("edited", clips[:30] + clips[35:])):
        texts = [clip["text"] for clip in kept]
        shutil.copy(DATA / "long/chapter.opus", folder := fresh(name))
        (folder / "chapter.txt").write_text(paragraph(texts if name == "whole" else texts[:70] + foreign + texts[70:]))
        rows = label(TEACHER, folder / "chapter.opus", folder)
        true, found = ([(word, row) for row in side for word in plain(row["text"]).split()] for side in (kept, rows))
        blocks = Levenshtein.opcodes(*([word for word, _ in side] for side in (true, found))).as_matching_blocks()
        pairs = [(true[each.a + step][1], found[each.b + step][1]) for each in blocks for step in range(each.size)]
        # Only the span of a word's own LibriSpeech clip is known, so its row must overlap that by more than its margin.
        ends = [min(row["offset"] + row["duration"] for row in pair) for pair in pairs]
        right = sum(end - max(row["offset"] for row in pair) > 0.3 for end, pair in zip(ends, pairs, strict=True))
        kept_words, placed = len(pairs) / len(true), right / len(pairs)
        print(f"  {name}: {kept_words:.1%} of {len(true):,} words kept, {placed:.1%} of those in the right place")
        longest = max(row["duration"] for row in rows)
        print(f"    {len(found) - len(pairs)} other words; {len(rows)} clips of up to {longest} s")


def tenfold() -> None:
    texts, quick = [row["text"] for row in read(DATA / "long/chapter.jsonl")], fresh("quick")
    kasr("init", DATA / "long/chapter.jsonl", "--from", "hf:openai/whisper-tiny", "--out", quick / "quick.yaml")
    kasr("train", quick / "quick.yaml", "train.epochs=5", "train.build_lm=false", "--out", quick / "run")
    for times in (1, 10):
        with soundfile.SoundFile((folder := fresh(f"times-{times}")) / "long.wav", "w", 16000, 1) as file:
            for _ in range(times):
                # In blocks, since a child process starts with this one's peak memory.
                for block in soundfile.blocks(DATA / "long/chapter.opus", 2**16):
                    file.write(block)
        (folder / "long.txt").write_text(paragraph(texts * times))
        rows = label(quick / "run/exports/tflite-int8", folder / "long.wav", folder)
        print(f"  {times} times: {sum(len(row['text'].split()) for row in rows):,} words")


def meetings() -> None:
    rows, turns = (
        label(TEACHER, DATA / "long/meetings", fresh("meetings")),
        (DATA / "long/meetings/speech.rttm").read_text(),
    )
    names = sorted(path.stem for path in DATA.glob("long/meetings/*.opus"))
    true, found = np.zeros((2, len(names), 3000), bool)
    spans = [(true, line.split()[1], *map(float, line.split()[3:5])) for line in turns.splitlines()]
    for frames, name, start, seconds in [
        *spans,
        *((found, Path(row["audio_filepath"]).stem, row["offset"], row["duration"]) for row in rows),
    ]:
        frames[names.index(name), round(100 * start) : round(100 * (start + seconds))] = True
    missed, added = (true & ~found).sum() / true.sum(), (found & ~true).sum() / true.sum()
    print(f"  Of {true.sum() / 100:.0f} s of speech: {missed:.1%} missed, {added:.1%} false alarms")


def coffee() -> None:
    label(TEACHER, DATA / "coffee/untranscribed", folder := fresh("coffee"))
    grammar, drafts = DATA / "coffee/grammar.yaml", folder / "drafts.jsonl"
    kasr("init", drafts, "--from", "hf:openai/whisper-tiny", "--out", folder / "drafts.yaml")
    kasr("train", folder / "drafts.yaml", "train.build_lm=false", "export=[]", "--out", folder / "drafts")
    kasr("init", grammar, "--out", recipe := folder / "both.yaml")
    both = [folder / yaml12.parse(recipe.read_text(), "")["data"]["train"], drafts]
    kasr("train", recipe, f"data.train={json.dumps(list(map(str, both)))}", "export=[]", "--out", folder / "both")
    for run in (folder / "drafts", folder / "both"):
        scores = json.loads(kasr("evaluate", run, DATA / "coffee/test.jsonl", "--grammar", grammar, "--json"))
        print(f"  {run}: {scores['command_accuracy']:.1%} of the commands")


def mboshi() -> None:
    ten, first, folder = (
        Path("runs/benchmark-mboshi-data"),
        Path("runs/benchmark-mboshi-10-pretrained"),
        fresh("mboshi"),
    )
    known = read(ten / "train.jsonl")
    (folder / "raw").mkdir()
    for path in {*DATA.resolve().glob("mboshi/train/*")} - {Path(row["audio_filepath"]) for row in known}:
        (folder / "raw" / path.name).symlink_to(path)
    write(folder / "train.jsonl", known + label(first / "exports/tflite-int8", folder / "raw", folder))
    for name in ("dev.jsonl", "test.jsonl"):
        shutil.copy(ten / name, folder)
    kasr("init", folder / "train.jsonl", "--pretrained", "--out", folder / "both.yaml")
    print(kasr("train", folder / "both.yaml", "--out", folder / "run"), end="")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (chapter, tenfold, meetings, coffee, mboshi)}
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()
