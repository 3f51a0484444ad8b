"""A metric with all of its series: making children, removing them, and collecting."""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.samples import Sample

from . import _collect, _kinds, _segment
from ._base import ChildLabels, Declared
from ._kinds import Labels
from ._private import Children, Lock, borrowed
from ._text import clean

M = TypeVar("M", bound="MetricBase")
Pairs = list[tuple[str, str]]

# With fewer children than this, those that were removed elsewhere are not worth looking for.
_LEAST_TO_PRUNE = 1000
# Labels with more characters than this are long.
_LONG = 256
# How many characters of long labels a metric's children may have together.
_MOST_LONG = 4_000_000
# With compat=strict a child holds its own counts, and is worth more.
_MOST_LONG_IF_STRICT = 64_000_000

# Every metric that is not a child, by name.
_roots: dict[str, weakref.WeakValueDictionary[int, "MetricBase"]] = {}
# Set while a page of all processes asks a subclass to collect in its own way.
collecting_everyone = ContextVar("shmstat.everyone", default=False)


class MetricBase(Declared):
    __slots__ = ("_children", "_long", "_overflow", "_prune_at")

    def _declare(self, registry: CollectorRegistry | None, series_limit: int) -> None:
        self._children: dict[Labels, Any] = {}
        # With compat=strict: it shows the tally of all children that are too many to keep.
        self._overflow: Any = None
        self._prune_at, self._long = _LEAST_TO_PRUNE, 0
        if self._is_parent():
            self._bind_children([sys.intern(str(name)) for name in self._labelnames])
        super()._declare(registry, series_limit)
        _roots.setdefault(self._name, weakref.WeakValueDictionary())[id(self)] = self

    def collect(self) -> Iterable[Metric]:
        """The metric's samples: over all processes, or with compat=strict this object's own."""
        if self._strict and not (collecting_everyone.get() and self._kind.native.has_place()):
            family = self._get_metric()
            family.samples = [one._replace(name=self._name + one.name) for one in self._samples()]
            return [family]
        families = _collect.families(_collect.read({self._name})) or [self._get_metric()]
        for family in families if self._labelvalues else ():
            own = set(self._pairs(self._labelvalues))
            family.samples = [
                sample._replace(labels=dict(sample.labels.items() - own))
                for sample in family.samples
                if sample.labels.items() >= own
            ]
        return families

    def labels(self: M, /, *labelvalues: object, **labelkwargs: object) -> M:
        """The child with these label values, given all by position or all by name."""
        self._require_label_names()
        if self._labelvalues:
            given = dict(self._pairs(self._labelvalues))
            raise ValueError(
                f"{self} already has labels set ({given}); can not chain calls to .labels()"
            )
        if labelvalues and labelkwargs:
            raise ValueError("Can't pass both *args and **kwargs")
        if labelkwargs:
            if labelkwargs.keys() != set(self._labelnames):
                raise ValueError("Incorrect label names")
            labelvalues = tuple([labelkwargs[name] for name in self._labelnames])
        elif len(labelvalues) != len(self._labelnames):
            raise ValueError("Incorrect label count")

        # Nearly always they need no cleaning, so that is left until they are not found.
        values = tuple(map(str, labelvalues))
        child: M | None = self._children.get(values)
        if child is None:
            raw, values = values, _as_labels(values)
            child = self._children.get(values) or self._new_child(values)
            if raw != values:
                return child
        # The second look is in case another thread has removed it meanwhile.
        is_indexed = values in self._children and self._index_child(labelvalues, child)
        if is_indexed and self._children.get(values) is not child:
            self._unindex_child(values)
        return child

    def remove(self, *labelvalues: object) -> None:
        """Removes one series, for every process. A gauge with compat=strict may differ."""
        self._require_label_names()
        if len(labelvalues) != len(self._labelnames):
            expected = len(self._labelnames)
            raise ValueError(f"Incorrect label count (expected {expected}, got {labelvalues})")
        values = _as_labels(labelvalues)
        self._forget([values])
        self._remove_series(values)
        self._publish_namesakes(lambda other: [other._children.get(values)])

    def remove_by_labels(self, labels: dict[str, Any]) -> None:
        """Removes each series that has all of these labels, as `remove` would."""
        self._require_label_names()
        if not isinstance(labels, dict):
            raise TypeError("labels must be a dict of {label_name: label_value}")
        if unknown := [name for name in labels if name not in self._labelnames]:
            raise ValueError(f"Unknown label names: {unknown}; expected {self._labelnames}")
        if labels:
            self._remove_by_pairs(list(zip(labels, _as_labels(labels.values()), strict=True)))

    def clear(self) -> None:
        """Removes every series, as `remove` would."""
        if self._is_parent():
            self._overflow = None
            self._remove_by_pairs([])

    def _remove_by_pairs(self, pairs: Pairs) -> None:
        own = [child._labelvalues for child in self._matching(pairs)]
        self._forget(own)
        self._remove_matching(pairs, own)
        self._publish_namesakes(lambda other: other._matching(pairs))

    def _remove_series(self, values: Labels) -> None:
        self._kind.native.remove(values)

    def _remove_matching(self, pairs: Pairs, own: list[Labels]) -> None:
        self._kind.native.remove_matching(pairs)

    def _publish_namesakes(self, affected: Callable[["MetricBase"], Iterable[Any]]) -> None:
        """With compat=strict, other objects of this name share its series, but not its removals."""
        for other in _kinds.values(_roots[self._name]):
            if other is not self and other._strict and other._labelnames == self._labelnames:
                for observable in filter(None, affected(other)):
                    observable._publish()

    def _forget(self, series: Iterable[Labels]) -> None:
        for values in series:
            if child := self._pop(values):
                child._dismiss()

    def _put(self: M, values: Labels, child: M) -> M:
        """Returns the one that is kept, which is another if that was there first."""
        kept: M = self._children.setdefault(values, child)
        if kept is child:
            self._long += _weight(values)
        return kept

    def _pop(self, values: Labels) -> Any:
        child = self._children.pop(values, None)
        if child is not None:
            self._let_go(values)
        return child

    def _let_go(self, values: Labels) -> None:
        self._long -= _weight(values)
        self._unindex_child(values)

    def _dismiss(self) -> None:
        """Called on a child that has been removed."""

    def _on_register(self) -> None:
        pass

    def _on_unregister(self) -> None:
        pass

    def _new_child(self: M, values: Labels) -> M:
        if len(self._children) >= self._prune_at:
            # Pruning reads every series, so it waits for a sign that others have removed some.
            if len(self._children) > self._kind.native.series_count():
                self._prune()
            self._prune_at = max(_LEAST_TO_PRUNE, len(self._children) * 3 // 2)
        labels = ChildLabels(values)
        labels.kind = self._kind
        weight, most = _weight(values), _MOST_LONG_IF_STRICT if self._strict else _MOST_LONG
        is_kept = weight == 0 or self._long + weight <= most
        if is_kept and len(self._children) >= self._kind.description.series_limit:
            is_kept = not self._strict
            if is_kept:
                self._drop_newest()
        if self._strict and not is_kept:
            labels.tally = self._overflow and self._overflow._tally
        # Through the constructor, as subclasses written for prometheus_client expect.
        name, namespace, subsystem = self._naming
        child = type(self)(
            name,
            documentation=self._documentation,
            labelnames=self._labelnames,
            _labelvalues=labels,
            **{**self._kwargs, "namespace": namespace, "subsystem": subsystem, "unit": self._unit},
        )
        if is_kept:
            return self._put(values, child)
        if self._strict:
            self._overflow = self._overflow or child
        return child

    def _drop_newest(self) -> None:
        """So a flood of label values takes one place, and leaves the others theirs."""
        with contextlib.suppress(KeyError):
            self._let_go(self._children.popitem()[0])

    def _prune(self) -> set[Labels]:
        """Lets go of the children whose series another process has removed, and returns those."""
        # Listed first, so that a child that is made meanwhile is not taken for a removed one.
        gone = {values for values, child in self._children.copy().items() if child._is_published()}
        is_shared = gone and _kinds.is_read_by_others(self._strict)
        present = self._kind.native.all_series() if is_shared else None
        gone = set() if present is None else gone - set(map(self._owner_of, present))
        self._release(gone)
        return gone

    def _release(self, series: Iterable[Labels]) -> None:
        """Drops these children. One that the program holds stays, and starts again from zero."""
        for values in series:
            reference = weakref.ref(self._pop(values) or self)
            if (held := reference()) and held is not self:
                held._zero()
                self._put(values, held)

    def _owner_of(self, series: list[str]) -> Labels:
        """The label values of the child that has this series in the segment."""
        return tuple(series)

    def _samples(self) -> Iterator[Sample]:
        if not self._is_parent():
            yield from self._child_samples()
            return
        gone = self._prune()
        shown = [(self._pairs(v), c) for v, c in self._children.copy().items() if v not in gone]
        if self._overflow:
            shown.append(([("shmstat_overflow", "true")], self._overflow))
        for pairs, child in shown:
            for sample in child._child_samples():
                yield sample._replace(labels={**dict(pairs), **sample.labels})

    def _observables(self: M) -> list[M]:
        return list(self._children.copy().values()) if self._is_parent() else [self]

    def _matching(self: M, pairs: Pairs) -> list[M]:
        wanted = set(pairs)
        return [one for one in self._observables() if wanted <= set(self._pairs(one._labelvalues))]

    def _pairs(self, values: Labels) -> Pairs:
        return list(zip(self._labelnames, values, strict=True))

    def _require_label_names(self) -> None:
        if not self._labelnames:
            raise ValueError(f"No label names were set when constructing {self}")

    def _clean_slate(self) -> None:
        """A child that was only declared stays, as in a process that has just started."""
        self._overflow = None
        self._release([values for values, child in self._children.copy().items() if child._epoch])
        for observable in self._observables():
            observable._zero()

    def _save_all(self) -> Callable[[], None]:
        """Returns what puts back the metric's children and own values as they are now."""
        children, overflow = self._children.copy(), self._overflow
        restorers = [observable._save() for observable in self._observables()]

        def restore() -> None:
            self._release(self._children.keys() - children.keys())
            self._replace_children(children)
            self._overflow = overflow
            for restorer in restorers:
                restorer()

        return restore

    @property
    def _metrics(self) -> Children:
        return Children(self._children, self.remove)

    @_metrics.setter
    def _metrics(self, children: dict[Labels, Any]) -> None:
        self.clear()
        self._replace_children(children)

    def _replace_children(self, children: dict[Labels, Any]) -> None:
        for values, child in children.items():
            self._pop(values)
            self._put(values, child)

    _lock = borrowed(lambda _: Lock())


def roots() -> list[MetricBase]:
    return [metric for named in list(_roots.values()) for metric in _kinds.values(named)]


def _weight(values: Labels) -> int:
    characters = sum(map(len, values))
    return characters if characters > _LONG else 0


def _as_labels(values: Iterable[object]) -> Labels:
    return tuple([clean(str(value)) for value in values])


def _clean_slate() -> None:
    for metric in roots():
        metric._clean_slate()


_segment.slates.append(_clean_slate)
