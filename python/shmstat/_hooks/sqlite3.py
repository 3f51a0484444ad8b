"""sqlite3."""

import sqlite3
from typing import Any

from .._current import tracker
from .wrap import Function, replace, subclasses

_statement, _wait = tracker.statement, tracker.wait
# Of the factory among the arguments of `connect`.
_FACTORY = 5


class _Cursor(sqlite3.Cursor):
    __slots__ = ()

    def execute(self, *args: Any, **keywords: Any) -> Any:
        with _statement("sqlite", args[0] if args else None):
            return super().execute(*args, **keywords)

    def executemany(self, *args: Any, **keywords: Any) -> Any:
        with _statement("sqlite", args[0] if args else None):
            return super().executemany(*args, **keywords)

    def executescript(self, *args: Any, **keywords: Any) -> Any:
        with _statement("sqlite", args[0] if args else None):
            return super().executescript(*args, **keywords)

    # SQLite finds the rows after the first only as they are fetched.

    def fetchall(self, *args: Any, **keywords: Any) -> Any:
        with _wait("db:select"):
            return super().fetchall(*args, **keywords)

    def fetchmany(self, *args: Any, **keywords: Any) -> Any:
        with _wait("db:select"):
            return super().fetchmany(*args, **keywords)


_timed_cursor = subclasses(above=_Cursor)
_cursor = sqlite3.Connection.cursor


class _Connection(sqlite3.Connection):
    __slots__ = ()

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return _cursor(self, _timed_cursor(factory))

    def execute(self, *args: Any) -> Any:
        cursor = _cursor(self, _Cursor)
        with _statement("sqlite", args[0] if args else None):
            return sqlite3.Cursor.execute(cursor, *args)

    def executemany(self, *args: Any) -> Any:
        return _cursor(self, _Cursor).executemany(*args)

    def executescript(self, *args: Any) -> Any:
        return _cursor(self, _Cursor).executescript(*args)

    def commit(self) -> None:
        with _statement("sqlite", "COMMIT"):
            super().commit()

    def rollback(self) -> None:
        with _statement("sqlite", "ROLLBACK"):
            super().rollback()

    def __exit__(self, kind: Any, *rest: Any) -> Any:
        with _statement("sqlite", "ROLLBACK" if kind else "COMMIT"):
            return super().__exit__(kind, *rest)


def hook(module: Any) -> None:
    timed = subclasses(below=_Connection)

    def make(original: Function) -> Function:
        def connect(*args: Any, **keywords: Any) -> Any:
            if len(args) > _FACTORY:
                args = (*args[:_FACTORY], timed(args[_FACTORY]), *args[_FACTORY + 1 :])
            else:
                keywords["factory"] = timed(keywords.get("factory", sqlite3.Connection))
            with _wait("db:connect"):
                return original(*args, **keywords)

        return connect

    replace(module, "connect", make)
    module.dbapi2.connect = module.connect
