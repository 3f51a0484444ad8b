"""Calling a hook once its module has been imported, which in most programs it never is."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .._text import warn_once

Hook = Callable[[ModuleType], None]

_hooks: dict[str, Hook] = {}
# Other libraries' finders also ask all the rest, and so ask ours again.
_being_found: set[str] = set()


def when_imported(name: str, hook: Hook) -> None:
    """A module has one hook, which is the first that it is given."""
    if _hooks.setdefault(name, hook) is not hook:
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if module := sys.modules.get(name):
        _apply(name, module)


def _apply(name: str, module: ModuleType) -> None:
    try:
        _hooks[name](module)
    except Exception as error:
        # Even where warnings are errors, the import must succeed.
        with contextlib.suppress(RuntimeWarning):
            warn_once(f"the hook for {name} does not fit this version, and stands aside: {error!r}")


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # A target is a module that is being reloaded, and has had its hook.
        if name not in _hooks or name in _being_found or target:
            return None
        _being_found.add(name)
        try:
            finders = [one for one in sys.meta_path if hasattr(one, "find_spec")]
            spec = next(filter(None, (one.find_spec(name, path) for one in finders)), None)
        finally:
            _being_found.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec)
            spec.loader = loader
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs. One loader may serve many modules."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _apply(self._spec.name, module)
