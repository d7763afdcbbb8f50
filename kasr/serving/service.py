"""What the server's three protocols share: the model, the threads that run it, and the limits."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from kasr.inference import Recognizer

#: A client that sends nothing, or reads nothing, for this long is dropped.
IDLE_SECONDS = 10.0
#: The most bytes in one message of live audio.
MAX_MESSAGE_BYTES = 2**20
#: While one thread is in the network, the other decodes audio or searches.
THREADS = 2

Kind = Literal["files", "live"]
Result = TypeVar("Result")


class Refusal(Exception):
    """A request that is not served. `status` is HTTP's, and `code` and `param` are OpenAI's."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.error = {"message": message, "type": kind, "param": param, "code": code}


@dataclass(frozen=True)
class Limits:
    upload_mb: float
    minutes: float
    sessions: int
    queue: int


class Service:
    """Files and live audio have threads of their own, so that a long file does not hold up a conversation."""

    def __init__(self, model: Recognizer, name: str, limits: Limits) -> None:
        self.model, self.name, self.limits = model, name, limits
        self.streams = model.runner.inputs("stream") is not None
        self.active: dict[Kind, int] = {"files": 0, "live": 0}
        self.closing = asyncio.Event()
        self._threads = {kind: ThreadPoolExecutor(THREADS, kind) for kind in self.active}
        self._jobs = 0

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    @contextlib.contextmanager
    def admitted(self, kind: Kind) -> Iterator[None]:
        if self.closing.is_set():
            raise Refusal(503, "shutting_down", "The server is shutting down.")
        most, what = (self.limits.queue, "files") if kind == "files" else (self.limits.sessions, "live sessions")
        if self.active[kind] >= most:
            raise Refusal(429, "busy", f"The server has {most} {what} already. Try again in a moment.")
        self.active[kind] += 1
        try:
            yield
        finally:
            self.active[kind] -= 1

    async def run(self, kind: Kind, function: Callable[..., Result], *arguments: Any) -> Result:
        self._jobs += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads[kind], function, *arguments)
        finally:
            self._jobs -= 1

    def require_duration(self, seconds: float) -> None:
        if seconds > 60 * self.limits.minutes:
            message = f"The audio is longer than this server's limit of {self.limits.minutes:g} minutes. Divide it."
            raise Refusal(413, "audio_too_long", message, "file")
