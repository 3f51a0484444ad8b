"""psycopg 3."""

import contextlib
from typing import Any

from .._current import tracker
from .wrap import first, running, surround, waiting


def text_of(query: Any, cursor: Any) -> Any:
    if not isinstance(query, str | bytes):
        # The driver will say what is wrong with it.
        with contextlib.suppress(Exception):
            return query.as_string(cursor)
    return query


def _statement(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return tracker.statement("postgresql", text_of(first(args, keywords, "query"), args[0]))


def _end_of_block(args: tuple[Any, ...], _keywords: dict[str, Any]) -> Any:
    return tracker.wait("db:query" if any(args[1:2]) else "db:commit")


def hook(psycopg: Any) -> None:
    for prefix, leave in (("", "__exit__"), ("Async", "__aexit__")):
        names = ("Connection", "Cursor", "ServerCursor", "Transaction")
        connection, cursor, on_server, block = (getattr(psycopg, prefix + name) for name in names)
        surround(connection, "connect", waiting("db:connect"))
        surround(connection, "commit", running("postgresql", "COMMIT"))
        surround(connection, "rollback", running("postgresql", "ROLLBACK"))
        surround(cursor, "execute executemany", _statement)
        surround(on_server, "execute", _statement)
        surround(on_server, "fetchone fetchmany fetchall", waiting("db:select"))
        surround(block, leave, _end_of_block)
    psycopg.connect = psycopg.Connection.connect
