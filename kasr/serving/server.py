"""Opens the ports, and runs until a signal. Requests that have begun are finished."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Sequence
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from kasr.errors import KasrError
from kasr.io import console
from kasr.serving import wyoming
from kasr.serving.access import Access
from kasr.serving.app import create_app
from kasr.serving.service import IDLE_SECONDS, MAX_MESSAGE_BYTES, Service

#: At shutdown, live sessions have this long to end their utterances.
DRAIN_SECONDS = 20


def bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=512
        )
    except OSError as error:
        raise KasrError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or {flag}.") from error


def serve(
    service: Service, access: Access, http: socket.socket, assistant: socket.socket | None, languages: Sequence[str]
) -> None:
    config = uvicorn.Config(
        create_app(service, access),
        http=_Protocol,
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # A client that sends a file at once would answer only after it has all been heard.
        lifespan="off",
        log_level=logging.INFO if console.verbose() else logging.ERROR,
        server_header=False,
    )
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # uvicorn raises the signal again once it has shut down.
    _Server(config, service, assistant, languages).run([http])


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, service: Service, assistant: socket.socket | None, languages: Sequence[str]
    ) -> None:
        super().__init__(config)
        self._service, self._assistant, self._languages = service, assistant, languages
        self._wyoming: asyncio.Server | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._assistant:
            info = wyoming.describe(self._service, self._languages)
            self._wyoming = await asyncio.start_server(
                lambda *streams: wyoming.Connection(self._service, info, *streams).serve(), sock=self._assistant
            )
        for scheme, each in (("http", (sockets or [])[0]), ("tcp", self._assistant)):
            if each:
                host, port = each.getsockname()[:2]
                print(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.closing.set()
        if self._wyoming:
            self._wyoming.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._service.active["live"] and not self.force_exit:
                    await asyncio.sleep(0.05)
        await super().shutdown(sockets)


class _Protocol(H11Protocol):
    """Drops a connection on which no request has begun or ended for a while, which uvicorn would keep for ever."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch(False)

    def _watch(self, last: object) -> None:
        if self.transport.is_closing() or self.transport.get_protocol() is not self:  # It has become a WebSocket.
            return
        is_idle = self.cycle is None or self.cycle.response_complete
        if is_idle and last is self.cycle:
            self.transport.abort()
        else:
            self.loop.call_later(IDLE_SECONDS, self._watch, self.cycle if is_idle else False)
