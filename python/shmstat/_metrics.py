"""Counter, Summary and Histogram, with prometheus_client's arguments and errors."""

import bisect
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.samples import Exemplar, Sample

from . import _checks, _kinds, _peer
from ._base import SERIES_LIMIT
from ._blocks import ExceptionCounter, Exceptions, Timer
from ._children import MetricBase
from ._exponential import Exponential
from ._kinds import Description
from ._native import LARGEST_AMOUNT, POWERS_OF_TWO, powers_in_use
from ._private import Value, borrowed
from ._shortcuts import with_shortcuts
from ._text import warn_once

# What an exponential histogram's own values are counted by.
_ALL_POWERS = [*POWERS_OF_TWO, math.inf]
# Those of them that the histogram which is being collected shows.
_in_use: ContextVar[Sequence[int]] = ContextVar("shmstat.buckets", default=())


def addable(metric: MetricBase, amount: float) -> float:
    """The amount as a float. The library refuses and counts one that would spoil a total."""
    # Adding refuses a string, which `float` would parse.
    amount = float(amount + 0)
    if not abs(amount) <= LARGEST_AMOUNT and _kinds.is_read_by_others(metric._strict):
        warn_once(f"{metric} ignores NaN, and amounts beyond {LARGEST_AMOUNT}")
    return amount


def _record(
    update: Callable[[float, list[tuple[str, str]]], None], amount: float, exemplar: dict[str, str]
) -> None:
    """As in prometheus_client, the amount counts even if its exemplar is refused."""
    pairs = []
    try:
        pairs = _checks.exemplar(exemplar)
    finally:
        update(amount, pairs)


def _keep_exemplar(metric: MetricBase, bucket: int, labels: dict[str, str], amount: float) -> None:
    exemplar = Exemplar(labels, amount, time.time())
    metric._exemplars = {**(metric._exemplars or {}), bucket: exemplar}


def _exemplar(metric: MetricBase, bucket: int) -> Exemplar | None:
    return (metric._exemplars or {}).get(bucket)


@with_shortcuts(inc="count")
class Counter(MetricBase):
    """A total that only grows, summed over all processes, live and gone."""

    __slots__ = ()
    _type = "counter"
    _value = borrowed(Value)

    def inc(self, amount: float = 1, exemplar: dict[str, str] | None = None) -> None:
        """Adds to the counter."""
        self._before_update()
        if amount < 0:
            raise ValueError("Counters can only be incremented by non-negative amounts.")
        if not exemplar:
            self._add(addable(self, amount))
            return
        _record(self._add_with_exemplar, addable(self, amount), exemplar)
        if self._strict:
            _keep_exemplar(self, 0, exemplar, amount)

    def reset(self) -> None:
        """Sets the counter back to zero, for every process."""
        self._raise_if_not_observable()
        self._zero_tally()
        self._kind.native.reset(self._labelvalues)

    def count_exceptions(self, exception: Exceptions = Exception) -> ExceptionCounter:
        """A context manager or decorator that counts the exceptions which leave it."""
        self._raise_if_not_observable()
        return ExceptionCounter(self, exception)

    def _child_samples(self) -> Iterable[Sample]:
        total = Sample("_total", {}, self._read_tally()[0], None, _exemplar(self, 0))
        return [total, *self._created_samples()]


@with_shortcuts(observe="observe")
class Summary(MetricBase):
    """The count and sum of observations, over all processes, live and gone."""

    __slots__ = ()
    _type = "summary"
    _reserved_labelnames = ("quantile",)
    _sum, _count = borrowed(Value), borrowed(lambda summary: Value(summary, 0))

    def observe(self, amount: float) -> None:
        """Records one observation."""
        self._before_update()
        self._observe(addable(self, amount))

    def time(self) -> Timer:
        """A context manager or decorator that observes its duration, in seconds."""
        return Timer(self, "observe")

    def _child_samples(self) -> Iterable[Sample]:
        total, [count] = self._read_tally()
        return [
            Sample("_count", {}, float(count)),
            Sample("_sum", {}, total),
            *self._created_samples(),
        ]


@with_shortcuts(observe="observe")
class Histogram(MetricBase):
    """Observations counted by size, over all processes, live and gone."""

    __slots__ = ("_schema", "_upper_bounds")
    _type = "histogram"
    _reserved_labelnames = ("le",)
    _sum = borrowed(Value)
    _buckets = borrowed(lambda own: [Value(own, at) for at in range(len(own._upper_bounds))])

    DEFAULT_BUCKETS = (
        *(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75),
        *(1.0, 2.5, 5.0, 7.5, 10.0, math.inf),
    )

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
        buckets: Iterable[float | str] | Exponential = DEFAULT_BUCKETS,
        *,
        series_limit: int = SERIES_LIMIT,
    ) -> None:
        self._schema: int | None = None
        if isinstance(buckets, Exponential):
            self._schema, self._upper_bounds = buckets._schema, _ALL_POWERS
        else:
            buckets = self._upper_bounds = _upper_bounds(buckets)
        usual = (name, documentation, labelnames, namespace, subsystem, unit, registry)
        super().__init__(*usual, _labelvalues, series_limit=series_limit)
        self._kwargs["buckets"] = buckets

    def observe(self, amount: float, exemplar: dict[str, str] | None = None) -> None:
        """Records one observation. Its bucket and the sum change together."""
        self._before_update()
        if not exemplar or math.isnan(amount + 0):
            self._observe(addable(self, amount))
            return
        _record(self._observe_with_exemplar, addable(self, amount), exemplar)
        if self._strict:
            _keep_exemplar(self, bisect.bisect_left(self._upper_bounds, amount), exemplar, amount)

    def time(self) -> Timer:
        """A context manager or decorator that observes its duration, in seconds."""
        return Timer(self, "observe")

    def _describe_kind(self, plain: Description) -> Description:
        if self._schema is not None:
            return plain._replace(schema=self._schema)
        return plain._replace(bounds=tuple(self._upper_bounds[:-1]))

    def _samples(self) -> Iterator[Sample]:
        if self._schema is not None:
            # All series show the same buckets, so that they can be added up.
            series = [*self._observables(), *filter(None, [getattr(self, "_overflow", None)])]
            for one in series:
                one._notice_fork()
            _in_use.set(powers_in_use(self._schema, [one._tally for one in series if one._tally]))
        return iter(list(super()._samples()))

    def _child_samples(self) -> Iterable[Sample]:
        total, counts = self._read_tally()
        below = list(map(float, itertools.accumulate(counts)))
        last = len(self._upper_bounds) - 1
        for at in (*(range(last) if self._schema is None else _in_use.get()), last):
            bound = _peer.spell(self._upper_bounds[at])
            yield Sample("_bucket", {"le": bound}, below[at], None, _exemplar(self, at))
        yield Sample("_count", {}, below[-1])
        yield Sample("_sum", {}, total)
        yield from self._created_samples()


def _upper_bounds(buckets: Iterable[float | str]) -> list[float]:
    bounds = list(map(float, buckets))
    if any(map(math.isnan, bounds)):
        raise ValueError("Buckets must not contain NaN")
    if any(lower >= upper for lower, upper in itertools.pairwise(bounds)):
        raise ValueError("Buckets not in strictly increasing order")
    finite = [bound for bound in bounds if bound != math.inf]
    if not finite:
        raise ValueError("Must have at least two buckets")
    return [*finite, math.inf]
