"""The Wyoming protocol, through which Home Assistant uses a speech recogniser."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from wyoming.asr import Transcript
from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info
from wyoming.ping import Pong

from kasr.errors import UsageError
from kasr.inference.recognizer import Stream
from kasr.serving.service import IDLE_SECONDS, MAX_MESSAGE_BYTES, Refusal, Service
from kasr.version import __version__

_SAMPLE_TYPES = {1: "u1", 2: "<i2", 4: "<i4"}


def describe(service: Service, languages: Sequence[str]) -> Event:
    common: dict[str, Any] = {"attribution": Attribution("kasr", ""), "installed": True, "version": __version__}
    model = AsrModel(name=service.name, description=service.name, languages=list(languages), **common)
    return Info(asr=[AsrProgram(name="kasr", description="kasr", models=[model], **common)]).event()


class Connection:
    """Between utterances it takes no session, so an idle client costs nothing."""

    def __init__(
        self, service: Service, info: Event, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._info, self._reader, self._writer = service, info, _Bounded(reader), writer

    async def serve(self) -> None:
        with contextlib.closing(self._writer), contextlib.suppress(OSError, EOFError):
            try:
                while True:
                    event = await self._read()
                    if event.type in ("audio-start", "audio-chunk", "audio-stop"):
                        with self._service.admitted("live"):
                            await self._write(Transcript(await self._hear(event)).event())
                    elif event.type in ("describe", "ping"):
                        await self._write(
                            self._info if event.type == "describe" else Pong(event.data.get("text")).event()
                        )
            except Refusal as refusal:
                await self._write(Error(str(refusal), refusal.code).event())

    async def _hear(self, event: Event) -> str:
        service, model, stream, first_rate, seconds = self._service, self._service.model, None, 0, 0.0
        try:
            while event.type != "audio-stop":
                if event.type == "audio-chunk":
                    samples, rate = _samples(event)
                    if not stream:
                        stream, first_rate = Stream(model.session(), model.sample_rate, rate), rate
                    if rate != first_rate:
                        raise UsageError("The sample rate has changed within an utterance.")
                    service.require_duration(seconds := seconds + len(samples) / rate)
                    await service.run("live", stream.feed, samples)
                event = await self._read()
        except UsageError as error:
            raise Refusal(400, "invalid_audio", str(error)) from error
        return (await service.run("live", stream.finish)).text if stream else ""

    async def _read(self) -> Event:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                event = await async_read_event(cast(asyncio.StreamReader, self._reader))
        except (AttributeError, KeyError, TypeError, RecursionError):
            event = None
        if event is None or not isinstance(event.data, dict):
            raise Refusal(400, "invalid_message", "Expected an event of the Wyoming protocol.")
        return event

    async def _write(self, event: Event) -> None:
        async with asyncio.timeout(IDLE_SECONDS):
            await async_write_event(event, self._writer)


class _Bounded:
    """A reader that does not believe any length that a header states."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader

    async def readline(self) -> bytes:
        if not (line := await self._reader.readline()):
            raise EOFError
        return line

    async def readexactly(self, size: int) -> bytes:
        if size > MAX_MESSAGE_BYTES:
            raise Refusal(413, "message_too_large", f"An event holds at most {MAX_MESSAGE_BYTES:,} bytes.")
        return await self._reader.readexactly(size)


def _samples(chunk: Event) -> tuple[np.ndarray, int]:
    try:
        samples = np.frombuffer(chunk.payload or b"", _SAMPLE_TYPES[chunk.data["width"]])
        return samples.reshape(-1, chunk.data["channels"]), int(chunk.data["rate"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise UsageError("A chunk needs a rate, channels, a width of 1, 2 or 4, and whole samples.") from None
