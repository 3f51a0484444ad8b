"""Telling when a request's coroutines and greenlets run, and when they wait for their turn."""

import sys
from collections.abc import Callable, Coroutine
from typing import Any

from . import _current, _segment
from ._current import tracker
from ._native import Work


def begin(text: str) -> Work:
    """Shows a request or a task, as running."""
    work = tracker.begin(_segment.current(), text)
    if (reference := work.task) and hasattr(task := reference(), "gr_frame"):
        _follow_greenlet(task, work)
    return work


class Stepped:
    """A coroutine whose work runs during each of its steps. It passes for the coroutine itself."""

    __slots__ = ("__weakref__", "_coroutine", "work")

    def __init__(self, work: Work, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.work, self._coroutine = work, coroutine

    def send(self, value: object = None) -> Any:
        self.work.resume()
        try:
            return self._coroutine.send(value)
        finally:
            self.work.suspend()

    __next__ = send

    def throw(self, *error: Any) -> Any:
        self.work.resume()
        try:
            return self._coroutine.throw(*error)
        finally:
            self.work.suspend()
            # The exception's traceback has this frame.
            del error

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Any:
        return self

    __iter__ = __await__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)


def follow_child_tasks(work: Work) -> None:
    """A loop that has a task factory already keeps it."""
    if (reference := work.task) and hasattr(task := reference(), "get_loop"):
        loop = task.get_loop()
        if loop.get_task_factory() is None:
            loop.set_task_factory(_make_task)


def _make_task(loop: Any, coroutine: Any, **keywords: Any) -> Any:
    asyncio, context = sys.modules["asyncio"], keywords.get("context")
    work = tracker.work() if context is None else context.get(_current.work)
    if work and work.is_open and asyncio.iscoroutine(coroutine):
        coroutine = Stepped(work, coroutine)
    return asyncio.Task(coroutine, loop=loop, **keywords)


def offloaded(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, for another thread to run as a part of the current task's work."""
    work = tracker.work()
    if not work or not work.task:
        return function

    def run(*args: Any, **keywords: Any) -> Any:
        token = _current.work.set(work)
        work.offload(True)
        try:
            return function(*args, **keywords)
        finally:
            work.offload(False)
            _current.work.reset(token)

    return run


def _follow_greenlet(task: Any, work: Work) -> None:
    task._shmstat_works = [one for one in getattr(task, "_shmstat_works", ()) if one.is_open]
    task._shmstat_works.append(work)
    # Each thread has a trace function, and a main greenlet, of its own.
    while task.parent is not None:
        task = task.parent
    if not hasattr(task, "_shmstat_is_traced"):
        task._shmstat_is_traced = True
        _trace_switches(sys.modules["greenlet"])


def _trace_switches(greenlet: Any) -> None:
    def trace(event: str, details: Any) -> None:
        if event in ("switch", "throw"):
            for work in getattr(details[0], "_shmstat_works", ()):
                work.suspend()
            for work in getattr(details[1], "_shmstat_works", ()):
                work.resume()
        if previous:
            previous(event, details)

    previous = greenlet.gettrace()
    greenlet.settrace(trace)
