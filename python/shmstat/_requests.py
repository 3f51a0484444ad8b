"""What the middleware records of a request, whichever protocol brought it."""

import contextlib
import math
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry

from . import _checks, _guests, _kinds, _peer, _segment, _stepping
from ._exponential import EXPONENTIAL
from ._gauge import Gauge
from ._metrics import Counter, Histogram
from ._native import Work
from ._text import warn_once

Route = Callable[[Any], str | None]

# Under this name, an environ or a scope has the request of the innermost middleware so far.
KEY = "shmstat.request"

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}
# In case a `route` function lets clients choose labels.
_SERIES_LIMIT = 5000
_SECONDS_BETWEEN_FOLLOWS = 1
# As nginx has it.
_CLIENT_LEFT = 499
_NATIVE = "latency_native_seconds"


class Wanted(NamedTuple):
    make: Callable[..., Any]
    type: str
    help: str
    is_exponential: bool = False


_WANTED = {
    "requests_total": Wanted(
        partial(Counter, labelnames=("method", "route", "status")), "counter", "Requests answered."
    ),
    "latency_seconds": Wanted(
        partial(Histogram, labelnames=("method", "route"), unit="seconds"),
        "histogram",
        "Time spent answering.",
    ),
    _NATIVE: Wanted(
        partial(Histogram, labelnames=("method", "route"), unit="seconds", buckets=EXPONENTIAL),
        "histogram",
        "Time spent answering, in exponential buckets.",
        is_exponential=True,
    ),
    "requests_in_progress": Wanted(
        partial(Gauge, multiprocess_mode="livesum"), "gauge", "Requests being answered."
    ),
}


class Metrics:
    """Other instrumentation uses the same names. Whenever that has one, it keeps it."""

    def __init__(
        self,
        registry: CollectorRegistry | None,
        namespace: str,
        subsystem: str = "http",
        wanted: dict[str, Wanted] = _WANTED,
    ) -> None:
        self._subsystem, self._wanted = subsystem, wanted
        self._registry = registry and weakref.ref(registry)
        self.namespace = _checks.text("namespace", namespace or "")
        self.by_name: dict[str, Any] = {}
        # The segment has others of these names from before a restart. By the first request it is
        # known whether this release still has them.
        self._put_off = [name for name in wanted if not self._declare(name, True)]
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
        wanted, subsystem = self._wanted[name], self._subsystem
        if wanted.is_exponential and not _allows_exponential(may_wait):
            return False
        full = _checks.full_name(wanted.type, name, self.namespace, subsystem, "")
        names = {full, full.removesuffix(name.removesuffix("_total")) + name}
        _guests.names.update(names)
        in_use = _rivals(names, wanted.help)
        if in_use and not any(in_use) and may_wait:
            return False
        registry = self._registry and self._registry()
        try:
            if not any(in_use):
                usual = {"namespace": self.namespace, "subsystem": subsystem, "registry": registry}
                metric = wanted.make(name, wanted.help, series_limit=_SERIES_LIMIT, **usual)
                self.by_name[name] = metric
                _guests.collectors[metric] = partial(_give_way, weakref.ref(self), subsystem, name)
                return True
        except ValueError:
            pass  # Starlette builds middleware at the first request; raising would fail them all.
        _warn_left_out(subsystem, name)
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


def _give_way(reference: weakref.ref[Metrics], subsystem: str, name: str) -> None:
    if metrics := reference():
        metrics.by_name.pop(name, None)
    _warn_left_out(subsystem, name)


def _warn_left_out(subsystem: str, name: str) -> None:
    warn_once(
        f"the middleware leaves out its metric {subsystem}_{name}, since another has that name; "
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

    __slots__ = (
        "_in_progress",
        "_is_counted",
        "_is_open",
        "_method",
        "_metrics",
        "_outer",
        "_route",
        "_start",
        "_status",
        "_unsent",
        "client_left",
        "find_route",
        "work",
    )

    def __init__(
        self,
        metrics: Metrics,
        find_route: Route | None,
        method: str,
        path: str,
        outer: "Request | None",
    ) -> None:
        """`outer` is the same request, as a middleware of another namespace has it."""
        self._start = perf_counter()
        metrics.keep_up(self._start)
        self._metrics, self._method = metrics, method if method in _METHODS else "other"
        # What the server answers if the application fails before it has.
        self._status, self._unsent = 500, math.inf
        self._route: str | None = None
        self._is_counted = self.client_left = False
        self._is_open, self._outer, self.find_route = True, outer, find_route
        self.work: Work = outer.work if outer else _stepping.begin(f"{method} {path}")
        self._in_progress = metrics.by_name.get("requests_in_progress")
        if self._in_progress is not None:
            self._in_progress.inc()

    def covers(self, metrics: Metrics, find_route: Route | None) -> bool:
        """Whether it is being counted in these metrics already. If so, it takes `find_route`."""
        if self._metrics.namespace != metrics.namespace:
            return self._outer is not None and self._outer.covers(metrics, find_route)
        self.find_route = self.find_route or find_route
        return True

    def respond(self, status: int, length: str | bytes, source: Any, usual: Route) -> None:
        """`source` is the environ or scope, where `usual` looks if no route is known."""
        known = self.work.route
        found = self.find_route(source) if self.find_route else known or usual(source)
        self._status, self._route = status, str(found or known or "")
        if found and found is not known:
            self.work.set_route(self._route)
        if self._method == "HEAD" or status in (204, 304):
            self._unsent = 0
        else:
            # Not `suppress`, which takes half a microsecond.
            try:
                self._unsent = int(length) if length else math.inf
            except (ValueError, TypeError):
                self._unsent = math.inf

    def fail(self) -> None:
        self._status = 500

    def send(self, size: int) -> None:
        """Called before the server is given so many bytes of the body."""
        self._unsent -= size
        if self._unsent <= 0:
            self.count()

    def count(self) -> None:
        if self._is_counted:
            return
        self._is_counted = True
        if self._route is None:
            self._route = self.work.route or ""
        if (requests := self._metrics.by_name.get("requests_total")) is not None:
            status = _CLIENT_LEFT if self.client_left and self._status == 500 else self._status
            requests.labels(
                self._method, self._route, status if 100 <= status < 600 else "other"
            ).inc()

    def finish(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self.count()
        seconds = perf_counter() - self._start
        for name in ("latency_seconds", _NATIVE):
            if (latency := self._metrics.by_name.get(name)) is not None:
                latency.labels(self._method, self._route).observe(seconds)
        if self._in_progress is not None:
            self._in_progress.dec()
        if self._outer is None:
            self.work.end()


# For a WSGI application that is mounted in an ASGI one, whose environ is made afresh.
in_asgi: ContextVar[Request | None] = ContextVar("shmstat.request", default=None)
