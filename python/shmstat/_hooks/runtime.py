"""Sleeping and collecting garbage. They show only in a request or a task: elsewhere, it is rest."""

from typing import Any

from .._current import tracker
from .wrap import Builtin


class _Sleep(Builtin):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        with tracker.wait_in_work("timer:sleep"):
            return self._original(*args, **keywords)


def hook_sleep(module: Any) -> None:
    if not isinstance(module.sleep, _Sleep):
        module.sleep = sleep = _Sleep(module.sleep)
        # Where pickle looks for it.
        sleep.__module__ = module.__name__


def hook_gc(gc: Any) -> None:
    gc.callbacks.append(tracker.note_collection)
