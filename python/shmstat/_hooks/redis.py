"""redis-py, with and without asyncio."""

from typing import Any

from .._current import tracker
from .wrap import surround


def _command(args: tuple[Any, ...], _keywords: dict[str, Any]) -> Any:
    return tracker.wait_for_peer("cache", args[1] if len(args) > 1 else None)


def hook(client: Any) -> None:
    surround(client.Redis, "execute_command", _command)
    surround(client.Pipeline, "immediate_execute_command", _command)
    surround(client.Pipeline, "execute", lambda *_: tracker.wait_for_peer("cache", "pipeline"))
