"""The routes."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from typing import Any

import fastapi
import pydantic
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pkc.llm.engine import Engine
from pkc.llm.server import guards
from pkc.llm.server.requests import Chat, Completion, Request
from pkc.llm.server.responses import Json, Writer
from pkc.llm.server.worker import Job, Progress, Worker

_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_CLIENT_LEFT = 499


def _error(status: int, message: str) -> Json:
    return {"error": {"message": message, "type": _KINDS.get(status, "invalid_request_error"), "code": status}}


def _parse(kind: type[Request], body: bytes) -> Request:
    try:
        return kind.model_validate(json.loads(body))
    except pydantic.ValidationError as error:
        # Of the ways in which a value of several types failed, the one that got furthest says most.
        first, *others = error.errors(include_input=False)
        found = max(
            (each for each in (first, *others) if each["loc"][:1] == first["loc"][:1]),
            key=lambda each: len(each["loc"]),
        )
        place = ".".join(
            str(part) for part in found["loc"] if "[" not in str(part) and part not in ("str", "constrained-str")
        )
        why = (
            "pkc does not support it"
            if found["type"] == "extra_forbidden"
            else found["msg"].removeprefix("Value error, ")
        )
        raise HTTPException(400, f"{place or 'the body':.100}: {why}") from None
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None


async def _progress_of(job: Job) -> AsyncIterator[Progress]:
    left = len(job.sequences)
    while left:
        progress = await job.events.get()
        if (error := job.sequences[progress.number].error) is not None:
            raise HTTPException(500, str(error))
        left -= progress.is_finished
        yield progress
        await asyncio.sleep(0)  # or a backlog would keep the loop from other clients, and from seeing this one leave


async def _chunks(job: Job, writer: Writer, with_usage: bool) -> AsyncIterator[str]:
    def event(value: Json) -> str:
        return f"data: {json.dumps(value)}\n\n"

    def chunk(progress: Progress) -> str:
        return event(writer.with_choices([writer.choice(progress)]))

    try:
        async for progress in _progress_of(job):
            # An echoed prompt is too long to write in the event loop.
            yield await run_in_threadpool(chunk, progress) if writer.is_long(progress) else chunk(progress)
        if with_usage:
            yield event(writer.with_choices([]) | writer.usage())
    except HTTPException as error:
        yield event(_error(error.status_code, error.detail))
    yield "data: [DONE]\n\n"


async def _whole(job: Job, writer: Writer, call: fastapi.Request) -> Response:
    async def collect() -> Response:
        ends = [progress async for progress in _progress_of(job)]
        return await run_in_threadpool(lambda: JSONResponse(writer.whole(ends)))

    # Once the body has been read, the only message left is that the client has gone.
    reply, departure = asyncio.ensure_future(collect()), asyncio.ensure_future(call.receive())
    try:
        await asyncio.wait([reply, departure], return_when=asyncio.FIRST_COMPLETED)
        return reply.result() if reply.done() else Response(status_code=_CLIENT_LEFT)
    except asyncio.CancelledError:
        raise HTTPException(503, "the server stopped before the reply was finished") from None
    finally:
        reply.cancel()
        departure.cancel()


class _Service:
    def __init__(self, engine: Engine, names: list[str], worker: Worker, most_sequences: int) -> None:
        self._engine, self._names, self._worker, self._most_sequences = engine, names, worker, most_sequences
        self._card = {"id": names[0], "object": "model", "created": int(time.time()), "owned_by": "pkc"}
        self._card |= {"max_model_len": engine.context, "system_fingerprint": engine.fingerprint}

    def _check_name(self, name: str | None) -> None:
        if name is not None and name not in self._names:
            raise HTTPException(404, f"this server has only the model {self._names[0]!r}")

    def _check_room(self, count: int) -> None:
        if not self._worker.is_alive():
            raise HTTPException(503, "the engine has failed")
        if count > self._most_sequences:
            raise HTTPException(400, f"a request may ask for at most {self._most_sequences} replies, got {count}")
        if self._worker.sequences + count > self._most_sequences:
            raise HTTPException(429, f"the queue of {self._most_sequences} replies is full", {"Retry-After": "1"})

    async def health(self) -> Response:
        is_well = self._worker.is_alive()
        return JSONResponse(
            {"status": "ok" if is_well else "failed", "queue": self._worker.sequences}, 200 if is_well else 503
        )

    async def models(self) -> Response:
        return JSONResponse({"object": "list", "data": [self._card]})

    async def model(self, name: str) -> Response:
        self._check_name(name)
        return JSONResponse(self._card)

    async def _answer(self, kind: type[Request], call: fastapi.Request, ending: contextlib.ExitStack) -> Response:
        request = _parse(kind, await guards.read_body(call))
        self._check_name(request.model)
        self._check_room(request.count())
        try:
            sequences = await run_in_threadpool(request.sequences, self._engine)
        except (ValueError, TypeError, OverflowError) as error:
            raise HTTPException(400, str(error)) from None
        self._check_room(len(sequences))  # others may have come meanwhile
        job, writer = Job(sequences, request.stream), Writer(self._engine, self._names[0], request, sequences)
        ending.callback(self._worker.withdraw, job)
        self._worker.submit(job)
        if not request.stream:
            return await _whole(job, writer, call)
        chunks = _chunks(job, writer, request.stream_options.include_usage)
        return guards.ImpatientStream(chunks, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    def route(self, kind: type[Request]) -> Any:
        async def until_sent() -> AsyncIterator[contextlib.ExitStack]:
            with contextlib.ExitStack() as ending:
                yield ending

        async def answer(call: fastapi.Request, ending: Any = fastapi.Depends(until_sent)) -> Response:  # noqa: B008
            return await self._answer(kind, call, ending)

        return answer


def make_app(engine: Engine, names: list[str], key: str | None, most_sequences: int) -> fastapi.FastAPI:
    """The model answers to each of the names, and goes by the first."""
    if engine.tokenizer is None:
        raise ValueError("a server needs a model with a tokenizer")
    worker = Worker(engine)
    service = _Service(engine, names, worker, most_sequences)

    @contextlib.asynccontextmanager
    async def lifespan(app: fastapi.FastAPI) -> AsyncIterator[None]:
        worker.start()
        yield
        worker.stop()

    async def check_caller(call: fastapi.Request) -> None:
        guards.check_caller(call, key)

    async def refuse(call: fastapi.Request, error: Any) -> Response:
        return JSONResponse(_error(error.status_code, error.detail), error.status_code, error.headers)

    async def give_up(call: fastapi.Request, error: Any) -> Response:
        return Response(status_code=_CLIENT_LEFT)

    guarded = fastapi.APIRouter(prefix="/v1", dependencies=[fastapi.Depends(check_caller)])
    guarded.get("/models")(service.models)
    guarded.get("/models/{name:path}")(service.model)
    guarded.post("/completions")(service.route(Completion))
    guarded.post("/chat/completions")(service.route(Chat))
    handlers: Any = {HTTPException: refuse, ClientDisconnect: give_up}
    app = fastapi.FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers=handlers)
    app.get("/health")(service.health)
    app.include_router(guarded)
    return app
