"""Putting a wrapper in a function's place."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .._current import tracker

Function = Callable[..., Any]
# Gives what a call is to run in, from its positional arguments and its keywords.
Block = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[None]]


def replace(owner: Any, name: str, make: Callable[[Function], Function]) -> None:
    original = inspect.getattr_static(owner, name)
    if isinstance(original, classmethod):
        function = original.__func__
        setattr(owner, name, classmethod(functools.wraps(function)(make(function))))
    elif callable(original):
        setattr(owner, name, functools.wraps(original)(make(original)))
    else:
        raise TypeError(f"{name} is not a function")


def surround(owner: Any, names: str, block: Block) -> None:
    """Runs each call of these functions, or each run of these coroutines, in a block."""

    def make(original: Function) -> Function:
        def call(*args: Any, **keywords: Any) -> Any:
            with block(args, keywords):
                return original(*args, **keywords)

        async def run(*args: Any, **keywords: Any) -> Any:
            with block(args, keywords):
                return await original(*args, **keywords)

        return run if inspect.iscoroutinefunction(original) else call

    for name in names.split():
        replace(owner, name, make)


def waiting(name: str) -> Block:
    return lambda _args, _keywords: tracker.wait(name)


def running(system: str, sql: str) -> Block:
    return lambda _args, _keywords: tracker.statement(system, sql)


def first(args: tuple[Any, ...], keywords: dict[str, Any], name: str) -> Any:
    """A method's first argument after `self`."""
    return args[1] if len(args) > 1 else keywords.get(name)


def subclasses(*, above: type | None = None, below: type | None = None) -> Callable[[Any], Any]:
    """For classes written in C, whose methods cannot be replaced: gives each a subclass.

    The methods of `above` come before the class's own. Those of `below` come just before C's.
    """
    ours: Any = above or below

    @functools.lru_cache(maxsize=256)
    def derive(given: type) -> type:
        if issubclass(given, ours):
            return given
        is_above = above or issubclass(ours, given)
        names = {"__module__": given.__module__, "__slots__": ()}
        try:
            return type(given.__name__, (ours, given) if is_above else (given, ours), names)
        except TypeError:
            return given

    # A factory may be any callable.
    return lambda given: derive(given) if isinstance(given, type) else given


class Builtin:
    """Stands for a built-in function. Like one, it does not become a method in a class's body."""

    def __init__(self, original: Function) -> None:
        self._original = original
        functools.update_wrapper(self, original, updated=())

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._original(*args, **keywords)

    def __reduce__(self) -> str:
        return self._original.__name__
