"""From the segment to prometheus_client's samples."""

import itertools
import json
import math
import os
from typing import TYPE_CHECKING, Any

from prometheus_client import Metric
from prometheus_client.samples import Exemplar

from . import _kinds, _native, _peer, _segment, _settings
from ._base import exported_name
from ._text import warn_once

if TYPE_CHECKING:
    from ._native import Family


def snapshot(name: str | os.PathLike[str] | None = None, *, shares: bool = False) -> dict[str, Any]:
    """Everything in this process's segment, or in the one that is named, as in a snapshot file.

    Reading another segment needs only read permission. With `shares`, each series also lists each
    live process's part.
    """
    if name is not None:
        reader = _native.Reader(_settings.absolute(name))
    elif segment := _segment.follow():
        reader = segment.reader()
    else:
        raise OSError("this process has no segment, since none could be made")
    found: dict[str, Any] = json.loads(reader.json(shares))
    return found


def read(names: set[str], invert: bool = False) -> _native.Reading | None:
    """The kinds in `names`; with `invert`, all others. None if there is no segment yet."""
    readers = _segment.readers()
    _kinds.refresh(names, invert)
    reading = _native.Reading(readers, names, invert) if readers else None
    if reading and reading.has_lacked_room():
        warn_once(
            "some updates found no room, and were dropped or went to an overflow series; "
            "`shmstat info` says why"
        )
    return reading


def families(reading: _native.Reading | None) -> list[Metric]:
    return [_family(family) for family in reading.families()] if reading else []


def names_of(families: list[Metric]) -> set[str]:
    """Every name that they take on a page."""
    samples = {sample.name for family in families for sample in family.samples}
    return samples | {family.name for family in families}


def _family(family: "Family") -> Metric:
    # The field has the name as a page spells it. The kind has it as it was declared.
    name = family["kind"] if exported_name(family["kind"]) == family["name"] else family["name"]
    unit = family["unit"] if name.endswith("_" + family["unit"]) else ""
    metric = Metric(name, family["help"], family["type"], unit)
    suffix = {"counter": "_total", "info": "_info"}.get(metric.type, "")
    bounds = [_peer.spell(bound) for bound in (*family["bounds"], math.inf)]
    for pairs, value, counts, found in family["series"]:
        labels = dict(pairs)
        exemplars = {at: Exemplar(dict(one[0]), *one[1:]) for at, one in found.items()}
        if metric.type == "histogram":
            for at, count in enumerate(itertools.accumulate(counts)):
                bucket = {**labels, "le": bounds[at]}
                metric.add_sample(name + "_bucket", bucket, float(count), None, exemplars.get(at))
        if counts:
            metric.add_sample(name + "_count", dict(labels), float(sum(counts)))
            metric.add_sample(name + "_sum", labels, value)
        else:
            metric.add_sample(name + suffix, labels, value, None, exemplars.get(0))
    return metric
