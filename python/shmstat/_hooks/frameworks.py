"""Putting the middleware around every application of a framework's class."""

from types import MethodType
from typing import Any

from prometheus_client import REGISTRY

from .. import _asgi, _wsgi
from .._requests import metrics_in
from .wrap import Function, replace


def hook_wsgi_class(application: type) -> None:
    def make(original: Function) -> Function:
        metrics, serve = metrics_in(REGISTRY, ""), _wsgi.serve

        def call(self: Any, environ: Any, start_response: Any) -> Any:
            return serve(MethodType(original, self), metrics, None, environ, start_response)

        return call

    replace(application, "__call__", make)


def hook_asgi_class(application: type) -> None:
    def make(original: Function) -> Function:
        metrics, serve = metrics_in(REGISTRY, ""), _asgi.serve

        async def call(self: Any, scope: Any, receive: Any, send: Any) -> None:
            await serve(MethodType(original, self), metrics, None, scope, receive, send)

        return call

    replace(application, "__call__", make)
