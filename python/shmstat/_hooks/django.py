"""Django's requests."""

from typing import Any

from .._current import tracker
from .frameworks import hook_asgi_class, hook_wsgi_class
from .wrap import Function, replace


def hook_wsgi(module: Any) -> None:
    hook_wsgi_class(module.WSGIHandler)


def hook_asgi(module: Any) -> None:
    hook_asgi_class(module.ASGIHandler)


def hook_routes(module: Any) -> None:
    def make(original: Function) -> Function:
        def resolve_request(*args: Any, **keywords: Any) -> Any:
            match = original(*args, **keywords)
            if (work := tracker.work()) and isinstance(route := getattr(match, "route", None), str):
                work.set_route("/" + route.removeprefix("^"))
            return match

        return resolve_request

    replace(module.BaseHandler, "resolve_request", make)
