"""Celery's tasks."""

import sys
from functools import cache, partial
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client import REGISTRY

from .. import _deaths, _stepping
from .._exponential import EXPONENTIAL
from .._metrics import Counter, Histogram
from .._native import Work
from .._requests import Metrics, Wanted

_WANTED = {
    "tasks_total": Wanted(partial(Counter, labelnames=("task", "state")), "counter", "Tasks run."),
    "task_seconds": Wanted(
        partial(Histogram, labelnames=("task",), unit="seconds", buckets=EXPONENTIAL),
        "histogram",
        "Time spent running tasks.",
        is_exponential=True,
    ),
}

# Not on the request itself, which tasks copy and serialise.
_begun: WeakKeyDictionary[Any, tuple[Work, float]] = WeakKeyDictionary()


@cache
def _metrics() -> Metrics:
    """Not before the first task, since many programs only send them."""
    return Metrics(REGISTRY, "", "celery", _WANTED)


def _begin(task: Any, **_: object) -> None:
    start = perf_counter()
    _metrics().keep_up(start)
    work = _stepping.begin(task.name)
    work.set_route(task.name)
    _begun[task.request] = work, start


def _end(task: Any, state: str | None, **_: object) -> None:
    if begun := _begun.pop(task.request, None):
        (work, start), metrics = begun, _metrics().by_name
        # That is how a worker takes the signal for its hard time limit.
        if isinstance(error := sys.exc_info()[1], SystemExit):
            _deaths.explain_timeout(error)
        work.end()
        if tasks := metrics.get("tasks_total"):
            tasks.labels(task.name, state or "FAILURE").inc()
        if seconds := metrics.get("task_seconds"):
            seconds.labels(task.name).observe(perf_counter() - start)


def hook(signals: Any) -> None:
    # The end first, so that no task can begin without it.
    signals.task_postrun.connect(_end)
    signals.task_prerun.connect(_begin)
