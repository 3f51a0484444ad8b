"""The middleware for WSGI."""

# So that the annotations of inner functions are not evaluated for each request.
from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry

from ._exposition import WSGIApp
from ._requests import KEY, Metrics, Request, Route, in_asgi, metrics_in
from ._routes import flask_route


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
        self.app, self._metrics = app, metrics_in(registry, namespace)
        self._route = None if route is flask_route else route

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return serve(self.app, self._metrics, self._route, environ, start_response)


def serve(
    app: WSGIApp,
    metrics: Metrics,
    route: Route | None,
    environ: dict[str, Any],
    start_response: Any,
) -> Iterable[bytes]:
    outer = environ.get(KEY) or in_asgi.get()
    if outer and not outer.work.is_open:
        outer = None
    if outer and outer.covers(metrics, route if KEY in environ else None):
        return app(environ, start_response)
    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    if not path.isascii():
        # WSGI gives the path's bytes as Latin-1.
        path = path.encode("latin-1", "replace").decode(errors="replace")
    request = environ[KEY] = Request(metrics, route, environ.get("REQUEST_METHOD", ""), path, outer)

    has_body = environ.get("CONTENT_LENGTH") or environ.get("HTTP_TRANSFER_ENCODING")
    if has_body and "wsgi.input" in environ:
        environ["wsgi.input"] = _Input(environ["wsgi.input"], request)

    def start(status: str, *rest: Any, **keywords: Any) -> Any:
        length = ""
        for name, value in rest[0] if rest else ():
            if name.lower() == "content-length":
                length = value
                break
        code = int(status[:3]) if status[:3].isdecimal() else 0
        request.respond(code, length, environ, flask_route)
        write = start_response(status, *rest, **keywords)

        def counted_write(chunk: bytes) -> Any:
            request.send(len(chunk))
            return _with_client(request, write)(chunk)

        return counted_write

    # uWSGI's is a function. It returns the file itself, and must get that very object back.
    file_wrapper, files = environ.get("wsgi.file_wrapper"), []
    if file_wrapper is not None and not isinstance(file_wrapper, type):

        def wrap_file(*args: Any) -> Any:
            files.append(file_wrapper(*args))
            return files[-1]

        environ["wsgi.file_wrapper"] = wrap_file

    try:
        body = app(environ, start)
    except BaseException:
        request.fail()
        request.finish()
        raise
    if type(body) in (list, tuple) or (files and body is files[-1]):
        # Servers take the length of a list or a tuple, so those cannot be wrapped either.
        request.finish()
        return body
    wrapped = _Body(body, request)
    if isinstance(file_wrapper, type) and isinstance(body, file_wrapper):
        # The server uses `sendfile` only if it gets its own object back.
        with contextlib.suppress(AttributeError):
            body.close = wrapped.close  # type: ignore[attr-defined]
            request.count()
            return body
    return wrapped


def _with_client(request: Request, method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that talks to the client, and so fails when that has gone."""

    def call(*args: Any, **keywords: Any) -> Any:
        try:
            return method(*args, **keywords)
        except OSError:
            request.client_left = True
            raise

    return call


class _Input:
    """The request's body. If it cannot be read, the application is not to blame for failing."""

    def __init__(self, stream: Any, request: Request) -> None:
        self._stream, self._request = stream, request

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _with_client(self._request, found) if name.startswith("read") else found

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")


class _Body:
    """Keeps the request open until the server has sent the response."""

    __slots__ = ("_body", "_close", "_request")

    def __init__(self, body: Iterable[bytes], request: Request) -> None:
        self._body, self._request, self._close = body, request, getattr(body, "close", None)

    def __iter__(self) -> Iterator[bytes]:
        try:
            # Not `yield from`, which would close the body a second time.
            for chunk in self._body:
                self._request.send(len(chunk))
                yield chunk
        except Exception:
            self._request.fail()
            raise
        finally:
            # Before the server ends a chunked response.
            self._request.finish()

    def __getattr__(self, name: str) -> Any:
        # Django's body is its response, whose status a caller may read.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._body, name)

    def close(self) -> None:
        # First, since frameworks run their after-response tasks in `close`.
        self._request.finish()
        if self._close:
            self._close()

    def __del__(self) -> None:
        # Not every caller closes a response, as test clients show.
        self._request.finish()
