"""`kasr serve`."""

from typing import Any

import click

import kasr
from kasr.cli.decoding import decoding_flags, model_name
from kasr.errors import require_extra
from kasr.io import console

_PORT, _COUNT, _AMOUNT = click.IntRange(0, 65535), click.IntRange(min=1), click.FloatRange(0, 1e6, min_open=True)


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.option("--host", default="127.0.0.1", metavar="HOST", help="The address to listen on; 0.0.0.0 is every one.")
@click.option("--port", type=_PORT, default=8000, metavar="N", help="For HTTP and the WebSocket; 0 takes a free one.")
@click.option("--wyoming", type=_PORT, metavar="PORT", help="Also serve Home Assistant, on this port.")
@click.option("--language", multiple=True, metavar="CODE", help="What Home Assistant is told that the model speaks.")
@click.option("--api-key", envvar="KASR_API_KEY", show_envvar=True, metavar="KEY", help="Clients must send this.")
@click.option("--allow-anonymous", is_flag=True, help="Let anyone who can reach --host use the model without a key.")
@click.option("--max-upload-mb", type=_AMOUNT, default=25, metavar="MB", help="The largest file.")
@click.option("--max-minutes", type=_AMOUNT, default=60, metavar="MINUTES", help="The longest file.")
@click.option("--max-sessions", type=_COUNT, default=32, metavar="N", help="Live sessions at once.")
@click.option("--max-queue", type=_COUNT, default=64, metavar="N", help="Files that arrive, wait or are heard at once.")
@decoding_flags
def serve(
    model: str,
    host: str,
    port: int,
    wyoming: int | None,
    language: tuple[str, ...],
    api_key: str | None,
    allow_anonymous: bool,
    decode: dict[str, Any],
    **limits: Any,
) -> None:
    """Serve a model: a page, OpenAI's transcription route, a WebSocket, and Wyoming.

    It prints its addresses when it is ready. Ctrl-C or SIGTERM ends it, once its requests are answered.
    """
    require_extra("serve", "starlette", "uvicorn", "websockets", "python_multipart", "wyoming")
    import numpy as np

    from kasr.inference import Recognizer
    from kasr.serving import server
    from kasr.serving.access import Access, is_loopback
    from kasr.serving.service import Limits, Service

    if api_key is not None and not (api_key.isascii() and api_key.isprintable() and api_key.split() == [api_key]):
        raise click.UsageError("An API key is made of ASCII letters, digits and marks, with no space.")
    if not (is_loopback(host) or allow_anonymous):
        if wyoming is not None:
            raise click.UsageError(
                f"Wyoming has no keys, so anyone who can reach {host} could use it. --allow-anonymous accepts that."
            )
        if not api_key:
            raise click.UsageError(f"Other machines can reach {host}. Set KASR_API_KEY, or add --allow-anonymous.")
    http = server.bind(host, port, "--port")
    assistant = None if wyoming is None else server.bind(host, wyoming, "--wyoming")
    recognizer = Recognizer.of(kasr.load(model)).with_decoding(**decode)
    recognizer.transcribe(np.zeros(8000, np.float32), 8000)  # The first client need not wait for files to be read.
    card = (recognizer.bundle.export or {}).get("card", {})
    known = language or tuple(filter(None, [card.get("language") or recognizer.text.normalize.language]))
    if assistant and not known:
        console.say("Home Assistant is told that the model speaks English. --language names another.")
    limited = Limits(**{name.removeprefix("max_"): value for name, value in limits.items()})
    service = Service(recognizer, card.get("name") or model_name(model, recognizer), limited)
    server.serve(service, Access(host, api_key), http, assistant, known or ["en"])
