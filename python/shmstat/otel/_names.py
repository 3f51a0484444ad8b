"""OpenTelemetry's names, units and attributes, by its rules for Prometheus."""

import base64
import json
import re
from collections.abc import Mapping, Sequence

from .._kinds import Labels
from .._text import clean

_UNITS = {
    "d": "days",
    "h": "hours",
    "min": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
    "By": "bytes",
    "kBy": "kilobytes",
    "KBy": "kilobytes",
    "MBy": "megabytes",
    "GBy": "gigabytes",
    "TBy": "terabytes",
    "KiBy": "kibibytes",
    "MiBy": "mebibytes",
    "GiBy": "gibibytes",
    "TiBy": "tibibytes",
    "m": "meters",
    "V": "volts",
    "A": "amperes",
    "J": "joules",
    "W": "watts",
    "g": "grams",
    "Cel": "celsius",
    "Hz": "hertz",
    "%": "percent",
    "1": "",
}
_PER_UNITS = {
    "s": "second",
    "m": "minute",
    "min": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
    "mo": "month",
    "y": "year",
}
_ANNOTATION = re.compile(r"\{.*?\}")
_WORD = re.compile("[a-zA-Z0-9]+")


def exported_name(name: str, unit: str, is_counter: bool, is_gauge: bool) -> str:
    """The name of an instrument's family. A counter's samples add `_total` to it."""
    words = _WORD.findall(name)
    if is_counter and words[1:][-1:] == ["total"]:
        words.pop()
    top, _, bottom = (part.strip() for part in _ANNOTATION.sub("", unit).partition("/"))
    suffix = _WORD.findall("ratio" if is_gauge and unit == "1" else _UNITS.get(top, top))
    if per := _WORD.findall(_PER_UNITS.get(bottom, bottom)):
        suffix += ["per", *per]
    if suffix and words[-len(suffix) :] != suffix:
        words += suffix
    return "_".join(words)


def labels(attributes: Mapping[str, object]) -> Labels:
    """Name, value, name, value, in order of name. An attribute that is None is not set."""
    given = [(name, value) for name, value in attributes.items() if value is not None]
    pairs = {clean(_spell(name)): clean(_spell(value)) for name, value in given}
    return tuple([text for pair in sorted(pairs.items()) for text in pair if pair[0]])


def _spell(value: object) -> str:
    plain = value if isinstance(value, str | int | float | list | tuple) else _plain(value)
    if isinstance(plain, str):
        return str.__str__(plain)
    # With zero, since -0.0 is equal to 0.0 and must name the same series.
    plain = plain + 0.0 if isinstance(plain, float) else plain
    return json.dumps(
        plain, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=_plain
    )


def _plain(value: object) -> object:
    """As something that JSON has."""
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) else str(value)
