"""Each metric's place in the segment. Metrics with one description share a kind."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

from . import _native, _segment
from ._text import warn_once

Labels = tuple[str, ...]


class Description(NamedTuple):
    name: str
    exported_name: str
    help: str
    type: str
    unit: str
    labels: Labels
    series_limit: int
    bounds: tuple[float, ...] = ()
    multiprocess_mode: str = ""

    def shares_totals_with(self, other: "Description") -> bool:
        return self._replace(help=other.help, series_limit=other.series_limit) == other


class Kind:
    def __init__(self, segment: _native.Segment, description: Description) -> None:
        self.description = description
        self.native = _native.Kind(segment, description)
        # By series: what gives it its value before a scrape, and what does after a move.
        self.refreshers: dict[Labels, Callable[[], None]] = {}
        self.restorers: dict[Labels, Callable[[], None]] = {}


# Weak, so that the metrics of one test do not follow it into the next test's segment.
_alive: weakref.WeakValueDictionary[int, Kind] = weakref.WeakValueDictionary()
_by_description: weakref.WeakValueDictionary[Description, Kind] = weakref.WeakValueDictionary()
_newest: dict[str, weakref.ref[Kind]] = {}


def declare(description: Description) -> Kind:
    kind = _by_description.get(description)
    if kind is None:
        kind = Kind(_segment.current(), description)
        _alive[id(kind)] = _by_description[description] = kind
        # In case the process has moved meanwhile.
        kind.native.move_to(_segment.current(), False)
        rival = _newest[description.name]() if description.name in _newest else None
        _newest[description.name] = weakref.ref(kind)
        if rival and not description.shares_totals_with(rival.description):
            warn_once(
                f"two different metrics are called {description.name}, "
                "and every registry will show only the newer"
            )
    return kind


def declared_names() -> set[str]:
    return set(_newest)


def refresh(names: set[str], invert: bool) -> None:
    for kind in _all():
        if kind.refreshers and (kind.description.name in names) != invert:
            for refresher in list(kind.refreshers.values()):
                refresher()


def _all() -> list[Kind]:
    # Unlike iterating, this is safe while another thread declares.
    return [kind for reference in _alive.valuerefs() if (kind := reference())]


def _move(segment: _native.Segment, carry: bool) -> None:
    for kind in _all():
        kind.native.move_to(segment, carry)
        for restorer in list(kind.restorers.values()):
            restorer()


_segment.followers.append(_move)
