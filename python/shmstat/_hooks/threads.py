"""Work that a coroutine hands to a thread."""

import sys
from typing import Any

from .._stepping import offloaded
from .wrap import Function, replace


def _interpreters() -> Any:
    return sys.modules.get("concurrent.futures.interpreter")


def hook_executor(module: Any) -> None:
    def make(original: Function) -> Function:
        def submit(self: Any, function: Function, /, *args: Any, **keywords: Any) -> Any:
            # That subclass sends the function to another interpreter, where our wrapper cannot go.
            is_local = not isinstance(self, getattr(_interpreters(), "InterpreterPoolExecutor", ()))
            return original(self, offloaded(function) if is_local else function, *args, **keywords)

        return submit

    replace(module.ThreadPoolExecutor, "submit", make)


def hook_anyio(module: Any) -> None:
    def make(original: Function) -> Function:
        async def run_sync(func: Function, *args: Any, **keywords: Any) -> Any:
            return await original(offloaded(func), *args, **keywords)

        return run_sync

    replace(module, "run_sync", make)
