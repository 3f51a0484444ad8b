"""Makes prometheus_client's registries safe from forks, signal handlers and `__del__`."""

import _thread
import os
import weakref
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.registry import Collector

_known: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def register(registry: CollectorRegistry, collector: Collector) -> None:
    """Also gives the registry a lock that its holder can take again, and no child inherits."""
    if isinstance(registry, CollectorRegistry) and id(registry) not in _known:
        _renew_lock(registry)
        _known[id(registry)] = registry
    registry.register(collector)


def collectors(registry: Collector) -> list[Collector] | None:
    """What a registry holds, unless it is some other collector."""
    if isinstance(registry, CollectorRegistry) and type(registry).collect is _PLAIN_COLLECT:
        return list(registry._collector_to_names)
    return None


def default_names() -> set[str]:
    return set(REGISTRY._names_to_collectors)


def _renew_lock(registry: Any) -> None:
    registry._lock = _thread.RLock()


def _after_fork() -> None:
    for reference in _known.valuerefs():
        if (registry := reference()) is not None:
            _renew_lock(registry)


_PLAIN_COLLECT = CollectorRegistry.collect
os.register_at_fork(after_in_child=_after_fork)
