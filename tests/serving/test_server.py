"""`kasr serve`, on loopback, with OpenAI's and Wyoming's own clients."""

import asyncio
import contextlib
import http.client
import io
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import soundfile
from servers import serving
from support import cli, spoken_digits
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info

import kasr
from kasr.testing.synthetic import RATE, speak

ROUTE, KEY = "/v1/audio/transcriptions", "dummy-key"
LIMITS = ("--max-upload-mb", 1, "--max-minutes", 0.5, "--max-sessions", 2, "--max-queue", 4)


@pytest.fixture(scope="module")
def export(trained):
    return trained.folder / "exports/tflite"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def server(export, scratch):
    with serving(export, "--wyoming", 0, "--language", "de", *LIMITS, idle=2, TMPDIR=str(scratch)) as started:
        yield started


def client_of(server, key=KEY):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def encoded(samples, rate=RATE, kind="WAV"):
    soundfile.write(buffer := io.BytesIO(), samples, rate, format=kind)
    return buffer.getvalue()


def heard(server, content, name="a.wav", key=KEY, **options):
    return client_of(server, key).audio.transcriptions.create(model="any", file=(name, content), **options)


def request(server, method, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()


def wait_until(server, **counts):
    for _ in range(400):
        if json.loads(request(server, "GET", "/health")[1]).items() >= counts.items():
            return
        time.sleep(0.05)
    pytest.fail(f"The server never had {counts}.")


def begun_upload(server, content):
    """A connection that has sent all of a request but its last ten bytes, and those bytes."""
    body = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n%b\r\n--x--\r\n' % content
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\n"
    connection = socket.create_connection(("127.0.0.1", server.port), 30)
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:-10])
    return connection, body[-10:]


def messages(connection):
    found = []
    with contextlib.suppress(ConnectionClosed):
        while True:
            found.append(json.loads(connection.recv(30)))
    return found


def test_openais_client_gets_what_transcribe_prints_in_every_format(server, export, scratch):
    Path("a.wav").write_bytes(content := encoded(speak("abc")))
    assert heard(server, content).text == "abc" == heard(server, encoded(speak("abc"), kind="FLAC"), "../no name").text
    for style in ("text", "vtt"):
        printed = cli("transcribe", export, "a.wav", "--format", style).stdout
        assert heard(server, content, response_format=style).split("-->")[0] == printed.split("-->")[0]
    assert heard(server, content, response_format="srt").endswith("\nabc\n")
    found = heard(server, content, response_format="verbose_json", timestamp_granularities=["word"])
    (word,) = kasr.load(export).transcribe("a.wav").words
    assert (found.words[0].word, found.words[0].start, found.segments[0].end) == ("abc", word.start, word.end)
    assert found.duration == pytest.approx(len(speak("abc")) / RATE)
    assert [event.type for event in heard(server, content, stream=True)][-1] == "transcript.text.done"
    assert [model.id for model in client_of(server).models.list()] == ["run"]
    assert not list(scratch.rglob("*")), "No audio is kept."


@pytest.mark.parametrize(
    ("content", "options", "status", "code"),
    [
        (b"not audio", {}, 400, "invalid_audio"),
        (b"", {}, 400, "invalid_audio"),
        (encoded(speak("a")), {"response_format": "docx"}, 400, "invalid_value"),
        (bytes(1_100_000), {}, 413, "file_too_large"),
        (encoded(np.zeros(40 * RATE), kind="FLAC"), {}, 413, "audio_too_long"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_has_openais_shape_and_no_path(server, scratch, content, options, status, code):
    with pytest.raises(openai.APIStatusError) as raised:
        heard(server, content, **options)
    assert (raised.value.status_code, raised.value.code) == (status, code)
    assert str(scratch) not in raised.value.message and not list(scratch.rglob("*"))


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data", "multipart/form-data; boundary=x"])
def test_a_body_that_is_no_form_is_refused(server, kind):
    status, body = request(server, "POST", ROUTE, b"\xff{}" * 9, content_type=kind)
    assert status == 400 and json.loads(body)["error"]["message"]


def test_a_body_of_no_stated_length_has_the_same_limit(server):
    start = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
    chunks = iter([start, *[bytes(100_000)] * 11])
    assert request(server, "POST", ROUTE, chunks, content_type="multipart/form-data; boundary=x")[0] == 413


def test_other_sites_cannot_call_it(server):
    assert request(server, "GET", "/v1/models", origin=server.url)[0] == 200
    for headers in ({"origin": "http://example.com"}, {"origin": "null"}, {"host": "example.com"}):
        assert request(server, "POST", ROUTE, **headers)[0] == request(server, "GET", "/v1/models", **headers)[0] == 403
    with connect(server.socket_url(), origin="http://example.com") as connection:
        assert [each["error"]["code"] for each in messages(connection)] == ["other_origin"]
    assert request(server, "GET", "/..%2fpyproject.toml")[0] == 404 and b"<main>" in request(server, "GET", "/")[1]


def test_a_full_queue_refuses_at_once_and_stalled_clients_lose_their_places(server):
    content = encoded(speak("abc"))
    stalled = [begun_upload(server, content)[0] for _ in range(4)]
    silent = socket.create_connection(("127.0.0.1", server.port), 30)
    wait_until(server, files=4)
    assert request(server, "POST", ROUTE)[0] == 429
    stalled.pop().close()
    assert all(each.recv(12) == b"HTTP/1.1 408" for each in stalled) and silent.recv(1) == b""
    wait_until(server, files=0)
    with ThreadPoolExecutor(4) as pool:
        texts = ["abc", "cab", "bca", "cba"] * 4
        assert list(pool.map(lambda text: heard(server, encoded(speak(text))).text, texts)) == texts


def test_the_websocket_gives_what_listen_gives(server, export):
    samples = (spoken_digits(22050)[0] * 32767).astype("<i2")
    expected = [json.loads(json.dumps(each.to_json())) for each in kasr.load(export).utterances([samples], 22050)]
    with connect(server.socket_url("?sample_rate=22050")) as connection:
        for start in range(0, samples.nbytes, 4411):  # An odd size, which cuts samples in two.
            connection.send(samples.tobytes()[start : start + 4411])
        connection.send('{"type": "finish"}')
        found = messages(connection)
    assert (found[0], found[-1], connection.close_code) == ({"type": "ready"}, {"type": "done"}, 1000)
    utterances = [(each["text"], each["start"]) for each in found if each["type"] == "utterance"]
    assert expected and utterances == [(each["text"], each["start"]) for each in expected]


def test_the_websocket_explains_its_refusals(server):
    def last_code(connection):
        return messages(connection)[-1]["error"]["code"]

    with connect(server.socket_url("?sample_rate=9")) as connection:
        assert last_code(connection) == "invalid_value"
    with connect(server.socket_url()) as junk, connect(server.socket_url()) as stalled:
        wait_until(server, live=2)
        with connect(server.socket_url()) as third:
            assert (last_code(third), third.close_code) == ("busy", 1013)
        junk.send("[" * 100_000)
        assert (last_code(junk), last_code(stalled)) == ("invalid_message", "timeout")
    wait_until(server, live=0)


def test_wyomings_client_gets_the_text(server):
    async def converse():
        async with AsyncTcpClient("127.0.0.1", server.wyoming) as client:
            await client.write_event(Describe().event())
            info, texts = Info.from_event(await client.read_event()), []
            for text, channels in (("abc", 1), ("cab", 2)):
                pcm = (np.repeat(speak(text), channels) * 32767).astype("<i2").tobytes()
                chunks = [AudioChunk(RATE, 2, channels, pcm[at : at + 2048]) for at in range(0, len(pcm), 2048)]
                for each in (Transcribe(), AudioStart(RATE, 2, channels), *chunks, AudioStop()):
                    await client.write_event(each.event())
                texts.append(Transcript.from_event(await client.read_event()).text)
            return info.asr[0].models[0].languages, texts

    assert asyncio.run(converse()) == (["de"], ["abc", "cab"])


@pytest.mark.parametrize(
    "junk",
    [
        b"POST / HTTP/1.1\r\n",
        b"[1]\n",
        b'{"type": "audio-chunk", "payload_length": 99999999999}\n',
        b'{"type": "audio-chunk", "data": {"rate": 3, "width": 2, "channels": 1}, "payload_length": 2}\nab',
        b'{"type": "audio-chunk", "data": {"rate": 8000, "width": 2, "channels": 0}, "payload_length": 2}\nab',
    ],
)
def test_wyoming_answers_junk_with_an_error(server, junk):
    with socket.create_connection(("127.0.0.1", server.wyoming), 30) as connection:
        connection.sendall(junk)
        assert json.loads(connection.makefile("rb").readline())["type"] == "error"


def test_a_key_guards_every_route_and_sigterm_lets_requests_finish(export):
    with serving(export, KASR_API_KEY=KEY) as server:
        with pytest.raises(openai.AuthenticationError):
            heard(server, b"", key="wrong")
        with connect(server.socket_url()) as connection:
            assert messages(connection)[0]["error"]["code"] == "invalid_api_key"
        assert request(server, "GET", "/v1/models", host="example.com", authorization=f"Bearer {KEY}")[0] == 200
        with connect(server.socket_url(), subprotocols=["kasr", f"key.{KEY.encode().hex()}"]) as connection:
            assert json.loads(connection.recv()) == {"type": "ready"}
    with serving(export) as server, connect(server.socket_url()) as live:
        upload, rest = begun_upload(server, encoded(speak("abc")))
        wait_until(server, files=1, live=1)
        server.process.terminate()
        assert (messages(live)[-1], live.close_code) == ({"type": "done"}, 1012)
        upload.sendall(rest)
        assert upload.makefile("rb").read().endswith(b'{"text":"abc"}')


def test_another_address_needs_a_key_or_a_waiver(server, export, monkeypatch):
    monkeypatch.delenv("KASR_API_KEY", raising=False)
    assert "KASR_API_KEY" in cli("serve", export, "--host", "0.0.0.0", status=2).stderr
    assert (
        "Wyoming has no keys" in cli("serve", export, "--host", "::", "--api-key", KEY, "--wyoming", 0, status=2).stderr
    )
    assert "Change --host or --port" in cli("serve", export, "--port", server.port, status=1).stderr
