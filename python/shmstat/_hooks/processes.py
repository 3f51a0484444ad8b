"""Children: what their parent learns as it reaps them, and how those of multiprocessing end."""

from typing import Any

from .. import _deaths, _segment
from .wrap import Builtin, Function, replace


class _Waitpid(Builtin):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        _deaths.watch_oom_kills()
        reaped = self._original(*args, **keywords)
        if reaped[0] > 0:
            _deaths.record_exit(*reaped)
        return reaped


def hook_waitpid(os: Any) -> None:
    if not isinstance(os.waitpid, _Waitpid):
        os.waitpid = _Waitpid(os.waitpid)
        os.waitpid.__module__ = os.__name__


def hook_process(module: Any) -> None:
    """A child prints its exception itself, and leaves by `os._exit`."""

    def note_failure(process: Any) -> None:
        """On the object, since subclasses have a `run` of their own."""
        original, was_own = process.run, "run" in vars(process)

        def run() -> Any:
            # First, since the process may pickle itself.
            del process.run
            if was_own:
                process.run = original
            try:
                return original()
            except BaseException as error:
                _deaths.record_exception(error)
                raise

        process.run = run

    def make(original: Function) -> Function:
        def bootstrap(self: Any, *args: Any, **keywords: Any) -> Any:
            note_failure(self)
            status = original(self, *args, **keywords)
            _segment.mark_orderly_exit()
            return status

        return bootstrap

    replace(module.BaseProcess, "_bootstrap", make)
