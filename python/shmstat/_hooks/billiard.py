"""billiard, which is Celery's pool of processes: why its workers end."""

import os
from typing import Any

from .. import _deaths, _segment
from .processes import hook_waitpid
from .wrap import Function, replace


def hook_pool(pool: Any) -> None:
    def note_exit(original: Function) -> Function:
        def do_exit(self: Any, pid: int, exitcode: Any, exc: BaseException | None = None) -> Any:
            if exc is not None:
                _deaths.record_exception(exc)
            _segment.mark_orderly_exit()
            return original(self, pid, exitcode, exc)

        return do_exit

    def note_timeout(original: Function) -> Function:
        def try_wait_kill(self: Any, worker: Any) -> Any:
            _deaths.record_timeout(worker.pid)
            return original(self, worker)

        return try_wait_kill

    replace(pool.Worker, "_do_exit", note_exit)
    replace(pool.TimeoutHandler, "_trywaitkill", note_timeout)
    hook_waitpid(os)
