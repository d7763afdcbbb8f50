"""The server's routes."""

from typing import Any

from python_multipart.exceptions import FormParserError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from kasr.io import pages
from kasr.serving import live, transcriptions
from kasr.serving.access import Access
from kasr.serving.service import Refusal, Service

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE_HEADERS = {"cache-control": "no-cache", "content-security-policy": "frame-ancestors 'none'"}


def create_app(service: Service, access: Access) -> Starlette:
    files = {name: path.read_bytes() for name, path in pages.files("server").items()}

    async def page(request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in files:
            raise HTTPException(404)
        return Response(files[name], headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok", **service.active})

    async def models(request: Request) -> Response:
        access.require(request)
        model = {"id": service.name, "object": "model", "created": 0, "owned_by": "kasr"}
        return JSONResponse({"object": "list", "data": [model]})

    async def transcribe(request: Request) -> Response:
        access.require(request)
        return await transcriptions.transcribe(service, request)

    async def listen(socket: WebSocket) -> None:
        await live.listen(service, access, socket)

    routes = [
        Route("/health", health),
        Route("/v1/models", models),
        Route("/v1/audio/transcriptions", transcribe, methods=["POST"]),
        WebSocketRoute("/v1/listen", listen),
        Route("/", page),
        Route("/{name}", page),
    ]
    failures = (Refusal, HTTPException, ClientDisconnect, FormParserError, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(failures, _refuse))


async def _refuse(request: Any, error: Exception) -> Response:
    """Any failure, in the shape of OpenAI's errors."""
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, HTTPException):
        refusal = Refusal(error.status_code, "invalid_request", error.detail)
    elif isinstance(error, ClientDisconnect | FormParserError):
        refusal = Refusal(400, "invalid_request", "The request's body is not a whole multipart form.")
    else:
        refusal = Refusal(500, "server_error", "The server failed. Its log says why.")
    headers = {"retry-after": "1"} if refusal.status in (429, 503) else {}
    return JSONResponse({"error": refusal.error}, refusal.status, headers)
