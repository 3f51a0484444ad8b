"""psycopg 2."""

from typing import Any

from .._current import tracker
from .psycopg import text_of
from .wrap import Function, first, replace, subclasses


class _Cursor:
    __slots__ = ()

    def execute(*args: Any, **keywords: Any) -> Any:
        with tracker.statement("postgresql", text_of(first(args, keywords, "query"), args[0])):
            return _next(args[0]).execute(*args[1:], **keywords)

    def executemany(*args: Any, **keywords: Any) -> Any:
        with tracker.statement("postgresql", text_of(first(args, keywords, "query"), args[0])):
            return _next(args[0]).executemany(*args[1:], **keywords)


def _next(cursor: Any) -> Any:
    return super(_Cursor, cursor)


def hook(psycopg2: Any) -> None:
    plain, plain_cursor = psycopg2.extensions.connection, psycopg2.extensions.cursor
    timed_cursor = subclasses(above=_Cursor)

    def cursor(self: Any, name: Any = None, cursor_factory: Any = None, *a: Any, **k: Any) -> Any:
        factory = timed_cursor(cursor_factory or self.cursor_factory or plain_cursor)
        return plain.cursor(self, name, factory, *a, **k)

    def commit(self: Any) -> Any:
        with tracker.statement("postgresql", "COMMIT"):
            return plain.commit(self)

    def rollback(self: Any) -> Any:
        with tracker.statement("postgresql", "ROLLBACK"):
            return plain.rollback(self)

    methods = {"__slots__": (), "cursor": cursor, "commit": commit, "rollback": rollback}
    timed = subclasses(below=type("connection", (plain,), methods))

    def make(original: Function) -> Function:
        def connect(dsn: Any, connection_factory: Any = None, *args: Any, **keywords: Any) -> Any:
            with tracker.wait("db:connect"):
                return original(dsn, timed(connection_factory or plain), *args, **keywords)

        return connect

    # `connect` calls this, also for those who have imported it already.
    replace(psycopg2, "_connect", make)
