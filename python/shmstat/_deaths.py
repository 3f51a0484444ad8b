"""Saying why this process, or a child of it, ends. Nothing here raises."""

import atexit
import contextlib
import os
import sys
from time import monotonic
from types import FrameType

from . import _places, _segment, _stacks
from ._native import Segment

_next_look = 0.0


def record_exception(error: BaseException) -> None:
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return
    with contextlib.suppress(Exception):
        if segment := _segment.if_open():
            segment.record_failure(False, _stacks.of_exception(error))


def record_own_timeout(frame: FrameType | None) -> None:
    with contextlib.suppress(Exception):
        if segment := _segment.if_open():
            segment.record_failure(True, _stacks.of_frame(frame))


def explain_timeout(error: BaseException) -> None:
    """If the parent is ending this process for being late, `error` tells where it was."""
    with contextlib.suppress(Exception):
        if (segment := _segment.if_open()) and segment.has_timed_out():
            segment.record_failure(True, _stacks.of_exception(error))


def record_timeout(pid: int) -> None:
    with contextlib.suppress(Exception):
        if segment := childrens_segment():
            segment.record_timeout(pid)


def record_exit(pid: int, status: int) -> None:
    with contextlib.suppress(Exception):
        if segment := childrens_segment():
            segment.record_exit(pid, status)


def watch_oom_kills() -> None:
    global _next_look
    if monotonic() > _next_look:
        _next_look = monotonic() + 0.5
        with contextlib.suppress(Exception):
            if segment := childrens_segment():
                segment.watch_oom_kills()


def childrens_segment() -> Segment | None:
    """A parent that records nothing creates no segment, since it may be another user."""
    name = _segment.name()
    with contextlib.suppress(Exception):
        if name and os.path.exists(_places.path_of(name)):
            return _segment.follow()
    return _segment.if_open()


@atexit.register
def _record_uncaught() -> None:
    """Not in `sys.excepthook`, which programs replace, and which servers call and then go on."""
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    if error is not None and trace and not hasattr(sys, "ps1"):
        outermost = trace.tb_frame
        where = outermost.f_globals.get("__name__"), outermost.f_code.co_name
        if where in (("__main__", "<module>"), ("runpy", "_run_module_as_main")):
            record_exception(error)
