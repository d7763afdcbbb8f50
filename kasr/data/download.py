"""Fetches a corpus's archive, resuming where an earlier attempt stopped, checks it, and unpacks it."""

import hashlib
import http.client
import shutil
import tarfile
import urllib.error
import urllib.parse
import urllib.request
import zlib
from pathlib import Path, PurePosixPath

from kasr.data.corpus import Archive, data_root
from kasr.data.sources import open_corpus
from kasr.errors import DataError, KasrError, UsageError
from kasr.io import console, storage

AUDIO_SUFFIXES = (".wav", ".flac", ".sph")
MAX_EXPANSION, MIN_UNPACKED_LIMIT = 50, 100_000_000
BLOCK_BYTES = 1 << 16
TIMEOUT_SECONDS = 60


def download(source: str, mirror: str | None = None) -> Path:
    """Makes CORPUS or CORPUS:SPLIT available and returns its folder. `mirror` serves archives by file name."""
    name, _, split = source.partition(":")
    corpus = open_corpus(name, split or None)
    splits = [split] if split else list(corpus.splits)
    if len({corpus.splits[each] for each in splits}) > 1:
        sizes = (f"{each} ({console.format_size(item.size)})" for each, item in corpus.splits.items() if item)
        raise UsageError(f"{name} comes in parts. Write {name}:SPLIT, with one of: {', '.join(sizes)}.")
    if set(splits) <= set(corpus.splits_in(corpus.home())):
        console.say(f"{source} is already there.")
        return corpus.home()
    archive = corpus.splits[splits[0]]
    if archive is None:
        raise DataError(f"{source} cannot be downloaded. Get it from its owner and put it in {corpus.home()}.")
    target = corpus.home() / archive.target
    if target.exists() and any(target.iterdir()):
        raise DataError(f"{target} holds files, but not all of {source}. Move it away and try again.")

    file_name = PurePosixPath(urllib.parse.urlsplit(archive.url).path).name
    partial = data_root() / ".downloads" / f"{name}-{file_name}"
    _fetch(f"{mirror.rstrip('/')}/{file_name}" if mirror else archive.url, partial, archive.size)
    try:
        if archive.sha256:
            with partial.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest != archive.sha256:
                raise DataError(f"expected the SHA-256 {archive.sha256}, found {digest}.")
        with storage.replacing_folder(target) as draft:
            _unpack(partial, archive, draft)
    except DataError as error:
        partial.unlink()
        raise DataError(f"{file_name}: {error} The download was discarded; try again.") from error
    partial.unlink()
    return corpus.home()


def downloaded(url: str, size: int, remedy: str) -> Path:
    """A single file, which is fetched into the user's cache once."""
    path = storage.cache_folder("downloads") / hashlib.sha256(url.encode()).hexdigest()[:16] / url.rpartition("/")[2]
    if not path.is_file():
        try:
            _fetch(url, partial := path.with_suffix(".partial"), size)
        except DataError as error:
            raise KasrError(f"{error} {remedy}") from error
        partial.replace(path)
    return path


def _fetch(url: str, partial: Path, expected_size: int) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    received = partial.stat().st_size if partial.exists() else 0
    console.say(f"{'Resuming' if received else 'Downloading'} {url} (about {console.format_size(expected_size)})")
    again = "Run the same command again to resume."
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={received}-"} if received else {})
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            if response.status != http.HTTPStatus.PARTIAL_CONTENT:
                received = 0  # The server ignored the range and starts over.
            length = response.headers.get("Content-Length")
            total = received + int(length) if length else None
            with (
                partial.open("ab" if received else "wb") as file,
                console.progress("Downloading", total or expected_size) as update,
            ):
                while block := response.read(BLOCK_BYTES):
                    received += file.write(block)
                    update(received, console.format_size(received))
    except urllib.error.HTTPError as error:
        if received and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The file is already complete.
        raise DataError(f"{url}: the server answered {error.code}. Try later, or use --mirror.") from error
    except ValueError as error:
        raise UsageError(f"{url}: this is not a URL. Give --mirror one such as https://host/path.") from error
    except (OSError, http.client.HTTPException) as error:
        raise DataError(f"{url}: the download failed ({getattr(error, 'reason', error)}). {again}") from error
    if total and received < total:
        raise DataError(f"{url}: the connection closed after {received:,} of {total:,} bytes. {again}")


def _unpack(path: Path, archive: Archive, folder: Path) -> None:
    """Writes regular files only, and only inside `folder`. Debian 12's Python lacks tarfile's filter for that."""
    audio_files, left = 0, max(MIN_UNPACKED_LIMIT, MAX_EXPANSION * path.stat().st_size)
    try:
        with (
            path.open("rb") as raw,
            tarfile.open(fileobj=raw, mode="r:*") as tar,
            console.progress("Unpacking", path.stat().st_size) as update,
        ):
            for member in tar:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts or set("\\:") & set(member.name):
                    raise DataError(f"'{member.name}' points outside the archive.")
                if (left := left - member.size - tarfile.BLOCKSIZE) < 0:
                    raise DataError(f"it unpacks to over {MAX_EXPANSION} times its size, which no corpus does.")
                content = tar.extractfile(member) if member.isfile() else None
                if content and name.parent.is_relative_to(archive.inner):
                    target = folder / name.relative_to(archive.inner)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    audio_files += name.suffix in AUDIO_SUFFIXES
                update(raw.tell())
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise DataError("this is not a complete tar archive.") from error
    if not audio_files or archive.audio_files not in (None, audio_files):
        raise DataError(f"expected {archive.audio_files or 'some'} audio files, found {audio_files}.")
