"""Who may call the server: no page of another site, and only holders of the API key if there is one."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from kasr.serving.service import Refusal

#: A browser cannot give a WebSocket headers. It offers this subprotocol, followed by the key in hexadecimal.
KEY_PROTOCOL = "key."


class Access:
    def __init__(self, host: str, key: str | None) -> None:
        own = socket.gethostname().lower()
        self._key, self._names = key, {"localhost", host.lower()}
        if not is_loopback(host):
            self._names |= {own, f"{own}.local"}

    def require(self, request: HTTPConnection) -> None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != host:
            raise Refusal(403, "other_origin", "Pages of other sites may not call this server.")
        if self._key:
            offered = [request.headers.get("authorization", ""), *request.scope.get("subprotocols", ())]
            wanted = (f"Bearer {self._key}", KEY_PROTOCOL + self._key.encode().hex())
            if not any(secrets.compare_digest(one.encode(), other.encode()) for one in offered for other in wanted):
                raise Refusal(401, "invalid_api_key", "The API key is missing or wrong.")
        elif not self._is_own(host):  # Any site can point a name of its own at this address.
            raise Refusal(403, "other_host", "Call this server by its IP address, or give it an API key.")

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        except ValueError:
            return False


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
