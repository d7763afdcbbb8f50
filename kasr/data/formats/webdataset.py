"""WebDataset's and NeMo's tars. They are indexed once, and each clip is read from its offset, without unpacking."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import re
import tarfile
from collections.abc import Iterator
from typing import Any

from kasr.data.cache import Versions
from kasr.data.manifests import ANY_TEXT, SPEAKER_KEYS, speech_records
from kasr.data.records import AUDIO_SUFFIXES, Audio, Member, Problem, Record
from kasr.data.tables import Row, Table
from kasr.errors import DataError, KasrError
from kasr.io import storage
from kasr.io.lines import MAX_LINE_CHARACTERS, numbered_lines
from kasr.io.remote import Location

TARRED_MANIFEST = "tarred_audio_manifest.json"
MAX_MEMBERS, MAX_CLIP_BYTES, MAX_SHARDS = 2_000_000, 2**30, 1_000_000
_INDEX_FORMAT = 1
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


@dataclasses.dataclass(slots=True)
class _Sample:
    """The members that share a key."""

    key: str
    audio: tuple[str, int, int] | None = None
    text: str | None = None
    speaker: str | None = None
    problem: str | None = None


def shard_names(pattern: str) -> list[str]:
    """Expands a range such as `train-{000..009}.tar`. The result is empty if the pattern has no range."""
    if not (match := _RANGE.search(pattern)):
        return []
    first, last = int(match[1]), int(match[2])
    if not 0 <= last - first < MAX_SHARDS:
        raise DataError(f"{pattern}: expected an ascending range of at most {MAX_SHARDS:,} shards.")
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [f"{before}{number:0{len(match[1])}}{after}" for number in range(first, last + 1)]


def read_shard(path: Location, needs_text: bool = True) -> Iterator[Record | Problem]:
    file = str(path)
    for sample in _cached_index(path):
        text = sample.text if needs_text else ""
        if sample.problem:
            yield Problem(file, None, sample.problem)
        elif sample.audio and text is not None:
            audio = Audio(path, member=Member(*sample.audio))
            yield Record.speech(audio, text, file=file, speaker=sample.speaker)
        elif sample.audio:
            yield Problem(file, None, f"{sample.audio[0]} has no transcript. Pack {sample.key}.txt with it.")
        elif sample.text is not None:
            yield Problem(file, None, f"{sample.key} has a transcript and no audio. Pack its audio with it.")


def _cached_index(path: Location, full_names: bool = False) -> list[_Sample]:
    """Indexing a remote tar downloads most of it, so the result is kept for as long as the tar is unchanged."""
    if (version := Versions().settled(path)) is None:
        return _index(path, full_names)
    name = hashlib.sha256(ascii((str(path.absolute()), full_names)).encode()).hexdigest()[:32]
    cached = storage.cache_folder("checks") / f"{name}.index"

    def checksum(content: bytes) -> bytes:
        return hashlib.sha256(f"{_INDEX_FORMAT} {version}".encode() + content).digest()

    with contextlib.suppress(OSError):
        data = cached.read_bytes()
        if data[:32] == checksum(data[32:]):
            return [_Sample(*fields) for fields in json.loads(data[32:])]
    samples = _index(path, full_names)
    content = json.dumps([(each.key, each.audio, each.text, each.speaker, each.problem) for each in samples]).encode()
    with contextlib.suppress(KasrError):
        storage.write_bytes(cached, checksum(content) + content, durable=False)
    return samples


def _index(path: Location, full_names: bool) -> list[_Sample]:
    samples: dict[str, _Sample] = {}
    try:
        with path.open("rb") as opened:
            file: Any = opened
            if file.read(6).startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd")):
                raise DataError(f"{path}: a compressed tar cannot be read by offset. Decompress it to a plain .tar.")
            end = file.seek(0)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                for count, member in enumerate(tar):
                    if count >= MAX_MEMBERS:
                        raise DataError(f"{path}: there are over {MAX_MEMBERS:,} files in it. Split it into shards.")
                    _add(samples, member, file, full_names)
                    end = tar.offset
            # tarfile mistakes truncation between members, or a damaged header, for the end of the archive.
            file.seek(end)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end-of-archive marker")
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise DataError(f"{path}: this is not a complete tar file ({error}). Copy it again.") from error
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
    return list(samples.values())


def _add(samples: dict[str, _Sample], member: tarfile.TarInfo, file: Any, full_names: bool) -> None:
    name = member.name.encode(errors="replace").decode().removeprefix("./")
    folder, slash, base = name.rpartition("/")
    is_audio = base.lower().endswith(AUDIO_SUFFIXES)
    if member.isdir() or base.startswith(".") or not (is_audio or base.lower().endswith((".txt", ".json"))):
        return
    # WebDataset's key ends at the name's first dot, so that `a.normalized.txt` belongs to `a.wav`.
    key = name if full_names else folder + slash + base.partition(".")[0]
    sample, limit = samples.setdefault(key, _Sample(key)), MAX_CLIP_BYTES if is_audio else MAX_LINE_CHARACTERS
    if not member.isfile() or member.issparse():
        sample.problem = f"{name} is a link or a sparse file. Pack the file itself."
    elif member.size > limit:
        sample.problem = f"{name} has over {limit:,} bytes. Cut it into utterances."
    elif is_audio and sample.audio:
        sample.problem = f"{sample.audio[0]} and {name} have one key, {key}. Make names differ before their first dot."
    elif is_audio:
        sample.audio = (name, member.offset_data, member.size)
    else:
        file.seek(member.offset_data)
        content = file.read(member.size)
        try:
            _read_labels(sample, name, "\n".join(line for _, line in numbered_lines(io.BytesIO(content), name)))
        except KasrError as error:
            sample.problem = str(error)


def _read_labels(sample: _Sample, name: str, text: str) -> None:
    """Sets the transcript and speaker. `KEY.txt` takes precedence over `.json` and other `.txt` members."""
    if name.lower().endswith(".txt"):
        if sample.text is None or len(name) == len(sample.key) + len(".txt"):
            sample.text = " ".join(text.split())
        return
    try:
        fields = json.loads(text, parse_int=str, parse_float=str)
        json.dumps(fields, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise KasrError(f"{name} is not JSON ({error}). Write it again.") from error

    def first(keys: tuple[str, ...]) -> str | None:
        given = (fields.get(key) for key in keys if isinstance(fields, dict))
        return next((value.strip() for value in given if isinstance(value, str)), None)

    sample.text = first(ANY_TEXT) if sample.text is None else sample.text
    sample.speaker = first(SPEAKER_KEYS) or None


def read_tarred(table: Table, needs_text: bool) -> Iterator[Record | Problem] | None:
    """NeMo's tarred rows. None unless they have a `shard_id` and tars beside the manifest or `sharded_manifests`."""
    if "shard_id" not in table.json_keys:
        return None
    folder = table.path.parent.parent if table.path.parent.name == "sharded_manifests" else table.path.parent

    @functools.cache
    def members(tar: Location) -> dict[str, Member]:
        samples = _cached_index(tar, full_names=True) if tar.is_file() else []
        return {each.audio[0]: Member(*each.audio) for each in samples if each.audio}

    def find(name: str, row: Row) -> Audio:
        tar = folder / f"audio_{row.get('shard_id')}.tar"
        # Further segments of one recording are listed as NAME-sub1.wav and so on, and are not packed again.
        if member := members(tar).get(name) or members(tar).get(re.sub(r"-sub\d+(?=\.\w+$)", "", name)):
            return Audio(tar, member=member)
        raise ValueError(f"{name} is not in {tar}. Put the set's tars beside its manifest.")

    packed = table.path.name == TARRED_MANIFEST or folder != table.path.parent or (folder / "audio_0.tar").is_file()
    return speech_records(table, needs_text, find) if packed else None
