"""The request or task that the calling code is part of, and the slot that shows it."""

import os
import sys
import weakref
from contextvars import ContextVar
from typing import Any

from . import _segment
from ._native import TaskSlot, Tracker, Work

_slot: ContextVar[weakref.ref[TaskSlot] | None] = ContextVar("shmstat.slot", default=None)
work: ContextVar[Work | None] = ContextVar("shmstat.work", default=None)


def task() -> Any:
    """The running asyncio task or greenlet, found without importing either."""
    asyncio, greenlet = sys.modules.get("asyncio"), sys.modules.get("greenlet")
    try:
        if asyncio and asyncio._get_running_loop() and (found := asyncio.current_task()):
            return found
        if greenlet and (found := greenlet.getcurrent()).parent is not None:
            return found
    except AttributeError:
        pass  # Another thread is still importing it.
    return None


tracker = Tracker(_slot, work, task)

os.register_at_fork(after_in_child=tracker.after_fork)
_segment.followers.append(lambda segment, _carry: tracker.move_to(segment))
