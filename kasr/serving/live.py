"""The WebSocket `/v1/listen`: raw PCM in, and each utterance out as soon as it ends."""

import asyncio
import contextlib
import json
from typing import Any

import numpy as np
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from kasr.data.samples import MAX_RATE, MIN_RATE
from kasr.decoding import Transcript
from kasr.inference.listening import Listener
from kasr.serving.access import Access
from kasr.serving.service import IDLE_SECONDS, Refusal, Service

PROTOCOL = "kasr"
#: A model that cannot stream gives partial text after this much new audio, if the server has nothing else to do.
PARTIAL_SECONDS = 0.7
#: A long message is heard in parts of this length, so that other sessions get their turns.
TURN_SECONDS = 2
_NORMAL, _POLICY, _RESTART, _TRY_AGAIN = 1000, 1008, 1012, 1013


async def listen(service: Service, access: Access, socket: WebSocket) -> None:
    """It accepts before it refuses, since a browser shows a page nothing of a refused handshake."""
    await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
    with contextlib.suppress(WebSocketDisconnect, TimeoutError):
        try:
            access.require(socket)
            with service.admitted("live"):
                await _converse(service, socket, _sample_rate(socket, service.model.sample_rate))
            code = _RESTART if service.closing.is_set() else _NORMAL
        except Refusal as refusal:
            await _send(socket, "error", error=refusal.error)
            code = _TRY_AGAIN if refusal.status in (429, 503) else _POLICY
        await socket.close(code)


def _sample_rate(socket: WebSocket, default: int) -> int:
    given = socket.query_params.get("sample_rate", str(default))
    if not (given.isdecimal() and len(given) < 8 and MIN_RATE <= int(given) <= MAX_RATE):
        raise Refusal(400, "invalid_value", f"Give a sample rate from {MIN_RATE} to {MAX_RATE}.", "sample_rate")
    return int(given)


async def _converse(service: Service, socket: WebSocket, rate: int) -> None:
    listener = await service.run("live", Listener, service.model, rate)
    await _send(socket, "ready")
    odd_byte, shown, unheard = b"", "", 0
    while (data := await _next_audio(service, socket)) is not None:
        data, odd_byte = odd_byte + data, (odd_byte + data)[(len(odd_byte) + len(data)) // 2 * 2 :]
        samples = np.frombuffer(data, "<i2", len(data) // 2)
        for start in range(0, len(samples), TURN_SECONDS * rate):
            ended = listener.feed(samples[start : start + TURN_SECONDS * rate])
            for each in await service.run("live", list[Transcript], ended):
                shown = ""
                await _send(socket, "utterance", **each.to_json())
        unheard += len(samples)
        if service.streams or (unheard >= PARTIAL_SECONDS * rate and service.is_idle):
            text, unheard = await service.run("live", listener.partial), 0
            if text != shown:
                await _send(socket, "partial", text=(shown := text))
    for each in await service.run("live", list, listener.finish()):
        await _send(socket, "utterance", **each.to_json())
    await _send(socket, "done")


async def _next_audio(service: Service, socket: WebSocket) -> bytes | None:
    """None when the client has finished, or the server is shutting down."""
    receiving, closing = asyncio.create_task(socket.receive()), asyncio.create_task(service.closing.wait())
    done, waiting = await asyncio.wait([receiving, closing], timeout=IDLE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    for task in waiting:
        task.cancel()
    if not done:
        raise Refusal(408, "timeout", f"No audio has come for {IDLE_SECONDS:g} s.")
    if receiving not in done:
        return None
    message: Message = receiving.result()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    if message.get("bytes") is not None:
        return message["bytes"]
    with contextlib.suppress(ValueError, RecursionError):
        if json.loads(message["text"]) == {"type": "finish"}:
            return None
    raise Refusal(400, "invalid_message", 'Send 16-bit PCM in binary messages, and then {"type": "finish"} as text.')


async def _send(socket: WebSocket, kind: str, **fields: Any) -> None:
    async with asyncio.timeout(IDLE_SECONDS):
        await socket.send_json({"type": kind, **fields})
