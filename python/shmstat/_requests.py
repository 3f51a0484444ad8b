"""What the middleware records of a request, whichever protocol brought it."""

import contextlib
import math
import weakref
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry

from . import _checks, _guests, _kinds, _peer, _segment
from ._exponential import EXPONENTIAL
from ._gauge import Gauge
from ._metrics import Counter, Histogram
from ._state import activity
from ._text import warn_once

Route = Callable[[Any], str | None]

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}
# In case a `route` function lets clients choose labels.
_SERIES_LIMIT = 5000
_SECONDS_BETWEEN_FOLLOWS = 1
# As nginx has it.
_CLIENT_LEFT = 499
_NATIVE = "latency_native_seconds"


class _Wanted(NamedTuple):
    make: Callable[..., Any]
    type: str
    help: str


_WANTED = {
    "requests_total": _Wanted(
        partial(Counter, labelnames=("method", "route", "status")), "counter", "Requests answered."
    ),
    "latency_seconds": _Wanted(
        partial(Histogram, labelnames=("method", "route"), unit="seconds"),
        "histogram",
        "Time spent answering.",
    ),
    _NATIVE: _Wanted(
        partial(Histogram, labelnames=("method", "route"), unit="seconds", buckets=EXPONENTIAL),
        "histogram",
        "Time spent answering, in exponential buckets.",
    ),
    "requests_in_progress": _Wanted(
        partial(Gauge, multiprocess_mode="livesum"), "gauge", "Requests being answered."
    ),
}


class Metrics:
    """Other instrumentation uses the same names. Whenever that has one, it keeps it."""

    def __init__(self, registry: CollectorRegistry | None, namespace: str) -> None:
        self._registry = registry and weakref.ref(registry)
        self._namespace = _checks.text("namespace", namespace or "")
        self.by_name: dict[str, Any] = {}
        # The segment has others of these names from before a restart. By the first request it is
        # known whether this release still has them.
        self._put_off = [name for name in _WANTED if not self._declare(name, True)]
        self._next_follow = 0.0

    def keep_up(self, now: float) -> None:
        if now > self._next_follow:
            self._next_follow = now + _SECONDS_BETWEEN_FOLLOWS
            _segment.follow()
            _segment.default_role("worker")
            put_off, self._put_off = self._put_off, []
            self._put_off += [name for name in put_off if not self._declare(name, False)]

    def is_in(self, registry: CollectorRegistry) -> bool:
        held = _peer.held_by(registry)
        return not self.by_name or any(metric in held for metric in self.by_name.values())

    def _declare(self, name: str, may_wait: bool) -> bool:
        """Says whether the matter is settled."""
        if name == _NATIVE and not _allows_exponential(may_wait):
            return False
        wanted = _WANTED[name]
        full = _checks.full_name(wanted.type, name, self._namespace, "http", "")
        names = {full, full.removesuffix(name.removesuffix("_total")) + name}
        _guests.names.update(names)
        in_use = _rivals(names, wanted.help)
        if in_use and not any(in_use) and may_wait:
            return False
        registry = self._registry and self._registry()
        try:
            if not any(in_use):
                usual = {"namespace": self._namespace, "subsystem": "http", "registry": registry}
                metric = wanted.make(name, wanted.help, series_limit=_SERIES_LIMIT, **usual)
                self.by_name[name] = metric
                _guests.collectors[metric] = partial(_give_way, weakref.ref(self), name)
                return True
        except ValueError:
            pass  # Starlette builds middleware at the first request; raising would fail them all.
        _warn_left_out(name)
        return True


def _allows_exponential(may_wait: bool) -> bool:
    """Not while workers of an older release are attached, as they are in a rolling deploy."""
    # The answer of a private segment says nothing of one that the program has yet to open.
    if may_wait and not _segment.name():
        return False
    segment = _segment.current()
    return segment is not None and segment.allow_exponential()


def _rivals(names: set[str], help: str) -> list[bool]:
    """For each other metric of one of these names, whether a live process records to it."""
    found = [(kind.description.help, True) for name in names if (kind := _kinds.newest(name))]
    with contextlib.suppress(OSError):
        if segment := _segment.current():
            found += filter(None, map(segment.reader().holder, names))
    return [in_use for theirs, in_use in found if theirs != help]


def _give_way(reference: weakref.ref[Metrics], name: str) -> None:
    if metrics := reference():
        metrics.by_name.pop(name, None)
    _warn_left_out(name)


def _warn_left_out(name: str) -> None:
    warn_once(
        f"the middleware leaves out its metric http_{name}, since another has that name; "
        "give it a namespace= to have both"
    )


_declared: weakref.WeakKeyDictionary[CollectorRegistry, dict[str, Metrics]]
_declared = weakref.WeakKeyDictionary()


def metrics_in(registry: CollectorRegistry | None, namespace: str) -> Metrics:
    """Shared, since an application factory wraps many applications."""
    if registry is None:
        return Metrics(registry, namespace)
    known = _declared.setdefault(registry, {})
    # Tests unregister everything between one application and the next.
    if namespace not in known or not known[namespace].is_in(registry):
        known[namespace] = Metrics(registry, namespace)
    return known[namespace]


class Request:
    """It is counted before its client can have the whole response, and timed until that is sent."""

    def __init__(self, metrics: Metrics, method: str, path: str) -> None:
        self._start = perf_counter()
        metrics.keep_up(self._start)
        self._metrics, self._method = metrics.by_name, method if method in _METHODS else "other"
        # What the server answers if the application fails before it has.
        self._status, self._route, self._unsent = 500, "", math.inf
        self._is_counted = self.client_left = False
        self._activity: activity | None = activity(f"{method} {path}")
        self._activity.__enter__()
        self._in_progress = self._metrics.get("requests_in_progress")
        if self._in_progress:
            self._in_progress.inc()

    def respond(self, status: int, length: str | bytes, route: str | None) -> None:
        self._status, self._route = status, route or ""
        if self._method == "HEAD" or status in (204, 304):
            self._unsent = 0
        else:
            with contextlib.suppress(ValueError, TypeError):
                self._unsent = int(length) if length else math.inf

    def fail(self) -> None:
        self._status = 500

    def send(self, size: int) -> None:
        """Called before the server is given so many bytes of the body."""
        self._unsent -= size
        if self._unsent <= 0:
            self.count()

    def count(self) -> None:
        was_counted, self._is_counted = self._is_counted, True
        if not was_counted and (requests := self._metrics.get("requests_total")):
            status = _CLIENT_LEFT if self.client_left and self._status == 500 else self._status
            requests.labels(
                self._method, self._route, status if 100 <= status < 600 else "other"
            ).inc()

    def finish(self) -> None:
        shown, self._activity = self._activity, None
        if shown:
            self.count()
            seconds = perf_counter() - self._start
            for name in ("latency_seconds", _NATIVE):
                if latency := self._metrics.get(name):
                    latency.labels(self._method, self._route).observe(seconds)
            if self._in_progress:
                self._in_progress.dec()
            shown.__exit__()
