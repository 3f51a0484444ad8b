"""What arguments may be. Where prometheus_client refuses one too, the error is the same."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prometheus_client import Metric

from . import _peer
from ._text import clean

_PLAIN_LABEL = re.compile("[a-zA-Z_][a-zA-Z0-9_]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MOST_EXEMPLAR_CHARACTERS = 128


def whole(what: str, value: Any, least: int, most: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if not least <= (number := operator.index(value)) <= most:
        raise ValueError(f"{what} must be from {least} to {most}, not {number}")
    return number


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return value


def full_name(metric_type: str, name: str, namespace: str, subsystem: str, unit: str) -> str:
    """The name of a metric's family."""
    if not name:
        raise ValueError("Metric name should not be empty")
    full = "_".join(part for part in (namespace, subsystem, text("name", name)) if part)
    if metric_type == "counter":
        full = full.removesuffix("_total")
    # This checks the name by the rules in force, and adds the unit.
    full = Metric(full, "", "gauge", unit).name
    if unit and metric_type in ("info", "stateset"):
        raise ValueError(f"Metric name is of a type that cannot have a unit: {full}")
    return full


def label_names(names: Iterable[str], reserved: Sequence[str] = ()) -> tuple[str, ...]:
    names = tuple(names)
    for name in names:
        if not text("a label's name", name):
            raise ValueError("label name cannot be empty")
        if not _PLAIN_LABEL.fullmatch(name) and (
            _SURROGATE.search(name) or not _peer.allows_any_name()
        ):
            raise ValueError(f"Invalid label metric name: {name}")
        if name.startswith("__") or name in reserved:
            raise ValueError(f"Reserved label metric name: {name}")
    if twice := repeated(names):
        raise ValueError(f"Duplicate label names: {twice!r}")
    return names


def repeated(items: Iterable[str]) -> list[str]:
    return sorted(item for item, times in Counter(items).items() if times > 1)


def exemplar(labels: Mapping[str, str]) -> list[tuple[str, str]]:
    """Its labels, as a segment can hold them."""
    size, pairs = 0, []
    for name, value in labels.items():
        # Nearly every name is of this sort, and the full check costs more than the update.
        if not (type(name) is str and name.isascii() and name.isidentifier() and name[0] != "_"):
            label_names([name])
        size += len(name) + len(value)
        pairs.append((clean(name), clean(str(value))))
    if size > _MOST_EXEMPLAR_CHARACTERS:
        raise ValueError(
            f"Exemplar labels have {size} UTF-8 characters, "
            f"exceeding the limit of {_MOST_EXEMPLAR_CHARACTERS}"
        )
    return pairs
