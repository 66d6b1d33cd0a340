"""The two web applications: a partner's, and that of the member who combines the parts."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette import status
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from fedguild import wire
from fedguild.crypto.identity import PublicIdentity
from fedguild.errors import InputError, ProtocolError
from fedguild.models.parts import Columns
from fedguild.serving.bodies import (
    ChangedIds,
    Prediction,
    Problem,
    ScoreBody,
    Scores,
    UnknownIds,
)
from fedguild.serving.label_holder import PartnerError
from fedguild.serving.live import LiveParts
from fedguild.serving.local import LocalPart, UnknownIdsError
from fedguild.serving.messages import Post
from fedguild.serving.meter import QuotaError
from fedguild.serving.options import PLAIN, ConsentError, ScoringOptions
from fedguild.serving.partner import PartnerService
from fedguild.serving.remote import SESSION_PATH
from fedguild.serving.sent import ServingLog
from fedguild.serving.versions import SecondVersionError
from fedguild.serving.written_ids import naming_ids

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 2**20
_MAX_REASON_BYTES = 123  # all that a WebSocket's closing frame holds


Predict = Callable[[Sequence[str], ScoringOptions, LocalPart], Awaitable[Columns]]

_REFUSED: dict[int | str, dict[str, Any]] = {
    403: {"model": Problem, "description": "A partner does not allow reasons from its columns."},
    404: {"model": UnknownIds, "description": "A member has no row for an id; none is scored."},
    409: {"model": ChangedIds, "description": "Trees scored an id today with other values."},
    422: {"model": Problem, "description": "A field is unknown, missing or cannot be read."},
    429: {"model": Problem, "description": "A partner's quota has no room for so many ids."},
}
_ABSENT: dict[int | str, dict[str, Any]] = {
    503: {"model": Problem, "description": "A partner's service gave no usable answer."}
}


def partner_app(service: PartnerService) -> Starlette:
    """For the label holder's fedguild alone, in fedguild's codec."""

    async def converse(socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                holder = wire.decode(await socket.receive_bytes(), PublicIdentity)
                session = await service.connect(holder)
                await socket.send_bytes(service.logged(session.greeting))
                async for frame in socket.iter_bytes():
                    answer = await session.exchange(wire.decode(frame, Post))
                    await socket.send_bytes(service.logged(answer))
            except InputError as error:
                log.error("%s", error)
                await socket.close(
                    status.WS_1008_POLICY_VIOLATION, "it cannot store its counts or log"
                )
            except ProtocolError as error:
                reason = str(error).encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
                await socket.close(status.WS_1008_POLICY_VIOLATION, reason)

    return Starlette(routes=[WebSocketRoute(SESSION_PATH, converse)])


def combiner_app(parts: LiveParts, member: str, predict: Predict) -> FastAPI:
    card = parts.current[member].card
    # The documentation pages are off, as they would load scripts from a public site.
    title = f"{member}'s part of a {card.task} model"
    app = FastAPI(title=title, version=version("fedguild"), docs_url=None, redoc_url=None)
    sent_log = ServingLog(parts.current[member].folder)

    @app.post("/score", responses=_REFUSED | _ABSENT)
    async def score(request: ScoreBody, caller: Request) -> Scores:
        """A prediction for each id or row, in the order asked."""
        try:
            own, asked = request.applied_to(parts.current[member])
            own.check(request.options)
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        ids = own.as_compared(asked) if request.rows is None else list(own.partials.row_of)
        with naming_ids(lambda keys: _as_asked(keys, ids, asked)):
            own.partials.require(ids)
            found = await predict(ids, request.options, own)
        columns = {name: cells.tolist() for name, cells in found.items()}
        scores = Scores(
            predictions=[
                Prediction(id=key, **{name: cells[row] for name, cells in columns.items()})
                for row, key in enumerate(asked)
            ]
        )
        to, data = f"caller at {caller.client and caller.client.host}", scores.model_dump_json()
        sent_log.sent(to, f"predictions for {len(ids):,} ids", "Scores", data.encode())
        return scores

    @app.get("/health", responses=_ABSENT)
    async def health() -> dict[str, str]:
        """Succeeds if every partner answers. `stale` says why changed rows were not taken up."""
        await predict([], PLAIN, parts.current[member])
        stale = {"stale": " ".join(problems.values())} if (problems := parts.problems) else {}
        return {"status": "ready", **stale}

    @app.exception_handler(PartnerError)
    @app.exception_handler(ProtocolError)
    @app.exception_handler(InputError)  # the counts cannot be stored
    async def absent(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 503)

    @app.exception_handler(QuotaError)
    async def over_quota(_: Request, error: QuotaError) -> Response:
        return JSONResponse({"detail": str(error)}, 429)

    @app.exception_handler(ConsentError)
    async def not_allowed(_: Request, error: ConsentError) -> Response:
        return JSONResponse({"detail": str(error)}, 403)

    @app.exception_handler(SecondVersionError)
    async def changed(_: Request, error: SecondVersionError) -> Response:
        return JSONResponse({"detail": str(error), "changed_ids": error.ids}, 409)

    @app.exception_handler(UnknownIdsError)
    async def unknown(_: Request, error: UnknownIdsError) -> Response:
        return JSONResponse({"detail": str(error), "unknown_ids": error.ids}, 404)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        advice = 'Send {"ids": ["007"]}, or {"rows": [...]} with the fields of each'
        if isinstance(error.body, bytes):  # as from `curl --data`, which declares a form
            return JSONResponse({"detail": f"{advice}, as Content-Type: application/json"}, 422)
        return JSONResponse({"detail": f"{place}: {first['msg']}. {advice}"}, 422)

    return app


def _as_asked(keys: Sequence[str], ids: Sequence[str], asked: Sequence[str]) -> list[str]:
    wanted = set(keys)
    return [written for key, written in zip(ids, asked, strict=True) if key in wanted]
