"""Each metric's place in the segment. Metrics with one description share a kind."""

import itertools
import time
import weakref
from collections import OrderedDict
from typing import NamedTuple, Protocol, TypeVar

from . import _native, _segment
from ._text import warn_once

Labels = tuple[str, ...]
K = TypeVar("K")
T = TypeVar("T")

# For this long a withdrawn series stays, since workers that clear a gauge soon set it again.
_GRACE_SECONDS = 1


class Description(NamedTuple):
    name: str
    exported_name: str
    help: str
    type: str
    unit: str
    labels: Labels
    series_limit: int
    strict: bool
    bounds: tuple[float, ...] = ()
    multiprocess_mode: str = ""
    # Of an exponential histogram.
    schema: int | None = None
    # Of an OpenTelemetry instrument, whose series name their own labels.
    scope: str | None = None

    def shares_totals_with(self, other: "Description") -> bool:
        alike = self._replace(help=other.help, series_limit=other.series_limit, strict=other.strict)
        return alike == other


class Refreshed(Protocol):
    def _refresh(self) -> None: ...


class Kind:
    def __init__(self, description: Description) -> None:
        self.description, self.native = description, _native.Kind(description)
        # By series: what gives it its value before a scrape.
        self.refreshers: weakref.WeakValueDictionary[Labels, Refreshed]
        self.refreshers = weakref.WeakValueDictionary()
        # When this process withdrew each, oldest first.
        self._withdrawn: OrderedDict[Labels, float] = OrderedDict()

    def refresh_with(self, labels: Labels, refresher: Refreshed) -> None:
        self.refreshers[labels] = refresher
        _tended[id(self)] = self

    def withdraw(self, series: list[Labels]) -> None:
        """Takes this process's values out of a gauge. The series go once nobody has a value.

        Removing one could take a value that another process gives it at that very moment. So
        unless there is no other, that is left until it has had none for a while.
        """
        self.sweep(_GRACE_SECONDS)
        _tended[id(self)] = self
        for labels in series:
            self.native.withdraw(labels)
            self._withdrawn.pop(labels, None)
            self._withdrawn[labels] = time.monotonic()
        is_crowded = len(self._withdrawn) > self.description.series_limit // 2
        if series and (segment := _segment.current()) and (is_crowded or segment.processes() == 1):
            self.sweep(0)

    def sweep(self, seconds: float) -> None:
        latest = time.monotonic() - seconds
        # In one call, during which no other thread changes it.
        while oldest := list(itertools.islice(self._withdrawn.items(), 1)):
            [(labels, when)] = oldest
            if when > latest:
                return
            self._withdrawn.pop(labels, None)
            if self.native.is_withdrawn(labels):
                self.native.remove(labels)

    def move_to(self, segment: _native.Segment | None, carry: bool, displace: bool) -> None:
        """Raises only if no segment could hold such a metric."""
        name, has_readers = self.description.name, is_read_by_others(self.description.strict)
        try:
            displaced = self.native.move_to(segment, carry, displace)
        except OSError as error:
            # One that may not displace has no place already, and that has been said.
            if has_readers and displace:
                warn_once(f"{error}; other processes may not see this one's values of {name}")
            return
        for other in displaced:
            if has_readers:
                warn_once(f"metric {name} has taken the place of {other}, whose values are gone")
            # They stay out, unless only an older definition of theirs was in the way.
            for kind in values(_alive):
                if kind.description.name == other:
                    kind.native.move_to(None, False, False)
                    kind.move_to(segment, False, False)


# Weak, so that the metrics of one test do not follow it into the next test's segment.
_alive: weakref.WeakValueDictionary[int, Kind] = weakref.WeakValueDictionary()
# The few that a scrape may have work to do for first.
_tended: weakref.WeakValueDictionary[int, Kind] = weakref.WeakValueDictionary()
_by_description: weakref.WeakValueDictionary[Description, Kind] = weakref.WeakValueDictionary()
_newest: dict[str, weakref.ref[Kind]] = {}


def is_read_by_others(strict: bool) -> bool:
    """Whether pages come from the segment, so that what it cannot hold is worth a warning."""
    return not strict or bool(_segment.name())


def find(description: Description) -> Kind:
    return _by_description.get(description) or Kind(description)


def declare(kind: Kind) -> None:
    description, segment = kind.description, _segment.current()
    if kind.native.has_place():
        return
    try:
        kind.move_to(segment, False, True)
    except ValueError as error:
        if not description.strict:
            raise
        if _segment.name():
            warn_once(f"{error}; only this process shows its values")
        return
    _alive[id(kind)] = _by_description[description] = kind
    if _segment.current() is not segment:
        kind.move_to(_segment.current(), False, True)
    rival = newest(description.name)
    _newest[description.name] = weakref.ref(kind)
    is_hidden = rival and not description.shares_totals_with(rival.description)
    if is_hidden and is_read_by_others(description.strict):
        where = "pages of all processes" if description.strict else "every registry"
        warn_once(
            f"two different metrics are called {description.name}, "
            f"and {where} will show only the newer"
        )


def newest(name: str) -> Kind | None:
    return _newest[name]() if name in _newest else None


def declared_names() -> set[str]:
    """Those of the metrics, each of which shows only in its own registries."""
    return set(_newest) - instrument_names()


def instrument_names() -> set[str]:
    return {kind.description.name for kind in values(_alive) if kind.description.scope is not None}


def has_rival(description: Description) -> bool:
    """Whether declaring it would hide or remove one of this process's metrics."""
    names = {description.name, description.exported_name}
    others = [kind.description for kind in values(_alive) if kind.native.has_place()]
    return any(names & {other.name, other.exported_name} for other in others)


def refresh(names: set[str], invert: bool) -> None:
    for kind in values(_tended):
        if id(kind) not in _alive:
            continue
        kind.sweep(_GRACE_SECONDS)
        if kind.refreshers and (kind.description.name in names) != invert:
            for gauge in values(kind.refreshers):
                gauge._refresh()


def values(weak: weakref.WeakValueDictionary[K, T]) -> list[T]:
    """Unlike iterating, this is safe while another thread adds to it."""
    return [value for reference in weak.valuerefs() if (value := reference()) is not None]


def _move(segment: _native.Segment | None, carry: bool) -> None:
    # Those that have lost their place come last, so that they do not take another's.
    for kind in sorted(values(_alive), key=lambda kind: not kind.native.has_place()):
        kind.move_to(segment, carry, kind.native.has_place())


def _forget_names() -> None:
    for name in [name for name in list(_newest) if not newest(name)]:
        _newest.pop(name, None)


_segment.followers.append(_move)
_segment.slates.append(_forget_names)
