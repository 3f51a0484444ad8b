"""Info and Enum: the value that any process gave last, which outlives that process.

Each possible value is a series. To choose one, a process switches it on and gives it the next turn,
in one update; pages show the one with the greatest turn. Switching the others off comes after, and
is only for those who read the segment as it is.
"""

import copy
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.samples import Sample

from . import _checks, _children, _flag_index, _segment
from ._base import SERIES_LIMIT
from ._children import MetricBase
from ._kinds import Labels
from ._shortcuts import with_shortcuts
from ._text import clean, warn_once

if TYPE_CHECKING:
    from ._native import Flag

# Bounded, since others may go on choosing.
_TRIES = 16
_MOST_LABELS = 32
# A reader may have missed an info's newest series, so it must still find one of those before.
# Readers count on this many to tell when they have missed them all.
_EARLIER_VALUES = 3


class _Flags(MetricBase):
    __slots__ = ("_given", "_value")
    _first_value: ClassVar[Any]

    def _keep(self, tally: Any) -> None:
        super()._keep(tally)
        self._zero()

    def _zero(self) -> None:
        # What this object last gave, if it has.
        self._value, self._given = copy.copy(self._first_value), False

    def _flags(self) -> "list[Flag]":
        raise NotImplementedError

    def _prefix(self) -> list[str]:
        """What the labels of this child's series start with."""
        raise NotImplementedError

    def _flags_under_prefix(self) -> "list[Flag]":
        return _flag_index.of(self._kind).flags(self._kind.native, self._prefix())

    def _unseen_turn(self) -> int:
        """At least the turn of any series that `_flags` has just missed; 0 if it missed none."""
        return 0

    def _remove_flag(self, labels: list[str]) -> None:
        self._kind.native.remove(labels)
        _flag_index.of(self._kind).discard(labels, len(self._prefix()))

    def _choose(self, labels: list[str], flags: "list[Flag]") -> int:
        """Returns its turn. `flags` have just been read."""
        turn = _last_turn(flags)
        is_chosen = [flag[0] for flag in flags if flag[2]] == [labels] and _current(flags) == labels
        if unseen := self._unseen_turn():
            turn, is_chosen = max(turn, unseen), False
        if not is_chosen:
            turn += 1
            self._kind.native.set_flag(labels, True, turn)
            _flag_index.of(self._kind).add(labels, len(self._prefix()))
            self._tidy()
        return turn

    def _tidy(self) -> None:
        """Leaves only the current one on. Of several that race, the last to act sees that it is."""
        for _ in range(_TRIES):
            flags = self._flags()
            current = _current(flags)
            wrong = [labels for labels, _, on in flags if on != (labels == current)]
            if not wrong:
                return
            for labels in sorted(wrong, key=lambda labels: labels != current):
                self._kind.native.set_flag(labels, labels == current, None)

    def _remove_series(self, values: Labels) -> None:
        self._kind.native.remove_matching(self._pairs(values))

    def _save(self) -> Callable[[], None]:
        saved = self._value, self._given

        def restore() -> None:
            self._value, self._given = saved

        return restore


def _last_turn(flags: "list[Flag]") -> int:
    return max((flag[1] for flag in flags), default=0)


def _current(flags: "list[Flag]") -> list[str] | None:
    """Of equals, the first."""
    return max(flags, key=lambda flag: (flag[1], bool(flag[2])))[0] if flags else None


@with_shortcuts()
class Info(_Flags):
    """Names and values that rarely change, such as a build's version."""

    __slots__ = ()
    _type = "info"
    _first_value: ClassVar[dict[str, str]] = {}

    def info(self, val: Mapping[str, str]) -> None:
        """Replaces the names and values, for every process."""
        self._raise_if_not_observable()
        if val.keys() & self._labelnames:
            raise ValueError(
                f"Overlapping labels for Info metric, metric: {self._labelnames} child: {val}"
            )
        if any(value is None for value in val.values()):
            raise ValueError("Label value cannot be None")
        if len(val) + len(self._labelnames) > _MOST_LABELS and not self._strict:
            raise ValueError(f"{self} can have at most {_MOST_LABELS} labels")
        self._before_update()
        self._value, self._given = dict(val), True
        self._publish()

    def _start(self) -> None:
        pass

    def _flags(self) -> "list[Flag]":
        return sorted(self._flags_under_prefix())

    def _unseen_turn(self) -> int:
        # No turn is ahead of the clock, since giving one takes over a microsecond.
        return time.time_ns() // 1000 if _flag_index.of(self._kind).is_in_use() else 0

    def _prefix(self) -> list[str]:
        return _flatten(self._pairs(self._labelvalues))

    def _publish(self) -> None:
        if not self._given:
            return
        pairs = sorted((clean(str(name)), clean(str(value))) for name, value in self._value.items())
        labels = self._prefix() + _flatten(pairs)
        for _ in range(_TRIES):
            turn = self._choose(labels, self._flags())
            flags = sorted(self._flags(), key=lambda flag: (flag[1], bool(flag[2])))
            # Otherwise the metric had no room for one more series, and the oldest must make way.
            has_landed = _last_turn(flags) >= turn
            for earlier, _, _ in flags[: -1 - _EARLIER_VALUES] if has_landed else flags[:1]:
                self._remove_flag(earlier)
            if has_landed or not flags:
                return

    def _is_published(self) -> bool:
        return self._given

    def _owner_of(self, series: list[str]) -> Labels:
        return tuple(series[1 : 2 * len(self._labelnames) : 2])

    def _child_samples(self) -> Iterable[Sample]:
        return [Sample("_info", dict(self._value), 1.0)]


def _flatten(pairs: list[tuple[str, str]]) -> list[str]:
    return [text for pair in pairs for text in pair]


@with_shortcuts()
class Enum(_Flags):
    """Which one of some states holds. Until a process says otherwise, it is the first."""

    __slots__ = ("_states",)
    _type = "stateset"
    _first_value = 0

    def __init__(
        self,
        name: str,
        documentation: str,
        labelnames: Iterable[str] = (),
        namespace: str = "",
        subsystem: str = "",
        unit: str = "",
        registry: CollectorRegistry | None = REGISTRY,
        _labelvalues: Sequence[str] | None = None,
        states: Sequence[str] | None = None,
        *,
        series_limit: int = SERIES_LIMIT,
    ) -> None:
        labelnames = tuple(labelnames)
        if {name, _checks.full_name(self._type, name, namespace, subsystem, unit)} & set(
            labelnames
        ):
            raise ValueError(f"Overlapping labels for Enum metric: {name}")
        if not states:
            raise ValueError(f"No states provided for Enum metric: {name}")
        if repeated := _checks.repeated(states):
            raise ValueError(f"Duplicate states for Enum metric {name}: {repeated!r}")
        self._states = list(states)
        usual = (name, documentation, labelnames, namespace, subsystem, unit, registry)
        super().__init__(*usual, _labelvalues, series_limit=series_limit)
        self._kwargs["states"] = self._states

    def state(self, state: str) -> None:
        """Changes the state, for every process."""
        self._raise_if_not_observable()
        chosen = self._states.index(state)
        self._before_update()
        self._value, self._given = chosen, True
        self._publish()

    def _start(self) -> None:
        self._publish()

    def _flags(self) -> "list[Flag]":
        return self._kind.native.flags([self._series(state) for state in self._states])

    def _prefix(self) -> list[str]:
        return list(self._labelvalues)

    def _series(self, state: str) -> list[str]:
        return [*self._labelvalues, clean(str(state))]

    def _publish(self) -> None:
        if not self._kind.native.has_place():
            return
        flags = self._flags()
        states = [flag[2] for flag in flags]
        is_whole = None not in states and states.count(True) == 1
        ours = [flag[0] for flag in flags]
        # Those of an older release.
        others = [] if is_whole else self._flags_under_prefix()
        others = [flag for flag in others if flag[0] not in ours]
        if self._given or (any(flag[2] for flag in others) and True not in states):
            self._choose(ours[self._value], flags)
        if not is_whole:
            for labels, _, _ in others:
                self._remove_flag(labels)
            self._tidy()

    def _owner_of(self, series: list[str]) -> Labels:
        return tuple(series[:-1])

    def _child_samples(self) -> Iterable[Sample]:
        states = enumerate(self._states)
        return [Sample("", {self._name: state}, int(at == self._value)) for at, state in states]


def _move(*_: object) -> None:
    for metric in _children.roots():
        for flags in metric._observables() if isinstance(metric, _Flags) else ():
            try:
                flags._publish()
            except OSError as error:
                # Any update may be the one that makes the move.
                warn_once(f"{error}; {flags} has no value until it is given one again")


_segment.followers.append(_move)
