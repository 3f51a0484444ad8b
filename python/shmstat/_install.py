"""Taking prometheus_client's place, for libraries that import it themselves."""

from types import ModuleType
from typing import Any

import prometheus_client
from prometheus_client import REGISTRY, core, exposition, metrics, multiprocess
from prometheus_client.openmetrics import exposition as openmetrics

from . import _children, _compat, _peer, _segment
from ._children import MetricBase
from ._compat import Compat
from ._exposition import generate_latest, generate_openmetrics
from ._flags import Enum, Info
from ._gauge import Gauge
from ._hooks.imports import when_imported
from ._metrics import Counter, Histogram, Summary
from ._text import warn_once
from .multiprocess import MultiProcessCollector, mark_process_dead

_FLASK_EXPORTER = "prometheus_flask_exporter.multiprocess"


def install(*, compat: Compat | None = None) -> None:
    """Makes every metric that is created through prometheus_client from now on a shmstat one.

    Call it before importing the libraries that declare metrics. It warns about any that the default
    registry holds already, since those stay as they are.

    With compat="strict", metrics behave as prometheus_client's do wherever a program can depend on
    that. It sets SHMSTAT_COMPAT, which has the same effect, for spawned children.
    """
    if compat is not None:
        _compat.choose(compat)
    if any(metric._strict != _compat.is_strict() for metric in _children.roots()):
        warn_once("the metrics that were declared before compat was changed stay as they are")
    ours: list[Any] = [Counter, Gauge, Histogram, Summary, Info, Enum, MultiProcessCollector]
    replacements = {one.__name__: one for one in (*ours, generate_latest, mark_process_dead)}
    for module in (prometheus_client, core, exposition, metrics, multiprocess):
        for name in replacements.keys() & vars(module).keys():
            original, replacement = getattr(module, name), replacements[name]
            if isinstance(original, type) and original is not replacement:
                _redirect(original, replacement)
            setattr(module, name, replacement)
    openmetrics.generate_latest = generate_openmetrics
    # Fixtures find the metrics in a registry by this class.
    wrapper: Any = metrics.MetricWrapperBase
    wrapper.register(MetricBase)

    when_imported(_FLASK_EXPORTER, _accept_segment)

    for collector, names in _peer.held_by(REGISTRY).items():
        if isinstance(collector, wrapper) and not isinstance(collector, MetricBase):
            _warn_left_behind(min(names, key=len))


def _accept_segment(exporter: ModuleType) -> None:
    """Its classes for several workers insist on PROMETHEUS_MULTIPROC_DIR. To set that would change
    what other libraries do, and what start-up hooks wipe.
    """
    if check := getattr(exporter, "_check_multiproc_env_var", None):
        vars(exporter)["_check_multiproc_env_var"] = lambda: _segment.name() or check()
    # It may have taken prometheus_client's already, and older versions of that need the folder too.
    vars(exporter)["pc_mark_process_dead"] = mark_process_dead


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
