"""A thread that shows the stacks of requests and tasks that have been going for long."""

import _thread
import contextlib
import gc
import os
import signal
import sys
from collections import defaultdict
from types import FrameType
from typing import Any

from . import _native, _stacks
from ._current import tracker
from ._native import Work
from ._stepping import Stepped

_STUCK_SECONDS = 3
_SECONDS_BETWEEN_LOOKS = 0.5
# Each look holds the GIL, and a server may have thousands of long polls.
_MOST_STACKS = 32
_MOST_CHILD_TASKS = 3

_watched_pid = 0


def start() -> None:
    """Does nothing if this process has the thread."""
    global _watched_pid
    # A sub-interpreter cannot end while it has a thread.
    if _watched_pid != os.getpid() and _native.is_main_interpreter():
        _watched_pid = os.getpid()
        with contextlib.suppress(RuntimeError):
            _real_thread_starter()(_watch, ())


def _real_thread_starter() -> Any:
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original("_thread", "start_new_thread")
    if patcher := sys.modules.get("eventlet.patcher"):
        return patcher.original("_thread").start_new_thread
    return _thread.start_new_thread


def _watch() -> None:
    # Signals are for the server's own threads.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        stuck = tracker.await_stuck(_STUCK_SECONDS, _SECONDS_BETWEEN_LOOKS, _MOST_STACKS)
        # Other threads change what this walks. The next look may have more luck.
        with contextlib.suppress(Exception):
            _show(stuck)


def _frames() -> dict[int, FrameType]:
    # Before 3.11.9, a collection in the middle of this call can deadlock the interpreter.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()
    # Our own would be a cycle that keeps all the others.
    for ident in list(frames):
        if frames[ident] is sys._getframe():
            del frames[ident]
    return frames


def _show(stuck: list[Work]) -> None:
    threads = _frames()
    tasks: dict[Work, Any] = {work: work.task and work.task() for work in stuck}
    children = defaultdict(list)
    for loop in {task.get_loop() for task in tasks.values() if hasattr(task, "get_loop")}:
        for child in sys.modules["asyncio"].all_tasks(loop):
            if isinstance(coroutine := child.get_coro(), Stepped):
                children[coroutine.work].append(coroutine)
    for work, task in tasks.items():
        if work.is_running or task is None:
            stacks = [_stacks.of_frame(threads.get(work.thread))]
        elif work.helpers:
            stacks = [_stacks.of_frame(threads.get(helper)) for helper in work.helpers]
        elif hasattr(task, "gr_frame"):
            stacks = [_stacks.of_frame(task.gr_frame)]
        else:
            coroutines = [task.get_coro(), *children[work][:_MOST_CHILD_TASKS]]
            stacks = list(map(_stacks.of_coroutine, coroutines))
        work.show_stack(_stacks.joined(stacks))
