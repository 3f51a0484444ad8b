"""From the segment to prometheus_client's samples."""

import itertools
import json
import math
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from prometheus_client import REGISTRY, Metric
from prometheus_client.openmetrics.exposition import escape_metric_name
from prometheus_client.utils import floatToGoString

from . import _kinds, _native, _registries, _segment, _settings
from ._text import warn_once

if TYPE_CHECKING:
    from ._native import Family

_spell: Callable[[float], str] = floatToGoString


def snapshot(name: str | os.PathLike[str] | None = None, *, shares: bool = False) -> dict[str, Any]:
    """Everything in this process's segment, or in the one that is named, as in a snapshot file.

    Reading another segment needs only read permission. With `shares`, each series also lists each
    live process's part.
    """
    reader = (
        _segment.follow().reader() if name is None else _native.Reader(_settings.absolute(name))
    )
    found: dict[str, Any] = json.loads(reader.json(shares))
    return found


def read(names: set[str], invert: bool = False) -> _native.Reading:
    """The kinds in `names`; with `invert`, all others."""
    segment = _segment.follow()
    _kinds.refresh(names, invert)
    reading = segment.reader().read(names, invert)
    if reading.dropped_updates():
        warn_once("some updates had nowhere to go and were dropped; `shmstat info` says why")
    return reading


def families(reading: _native.Reading) -> list[Metric]:
    return [_family(family) for family in reading.families()]


def _family(family: "Family") -> Metric:
    # The field has the name as a page spells it. The kind has it as it was declared.
    name = (
        family["kind"] if escape_metric_name(family["kind"]) == family["name"] else family["name"]
    )
    unit = family["unit"] if name.endswith("_" + family["unit"]) else ""
    metric = Metric(name, family["help"], family["type"], unit)
    suffix = {"counter": "_total", "info": "_info"}.get(metric.type, "")
    bounds = [_spell(bound) for bound in (*family["bounds"], math.inf)]
    for pairs, value, counts in sorted(family["series"]):
        labels = dict(pairs)
        if metric.type == "histogram":
            for bound, count in zip(bounds, itertools.accumulate(counts), strict=True):
                metric.add_sample(name + "_bucket", {**labels, "le": bound}, float(count))
        if counts:
            metric.add_sample(name + "_count", dict(labels), float(sum(counts)))
            metric.add_sample(name + "_sum", labels, value)
        else:
            metric.add_sample(name + suffix, labels, value)
    return metric


class DeclaredElsewhere:
    """Puts in the default registry the metrics that only other processes have declared.

    Without it, a page would depend on which modules the worker that serves it has imported.
    """

    def left_out(self) -> set[str]:
        return _kinds.declared_names() | _registries.default_names()

    def describe(self) -> Iterable[Metric]:
        return []

    def collect(self) -> Iterable[Metric]:
        return families(read(self.left_out(), invert=True)) if _segment.exists() else []


_registries.register(REGISTRY, DeclaredElsewhere())
