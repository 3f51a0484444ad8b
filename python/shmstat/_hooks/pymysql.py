"""PyMySQL."""

from typing import Any

from .._current import tracker
from .wrap import first, running, surround, waiting

_NO_BACKSLASH_ESCAPES = 512


def _statement(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Its values are in the text by now, so it matters how the server reads quotes."""
    connection, sql = args[0], first(args, keywords, "sql")
    if isinstance(sql, bytes | bytearray):
        sql = sql.decode(getattr(connection, "encoding", "utf8"), "replace")
    is_plain = (getattr(connection, "server_status", 0) or 0) & _NO_BACKSLASH_ESCAPES
    return tracker.statement("mysql without escapes" if is_plain else "mysql", sql)


def hook(module: Any) -> None:
    surround(module.Connection, "connect", waiting("db:connect"))
    surround(module.Connection, "query", _statement)
    surround(module.Connection, "commit", running("mysql", "COMMIT"))
    surround(module.Connection, "rollback", running("mysql", "ROLLBACK"))
