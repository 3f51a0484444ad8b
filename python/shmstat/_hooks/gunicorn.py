"""gunicorn: its master's role, and why its workers end."""

import contextlib
import os
import signal
import sys
import time
from types import FrameType
from typing import Any

from .. import _deaths, _segment
from .processes import hook_waitpid
from .wrap import Function, replace

# A worker exits with these after an exception: in serving, in booting and in loading.
_AFTER_EXCEPTION = (-1, 3, 4)


def hook_arbiter(module: Any) -> None:
    def each_second(original: Function) -> Function:
        def murder_workers(self: Any) -> Any:
            if _deaths.childrens_segment():
                _segment.default_role("master")
            _deaths.watch_oom_kills()
            return original(self)

        return murder_workers

    def note_timeout(original: Function) -> Function:
        def kill_worker(self: Any, pid: int, sig: int) -> Any:
            if sig == signal.SIGABRT and getattr(self.WORKERS.get(pid), "aborted", False):
                _deaths.record_timeout(pid)
            return original(self, pid, sig)

        return kill_worker

    replace(module.Arbiter, "murder_workers", each_second)
    replace(module.Arbiter, "kill_worker", note_timeout)
    hook_waitpid(os)


def hook_worker(module: Any) -> None:
    def note_stack(original: Function) -> Function:
        def handle_abort(self: Any, sig: int, frame: FrameType | None) -> Any:
            # Anybody may send the signal. Its heartbeat tells whether the master has.
            with contextlib.suppress(Exception):
                if 0 < self.cfg.timeout < time.monotonic() - self.tmp.last_update():
                    _deaths.record_own_timeout(frame)
            return original(self, sig, frame)

        return handle_abort

    def take_role(original: Function) -> Function:
        def init_process(self: Any) -> Any:
            if _segment.if_open():
                _segment.default_role("worker")
            return original(self)

        return init_process

    replace(module.Worker, "handle_abort", note_stack)
    replace(module.Worker, "init_process", take_role)
    # A worker sets its handlers before it imports the application.
    worker = getattr(signal.getsignal(signal.SIGABRT), "__self__", None)
    if isinstance(worker, module.Worker):
        # Only the main thread may.
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGABRT, worker.handle_abort)


def hook_heartbeat(module: Any) -> None:
    """The code that catches a worker's exception is running before the application is imported.
    Closing the heartbeat's file is what it does next.
    """

    def make(original: Function) -> Function:
        def close(self: Any) -> Any:
            leaving = sys.exc_info()[1]
            has_failed = isinstance(leaving, SystemExit) and leaving.code in _AFTER_EXCEPTION
            if leaving and has_failed and leaving.__context__:
                _deaths.record_exception(leaving.__context__)
            return original(self)

        return close

    replace(module.WorkerTmp, "close", make)
