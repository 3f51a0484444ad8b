"""Gauge. Each process has a value of its own, and with compat=strict removes only that."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, get_args

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.samples import Sample

from . import _kinds, _peer, _workers
from ._base import SERIES_LIMIT
from ._blocks import InprogressTracker, Timer
from ._children import MetricBase, Pairs
from ._kinds import Description, Labels
from ._metrics import addable
from ._private import Value, borrowed
from ._shortcuts import with_shortcuts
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


@with_shortcuts(inc="inc", dec="dec", set="set")
class Gauge(MetricBase):
    """A value that each process sets; `multiprocess_mode` says how those values are combined."""

    __slots__ = ("_function", "_identify", "_multiprocess_mode", "_registries", "_withdrawn")
    _type = "gauge"
    _value = borrowed(Value)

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
        self._function: Callable[[], float] | None = None
        # How many registries hold it, and whether it left the segment with the last of them.
        self._registries, self._withdrawn = 0, False
        usual = (name, documentation, labelnames, namespace, subsystem, unit, registry)
        super().__init__(*usual, _labelvalues, series_limit=series_limit)
        self._kwargs["multiprocess_mode"] = multiprocess_mode

    def inc(self, amount: float = 1) -> None:
        """Adds to this process's value."""
        self._require_adding("inc")
        self._add(addable(self, amount))

    def dec(self, amount: float = 1) -> None:
        """Subtracts from this process's value."""
        self._require_adding("dec")
        self._add(-addable(self, amount))

    def set(self, value: float) -> None:
        """Sets this process's value."""
        self._before_update()
        self._set(float(value))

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

        No other process can call `f`, so this warns if there may be others.
        """
        self._raise_if_not_observable()
        if _kinds.is_read_by_others(self._strict):
            warn_once(
                f"the function of {self} runs only when its own process serves a scrape; "
                "in other scrapes its value is old or missing"
            )
        self._use_function(f)
        # The zero that it started from is not the function's value.
        if self._strict:
            self._kind.native.withdraw(self._labelvalues)
        elif self._multiprocess_mode.endswith("sum"):
            self._kind.native.remove(self._labelvalues)

    def remove(self, *labelvalues: object) -> None:
        """Removes one series. With compat=strict, other processes keep their values of it.

        The values may end in the `pid` that a collected sample has.
        """
        if len(labelvalues) == len(self._labelnames) + 1 > 1 and self._is_pid(labelvalues[-1]):
            if self._strict and labelvalues[-1] != _workers.label():
                return
            labelvalues = labelvalues[:-1]
        super().remove(*labelvalues)

    def remove_by_labels(self, labels: dict[str, Any]) -> None:
        """Removes each series that has all of these labels, as `remove` would."""
        if isinstance(labels, dict) and len(labels) > 1 and self._is_pid(labels.get("pid")):
            if self._strict and labels["pid"] != _workers.label():
                return
            labels = {name: value for name, value in labels.items() if name != "pid"}
        super().remove_by_labels(labels)

    def _is_pid(self, value: object) -> bool:
        could_be = isinstance(value, str) and (value.isdecimal() or _peer.process_identifier())
        return bool(could_be) and self._shared_mode().endswith("all")

    def _describe_kind(self, plain: Description) -> Description:
        if plain.strict and self._multiprocess_mode.endswith("all") and "pid" in plain.labels:
            # The program tells its processes apart itself.
            return plain._replace(multiprocess_mode="livemostrecent")
        return plain._replace(multiprocess_mode=self._multiprocess_mode)

    def _shared_mode(self) -> str:
        return self._kind.description.multiprocess_mode

    def _start(self) -> None:
        self._identify = _peer.process_identifier() if self._shared_mode().endswith("all") else None
        if self._identify:
            _workers.keep_named(self._identify)
        self._bind(self._kind.native, self._labelvalues, self._tally, self._adds())

    def _before_update(self) -> None:
        super()._before_update()
        if self._withdrawn:
            self._withdrawn = False
            self._publish()
        if self._identify:
            # A worker's name may change at any time, so no update takes a shortcut.
            _workers.keep_named(self._identify)
            self._settle(0)

    def _adds(self) -> bool:
        return not self._multiprocess_mode.endswith("mostrecent")

    def _require_adding(self, method: str) -> None:
        if not self._adds():
            raise RuntimeError(f"{method} must not be used with the mostrecent mode")
        self._before_update()

    def _child_samples(self) -> Iterable[Sample]:
        return [
            Sample("", {}, float(self._function()) if self._function else self._read_tally()[0])
        ]

    def _use_function(self, function: Callable[[], float] | None) -> None:
        self._function = function
        if function:
            self._kind.refresh_with(self._labelvalues, self)

    def _refresh(self) -> None:
        if self._function and not self._withdrawn:
            self.set(self._function())

    def _dismiss(self) -> None:
        self._function = None

    def _publish(self) -> None:
        if self._epoch and self._is_published():
            self._set(self._read_tally()[0])
        elif self._is_published():
            super()._publish()

    def _is_published(self) -> bool:
        return not self._withdrawn and not self._function

    def _has_own_share(self) -> bool:
        """The most recent value is one for all processes, whose last word may be a removal."""
        return self._strict and not self._shared_mode().endswith("mostrecent")

    def _remove_series(self, values: Labels) -> None:
        if self._has_own_share():
            self._kind.withdraw([values])
        else:
            super()._remove_series(values)

    def _remove_matching(self, pairs: Pairs, own: list[Labels]) -> None:
        if self._has_own_share():
            self._kind.withdraw(own)
        elif self._strict and not pairs:
            for values in own:
                self._remove_series(values)
        else:
            super()._remove_matching(pairs, own)

    def _on_register(self) -> None:
        self._registries += 1
        for gauge in self._observables():
            if gauge._withdrawn:
                gauge._withdrawn = False
                gauge._publish()

    def _on_unregister(self) -> None:
        """Its values would otherwise stay on other workers' pages, until the process exits."""
        self._registries -= 1
        if self._registries <= 0 and self._has_own_share() and self._kind.native.has_place():
            gauges = self._observables()
            for gauge in gauges:
                gauge._withdrawn = True
                gauge._settle(0)
            self._kind.withdraw([gauge._labelvalues for gauge in gauges])
            self._publish_namesakes(MetricBase._observables)

    def _save(self) -> Callable[[], None]:
        restore_tally, function = super()._save(), self._function

        def restore() -> None:
            restore_tally()
            self._use_function(function)

        return restore
