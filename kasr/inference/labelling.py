"""Turns raw recordings into a manifest of clips, with drafts of their text or with the parts of a known text."""

import itertools
import json
import os
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kasr.data import Audio, Problem, read_manifest
from kasr.data.audio import read_blocks
from kasr.data.formats.layouts import TEXT_SUFFIXES
from kasr.decoding import Transcript
from kasr.decoding.matching import Clip, TextMatcher
from kasr.errors import DataError, UsageError
from kasr.inference.recognizer import Recognizer
from kasr.io import console, storage
from kasr.io.remote import Location
from kasr.text import scripts

#: A clip takes in this much of the silence on either side of its speech.
MARGIN_SECONDS = 0.2
BLOCK_SECONDS = 2.0


def clips_of(model: Recognizer, audio: Audio) -> Iterator[Transcript]:
    """The utterances of a recording, with margins that do not overlap. Their times count from the start of the file."""
    rate, seconds, blocks = read_blocks(audio, BLOCK_SECONDS)
    heard, last_end = 0.0, 0.0
    with console.progress(f"Listening to {audio.name}", seconds) as update:

        def counted() -> Iterator[Any]:
            nonlocal heard
            for block in blocks:
                update(heard := heard + len(block) / rate)
                yield block

        for found, following in itertools.pairwise(itertools.chain(model.utterances(counted(), rate), [None])):
            assert found and found.start is not None and found.end is not None
            limit = (found.end + (following.start or 0.0)) / 2 if following else heard
            start, last_end = max(last_end, found.start - MARGIN_SECONDS), min(limit, found.end + MARGIN_SECONDS)
            if found.text and last_end > start:
                yield found.placed(audio.offset, start, last_end)


def label(model: Recognizer, name: str, recordings: Sequence[Audio], out: Path) -> list[Problem]:
    """Adds rows to `out`, and changes none that are there. Returns the recordings that could not be read.

    A hidden file beside it lists the finished recordings, so that rows which a person deletes do not come back.
    """
    finished, problems = out.with_name(f".{out.name}.finished"), []
    with storage.sole_writer(out):
        ends = _labelled_until(out)
        if not out.exists():
            finished.unlink(missing_ok=True)
            storage.write_text(out, "")
        done = {json.loads(line) for _, line in storage.read_lines(finished)} if finished.exists() else set()
        for number, audio in enumerate(recordings, 1):
            file, key = _relative(audio.path, out), (_absolute(audio.path), audio.channel)
            if (mark := f"{file} {audio.channel}") in done:
                continue
            try:
                rows = _rows(model, name, audio, ends.get(key, 0.0))
                count = sum(_append(out, {"audio_filepath": file, **row}) for row in rows)
            except DataError as error:
                problems.append(Problem(str(audio), None, str(error).removeprefix(f"{audio}: ")))
                continue
            storage.append_line(finished, json.dumps(mark))
            console.say(f"{number}/{len(recordings)} {file}: {count:,} {'clip' if count == 1 else 'clips'}")
    return problems


def _rows(model: Recognizer, name: str, audio: Audio, after: float) -> Iterator[dict[str, Any]]:
    """The rows of the clips that come after that time."""
    channel = {} if audio.channel is None else {"channel_selector": audio.channel}
    if text := _text_beside(audio.path):
        for clip in _aligned(model, audio, text):
            if clip.start >= after - 0.01:
                yield _row(clip.start, clip.end, clip.text, clip.confidence) | channel | {"aligned_by": name}
        return
    if after and (read_blocks(audio, BLOCK_SECONDS)[1] or after + 1) < after + MARGIN_SECONDS:
        return
    for found in clips_of(model, Audio(audio.path, after, channel=audio.channel)):
        sure = found.confidence or statistics.fmean(word.confidence for word in found.words)
        row = _row(found.start or 0.0, found.end or 0.0, found.text, sure) | channel
        row |= {"intent": found.intent, "slots": found.slots} if found.intent else {}
        yield row | {"model_labelled": name, "draft": found.text}


def _aligned(model: Recognizer, audio: Audio, text: str) -> list[Clip]:
    heard = [Clip(each.start or 0.0, each.end or 0.0, each.words) for each in clips_of(model, audio)]
    matcher = TextMatcher(text, heard, model.text.scoring)
    clips = list(matcher.matches())
    kept, words = sum(len(scripts.written_words(clip.text)) for clip in clips), len(matcher.written)
    seconds = [sum(clip.end - clip.start for clip in side) for side in (heard, clips)]
    (console.say if 2 * kept > words else console.warn)(
        f"{audio.name}: {kept:,} of its text's {words:,} words were found. "
        f"{max(0.0, seconds[0] - seconds[1]):,.0f} s of speech do not match the text, and are left out."
    )
    return clips


def _row(start: float, end: float, text: str, confidence: float) -> dict[str, Any]:
    return {
        "offset": round(start, 3),
        "duration": round(end - start, 3),
        "text": text,
        "confidence": round(confidence, 4),
    }


def _text_beside(path: Location) -> str:
    names = (f"{stem}{suffix}" for suffix in TEXT_SUFFIXES for stem in (path.name, path.stem))
    file = next((path.parent / name for name in names if (path.parent / name).is_file()), None)
    return storage.read_text(file).strip() if file else ""  # type: ignore[arg-type]


def _labelled_until(out: Path) -> dict[tuple[str, Any], float]:
    """For each recording and channel that has rows, the time at which the last ends."""
    ends: dict[tuple[str, Any], float] = {}
    lines = storage.read_lines(out) if out.exists() else ()
    if out.suffix.lower() not in (".jsonl", ".json") or not all(line.startswith("{") for _, line in lines):
        raise UsageError(f"{out}: expected a new file or a manifest of JSON lines, with a name that ends in .jsonl.")
    for row in read_manifest(out, needs_text=False) if out.exists() else ():
        if isinstance(row, Problem):
            raise DataError(f"{row} Mend or remove that line, and run this again.")
        key, audio = (_absolute(row.audio.path), row.audio.channel), row.audio
        ends[key] = max(ends.get(key, 0.0), audio.offset + (audio.duration or 1e9))
    return ends


def _append(out: Path, row: dict[str, Any]) -> int:
    """It opens the file for each row, since a person may be editing it, and may leave out the last line end."""
    with storage.reporting_write_errors(out), out.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        start = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{start}{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
    return 1


def _absolute(path: Location) -> str:
    return os.path.realpath(path) if isinstance(path, Path) else str(path)


def _relative(path: Location, out: Path) -> str:
    return Path(os.path.relpath(path, out.parent.resolve())).as_posix() if isinstance(path, Path) else str(path)
