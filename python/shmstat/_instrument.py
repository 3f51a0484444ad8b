"""Instrumenting a program that knows nothing of shmstat."""

from . import _hooks, _segment, _stuck
from ._current import tracker

_is_done = False


def instrument() -> None:
    """Shows the requests, tasks, waits and statements of the libraries that the program uses.

    It applies to those that are imported already, and to those that are imported later. Calling it
    again does nothing.
    """
    global _is_done
    if not _is_done:
        tracker.move_to(_segment.current())
        _is_done = True
        tracker.watch(_stuck.start)
        _hooks.hook_everything()
