"""The middleware for ASGI."""

# So that the annotations of inner functions are not evaluated for each request.
from __future__ import annotations

import sys
from collections.abc import Awaitable

from prometheus_client import REGISTRY, CollectorRegistry

from . import _hooks, _segment
from ._exposition import ASGIApp, Message, Receive, Send
from ._requests import KEY, Metrics, Request, Route, in_asgi, metrics_in
from ._routes import starlette_route
from ._stepping import Stepped, follow_child_tasks

# The messages that carry a response's body, or stand for it.
_BODIES = {"http.response.body", "http.response.pathsend", "http.response.zerocopysend"}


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
        self.app, self._metrics = app, metrics_in(registry, namespace)
        self._route = None if route is starlette_route else route
        _hooks.hook_threads()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await serve(self.app, self._metrics, self._route, scope, receive, send)


def serve(
    app: ASGIApp,
    metrics: Metrics,
    route: Route | None,
    scope: Message,
    receive: Receive,
    send: Send,
) -> Awaitable[None]:
    if scope["type"] == "lifespan":
        return app(scope, receive, _noting_shutdown(send))
    outer = scope.get(KEY)
    if outer and not outer.work.is_open:
        outer = None
    if scope["type"] != "http" or (outer and outer.covers(metrics, route)):
        return app(scope, receive, send)
    request = scope[KEY] = Request(metrics, route, scope["method"], scope["path"], outer)
    in_asgi.set(request)
    answer = _answer(app, request, scope, receive, send)
    if outer:
        return answer
    follow_child_tasks(request.work)
    request.work.suspend()
    return Stepped(request.work, answer)


async def _answer(
    app: ASGIApp, request: Request, scope: Message, receive: Receive, send: Send
) -> None:
    started = False

    async def listen() -> Message:
        message = await receive()
        request.client_left |= message.get("type") == "http.disconnect"
        return message

    async def watch(message: Message) -> None:
        nonlocal started
        kind = message["type"]
        is_last = kind in _BODIES and not message.get("more_body")
        if kind == "http.response.start":
            headers, length = message.get("headers", ()), b""
            if type(headers) not in (list, tuple):
                # They may be any iterable, which the server has yet to read.
                headers = list(headers)
                message = {**message, "headers": headers}
            for name, value in headers:
                if name.lower() == b"content-length":
                    length = value
                    break
            started = True
            request.respond(int(message["status"]), length, scope, starlette_route)
        if is_last:
            request.count()
        elif started:
            request.send(len(message.get("body", b"")))
        await send(message)
        if is_last:
            # What the application does from here on is a background task.
            request.finish()

    try:
        await app(scope, listen, watch)
    except BaseException as error:
        # Some servers cancel the task when its client goes.
        asyncio = sys.modules.get("asyncio")
        request.client_left |= bool(asyncio and isinstance(error, asyncio.CancelledError))
        raise
    finally:
        try:
            if not started:
                request.respond(500, "", scope, starlette_route)
        finally:
            request.finish()
