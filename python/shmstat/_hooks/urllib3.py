"""urllib3, and so requests."""

from typing import Any

from .._current import tracker
from .wrap import surround


def _request(args: tuple[Any, ...], _keywords: dict[str, Any]) -> Any:
    return tracker.wait_for_peer("http", getattr(args[0], "host", None))


def _body(args: tuple[Any, ...], _keywords: dict[str, Any]) -> Any:
    return tracker.wait_for_peer("http", getattr(getattr(args[0], "_pool", None), "host", None))


def hook(urllib3: Any) -> None:
    # Not `urlopen`, which calls itself for each retry and redirect.
    surround(urllib3.HTTPConnectionPool, "_make_request", _request)
    surround(urllib3.HTTPResponse, "_fp_read _update_chunk_length _handle_chunk", _body)
