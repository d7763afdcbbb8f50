"""`POST /v1/audio/transcriptions`, as OpenAI's clients call it."""

import asyncio
import json
import re
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Message

from kasr.data import Audio
from kasr.data.audio import read_blocks
from kasr.data.samples import mono_blocks
from kasr.decoding import Transcript
from kasr.decoding.words import cues, subtitles
from kasr.errors import DataError
from kasr.inference.recognizer import BLOCK_SECONDS
from kasr.serving.service import IDLE_SECONDS, Refusal, Service

FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
#: An upload that is slower than this on average, after its first `IDLE_SECONDS`, is dropped.
MIN_BYTES_PER_SECOND = 8000
#: What a form holds beside its file.
FORM_BYTES = 2**16


async def transcribe(service: Service, request: Request) -> Response:
    with service.admitted("files"):
        async with _limited(request, service.limits.upload_mb).form(max_files=1, max_fields=32) as form:
            upload, style = form.get("file"), form.get("response_format") or "json"
            if not isinstance(upload, UploadFile):
                raise Refusal(400, "missing_file", "Send the audio as the field `file` of a multipart form.", "file")
            if style not in FORMATS:
                raise Refusal(400, "invalid_value", f"Choose from: {', '.join(FORMATS)}.", "response_format")
            gone = threading.Event()
            watcher = asyncio.create_task(_notice_leaving(request, gone))
            try:
                transcript, seconds = await service.run("files", _recognise, service, upload, gone)
            finally:
                gone.set()
                watcher.cancel()
            if str(form.get("stream")).lower() == "true":
                return _as_events(transcript.text)
            return _response(transcript, seconds, str(style), str(form.get("language") or ""))


def _limited(request: Request, megabytes: float) -> Request:
    """The same request, but reading its body fails when that is too large or too slow."""
    too_large = Refusal(413, "file_too_large", f"The file is over this server's limit of {megabytes:g} MB.", "file")
    most, clock = megabytes * 1e6 + FORM_BYTES, asyncio.get_running_loop().time
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    began, size = clock(), 0

    async def receive() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout_at(min(clock(), began + size / MIN_BYTES_PER_SECOND) + IDLE_SECONDS):
                message = await request.receive()
        except TimeoutError:
            raise Refusal(408, "timeout", "The upload has stalled. Send it again.") from None
        if (size := size + len(message.get("body", b""))) > most:
            raise too_large
        return message

    return Request(request.scope, receive)


async def _notice_leaving(request: Request, gone: threading.Event) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    gone.set()


def _recognise(service: Service, upload: UploadFile, gone: threading.Event) -> tuple[Transcript, float]:
    """The transcript and the duration. The audio is in a private folder for as long as that takes."""
    model, count = service.model, 0
    suffix = "".join(re.findall(r"\.[A-Za-z0-9]{1,8}$", upload.filename or ""))
    with tempfile.TemporaryDirectory(prefix="kasr-") as scratch:
        with (path := Path(scratch, f"upload{suffix}")).open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        try:
            rate, stated, blocks = read_blocks(Audio(path), BLOCK_SECONDS)
            service.require_duration(stated or 0)
            session = model.session()
            for block in mono_blocks(blocks, rate, model.sample_rate):
                if gone.is_set():
                    raise Refusal(499, "gone", "The client has gone.")
                service.require_duration((count := count + len(block)) / model.sample_rate)
                session.feed(block)
        except DataError as error:
            raise Refusal(400, "invalid_audio", str(error).replace(str(path), "The file"), "file") from error
    return session.finish(), count / model.sample_rate


def _response(found: Transcript, seconds: float, style: str, language: str) -> Response:
    if style == "text":
        return PlainTextResponse(found.text + "\n")
    if style in ("srt", "vtt"):
        return PlainTextResponse(subtitles(found.words, style, seconds, found.text))
    fields: dict[str, Any] = found.to_json()
    if style == "json":
        del fields["words"]
        return JSONResponse(fields)
    segments = [
        {"id": index, "start": cue[0].start, "end": cue[-1].end, "text": "".join(each.word for each in cue)}
        for index, cue in enumerate(cues(found.words, found.text))
    ]
    return JSONResponse(
        {"task": "transcribe", "language": language, "duration": seconds, **fields, "segments": segments}
    )


def _as_events(text: str) -> Response:
    events = ({"type": "transcript.text.delta", "delta": text}, {"type": "transcript.text.done", "text": text})
    return Response("".join(f"data: {json.dumps(each)}\n\n" for each in events), media_type="text/event-stream")
