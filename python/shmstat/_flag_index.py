"""Finding the series of one child of an Info or an Enum.

The segment finds a series only by all of its labels, so finding a child's means looking at every
series. That makes giving values to all children quadratic. So during such a burst a large metric is
read once, and what was found stands for a time in proportion to what reading it cost.
"""

import time
import weakref
from typing import TYPE_CHECKING

from . import _native, _segment
from ._kinds import Kind

if TYPE_CHECKING:
    from ._native import Flag

_LEAST_SERIES = 1000
# Reading a whole metric costs about as much as this many searches of it.
_BURST = 128
# Searches that are further apart than this many seconds are no burst.
_GAP = 0.05
# Reading takes at most one part in this many of a burst's time.
_LIFETIME = 10
# A child that has a series with more characters than this is searched for each time.
_LONG = 256


class FlagIndex:
    def __init__(self) -> None:
        self._series: dict[int, list[list[str]] | None] = {}
        self._segment: _native.Segment | None = None
        self._searches, self._searched_at, self._expires = 0, 0.0, 0.0

    def is_in_use(self) -> bool:
        """If so, `flags` may lack a series that another process has only just made."""
        return self._segment is not None

    def flags(self, kind: _native.Kind, prefix: list[str]) -> "list[Flag]":
        """The series whose labels start with `prefix`."""
        now = time.monotonic()
        if now > self._expires or self._segment is not _segment.current():
            self._series, self._segment = {}, None
        self._searches = self._searches + 1 if now - self._searched_at < _GAP else 1
        if not self.is_in_use() and self._searches > _BURST:
            self._read(kind, len(prefix))
        known = self._series.get(_owner(prefix), []) if self.is_in_use() else None
        if known is None:
            found = kind.flags_under(prefix)
        else:
            ours = kind.flags([labels for labels in known if labels[: len(prefix)] == prefix])
            found = [flag for flag in ours if flag[2] is not None]
        self._searched_at = time.monotonic()
        return found

    def add(self, labels: list[str], prefix_length: int) -> None:
        if self.is_in_use():
            _add(self._series, labels, prefix_length)

    def discard(self, labels: list[str], prefix_length: int) -> None:
        owner = _owner(labels[:prefix_length])
        if known := self._series.get(owner):
            self._series[owner] = [other for other in known if other != labels]

    def _read(self, kind: _native.Kind, prefix_length: int) -> None:
        self._searches, start = 0, time.monotonic()
        if kind.series_count() < _LEAST_SERIES or (present := kind.all_series()) is None:
            return
        series: dict[int, list[list[str]] | None] = {}
        for labels in present:
            _add(series, labels, prefix_length)
        self._expires = start + _LIFETIME * (time.monotonic() - start)
        self._series, self._segment = series, _segment.current()


_indexes: weakref.WeakKeyDictionary[Kind, FlagIndex] = weakref.WeakKeyDictionary()


def of(kind: Kind) -> FlagIndex:
    return _indexes.get(kind) or _indexes.setdefault(kind, FlagIndex())


def _owner(prefix: list[str]) -> int:
    return hash(tuple(prefix))


def _add(series: dict[int, list[list[str]] | None], labels: list[str], prefix_length: int) -> None:
    owner = _owner(labels[:prefix_length])
    known = series.get(owner, [])
    if known is not None and labels not in known:
        series[owner] = [*known, labels] if sum(map(len, labels)) <= _LONG else None
