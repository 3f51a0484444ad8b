"""What all metrics share: names, children, removal and collection."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal, TypeVar

from prometheus_client import REGISTRY, CollectorRegistry, Metric
from prometheus_client.metrics import _build_full_name
from prometheus_client.openmetrics.exposition import escape_metric_name
from prometheus_client.validation import _validate_labelnames, _validate_metric_name

from . import _collect, _kinds, _native, _registries
from ._kinds import Description, Labels
from ._text import clean

SERIES_LIMIT = 100_000

M = TypeVar("M", bound="MetricBase")

# prometheus_client's own naming rules. It gives them no types.
full_name: Callable[..., str] = _build_full_name
_label_names: Callable[..., Labels] = _validate_labelnames


class MetricBase(_native.Series):
    # Attributes in slots leave `__dict__` empty, which makes calling a method cheaper.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_documentation",
        "_index",
        "_kind",
        "_kwargs",
        "_labelnames",
        "_labelvalues",
        "_metrics",
        "_name",
        "_naming",
        "_unit",
    )

    _type: ClassVar[str]
    _reserved_labelnames: ClassVar[Sequence[str]] = ()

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
        *,
        series_limit: int = SERIES_LIMIT,
    ) -> None:
        self._name = full_name(self._type, name, namespace, subsystem, unit)
        self._labelnames = _label_names(self, labelnames)
        _validate_metric_name(self._name)
        self._labelvalues = tuple(_labelvalues or ())
        self._documentation, self._unit = documentation, unit or ""
        self._naming = (name, namespace, subsystem)
        # What a child's constructor needs besides.
        self._kwargs: dict[str, Any] = {}
        if series_limit != SERIES_LIMIT:
            self._kwargs["series_limit"] = series_limit
        if self._is_parent():
            self._metrics: dict[Labels, Any] = {}
            self._index: dict[str | int, Any] = {}
            self._bind_children([sys.intern(str(n)) for n in self._labelnames], self._index)

        # The registry comes first, so that a duplicate leaves nothing in the segment.
        registry = None if self._labelvalues else registry
        if registry:
            _registries.register(registry, self)
        try:
            exported, help = escape_metric_name(self._name), clean(str(documentation))
            plain = Description(
                self._name, exported, help, self._type, self._unit, self._labelnames, series_limit
            )
            self._kind = _kinds.declare(self._describe_kind(plain))
        except Exception:
            if registry:
                registry.unregister(self)
            raise
        if not self._is_parent():
            self._start()

    def __str__(self) -> str:
        return f"{self._type}:{self._name}"

    def __repr__(self) -> str:
        return f"{type(self).__module__}.{type(self).__name__}({self._name})"

    def describe(self) -> Iterable[Metric]:
        return [Metric(self._name, self._documentation, self._type, self._unit)]

    def collect(self) -> Iterable[Metric]:
        """The metric's samples, over all processes."""
        families = _collect.families(_collect.read({self._name})) or list(self.describe())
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
        child: M | None = self._metrics.get(tuple(map(str, labelvalues)))
        if child is None:
            child = self._child(_as_labels(labelvalues))
        if _PLAIN_TYPES.issuperset(map(type, labelvalues)):
            level: dict[Any, Any] = self._index
            for value in labelvalues[:-1]:
                level = level.setdefault(value, {})
            level[labelvalues[-1]] = child
        return child

    def remove(self, *labelvalues: object) -> None:
        """Removes one series, for every process."""
        self._require_label_names()
        if len(labelvalues) != len(self._labelnames):
            expected = len(self._labelnames)
            raise ValueError(f"Incorrect label count (expected {expected}, got {labelvalues})")
        values = _as_labels(labelvalues)
        self._forget([values])
        self._remove_series(values)

    def remove_by_labels(self, labels: dict[str, Any]) -> None:
        """Removes each series that has all of these labels, for every process."""
        self._require_label_names()
        if not isinstance(labels, dict):
            raise TypeError("labels must be a dict of {label_name: label_value}")
        if unknown := [name for name in labels if name not in self._labelnames]:
            raise ValueError(f"Unknown label names: {unknown}; expected {self._labelnames}")
        if labels:
            self._remove_matching(list(zip(labels, _as_labels(labels.values()), strict=True)))

    def clear(self) -> None:
        """Removes every series, for every process."""
        if self._labelnames:
            self._remove_matching([])

    def _describe_kind(self, plain: Description) -> Description:
        return plain

    def _start(self) -> None:
        """Prepares a metric that has a value: a child, or one without labels."""
        self._bind(self._kind.native, self._labelvalues, True)

    def _remove_series(self, values: Labels) -> None:
        self._kind.native.remove(values)

    def _remove_matching(self, pairs: list[tuple[str, str]]) -> None:
        known = {*self._metrics, *self._kind.refreshers, *self._kind.restorers}
        self._forget([values for values in known if set(self._pairs(values)) >= set(pairs)])
        self._kind.native.remove_matching(pairs)

    def _forget(self, series: list[Labels]) -> None:
        for values in series:
            self._metrics.pop(values, None)
            self._kind.refreshers.pop(values, None)
            self._kind.restorers.pop(values, None)
        self._index.clear()

    def _child(self: M, values: Labels) -> M:
        child: M | None = self._metrics.get(values)
        if child is not None:
            return child
        if len(self._metrics) >= self._kind.description.series_limit:
            self._metrics.clear()
            self._index.clear()
        # Through the constructor, as subclasses written for prometheus_client expect.
        name, namespace, subsystem = self._naming
        child = type(self)(
            name,
            documentation=self._documentation,
            labelnames=self._labelnames,
            _labelvalues=values,
            **{**self._kwargs, "namespace": namespace, "subsystem": subsystem, "unit": self._unit},
        )
        winner: M = self._metrics.setdefault(values, child)
        return winner

    def _pairs(self, values: Labels) -> list[tuple[str, str]]:
        return list(zip(self._labelnames, values, strict=True))

    def _is_parent(self) -> bool:
        return bool(self._labelnames) and not self._labelvalues

    def _require_label_names(self) -> None:
        if not self._labelnames:
            raise ValueError(f"No label names were set when constructing {self}")

    def _raise_if_not_observable(self) -> None:
        if self._is_parent():
            raise ValueError(f"{self._type} metric is missing label values")


# What the native `labels` looks up as it is.
_PLAIN_TYPES = frozenset({str, int})


def _as_labels(values: Iterable[object]) -> Labels:
    return tuple([clean(str(value)) for value in values])


def with_shortcuts(
    **actions: Literal["count", "inc", "dec", "set", "observe"],
) -> Callable[[type[M]], type[M]]:
    """Lets native code take the usual calls of `labels` and of the methods that are named."""

    def add(cls: type[M]) -> type[M]:
        cls.__module__ = "shmstat"
        _native.add_shortcut(cls, "labels", "labels", _native_doc(cls.labels))
        for name, action in actions.items():
            _native.add_shortcut(cls, name, action, _native_doc(getattr(cls, name)))
        return cls

    return add


def _native_doc(method: Callable[..., object]) -> str:
    """The method's docstring, with its signature as `inspect` expects it of a built-in."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    bare = ", ".join(str(one.replace(annotation=one.empty)) for one in parameters)
    return f"{method.__name__}($self, /, {bare})\n--\n\n{method.__doc__ or ''}"
