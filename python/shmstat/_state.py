"""Activities, waits, progress, states and attributes.

A plain thread shows them in its own slot. An asyncio task or a greenlet takes a slot for as long as
it has any open, so that overlapping requests each have a row. A wait goes to the slot of the task
that its context came from, so that work handed to a child task or a thread counts for its request.
"""

from threading import get_ident
from typing import NamedTuple

from . import _checks, _current, _native, _segment
from ._blocks import Block, F
from ._current import tracker
from ._native import Guard, Segment, TaskSlot
from ._text import clean


def _owner(task: object) -> int:
    return get_ident() if task is None else id(task)


class _Open(NamedTuple):
    owner: int
    guard: Guard
    slot: TaskSlot | None


class _State(Block):
    """One object may be in use by many threads and tasks at once."""

    _joins_parent = False
    _open: list[_Open]

    def _guard(self, segment: Segment, slot: TaskSlot | None) -> Guard:
        raise NotImplementedError

    def _begin(self) -> None:
        if segment := _segment.current():
            task = _current.task()
            slot = tracker.take_slot(segment, task, self._joins_parent)
            self._open.append(_Open(_owner(task), self._guard(segment, slot), slot))

    def __exit__(self, *_: object) -> None:
        blocks = self._open.copy()
        if len(blocks) > 1:
            owner = _owner(_current.task())
            # A generator or a coroutine can be finished by another than began it.
            blocks = [block for block in blocks if block.owner == owner] or blocks[:1]
        if blocks:
            self._open.remove(blocks[-1])
            blocks[-1].guard.end()


class activity(_State):
    """Shows what this thread or task is doing, as a context manager or a decorator.

    with shmstat.activity("GET /cart"):
        ...
    """

    def __init__(self, text: str) -> None:
        self._open, self._text = [], clean(_checks.text("text", text))

    def __enter__(self) -> None:
        self._begin()

    def _for_one_call(self) -> "activity":
        return activity(self._text)

    def _guard(self, segment: Segment, slot: TaskSlot | None) -> Guard:
        return Guard.activity(segment, slot, self._text)


class wait(_State):
    """Shows what this thread or task is waiting for, as a context manager or a decorator.

    The name is `class:event`, such as "db:query". Use a fixed set of names: none is ever freed.
    `help` is a sentence that says what is waited for, which `shmstat waits` shows.
    """

    _joins_parent = True

    def __init__(self, name: str, *, help: str = "") -> None:
        self._open, self._name = [], clean(_checks.text("name", name))
        self._help = help if help == "" else clean(_checks.text("help", help))

    def __enter__(self) -> None:
        self._begin()

    def __call__(self, function: F) -> F:
        # So that a bad name fails the import, and not a request.
        if segment := _segment.current():
            segment.declare_wait(self._name, self._help)
        return super().__call__(function)

    def _for_one_call(self) -> "wait":
        return wait(self._name, help=self._help)

    def _guard(self, segment: Segment, slot: TaskSlot | None) -> Guard:
        if self._help:
            segment.declare_wait(self._name, self._help)
        return Guard.wait(segment, slot, self._name)


class progress(_State):
    """Shows how far a long job has come, as a context manager or a decorator.

    A `total` of 0 means unknown. Any thread or task may advance the job.

    with shmstat.progress("export", len(rows)) as job:
        for row in rows:
            job.advance()
    """

    def __init__(self, name: str, total: int = 0) -> None:
        self._open, self._name = [], clean(_checks.text("name", name))
        self._first_total = self._total = _units(total)
        self._phase, self._done = "", 0

    def __enter__(self) -> "progress":
        self._phase, self._done, self._total = "", 0, self._first_total
        self._begin()
        return self

    def advance(self, units: int = 1) -> None:
        """Adds to the units of work done."""
        units = _units(units)
        self._done += units
        self._publish()

    def set_done(self, done: int) -> None:
        """Sets the units of work done."""
        self._done = _units(done)
        self._publish()

    def set(self, phase: str, done: int, total: int) -> None:
        """Sets the phase and both numbers."""
        phase = clean(_checks.text("phase", phase))
        self._phase, self._done, self._total = phase, _units(done), _units(total)
        self._publish()

    def _guard(self, segment: Segment, slot: TaskSlot | None) -> Guard:
        return Guard.progress(segment, slot, self._name, self._total)

    def _publish(self) -> None:
        for block in self._open[-1:]:
            block.guard.set_progress(self._phase, self._done, self._total)


def set_state(name: str, *, idle: bool = False) -> None:
    """Puts this thread or task in a state, such as "active", until it sets another.

    With `idle`, the state is one in which there is no work. Use a fixed set of names: none is ever
    freed.
    """
    name = clean(_checks.text("name", name))
    if segment := _segment.current():
        _native.set_state(segment, tracker.open_slot(), name, bool(idle))


def set_attribute(name: str, value: object) -> None:
    """Shows a fact about this thread or task, such as its "client". None removes it."""
    name, text = clean(_checks.text("name", name)), None if value is None else clean(str(value))
    if segment := _segment.current():
        _native.set_attribute(segment, tracker.open_slot(), name, text)


def set_route(pattern: str) -> None:
    """Gives the current request, task or activity its route, such as "/users/{id}".

    Profiles and the request metrics are grouped by it. Use a fixed set: none is ever freed.
    """
    tracker.set_route(_segment.current(), _checks.text("pattern", pattern))


def _units(count: int) -> int:
    if not hasattr(count, "__int__"):
        raise TypeError(f"units of work must be a number, not {type(count).__name__}")
    if not 0 <= count < 2**63:
        raise ValueError(f"units of work must be from 0 to 2**63 - 1, not {count}")
    return int(count)
