"""Work that a coroutine hands to a thread."""

from typing import Any

from .._stepping import offloaded
from .wrap import Function, replace


def hook_executor(module: Any) -> None:
    def make(original: Function) -> Function:
        def submit(self: Any, function: Function, /, *args: Any, **keywords: Any) -> Any:
            return original(self, offloaded(function), *args, **keywords)

        return submit

    replace(module.ThreadPoolExecutor, "submit", make)


def hook_anyio(module: Any) -> None:
    def make(original: Function) -> Function:
        async def run_sync(func: Function, *args: Any, **keywords: Any) -> Any:
            return await original(offloaded(func), *args, **keywords)

        return run_sync

    replace(module, "run_sync", make)
