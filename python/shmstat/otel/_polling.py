"""Calling the callbacks of observable instruments, in every process, from a thread.

Only a process itself can run its callbacks, and a reader cannot ask it to. The thread is stopped
before a fork, so that the child inherits no callback in mid-call, and knows what has been counted.
"""

import _thread
import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from opentelemetry.metrics import CallbackOptions, CallbackT, Observation

from .. import _kinds, _native, _segment
from .._kinds import Labels
from . import _names
from ._streams import OBSERVABLE_COUNTER, OBSERVABLE_GAUGE, Stream, complain

# The longest that a fork or an exit waits for callbacks.
_PATIENCE_SECONDS = 1


class Observed:
    """A stream's callbacks, and what they last gave in this process."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._callbacks: dict[str, list[CallbackT]] = {}
        self._last: dict[Labels, float] = {}
        self._turn, self._is_inherited = threading.Lock(), False
        stream.kind.refresh_with((), self)

    def add(self, scope: str, callbacks: Iterable[CallbackT]) -> None:
        """As in OpenTelemetry's SDK, a scope that creates an instrument again changes nothing."""
        if scope not in self._callbacks:
            callbacks = list(callbacks)
            for callback in callbacks:
                if isinstance(callback, Generator):
                    next(callback)
            self._callbacks[scope] = callbacks

    def after_fork(self) -> None:
        self._turn, self._is_inherited = threading.Lock(), True
        # A counter's last values stay, since the parent has counted them.
        if self._stream.sort is not OBSERVABLE_COUNTER:
            self._last = {}

    def _refresh(self, patience: float = 0) -> None:
        turn = self._turn
        if not turn.acquire(timeout=patience):
            return
        try:
            values, is_whole = self._ask()
            if self._stream.sort is OBSERVABLE_COUNTER:
                self._count(values)
                if is_whole and self._is_inherited:
                    # What the child no longer reports will start from zero if it comes back.
                    self._last = {one: self._last[one] for one in self._last.keys() & values.keys()}
                    self._is_inherited = False
            else:
                self._set(values, is_whole)
        except Exception as error:
            complain(self._stream.name, "could not be recorded", error)
        finally:
            turn.release()

    def _ask(self) -> tuple[dict[Labels, float], bool]:
        stream, values, is_whole = self._stream, {}, True
        for callback in [one for some in self._callbacks.copy().values() for one in some]:
            call: Any = callback.send if isinstance(callback, Generator) else callback
            try:
                observations: Iterable[Observation] = call(CallbackOptions())
                for one in observations:
                    values[_names.labels(one.attributes or {})] = float(one.value + 0)
            except Exception as error:
                is_whole = False
                complain(stream.name, "has a callback that failed", error)
        return values, is_whole

    def _count(self, totals: dict[Labels, float]) -> None:
        """Adds what each has grown by, so that the sum outlives this process."""
        stream, limit = self._stream, self._stream.kind.description.series_limit
        for labels, total in totals.items():
            if not 0 <= total <= _native.LARGEST_AMOUNT:
                complain(stream.name, "ignores totals that are negative, NaN or too large")
            elif labels not in self._last and len(self._last) >= limit:
                complain(stream.name, f"ignores all but its first {limit} sets of attributes")
            else:
                last, self._last[labels] = self._last.get(labels, 0.0), total
                # One that has fallen has started again, as a child's CPU time does.
                stream.labelled(labels)._add(total - last if total >= last else total)

    def _set(self, values: dict[Labels, float], is_whole: bool) -> None:
        stream = self._stream
        for labels, value in values.items():
            stream.labelled(labels)._set(value)
        if not is_whole:
            return
        gone, self._last = list(self._last.keys() - values.keys()), values
        if stream.sort is OBSERVABLE_GAUGE:
            # One process cannot take back its own sample. The others soon give theirs again.
            for labels in gone:
                stream.kind.native.remove(labels)
        elif gone:
            stream.kind.withdraw(gone)


class _Run(NamedTuple):
    """What a thread and its owner tell each other, by releasing one."""

    stop: _thread.LockType
    done: _thread.LockType


def _held_lock() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


class Poller:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._is_closed = seconds, False
        self._observed: dict[Stream, Observed] = {}
        # A dictionary, so that of two threads that start one, one wins.
        self._running: dict[None, _Run] = {}
        _pollers[id(self)] = self

    def add(self, stream: Stream, scope: str, callbacks: Iterable[CallbackT]) -> None:
        observed = stream.kind.refreshers.get(())
        observed = observed if isinstance(observed, Observed) else Observed(stream)
        self._observed.setdefault(stream, observed).add(scope, callbacks)
        self.start(at_once=False)

    def poll(self) -> None:
        for observed in self._observed.copy().values():
            observed._refresh(_PATIENCE_SECONDS)

    def start(self, at_once: bool) -> None:
        if self._observed and not self._is_closed and not self._running:
            run = _Run(_held_lock(), _held_lock())
            if self._running.setdefault(None, run) is run:
                try:
                    # A `threading.Thread` fails as it ends if gevent has patched that meanwhile.
                    _thread.start_new_thread(self._run, (run, at_once))
                except RuntimeError as error:
                    self._running.clear()
                    complain("callbacks", "have no thread to run in", error)

    def stop(self) -> None:
        """The thread polls once more first."""
        if run := self._running.pop(None, None):
            run.stop.release()
            # gevent's hub cannot wait.
            with contextlib.suppress(Exception):
                run.done.acquire(timeout=_PATIENCE_SECONDS)

    def close(self) -> None:
        self._is_closed = True
        self.stop()
        self._observed.clear()

    def after_fork(self) -> None:
        self._running.clear()
        for observed in self._observed.values():
            observed.after_fork()
        # At once, to see a counter that has started again before it passes the parent's.
        self.start(at_once=True)

    def _run(self, run: _Run, at_once: bool) -> None:
        is_last = not at_once and run.stop.acquire(timeout=self._seconds)
        while True:
            try:
                _segment.follow()
            except Exception as error:
                complain("callbacks", "may be recorded to an old segment", error)
            self.poll()
            if is_last:
                break
            is_last = run.stop.acquire(timeout=self._seconds)
        run.done.release()


_pollers: weakref.WeakValueDictionary[int, Poller] = weakref.WeakValueDictionary()
_pid = os.getpid()


def notice_fork() -> None:
    """Instruments call this too, since uWSGI forks without telling Python."""
    global _pid
    before, _pid = _pid, os.getpid()
    if before != _pid:
        for poller in _kinds.values(_pollers):
            poller.after_fork()


def _stop_all() -> None:
    for poller in _kinds.values(_pollers):
        poller.stop()


def _start_all() -> None:
    for poller in _kinds.values(_pollers):
        poller.start(at_once=False)


os.register_at_fork(before=_stop_all, after_in_parent=_start_all, after_in_child=notice_fork)
atexit.register(_stop_all)
