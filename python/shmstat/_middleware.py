"""WSGI and ASGI middleware: each request as an activity, and request metrics."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any, TypeVar

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.registry import DuplicateTimeseries

from . import _segment
from ._exposition import ASGIApp, Message, Receive, Send, WSGIApp
from ._metrics import Counter, Gauge, Histogram
from ._routes import flask_route, starlette_route
from ._state import activity
from ._text import warn_once

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}
# In case a `route` function lets clients choose labels.
_SERIES_LIMIT = 5000
_SECONDS_BETWEEN_FOLLOWS = 1

Route = Callable[[Any], str | None]
M = TypeVar("M", Counter, Gauge, Histogram)


class _Metrics:
    def __init__(self, registry: CollectorRegistry | None, namespace: str) -> None:
        def declare(metric: type[M], name: str, *rest: Any, **keywords: Any) -> M | None:
            keywords.update(
                namespace=namespace, subsystem="http", registry=registry, series_limit=_SERIES_LIMIT
            )
            try:
                return metric(name, *rest, **keywords)
            except DuplicateTimeseries:
                # Starlette builds middleware at the first request, so raising would fail them all.
                warn_once(
                    f"the middleware leaves out its metric http_{name}, since the registry has "
                    "that name already; give it a namespace= to have both"
                )
                return None

        labels = ("method", "route")
        self.requests = declare(
            Counter, "requests_total", "Requests answered.", (*labels, "status")
        )
        self.latency = declare(
            Histogram, "latency_seconds", "Time spent answering.", labels, unit="seconds"
        )
        self.in_progress = declare(
            Gauge, "requests_in_progress", "Requests being answered.", multiprocess_mode="livesum"
        )
        self.next_follow = 0.0


_declared: weakref.WeakKeyDictionary[CollectorRegistry, dict[str, _Metrics]]
_declared = weakref.WeakKeyDictionary()


def _metrics(registry: CollectorRegistry | None, namespace: str) -> _Metrics:
    """Shared, since an application factory wraps many applications."""
    known = {} if registry is None else _declared.setdefault(registry, {})
    if namespace not in known:
        known[namespace] = _Metrics(registry, namespace)
    return known[namespace]


class _Request:
    def __init__(self, metrics: _Metrics, method: str, path: str) -> None:
        self._start = perf_counter()
        if self._start > metrics.next_follow:
            # A worker that neither forks nor serves the page has no other way to notice a wipe.
            metrics.next_follow = self._start + _SECONDS_BETWEEN_FOLLOWS
            _segment.follow()
            _segment.default_role("worker")
        self._metrics, self._method = metrics, method if method in _METHODS else "other"
        # What the server answers if the application fails before it has.
        self.status, self.route = 500, ""
        self._activity: activity | None = activity(f"{method} {path}")
        self._activity.__enter__()
        if metrics.in_progress:
            metrics.in_progress.inc()

    def finish(self) -> None:
        shown, self._activity = self._activity, None
        if shown:
            metrics, status = self._metrics, self.status if 100 <= self.status < 600 else "other"
            if metrics.requests:
                metrics.requests.labels(self._method, self.route, status).inc()
            if metrics.latency:
                seconds = perf_counter() - self._start
                metrics.latency.labels(self._method, self.route).observe(seconds)
            if metrics.in_progress:
                metrics.in_progress.dec()
            shown.__exit__()


class WSGIMiddleware:
    """Shows each request as an activity, without its query string, and records request metrics.

    `route` is given the environ when the response starts, and returns the request's route as a
    pattern, such as "/users/<id>", or None. By default Flask's is used.
    """

    def __init__(
        self,
        app: WSGIApp,
        *,
        route: Route = flask_route,
        namespace: str = "",
        registry: CollectorRegistry | None = REGISTRY,
    ) -> None:
        self.app, self._route, self._metrics = app, route, _metrics(registry, namespace)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        if not path.isascii():
            # WSGI gives the path's bytes as Latin-1.
            path = path.encode("latin-1", "replace").decode(errors="replace")
        request = _Request(self._metrics, environ.get("REQUEST_METHOD", ""), path)

        def start(status: str, *rest: Any, **keywords: Any) -> Any:
            request.status = int(status[:3]) if status[:3].isdecimal() else 0
            request.route = self._route(environ) or ""
            return start_response(status, *rest, **keywords)

        try:
            body = self.app(environ, start)
        except BaseException:
            request.status = 500
            request.finish()
            raise
        if type(body) in (list, tuple):
            # Servers take the length of these, so they cannot be wrapped.
            request.finish()
            return body
        file_wrapper = environ.get("wsgi.file_wrapper")
        wrapped = _Body(body, request)
        if isinstance(file_wrapper, type) and isinstance(body, file_wrapper):
            # The server uses `sendfile` only if it gets its own object back.
            with contextlib.suppress(AttributeError):
                body.close = wrapped.close  # type: ignore[attr-defined]
                return body
        return wrapped


class _Body:
    """Keeps the request open until the server has sent the response."""

    def __init__(self, body: Iterable[bytes], request: _Request) -> None:
        self._body, self._request, self._close = body, request, getattr(body, "close", None)

    def __iter__(self) -> Iterator[bytes]:
        try:
            # Not `yield from`, which would close the body a second time.
            for chunk in self._body:  # noqa: UP028
                yield chunk
        except Exception:
            self._request.status = 500
            raise

    def close(self) -> None:
        try:
            if self._close:
                self._close()
        finally:
            self._request.finish()

    def __del__(self) -> None:
        # Not every caller closes a response, as test clients show.
        self._request.finish()


def _noting_shutdown(send: Send) -> Send:
    """After a clean shutdown uvicorn dies of the signal that asked for it, with no exit hook."""

    async def note(message: Message) -> None:
        if message["type"] == "lifespan.shutdown.complete":
            _segment.mark_orderly_exit()
        await send(message)

    return note


class ASGIMiddleware:
    """Shows each request as an activity, without its query string, and records request metrics.

    `route` is given the scope when the response starts, and returns the request's route as a
    pattern, such as "/users/{id}", or None. By default Starlette's, and so FastAPI's, is used.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        route: Route = starlette_route,
        namespace: str = "",
        registry: CollectorRegistry | None = REGISTRY,
    ) -> None:
        self.app, self._route, self._metrics = app, route, _metrics(registry, namespace)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, _noting_shutdown(send))
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started = _Request(self._metrics, scope["method"], scope["path"]), False

        async def watch(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, request.status = True, int(message["status"])
                request.route = self._route(scope) or ""
            await send(message)

        try:
            await self.app(scope, receive, watch)
        finally:
            try:
                if not started:
                    request.route = self._route(scope) or ""
            finally:
                request.finish()
