"""Counter, Gauge, Summary and Histogram, with prometheus_client's arguments and errors."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, get_args

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.validation import _validate_exemplar

from ._base import SERIES_LIMIT, MetricBase, with_shortcuts
from ._blocks import ExceptionCounter, Exceptions, InprogressTracker, Timer
from ._kinds import Description
from ._native import LARGEST_AMOUNT
from ._text import warn_once

MultiprocessMode = Literal[
    "all",
    "liveall",
    "min",
    "livemin",
    "max",
    "livemax",
    "sum",
    "livesum",
    "mostrecent",
    "livemostrecent",
]

_check_exemplar: Callable[[dict[str, str]], None] = _validate_exemplar


def _addable(metric: MetricBase, amount: float) -> float:
    """The amount as a float. The library refuses and counts one that would spoil a total."""
    # Adding refuses a string, which `float` would parse.
    amount = float(amount + 0)
    if not abs(amount) <= LARGEST_AMOUNT:
        warn_once(f"{metric} ignores NaN, and amounts beyond {LARGEST_AMOUNT}")
    return amount


def _drop_exemplar(exemplar: dict[str, str] | None) -> None:
    if exemplar:
        _check_exemplar(exemplar)
        warn_once("exemplars are not kept across processes, and are not exported")


@with_shortcuts(inc="count")
class Counter(MetricBase):
    """A total that only grows, summed over all processes, live and gone."""

    __slots__ = ()
    _type = "counter"

    def inc(self, amount: float = 1, exemplar: dict[str, str] | None = None) -> None:
        """Adds to the counter."""
        self._raise_if_not_observable()
        if amount < 0:
            raise ValueError("Counters can only be incremented by non-negative amounts.")
        self._add(_addable(self, amount))
        _drop_exemplar(exemplar)

    def reset(self) -> None:
        """Sets the counter back to zero, for every process."""
        self._raise_if_not_observable()
        self._kind.native.reset(self._labelvalues)

    def count_exceptions(self, exception: Exceptions = Exception) -> ExceptionCounter:
        """A context manager or decorator that counts the exceptions which leave it."""
        self._raise_if_not_observable()
        return ExceptionCounter(self, exception)


@with_shortcuts(inc="inc", dec="dec", set="set")
class Gauge(MetricBase):
    """A value that each process sets; `multiprocess_mode` says how those values are combined."""

    __slots__ = ("_multiprocess_mode",)
    _type = "gauge"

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
        multiprocess_mode: MultiprocessMode = "all",
        *,
        series_limit: int = SERIES_LIMIT,
    ) -> None:
        if multiprocess_mode not in get_args(MultiprocessMode):
            raise ValueError(f"Invalid multiprocess mode: {multiprocess_mode}")
        self._multiprocess_mode = multiprocess_mode
        usual = (name, documentation, labelnames, namespace, subsystem, unit, registry)
        super().__init__(*usual, _labelvalues, series_limit=series_limit)
        self._kwargs["multiprocess_mode"] = multiprocess_mode

    def inc(self, amount: float = 1) -> None:
        """Adds to this process's value."""
        self._require_adding("inc")
        self._add(_addable(self, amount))

    def dec(self, amount: float = 1) -> None:
        """Subtracts from this process's value."""
        self._require_adding("dec")
        self._add(-_addable(self, amount))

    def set(self, value: float) -> None:
        """Sets this process's value."""
        self._raise_if_not_observable()
        value = float(value)
        if math.isnan(value):
            warn_once(f"{self} ignores NaN, and keeps its value; remove the series instead")
        self._set(value)

    def set_to_current_time(self) -> None:
        """Sets this process's value to the Unix time."""
        self.set(time.time())

    def track_inprogress(self) -> InprogressTracker:
        """A context manager or decorator that adds one to the gauge while it runs."""
        self._raise_if_not_observable()
        return InprogressTracker(self)

    def time(self) -> Timer:
        """A context manager or decorator that sets the gauge to its duration, in seconds."""
        return Timer(self, "set")

    def set_function(self, f: Callable[[], float]) -> None:
        """Sets this process's value to `f()` whenever this process serves a scrape.

        No other process can call `f`, so this warns.
        """
        self._raise_if_not_observable()
        warn_once(
            f"the function of {self} runs only when its own process serves a scrape; "
            "in other scrapes its value is old or missing"
        )
        self._kind.refreshers[self._labelvalues] = lambda: self.set(f())
        if self._multiprocess_mode.endswith("sum"):
            # The zero that a sum starts from is not the function's value.
            self._kind.native.remove(self._labelvalues)

    def _describe_kind(self, plain: Description) -> Description:
        return plain._replace(multiprocess_mode=self._multiprocess_mode)

    def _start(self) -> None:
        self._bind(self._kind.native, self._labelvalues, self._adds())

    def _adds(self) -> bool:
        return not self._multiprocess_mode.endswith("mostrecent")

    def _require_adding(self, method: str) -> None:
        if not self._adds():
            raise RuntimeError(f"{method} must not be used with the mostrecent mode")
        self._raise_if_not_observable()


@with_shortcuts(observe="observe")
class Summary(MetricBase):
    """The count and sum of observations, over all processes, live and gone."""

    __slots__ = ()
    _type = "summary"
    _reserved_labelnames = ("quantile",)

    def observe(self, amount: float) -> None:
        """Records one observation."""
        self._raise_if_not_observable()
        self._observe(_addable(self, amount))

    def time(self) -> Timer:
        """A context manager or decorator that observes its duration, in seconds."""
        return Timer(self, "observe")


@with_shortcuts(observe="observe")
class Histogram(MetricBase):
    """Observations counted by size, over all processes, live and gone."""

    __slots__ = ("_upper_bounds",)
    _type = "histogram"
    _reserved_labelnames = ("le",)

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
        buckets: Iterable[float | str] = DEFAULT_BUCKETS,
        *,
        series_limit: int = SERIES_LIMIT,
    ) -> None:
        self._upper_bounds = _upper_bounds(buckets)
        usual = (name, documentation, labelnames, namespace, subsystem, unit, registry)
        super().__init__(*usual, _labelvalues, series_limit=series_limit)
        self._kwargs["buckets"] = self._upper_bounds

    def observe(self, amount: float, exemplar: dict[str, str] | None = None) -> None:
        """Records one observation. Its bucket and the sum change together."""
        self._raise_if_not_observable()
        self._observe(_addable(self, amount))
        _drop_exemplar(exemplar)

    def time(self) -> Timer:
        """A context manager or decorator that observes its duration, in seconds."""
        return Timer(self, "observe")

    def _describe_kind(self, plain: Description) -> Description:
        return plain._replace(bounds=tuple(self._upper_bounds[:-1]))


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
