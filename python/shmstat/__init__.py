"""prometheus_client's API for multi-process servers, in shared memory that survives kill -9.

    from shmstat import Counter, make_wsgi_app

    REQUESTS = Counter("requests_total", "Requests answered.", ["route"])
    REQUESTS.labels("/cart").inc()

Set SHMSTAT_SEGMENT or PROMETHEUS_MULTIPROC_DIR, or call `open`, and any worker serves the totals
of all. `activity`, `wait`, `progress` and the middleware show what each worker is doing.
"""

# _peer, _checks, _text           prometheus_client's versions; arguments; text and warnings
# _compat, _settings              what the environment says
# _places, _segment               which segment this process records to
# _kinds, _workers                each metric's place in it; each worker's label
# _base, _children, _shortcuts    what all metrics share; _private imitates private attributes
# _metrics, _gauge, _flags        the metric classes; _blocks has their timers
# _exponential                    a histogram's choice of exponential buckets
# _collect, multiprocess          from the segment to samples
# _registries, _exposition        from a registry to a page; _guests are metrics that give way
# _current, _stepping             the request or task in hand; when its coroutines run
# _stacks, _stuck, _deaths        stacks as text; those of slow requests; why processes end
# _state                          activities, waits, progress, states and attributes
# _requests, _wsgi, _asgi         the middleware; _routes names a request's route
# _hooks, _instrument             hooks into other libraries; applying them all
# _install, _isolation            taking prometheus_client's place; undoing what a test records
# _platform, _fallback            where shmstat runs; what the package is anywhere else
# otel                            OpenTelemetry's metrics API; only its users import it

from typing import TYPE_CHECKING

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    GC_COLLECTOR,
    PLATFORM_COLLECTOR,
    PROCESS_COLLECTOR,
    REGISTRY,
    CollectorRegistry,
    GCCollector,
    Metric,
    PlatformCollector,
    ProcessCollector,
    delete_from_gateway,
    disable_created_metrics,
    enable_created_metrics,
    instance_ip_grouping_key,
    push_to_gateway,
    pushadd_to_gateway,
    write_to_textfile,
)

from ._exponential import EXPONENTIAL
from ._peer import CONTENT_TYPE_PLAIN_0_0_4, CONTENT_TYPE_PLAIN_1_0_0
from ._platform import IS_SUPPORTED

if TYPE_CHECKING or IS_SUPPORTED:
    from . import _deaths as _deaths
    from . import _hooks, _segment, multiprocess
    from ._asgi import ASGIMiddleware
    from ._collect import snapshot
    from ._exposition import (
        MetricsHandler,
        generate_latest,
        make_asgi_app,
        make_wsgi_app,
        start_http_server,
        start_wsgi_server,
    )
    from ._flags import Enum, Info
    from ._gauge import Gauge
    from ._install import install
    from ._instrument import instrument
    from ._metrics import Counter, Histogram, Summary
    from ._native import __version__ as __version__
    from ._segment import mark_orderly_exit, set_role
    from ._segment import open as open
    from ._state import activity, progress, set_attribute, set_route, set_state, wait
    from ._wsgi import WSGIMiddleware

    _hooks.hook_deaths()
    _segment.followers.append(lambda _segment, _carry: _hooks.hook_deaths())
else:
    from ._fallback import *  # noqa: F403

# Without `open`, so that `import *` does not hide the built-in.
__all__ = [
    "CONTENT_TYPE_LATEST",
    "CONTENT_TYPE_PLAIN_0_0_4",
    "CONTENT_TYPE_PLAIN_1_0_0",
    "EXPONENTIAL",
    "GC_COLLECTOR",
    "PLATFORM_COLLECTOR",
    "PROCESS_COLLECTOR",
    "REGISTRY",
    "ASGIMiddleware",
    "CollectorRegistry",
    "Counter",
    "Enum",
    "GCCollector",
    "Gauge",
    "Histogram",
    "Info",
    "Metric",
    "MetricsHandler",
    "PlatformCollector",
    "ProcessCollector",
    "Summary",
    "WSGIMiddleware",
    "activity",
    "delete_from_gateway",
    "disable_created_metrics",
    "enable_created_metrics",
    "generate_latest",
    "install",
    "instance_ip_grouping_key",
    "instrument",
    "make_asgi_app",
    "make_wsgi_app",
    "mark_orderly_exit",
    "multiprocess",
    "progress",
    "push_to_gateway",
    "pushadd_to_gateway",
    "set_attribute",
    "set_role",
    "set_route",
    "set_state",
    "snapshot",
    "start_http_server",
    "start_wsgi_server",
    "wait",
    "write_to_textfile",
]
