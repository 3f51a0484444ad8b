"""Hooks into other libraries, one file for each. `imports` applies them and `wrap` has their tools.

The tables say which function takes which module, once that has been imported.
"""

import importlib
from functools import partial
from types import ModuleType

from .. import _segment
from .imports import when_imported

# Without these, a crash would pass for an orderly exit, and recycling for a crash.
_DEATHS = {
    "billiard.pool": "billiard.hook_pool",
    "gunicorn.arbiter": "gunicorn.hook_arbiter",
    "gunicorn.workers.base": "gunicorn.hook_worker",
    "gunicorn.workers.workertmp": "gunicorn.hook_heartbeat",
    "multiprocessing.process": "processes.hook_process",
}
# Without these, a request that runs in a thread would pass for one that awaits.
_THREADS = {
    "anyio.to_thread": "threads.hook_anyio",
    "concurrent.futures.thread": "threads.hook_executor",
}
_REST = {
    "asyncpg": "asyncpg.hook",
    "celery.signals": "celery.hook",
    "django.core.handlers.asgi": "django.hook_asgi",
    "django.core.handlers.base": "django.hook_routes",
    "django.core.handlers.wsgi": "django.hook_wsgi",
    "fastapi.routing": "starlette.hook_fastapi",
    "flask": "flask.hook",
    "gc": "runtime.hook_gc",
    "gevent": "runtime.hook_sleep",
    "gevent.time": "runtime.hook_sleep",
    "httpx": "httpx.hook",
    "os": "processes.hook_waitpid",
    "psycopg": "psycopg.hook",
    "psycopg2": "psycopg2.hook",
    "pymysql.connections": "pymysql.hook",
    "redis.asyncio.client": "redis.hook",
    "redis.client": "redis.hook",
    "sqlite3": "sqlite3.hook",
    "starlette.applications": "starlette.hook_application",
    "starlette.routing": "starlette.hook_routes",
    "time": "runtime.hook_sleep",
    "urllib3": "urllib3.hook",
}


def hook_deaths() -> None:
    if _segment.name():
        _hook(_DEATHS)


def hook_threads() -> None:
    _hook(_THREADS)


def hook_everything() -> None:
    # Its hook is wanted even if the program never imports it.
    importlib.import_module("gc")
    _hook(_DEATHS | _THREADS | _REST)


def _hook(table: dict[str, str]) -> None:
    for name, hook in table.items():
        when_imported(name, partial(_apply, hook))


def _apply(hook: str, module: ModuleType) -> None:
    file, function = hook.split(".")
    getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)
