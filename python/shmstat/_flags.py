"""Info and Enum: the value that any process gave last, which outlives that process.

A value is several series, so two processes that give one at the same moment can mix theirs up. Each
therefore writes until it reads back its own value alone. Whoever acts last has seen that, so one
value is left.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from prometheus_client import REGISTRY, CollectorRegistry

from ._base import SERIES_LIMIT, MetricBase, full_name, with_shortcuts
from ._kinds import Description, Labels
from ._text import clean

# Bounded, since in a full kind a value never reads back.
_TRIES = 16
_MOST_LABELS = 32


class _Flags(MetricBase):
    __slots__ = ()

    def _remove_series(self, values: Labels) -> None:
        self._kind.native.remove_matching(self._pairs(values))


@with_shortcuts()
class Info(_Flags):
    """Names and values that rarely change, such as a build's version."""

    __slots__ = ()
    _type = "info"

    def info(self, val: Mapping[str, str]) -> None:
        """Replaces the names and values, for every process."""
        self._raise_if_not_observable()
        if val.keys() & self._labelnames:
            raise ValueError(
                f"Overlapping labels for Info metric, metric: {self._labelnames} child: {val}"
            )
        if any(value is None for value in val.values()):
            raise ValueError("Label value cannot be None")
        if len(val) + len(self._labelnames) > _MOST_LABELS:
            raise ValueError(f"{self} can have at most {_MOST_LABELS} labels")
        pairs = sorted((clean(str(name)), clean(str(value))) for name, value in val.items())
        publish = self._kind.restorers[self._labelvalues] = partial(self._publish, pairs)
        publish()

    def _start(self) -> None:
        pass

    def _publish(self, pairs: list[tuple[str, str]]) -> None:
        kind, prefix = self._kind.native, _flatten(self._pairs(self._labelvalues))
        ours = prefix + _flatten(pairs)
        for _ in range(_TRIES):
            kind.set(ours, 1)
            found = kind.series_under(prefix)
            if found == [ours]:
                return
            for labels in found:
                if labels != ours:
                    kind.remove(labels)
        kind.set(ours, 1)


def _flatten(pairs: list[tuple[str, str]]) -> list[str]:
    return [text for pair in pairs for text in pair]


@with_shortcuts()
class Enum(_Flags):
    """Which one of some states holds. Until a process says otherwise, it is the first."""

    __slots__ = ("_states",)
    _type = "stateset"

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
        if {name, full_name(self._type, name, namespace, subsystem, unit)} & set(labelnames):
            raise ValueError(f"Overlapping labels for Enum metric: {name}")
        if not states:
            raise ValueError(f"No states provided for Enum metric: {name}")
        if repeated := sorted(state for state, times in Counter(states).items() if times > 1):
            raise ValueError(f"Duplicate states for Enum metric {name}: {repeated!r}")
        self._states = list(states)
        usual = (name, documentation, labelnames, namespace, subsystem, unit, registry)
        super().__init__(*usual, _labelvalues, series_limit=series_limit)
        self._kwargs["states"] = self._states

    def state(self, state: str) -> None:
        """Changes the state, for every process."""
        self._raise_if_not_observable()
        publish = partial(self._publish, self._states.index(state))
        self._kind.restorers[self._labelvalues] = publish
        publish()

    def _describe_kind(self, plain: Description) -> Description:
        return plain._replace(labels=(*plain.labels, plain.name))

    def _start(self) -> None:
        self._kind.restorers.setdefault(self._labelvalues, self._adopt)
        self._adopt()

    def _adopt(self) -> None:
        """Keeps the state that the segment has, and drops those of an older release."""
        kind, series = self._kind.native, self._series()
        flags = [kind.value(labels) for labels in series]
        if None in flags or flags.count(1) != 1:
            self._publish(flags.index(1) if 1 in flags else 0)
            for labels in kind.series_under(self._labelvalues):
                if labels not in series:
                    kind.remove(labels)

    def _publish(self, chosen: int) -> None:
        kind, series = self._kind.native, self._series()
        wanted = [float(at == chosen) for at in range(len(series))]
        for _ in range(_TRIES):
            for labels, flag in zip(series, wanted, strict=True):
                kind.set(labels, flag)
            if [kind.value(labels) for labels in series] == wanted:
                return

    def _series(self) -> list[list[str]]:
        return [[*self._labelvalues, clean(str(state))] for state in self._states]
