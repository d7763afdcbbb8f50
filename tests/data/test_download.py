"""Downloads, from a server on the loopback address that each test starts."""

import hashlib
import http.server
import io
import random
import tarfile
import threading

import pytest
from support import cli

from kasr.data import Archive
from kasr.data.sources import read_source
from kasr_plugins.corpora.fsdd import Fsdd
from kasr_plugins.corpora.librispeech import LibriSpeech

CHAPTER = "LibriSpeech/dev-clean/1/2"
FILES = {
    f"{CHAPTER}/1-2.trans.txt": b"1-2-0000 HELLO\n",
    f"{CHAPTER}/1-2-0000.flac": random.Random(0).randbytes(200_000),
}


def tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.requests.append((self.path, start))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(server.content) - start)
        self.end_headers()
        self.wfile.write(server.content[start : server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KASR_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.cut, server.ranges = [], None, True
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("KASR_MIRROR", server.url)

    def offer(content, digest=None):
        server.content = content
        digest = digest or hashlib.sha256(content).hexdigest()
        archive = Archive(f"{server.url}/dev-clean.tar.gz", len(content), "LibriSpeech/dev-clean", "dev-clean", digest)
        monkeypatch.setitem(LibriSpeech.splits, "dev-clean", archive)

    server.offer = offer
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(server, tmp_path, ranges):
    server.offer(tar(FILES))
    server.cut, server.ranges = 100_000, ranges
    assert "again to resume" in cli("download", "librispeech:dev-clean", status=1).stderr
    server.cut = None
    cli("download", "librispeech:dev-clean")
    assert "already there" in cli("download", "librispeech:dev-clean").stderr
    assert server.requests == [("/dev-clean.tar.gz", 0), ("/dev-clean.tar.gz", 100_000 if ranges else 0)]
    assert {name: (tmp_path / "data" / name).read_bytes() for name in FILES} == FILES
    assert read_source("librispeech:dev-clean", "dev").records[0].text == "HELLO"


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    server.offer(tar(FILES), digest="0" * 64)
    assert "SHA-256" in cli("download", "librispeech:dev-clean", status=1).stderr
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


def test_nothing_is_unpacked_outside_its_folder(server, tmp_path):
    server.offer(tar(FILES | {f"{CHAPTER}/../../../../../escaped.txt": b"x"}))
    assert "points outside" in cli("download", "librispeech:dev-clean", status=1).stderr
    server.offer(tar(FILES | {f"{CHAPTER}/link/escaped.txt": b"x"}, links=[(f"{CHAPTER}/link", str(tmp_path))]))
    cli("download", "librispeech:dev-clean")
    assert not (tmp_path / "escaped.txt").exists()
    assert not (tmp_path / "data" / CHAPTER / "link").is_symlink()


def test_a_path_that_leaves_the_folder_and_returns_creates_nothing_outside(server, tmp_path):
    server.offer(tar(FILES | {"LibriSpeech/dev-clean/../stray/../.dev-clean.partial/a.txt": b"x"}))
    assert "points outside the archive" in cli("download", "librispeech:dev-clean", status=1).stderr
    assert not list(tmp_path.rglob("stray"))


def test_an_archive_without_a_checksum_is_counted(server):
    inner = Fsdd.splits["train"].inner
    server.content = tar({f"{inner}/0_ann_0.wav": b"x"})
    assert "expected 3000 audio files, found 1" in cli("download", "fsdd", status=1).stderr
    server.content = tar({f"{inner}/{digit}_ann_{take}.wav": b"x" for digit in range(10) for take in range(300)})
    cli("download", "fsdd")
    assert len(read_source("fsdd:test", "test").records) == 50


def test_the_users_files_are_not_replaced(server, tmp_path):
    server.offer(tar(FILES))
    (tmp_path / "data/LibriSpeech/dev-clean").mkdir(parents=True)
    (tmp_path / "data/LibriSpeech/dev-clean/notes.txt").write_text("mine")
    assert "Move it away" in cli("download", "librispeech:dev-clean", status=1).stderr


def test_a_corpus_in_parts_asks_for_a_split(server):
    assert "train-clean-100 (6.3 GB)" in cli("download", "librispeech", status=2).stderr
