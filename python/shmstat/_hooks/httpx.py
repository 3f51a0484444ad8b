"""httpx, with and without asyncio."""

from contextlib import nullcontext
from typing import Any

from .._current import tracker
from .wrap import first, surround


def _wait_for(request: Any) -> Any:
    return tracker.wait_for_peer("http", getattr(getattr(request, "url", None), "raw_host", None))


def _request(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return _wait_for(first(args, keywords, "request"))


def _body(args: tuple[Any, ...], _keywords: dict[str, Any]) -> Any:
    request = getattr(args[0], "_request", None)
    # A response that the program has made itself has no request.
    return _wait_for(request) if request else nullcontext()


def hook(httpx: Any) -> None:
    surround(httpx.HTTPTransport, "handle_request", _request)
    surround(httpx.AsyncHTTPTransport, "handle_async_request", _request)
    surround(httpx.Response, "read aread", _body)
