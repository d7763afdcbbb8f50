"""Starts `kasr serve` for the tests of the server and of its page."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    wyoming: int | None

    @property
    def port(self):
        return urlsplit(self.url).port

    def socket_url(self, query=""):
        return f"ws://127.0.0.1:{self.port}/v1/listen{query}"


@contextlib.contextmanager
def serving(model, *flags, idle=None, program=sys.executable, **variables):
    """`idle` shortens the time that a stalled client is given."""
    start = f"import kasr.serving.service as s; s.IDLE_SECONDS = {idle}; " if idle else ""
    command = [program, "-c", f"{start}import kasr.cli; kasr.cli.main()", "serve", model, "--port", 0, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield Server(process, url, urlsplit(process.stdout.readline()).port if "--wyoming" in flags else None)
            process.terminate()
            log = process.communicate(timeout=40)[1]
            assert process.returncode == 0 and "Traceback" not in log, log
        finally:
            process.kill()
