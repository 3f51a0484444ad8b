"""asyncpg."""

from typing import Any

from .._current import tracker
from .wrap import Function, first, replace, surround, waiting


def _statement(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return tracker.statement("postgresql", first(args, keywords, "query"))


def _prepared(args: tuple[Any, ...], _keywords: dict[str, Any]) -> Any:
    return tracker.statement("postgresql", getattr(args[0], "_query", None))


def _without_arguments(original: Function) -> Function:
    async def execute(self: Any, query: Any, *args: Any, **keywords: Any) -> Any:
        # With arguments, it goes through `_execute`.
        if args:
            return await original(self, query, *args, **keywords)
        with tracker.statement("postgresql", query):
            return await original(self, query, **keywords)

    return execute


def hook(asyncpg: Any) -> None:
    surround(asyncpg.connect_utils, "_connect", waiting("db:connect"))
    surround(asyncpg.Connection, "_execute _executemany", _statement)
    replace(asyncpg.Connection, "execute", _without_arguments)
    prepared = asyncpg.prepared_stmt.PreparedStatement
    surround(prepared, "_PreparedStatement__do_execute", _prepared)
