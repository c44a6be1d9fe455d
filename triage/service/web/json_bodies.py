"""Adapt FastAPI's typed JSON bodies to this API: a stricter parser, and one-line refusals."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from triage.model.parsing import TooManyValues, load_json


class JsonRoute(APIRoute):
    """A route whose body is parsed by pydantic, and not by the standard library.

    pydantic's parser limits the nesting, and refuses lone surrogates, which cannot be stored.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_JsonRequest(request.scope, request.receive))

        return handle_strictly


class _JsonRequest(Request):
    async def json(self) -> Any:
        return load_body(await self.body())


def load_body(text: bytes) -> Any:
    """Return a JSON body as lists and dicts, or raise its refusal."""
    try:
        return load_json(text)
    except TooManyValues as error:
        raise HTTPException(413, str(error)) from error
    except ValueError as error:
        raise invalid_body(f"Invalid JSON: {error}") from error


def invalid_body(problem: str) -> HTTPException:
    """Return the refusal for a body that pydantic found this problem in."""
    if "recursion limit" in problem:
        problem = "the JSON is nested over the limit of 200 levels"
    return HTTPException(422, problem[:300])


async def refuse_invalid_request(request: Request, error: Exception) -> Response:
    """Name the first wrong field of a body. FastAPI's own answer would quote all of the input."""
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    part, *field = first["loc"]
    if part != "body":
        return await request_validation_exception_handler(request, error)
    problem = f"{'.'.join(map(str, field))}: {first['msg']}" if field else first["msg"]
    return JSONResponse({"detail": problem[:300]}, 422)
