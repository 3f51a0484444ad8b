"""What a registry shows: its other collectors' families, and one reading of the segment.

Registries are prometheus_client's own, and so are the pushes, text files and pages that collect
them. So five of the class's methods are wrapped. A registry that has nothing of shmstat's is left
to the originals.
"""

import functools
import os
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeGuard, TypeVar

from prometheus_client import REGISTRY, CollectorRegistry, GCCollector, Metric, ProcessCollector
from prometheus_client.core import InfoMetricFamily
from prometheus_client.registry import Collector

from . import _collect, _compat, _guests, _kinds, _native, _peer, _segment, _workers
from ._children import MetricBase, collecting_everyone
from .multiprocess import MultiProcessCollector

C = TypeVar("C")

_ORIGINAL: dict[str, Any] = dict(vars(CollectorRegistry))
_TOTALS = ("counter", "histogram", "summary")

# Those that hold, or have held, something of shmstat's.
_adopted: weakref.WeakValueDictionary[int, CollectorRegistry] = weakref.WeakValueDictionary()


class Gathered(NamedTuple):
    others: list[Metric]
    ours: _native.Reading | None


class _Plan:
    """Sorts a registry's collectors into those that the segment answers for, and the rest."""

    def __init__(self, registry: Any, held: dict[Collector, list[str]]) -> None:
        is_default, is_named = registry is REGISTRY, bool(_segment.name())
        recipes = [one for one in held if _is_plain(one, MultiProcessCollector) and one._is_ours]
        self.recipe = recipes[0] if recipes else None
        # Whether even a metric that keeps its own values shows those of all processes.
        self.is_shared = bool(recipes) or (is_default and is_named)
        self.named: dict[str, MetricBase] = {}
        self.others: dict[Collector, list[str]] = {}
        for one, names in held.items():
            if _is_plain(one, MetricBase) and self._is_read(one):
                self.named[one._name] = one
            elif not any(one is recipe for recipe in recipes):
                self.others[one] = names
        # Without these, a page would depend on which modules its worker has imported.
        self.has_undeclared = is_default and (is_named or not _compat.is_strict())
        # OpenTelemetry's instruments are in no registry, and show in the default one.
        self.instruments = _kinds.instrument_names() if is_default else set()
        self.reads = bool(self.named or recipes or self.has_undeclared or self.instruments)
        self._has_many_servers = self.reads and is_named

    def _is_read(self, metric: MetricBase) -> bool:
        is_shared = self.is_shared and metric._kind.native.has_place()
        return not metric._labelvalues and (is_shared or not metric._strict)

    def gather(self, target: dict[str, str] | None) -> Gathered:
        others: list[Metric] = (
            [InfoMetricFamily("target", "Target metadata", target)] if target else []
        )
        for collector in self.others:
            others += self._ask(collector)
        if self.recipe:
            ours = _collect.read(set(), invert=True)
        elif self.has_undeclared:
            ours = _collect.read(_kinds.declared_names() - self.named.keys(), invert=True)
        else:
            names = self.named.keys() | self.instruments
            ours = _collect.read(names) if names else None
        taken = _collect.names_of(others)
        if ours:
            ours.select(taken, True)
        if self.recipe:
            _segment.warn_if_private()
            others += self.recipe._in_files(ours, taken)
        return Gathered(others, ours)

    def _ask(self, collector: Collector) -> list[Metric]:
        is_metric = isinstance(collector, MetricBase)
        token = collecting_everyone.set(is_metric and self.is_shared)
        try:
            families = list(collector.collect())
        finally:
            collecting_everyone.reset(token)
        if self._has_many_servers:
            # One worker's counts, under labels that all workers share, would rise and fall.
            for family in families:
                if family.type in _TOTALS and _is_of_this_process(collector, family):
                    pid = {"pid": _workers.label()}
                    family.samples = [
                        s._replace(labels={**s.labels, **pid}) for s in family.samples
                    ]
        return families


def _is_of_this_process(collector: Collector, family: Metric) -> bool:
    if isinstance(collector, MetricBase):
        return collector._strict and not collector._kind.native.has_place()
    # One with a namespace may well describe another process.
    is_usual = isinstance(collector, ProcessCollector) and family.name.startswith("process_")
    return is_usual or isinstance(collector, GCCollector)


def _is_plain(collector: object, cls: type[C]) -> TypeGuard[C]:
    """Whether it is one, and does not collect in its own way."""
    method = getattr(getattr(collector, "collect", None), "__func__", None)
    return isinstance(collector, cls) and method is getattr(cls, "collect", None)


def _plan(registry: CollectorRegistry) -> _Plan | None:
    plan = _Plan(registry, _peer.held_by(registry)) if id(registry) in _adopted else None
    return plan if plan and plan.reads else None


def gather(collector: Collector) -> Gathered:
    if _is_plain(collector, CollectorRegistry):
        if plan := _plan(collector):
            return plan.gather(collector.get_target_info())
    elif isinstance(collector, MetricBase | MultiProcessCollector):
        return _Plan(None, {collector: []}).gather(None)
    return Gathered(list(collector.collect()), None)


def _collect_all(self: CollectorRegistry) -> Iterator[Metric]:
    if not (plan := _plan(self)):
        yield from _ORIGINAL["collect"](self)
        return
    others, ours = plan.gather(self.get_target_info())
    families = others + _collect.families(ours)
    shown = {family.name for family in families}
    yield from families
    yield from (metric._get_metric() for name, metric in plan.named.items() if name not in shown)


class _Restricted:
    def __init__(self, registry: CollectorRegistry, names: set[str]) -> None:
        self._registry, self._names = registry, names

    def collect(self) -> Iterator[Metric]:
        registry, wanted = self._registry, self._names
        if not (plan := _plan(registry)):
            yield from _ORIGINAL["restricted_registry"](registry, wanted).collect()
            return
        for one, names in list(plan.others.items()):
            is_asked = isinstance(one, MultiProcessCollector) or _peer.filters_nameless(registry)
            if wanted.isdisjoint(names) if names else not is_asked:
                del plan.others[one]
        others, ours = plan.gather(registry.get_target_info())
        if ours:
            ours.select(wanted, False)
        for family in others + _collect.families(ours):
            part = Metric(family.name, family.documentation, family.type, family.unit)
            part.samples = [sample for sample in family.samples if sample.name in wanted]
            if part.samples:
                yield part


def _restricted_registry(self: CollectorRegistry, names: Iterable[str]) -> Any:
    if id(self) in _adopted:
        return _Restricted(self, set(names))
    return _ORIGINAL["restricted_registry"](self, names)


def _get_sample_value(
    self: CollectorRegistry, name: str, labels: dict[str, str] | None = None
) -> float | None:
    if id(self) not in _adopted:
        value: float | None = _ORIGINAL["get_sample_value"](self, name, labels)
        return value
    exact, found = labels or {}, None
    own = {"pid": _workers.label(), **exact} if _plan(self) else None
    for family in self.collect():
        for sample in family.samples:
            if sample.name == name and sample.labels == exact:
                return sample.value
            if sample.name == name and sample.labels == own:
                found = sample.value
    return found


def _register(self: CollectorRegistry, collector: Collector) -> None:
    if isinstance(collector, MetricBase | MultiProcessCollector):
        _adopt(self)
    try:
        _ORIGINAL["register"](self, collector)
    except ValueError:
        if not _make_way(self, collector):
            raise
        _ORIGINAL["register"](self, collector)
    if isinstance(collector, MetricBase):
        collector._on_register()


def _make_way(registry: CollectorRegistry, collector: Collector) -> bool:
    """Unregisters the collectors that have its names, if all of them are guests."""
    if not _guests.collectors:
        return False
    trial = CollectorRegistry(auto_describe=True)
    _ORIGINAL["register"](trial, collector)
    wanted = set(_peer.held_by(trial)[collector])
    rivals = [one for one, names in _peer.held_by(registry).items() if wanted.intersection(names)]
    if not rivals or not all(rival in _guests.collectors for rival in rivals):
        return False
    for rival in rivals:
        registry.unregister(rival)
        _guests.collectors.pop(rival)()
    return True


def _unregister(self: CollectorRegistry, collector: Collector) -> None:
    _ORIGINAL["unregister"](self, collector)
    if isinstance(collector, MetricBase):
        collector._on_unregister()


def _adopt(registry: CollectorRegistry) -> None:
    """Gives it a lock that is safe from forks, signal handlers and `__del__`."""
    if id(registry) not in _adopted:
        _peer.renew_lock(registry)
        _adopted[id(registry)] = registry


def _after_fork() -> None:
    for registry in _kinds.values(_adopted):
        _peer.renew_lock(registry)


_WRAPPERS: dict[str, Any] = {
    "collect": _collect_all,
    "restricted_registry": _restricted_registry,
    "get_sample_value": _get_sample_value,
    "register": _register,
    "unregister": _unregister,
}
for _name, _method in _WRAPPERS.items():
    setattr(CollectorRegistry, _name, functools.wraps(_ORIGINAL[_name])(_method))
_adopt(REGISTRY)
os.register_at_fork(after_in_child=_after_fork)
