"""The requests of Starlette, and of FastAPI, which is built on it."""

from typing import Any

from .._current import tracker
from .._routes import starlette_route
from .frameworks import hook_asgi_class
from .wrap import Function, replace


def _note_route(original: Function) -> Function:
    def handle(self: Any, scope: Any, receive: Any, send: Any) -> Any:
        if (work := tracker.work()) and (route := starlette_route(scope)):
            work.set_route(route)
        return original(self, scope, receive, send)

    return handle


def hook_application(module: Any) -> None:
    hook_asgi_class(module.Starlette)


def hook_routes(routing: Any) -> None:
    replace(routing.Route, "handle", _note_route)
    replace(routing.Mount, "handle", _note_route)


def hook_fastapi(routing: Any) -> None:
    # In older releases it only inherits Starlette's.
    if "handle" in vars(routing.APIRoute):
        replace(routing.APIRoute, "handle", _note_route)
