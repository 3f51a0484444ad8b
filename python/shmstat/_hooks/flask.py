"""Flask's requests."""

from typing import Any

from .._current import tracker
from .frameworks import hook_wsgi_class
from .wrap import Function, replace


def hook(flask: Any) -> None:
    request = flask.request._get_current_object

    def make(original: Function) -> Function:
        def preprocess_request(*args: Any, **keywords: Any) -> Any:
            if (work := tracker.work()) and (rule := request().url_rule):
                work.set_route(rule.rule)
            return original(*args, **keywords)

        return preprocess_request

    replace(flask.Flask, "preprocess_request", make)
    hook_wsgi_class(flask.Flask)
