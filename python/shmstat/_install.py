"""Taking prometheus_client's place, for libraries that import it themselves."""

from typing import Any

import prometheus_client
from prometheus_client import REGISTRY, core, exposition, metrics, multiprocess
from prometheus_client.openmetrics import exposition as openmetrics

from . import _registries
from ._exposition import generate_latest, generate_openmetrics
from ._flags import Enum, Info
from ._metrics import Counter, Gauge, Histogram, Summary
from ._text import warn_once
from .multiprocess import MultiProcessCollector


def install() -> None:
    """Makes every metric that is created through prometheus_client from now on a shmstat one.

    Call it before importing the libraries that declare metrics. It warns about any that the default
    registry holds already, since those stay as they are.
    """
    replacements: dict[str, Any] = {
        cls.__name__: cls
        for cls in (Counter, Gauge, Histogram, Summary, Info, Enum, MultiProcessCollector)
    }
    replacements["generate_latest"] = generate_latest
    for module in (prometheus_client, core, exposition, metrics, multiprocess):
        for name in replacements.keys() & vars(module).keys():
            original, ours = getattr(module, name), replacements[name]
            if isinstance(original, type) and original is not ours:
                _redirect(original, ours)
            setattr(module, name, ours)
    openmetrics.generate_latest = generate_openmetrics

    for collector in _registries.collectors(REGISTRY) or ():
        if isinstance(collector, metrics.MetricWrapperBase):
            _warn_left_behind(collector._name)


def _redirect(original: Any, ours: Any) -> None:
    """For modules that have imported the class already, and have yet to call it."""

    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        is_child = bool(kwargs.get("_labelvalues"))
        if cls is original and not is_child:
            return ours(*args, **kwargs)
        if not is_child and not issubclass(cls, ours):
            _warn_left_behind(f"class {cls.__qualname__}")
        return object.__new__(cls)

    original.__new__ = staticmethod(new)


def _warn_left_behind(what: str) -> None:
    warn_once(f"{what} was made before shmstat.install(), and does not use the segment")
