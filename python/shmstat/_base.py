"""One metric object: its names, its kind, and the values that it keeps for itself.

Every update goes to the segment. With compat=strict it also goes to the object's own tally, and
that is what collecting the object gives.
"""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from prometheus_client import REGISTRY, CollectorRegistry, Metric
from prometheus_client.samples import Exemplar, Sample

from . import _checks, _compat, _kinds, _native, _peer, _segment
from ._kinds import Description, Kind, Labels
from ._text import clean

SERIES_LIMIT = 100_000
MOST_SERIES = 16_000_000
_MOST_HELP_BYTES = 8000
_UNFIT_FOR_A_NAME = re.compile("^[0-9]|[^a-zA-Z0-9_:]")


class ChildLabels(tuple[str, ...]):
    """A child's label values. They bring what else it needs through any subclass's constructor."""

    kind: Kind
    # In place of one of its own.
    tally: _native.Tally | None = None


def exported_name(name: str) -> str:
    return _UNFIT_FOR_A_NAME.sub("_", name)


class Declared(_native.Series):
    # Attributes in slots leave `__dict__` empty, which makes calling a method cheaper.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_created",
        "_documentation",
        "_epoch",
        "_exemplars",
        "_kind",
        "_kwargs",
        "_labelnames",
        "_labelvalues",
        "_name",
        "_naming",
        "_pid",
        "_strict",
        "_tally",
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
        self._labelvalues: Labels = tuple(_labelvalues or ())
        self._documentation, self._unit = documentation, unit or ""
        self._naming = (name, namespace, subsystem)
        # What a child's constructor needs besides.
        self._kwargs: dict[str, Any] = {}
        # Of its last update, and 0 until there is one.
        self._epoch = 0
        self._pid = os.getpid()
        if isinstance(_labelvalues, ChildLabels):
            self._kind: Kind = _labelvalues.kind
            described = self._kind.description
            self._name, self._strict = described.name, described.strict
            self._labelnames: Labels = described.labels
            self._keep(_labelvalues.tally)
        else:
            self._name = _checks.full_name(self._type, name, namespace, subsystem, unit)
            self._labelnames = _checks.label_names(labelnames, self._reserved_labelnames)
            self._strict = _compat.is_strict()
            series_limit = _checks.whole("series_limit", series_limit, 1, MOST_SERIES)
            if series_limit != SERIES_LIMIT:
                self._kwargs["series_limit"] = series_limit
            self._declare(None if self._labelvalues else registry, series_limit)
        if not self._is_parent():
            self._start()
            self._metric_init()

    def __str__(self) -> str:
        return f"{self._type}:{self._name}"

    def __repr__(self) -> str:
        return f"{type(self).__module__}.{type(self).__name__}({self._name})"

    def describe(self) -> Iterable[Metric]:
        return [self._get_metric()]

    def _get_metric(self) -> Metric:
        return Metric(self._name, self._documentation, self._type, self._unit)

    def _declare(self, registry: CollectorRegistry | None, series_limit: int) -> None:
        name, help = self._name, clean(str(self._documentation))
        if self._strict:
            help = help.encode()[:_MOST_HELP_BYTES].decode(errors="ignore")
        usual = (self._type, self._unit, self._labelnames, series_limit, self._strict)
        description = self._describe_kind(Description(name, exported_name(name), help, *usual))
        self._kind = _kinds.find(description)
        self._keep(None)
        # The registry comes first, so that a duplicate leaves nothing in the segment.
        collector: Any = self
        if registry:
            registry.register(collector)
        try:
            _kinds.declare(self._kind)
        except Exception:
            if registry:
                registry.unregister(collector)
            raise

    def _keep(self, tally: _native.Tally | None) -> None:
        has_tally = self._strict and not self._is_parent()
        self._tally = (tally or self._kind.native.new_tally()) if has_tally else None
        self._created = time.time()
        self._exemplars: dict[int, Exemplar] | None = None

    def _before_update(self) -> None:
        """Does what a shortcut leaves out, and lets the next update take one."""
        self._raise_if_not_observable()
        if self._epoch != _native.epoch():
            self._epoch = _segment.follow_and_watch()
            self._notice_fork()
        self._settle(self._epoch)

    def _notice_fork(self) -> None:
        """As in prometheus_client, a child starts from zero if processes are added up."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            if self._tally and _segment.name():
                self._zero_tally()

    def _read_tally(self) -> tuple[float, list[int]]:
        self._notice_fork()
        return self._tally.read() if self._tally else (0.0, [])

    def _zero_tally(self) -> None:
        self._created, self._exemplars = time.time(), None
        if self._tally:
            self._tally.write(0, [])

    def _created_samples(self) -> list[Sample]:
        return [Sample("_created", {}, self._created)] if _peer.exports_created() else []

    def _is_parent(self) -> bool:
        return bool(self._labelnames) and not self._labelvalues

    def _is_observable(self) -> bool:
        return not self._is_parent()

    def _raise_if_not_observable(self) -> None:
        if self._is_parent():
            raise ValueError(f"{self._type} metric is missing label values")

    # The rest is what the types of metric differ in.

    def _describe_kind(self, plain: Description) -> Description:
        return plain

    def _start(self) -> None:
        """Prepares a metric that has a value: a child, or one without labels."""
        self._bind(self._kind.native, self._labelvalues, self._tally, True)

    def _metric_init(self) -> None:
        """Subclasses written for prometheus_client set up in this, and fixtures reset with it."""
        if self._epoch:
            self._zero()

    def _child_samples(self) -> Iterable[Sample]:
        """The object's own values. Each sample's name is only its suffix."""
        raise NotImplementedError

    def _publish(self) -> None:
        """Shows in the segment again, after another object of this name has removed its series."""
        self._kind.native.announce(self._labelvalues)

    def _is_published(self) -> bool:
        """Whether the segment has its series, unless somebody has removed that."""
        return True

    def _zero(self) -> None:
        """Forgets what the object has recorded."""
        self._zero_tally()

    def _save(self) -> Callable[[], None]:
        """Returns what puts the object's own values back as they are now."""
        tally, saved = self._tally, self._read_tally()
        created, exemplars = self._created, dict(self._exemplars or {})

        def restore() -> None:
            self._created, self._exemplars = created, exemplars
            if tally:
                tally.write(*saved)

        return restore
