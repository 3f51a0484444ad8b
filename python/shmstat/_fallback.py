"""The package where shmstat does not run: prometheus_client's own metrics, and nothing else."""

import sys
import warnings
from collections.abc import Callable
from importlib import metadata
from typing import Any, NoReturn, TypeVar

import prometheus_client
from prometheus_client import (
    MetricsHandler,
    generate_latest,
    make_asgi_app,
    make_wsgi_app,
    multiprocess,
    start_http_server,
    start_wsgi_server,
)

from ._exponential import Exponential
from ._platform import NEEDS

__all__ = [
    "ASGIMiddleware",
    "Counter",
    "Enum",
    "Gauge",
    "Histogram",
    "Info",
    "MetricsHandler",
    "Summary",
    "WSGIMiddleware",
    "__version__",
    "activity",
    "generate_latest",
    "install",
    "instrument",
    "make_asgi_app",
    "make_wsgi_app",
    "mark_orderly_exit",
    "multiprocess",
    "open",
    "progress",
    "set_attribute",
    "set_role",
    "set_route",
    "set_state",
    "snapshot",
    "start_http_server",
    "start_wsgi_server",
    "wait",
]

F = TypeVar("F", bound=Callable[..., Any])

__version__ = metadata.version("shmstat")
sys.modules["shmstat.multiprocess"] = multiprocess
warnings.warn(f"{NEEDS}; its metrics are prometheus_client's own here", RuntimeWarning, 3)


def _with_our_arguments(theirs: Any) -> Any:
    def __init__(self: Any, *args: Any, series_limit: int = 0, **kwargs: Any) -> None:
        def usual(given: object) -> object:
            return theirs.DEFAULT_BUCKETS if isinstance(given, Exponential) else given

        keywords = {name: usual(value) for name, value in kwargs.items()}
        theirs.__init__(self, *map(usual, args), **keywords)

    return type(theirs.__name__, (theirs,), {"__init__": __init__, "__module__": "shmstat"})


Counter = _with_our_arguments(prometheus_client.Counter)
Enum = _with_our_arguments(prometheus_client.Enum)
Gauge = _with_our_arguments(prometheus_client.Gauge)
Histogram = _with_our_arguments(prometheus_client.Histogram)
Info = _with_our_arguments(prometheus_client.Info)
Summary = _with_our_arguments(prometheus_client.Summary)


def _nothing(*_args: object, **_kwargs: object) -> None:
    pass


class _Block:
    __init__ = __exit__ = advance = set = set_done = _nothing

    def __enter__(self) -> "_Block":
        return self

    def __call__(self, function: F) -> F:
        return function


class WSGIMiddleware:
    def __init__(self, app: Any, **_options: object) -> None:
        self.app = app

    def __call__(self, environ: Any, start_response: Any) -> Any:
        return self.app(environ, start_response)


class ASGIMiddleware:
    def __init__(self, app: Any, **_options: object) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self.app(scope, receive, send)


def snapshot(*_args: object, **_kwargs: object) -> NoReturn:
    raise OSError(f"there is no segment, since {NEEDS}")


activity = progress = wait = _Block
install = instrument = mark_orderly_exit = open = _nothing
set_attribute = set_role = set_route = set_state = _nothing
