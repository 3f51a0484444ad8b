"""prometheus_client's multiprocess recipe. None of it is needed, and all of it works."""

import os
from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client import multiprocess as _files

from . import _collect, _native, _registries, _segment, _settings

__all__ = ["MultiProcessCollector", "mark_process_dead"]


class MultiProcessCollector(_files.MultiProcessCollector):
    """Collects every metric in the segment, whichever registry it was declared in.

    Libraries that import prometheus_client themselves go on writing its files, unless
    `shmstat.install()` has been called. Their metrics are collected too.
    """

    def __init__(
        self, registry: CollectorRegistry | None, path: str | os.PathLike[str] | None = None
    ) -> None:
        if path is not None and not os.path.isdir(path):
            raise ValueError(f"{os.fspath(path)!r} is not a directory")
        usual = _settings.multiproc_dir()
        self._is_ours = path is None or os.path.realpath(path) == (
            usual and os.path.realpath(usual)
        )
        self._path = usual if path is None else os.path.abspath(path)
        if registry:
            _registries.register(registry, self)

    def describe(self) -> Iterable[Metric]:
        return []

    def collect(self) -> Iterable[Metric]:
        if self._is_ours:
            reading = _collect.read(set(), invert=True)
            _segment.warn_if_private()
        else:
            try:
                reader = _native.Reader(f"{self._path}/{_settings.FILE_NAME}")
            except FileNotFoundError:
                return self._in_files(set())
            reading = reader.read(set(), invert=True)
        return _collect.families(reading) + self._in_files(reading.kinds())

    def _in_files(self, left_out: set[str]) -> list[Metric]:
        if not self._path or not os.path.isdir(self._path):
            return []
        files: Any = super()
        return [family for family in files.collect() if family.name not in left_out]


def mark_process_dead(pid: int, path: str | None = None) -> None:
    """Leaves the segment alone, which knows who is dead. Tidies prometheus_client's own files."""
    tidy: Any = _files.mark_process_dead
    tidy(pid, path)
