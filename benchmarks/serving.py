"""Prints the figures of docs/results.md for `kasr serve` and for the web export.

    python benchmarks/serving.py load EXPORT DATA [SECONDS]
    python benchmarks/serving.py browser WEB_EXPORT DATA

load:    sixteen clients on loopback, among others that vanish, stall or send junk, against `kasr transcribe`.
browser: the folder's size, its time to load and its speed in headless Chromium, which must be installed.
"""

import asyncio
import contextlib
import functools
import gzip
import http.server
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import sync_playwright
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

import kasr
from kasr.data import read_audio, read_source
from kasr.data.audio import wav_bytes
from kasr.scoring import Scores, compare

KASR, CLIENTS, CLIPS, RATE = [sys.executable, "-m", "kasr"], 16, 100, 16000


def clips_of(data: str) -> list[np.ndarray]:
    return [read_audio(each.audio, RATE) for each in read_source(data, "test").records[:CLIPS]]


def request_for(content: bytes) -> bytes:
    body = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n%b\r\n--x--\r\n' % content
    head = "POST /v1/audio/transcriptions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    return f"{head}Content-Type: multipart/form-data; boundary=x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def exchange(port: int, request: bytes, vanish: bool = False) -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(request)
        await writer.drain()
        return b"" if vanish else await reader.read()


async def misbehave(port: int, request: bytes) -> None:
    """Starts another bad client four times a second."""

    async def live(message: str | bytes, stall: bool) -> None:
        async with connect(f"ws://127.0.0.1:{port}/v1/listen") as socket:
            await socket.send(message)
            await socket.wait_closed() if stall else socket.transport.abort()

    async def quietly(client) -> None:
        with contextlib.suppress(OSError, WebSocketException):
            await client()

    clients = [
        lambda: exchange(port, request, vanish=True),
        lambda: exchange(port, request[:5000], vanish=True),
        lambda: exchange(port, request[:5000]),
        lambda: exchange(port, request[:20]),
        lambda: exchange(port, request[::-1]),
        lambda: exchange(port, request_for(request[::-1])),
        lambda: live(request[-8000:], False),
        lambda: live(request[-8000:], True),
        lambda: live("junk", True),
    ]
    async with asyncio.TaskGroup() as group:
        for client in itertools.cycle(clients):
            group.create_task(quietly(client))
            await asyncio.sleep(0.25)


async def drive(port: int, pid: int, work: list[tuple[bytes, float, str]], seconds: float) -> float:
    answers, memory, waiting, began = [], [], itertools.cycle(work), time.monotonic()

    async def client() -> None:
        while (sent := time.monotonic()) < began + seconds:
            request, duration, text = next(waiting)
            answer = json.loads((await exchange(port, request)).partition(b"\r\n\r\n")[2])
            answers.append((time.monotonic() - sent, duration, answer.get("text") == text))

    async def watch() -> None:
        while True:
            await asyncio.sleep(seconds / 10)
            memory.append(
                round(int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1.024e-3)
            )

    others = [asyncio.create_task(each) for each in (misbehave(port, work[0][0]), watch())]
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    for task in others:
        task.cancel()
    latencies, durations, right = np.array(answers).T
    print(f"{right.sum():.0f} of {len(right)} answers are right, on clips of {durations.mean():.1f} s")
    print(f"Latency, median, 95% and most: {np.quantile(latencies, [0.5, 0.95, 1]).round(2)} s; memory: {memory} MB")
    return durations.sum() / (time.monotonic() - began)


def load(export: str, data: str, seconds: str = "300") -> None:
    clips = clips_of(data)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{index}.wav") for index in range(len(clips))]
        for file, clip in zip(files, clips, strict=True):
            file.write_bytes(wav_bytes(clip, RATE))
        times = []
        for given in (files[:1], files[:1] + files * 3):  # The difference leaves out the start.
            began = time.monotonic()
            texts = subprocess.check_output([*KASR, "transcribe", export, *given], text=True).splitlines()
            times.append(time.monotonic() - began)
        durations = [len(clip) / RATE for clip in clips]
        work = list(zip((request_for(file.read_bytes()) for file in files), durations, texts[1:], strict=False))
    alone = 3 * sum(durations) / (times[1] - times[0])
    with subprocess.Popen([*KASR, "serve", export, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            served = asyncio.run(drive(urlsplit(server.stdout.readline()).port, server.pid, work, float(seconds)))
        finally:
            server.terminate()
    print(f"{served:.0f} x real time, against {alone:.0f} for kasr transcribe: a ratio of {served / alone:.2f}")


def browser(export: str, data: str) -> None:
    contents, clips = [path.read_bytes() for path in Path(export).iterdir()], clips_of(data)
    print(f"{sum(map(len, contents)) / 1e6:.1f} MB, or {sum(map(len, map(gzip.compress, contents))) / 1e6:.1f} gzipped")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=export)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/tokens.txt")
        timed = "async (given) => { const t = performance.now(), x = %s; return [performance.now() - t, x]; }"
        loading = page.evaluate(timed % "void (self.model = await (await import('./kasr.js')).load('./'))")[0]
        run = timed % "(await model.transcribe(Float32Array.from(JSON.parse(given)), 16000)).text"
        spent, texts = zip(*(page.evaluate(run, json.dumps(clip.tolist())) for clip in clips), strict=True)
        server.shutdown()
    pythons = [each.text for each in kasr.load(export).transcribe(clips, RATE)]
    same, said = sum(map(str.__eq__, texts, pythons)), read_source(data, "test").records[:CLIPS]
    rates = [Scores([compare("", a.text, b) for a, b in zip(said, side, strict=True)]).cer for side in (texts, pythons)]
    print("CER {:.2%} in the browser, and {:.2%} in Python".format(*rates))
    speed = sum(map(len, clips)) / RATE / sum(spent) * 1000
    print(f"Loads in {loading / 1000:.1f} s; {speed:.1f} x real time; {same} of {len(clips)} transcripts are Python's")


if __name__ == "__main__":
    {"load": load, "browser": browser}.get("".join(sys.argv[1:2]), lambda *_: sys.exit(__doc__))(*sys.argv[2:])
