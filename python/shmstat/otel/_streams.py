"""Where an instrument's measurements go. All instruments of one name share a stream."""

import logging
import math
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import _kinds, _native, _segment
from .._kinds import Description, K, Labels
from .._text import clean
from . import _names

_NAME = re.compile("[a-zA-Z][-_./a-zA-Z0-9]{0,254}")
_MOST_HELP_CHARACTERS = 2000
_MOST_CACHED = 4096
_DROPPED_TOGETHER = 256
_LONGEST_CACHED = 1024
_MOST_COMPLAINTS = 1000
_SCHEMA = 3
# Equal values of one of these types are spelled alike. Those of tuples are not: (1,) == (True,).
_SCALARS = frozenset([str, int, bool, float, bytes, type(None)])

_logger = logging.getLogger("shmstat")
_complaints: set[tuple[str, str]] = set()


class Sort(NamedTuple):
    """A sort of instrument, and the metric that adds it up over processes."""

    name: str
    type: str
    mode: str = ""


COUNTER = Sort("Counter", "counter")
UP_DOWN_COUNTER = Sort("UpDownCounter", "gauge", "livesum")
HISTOGRAM = Sort("Histogram", "histogram")
GAUGE = Sort("Gauge", "gauge", "mostrecent")
OBSERVABLE_COUNTER = Sort("ObservableCounter", "counter")
OBSERVABLE_UP_DOWN_COUNTER = Sort("ObservableUpDownCounter", "gauge", "livesum")
OBSERVABLE_GAUGE = Sort("ObservableGauge", "gauge", "all")


def complain(name: str, problem: str, error: Exception | None = None) -> None:
    """Logs it once. A warning would not do, since a program can make those raise."""
    if (name, problem) not in _complaints and len(_complaints) < _MOST_COMPLAINTS:
        _complaints.add((name, problem))
        cause = f" ({type(error).__name__}: {error})" if error else ""
        _logger.warning("shmstat: instrument %s %s%s", name, problem, cause)


class Stream:
    def __init__(self, sort: Sort, description: Description) -> None:
        self.sort, self.name, self.kind = sort, description.name, _kinds.Kind(description)
        self._by_labels: dict[Labels, _native.Series] = {}
        self._by_attributes: dict[tuple[object, ...], _native.Series] = {}

    def series(self, attributes: Mapping[str, object] | None) -> _native.Series:
        attributes = attributes or {}
        values = attributes.values()
        key = (*attributes, *values, *map(type, values))
        try:
            return self._by_attributes[key]
        except (KeyError, TypeError):
            pass
        labels = _names.labels(attributes)
        series = self.labelled(labels)
        if _SCALARS.issuperset(map(type, values)):
            _remember(self._by_attributes, key, series, labels)
        return series

    def labelled(self, labels: Labels) -> _native.Series:
        if (series := self._by_labels.get(labels)) is None:
            series = _native.Series()
            series._bind(self.kind.native, labels, None, True)
            _remember(self._by_labels, labels, series, labels)
        return series

    def addable(self, amount: float) -> float:
        """The amount as a float. The library refuses and counts one that would spoil a total."""
        amount = float(amount + 0)
        if not abs(amount) <= _native.LARGEST_AMOUNT:
            complain(self.name, f"ignores NaN, and amounts beyond {_native.LARGEST_AMOUNT}")
        elif amount < 0 and self.sort.type == "counter":
            raise ValueError(f"a counter takes no negative amount, such as {amount}")
        return amount


def _remember(
    cache: dict[K, _native.Series], key: K, series: _native.Series, labels: Labels
) -> None:
    """Attributes may come from outside, so neither their number nor their length has a bound."""
    if sum(map(len, labels)) <= _LONGEST_CACHED:
        if len(cache) >= _MOST_CACHED:
            # Only a few go at a time, since freeing all would be a long call.
            for old in list(cache)[:_DROPPED_TOGETHER]:
                cache.pop(old, None)
        cache[key] = series


# By name in lower case, since OpenTelemetry's names are the same in either. Providers keep them.
_streams: weakref.WeakValueDictionary[str, Stream] = weakref.WeakValueDictionary()


def find(
    sort: Sort,
    scope: str,
    name: str,
    unit: str,
    help: str,
    advice: Sequence[float] | None,
    series_limit: int,
) -> Stream:
    """The stream of that name. The first instrument to have it decides its help and buckets."""
    if not _NAME.fullmatch(name):
        raise ValueError("a name is a letter, and up to 254 letters, digits and any of -_./")
    is_gauge = sort in (GAUGE, OBSERVABLE_GAUGE)
    exported = _names.exported_name(name, unit, sort.type == "counter", is_gauge)
    if known := _streams.get(name.lower()):
        first = known.kind.description
        if (known.sort, first.exported_name.lower()) != (sort, exported.lower()):
            raise ValueError(f"its name is taken: {known.sort.name}, in unit {first.unit!r}")
        return known
    bounds = _bounds(name, advice)
    description = Description(
        name,
        exported,
        clean(help[:_MOST_HELP_CHARACTERS]),
        sort.type,
        unit,
        labels=(),
        series_limit=series_limit,
        strict=False,
        bounds=bounds or (),
        multiprocess_mode=sort.mode,
        schema=_SCHEMA if sort is HISTOGRAM and bounds is None else None,
        scope=clean(scope[:_MOST_HELP_CHARACTERS]),
    )
    # Before looking for rivals, so that another thread's instrument of this name is not one.
    stream = Stream(sort, description)
    if _streams.setdefault(name.lower(), stream) is not stream:
        return find(sort, scope, name, unit, help, advice, series_limit)
    try:
        _segment.follow()
        if _kinds.has_rival(description):
            raise ValueError(f"another metric has its name, or is called {exported}")
        _kinds.declare(stream.kind)
    except Exception:
        _streams.pop(name.lower(), None)
        raise
    return stream


def _bounds(name: str, advice: Sequence[float] | None) -> tuple[float, ...] | None:
    try:
        if advice is not None:
            return tuple(sorted({float(one + 0) for one in advice if not math.isinf(one)}))
    except TypeError as error:
        complain(name, "has exponential buckets, since its advice is not a list of numbers", error)
    return None
