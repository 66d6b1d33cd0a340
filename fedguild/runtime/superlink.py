"""The server: Flower's SuperLink over TLS, behind a gate.

Flower serves its Control API, which registers nodes and starts runs, without authentication on
the members' port. The gate keeps it for the operator. No bundle is ever executed here.
"""

import base64
import hmac
import logging
import socket
from collections.abc import Mapping
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedguild.errors import InputError
from fedguild.runtime import flower_private
from fedguild.runtime.transport import OPERATOR_HEADER

# Flower cuts arrays into pieces of 5 MiB, one a request.
MAX_REQUEST_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


class Gate:
    """Lets roster keys reach the Fleet API, which checks their signatures, and no other API."""

    def __init__(self, app: ASGIApp, node_keys: Mapping[str, str], operator_token: str) -> None:
        self._app = app
        self._names = {
            base64.b64encode(key.encode()).decode(): name for name, key in node_keys.items()
        }
        self._token = operator_token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> PlainTextResponse | None:
        if path.startswith(flower_private.FLEET_PATH):
            if headers.get(flower_private.NODE_KEY_HEADER) not in self._names:
                return PlainTextResponse("this node is not on the roster", 401)
        elif not hmac.compare_digest(headers.get(OPERATOR_HEADER, "").encode(), self._token):
            return PlainTextResponse("only the operator may do this", 401)
        length = int(headers.get("content-length", 0))
        if length > MAX_REQUEST_BYTES or "transfer-encoding" in headers:
            return PlainTextResponse("a request must state a length of at most 64 MiB", 413)
        return None


def run_superlink(
    host: str, port: int, tls_key_file: Path, node_keys: Mapping[str, str], operator_token: str
) -> None:
    """Serve until interrupted. Nothing is stored: a run's state is in its run folder."""
    logging.getLogger("flwr").setLevel(logging.WARNING)
    config = uvicorn.Config(
        Gate(flower_private.create_superlink(node_keys), node_keys, operator_token),
        ssl_certfile=tls_key_file,
        lifespan="off",
        ws="none",
        log_level="warning",
        timeout_keep_alive=60,
        timeout_graceful_shutdown=2,
    )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # Accepted sockets inherit this; without it every response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info("Listening on %s, port %d, for %s", host, port, ", ".join(node_keys))
    server = uvicorn.Server(config)
    server.force_exit = True  # Members never hang up, so there is no use in waiting for them.
    server.run([listener])
