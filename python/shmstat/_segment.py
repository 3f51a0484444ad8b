"""Which segment this process records to.

There are no locks, since a fork or a signal handler could meet one held. Each step is either
atomic under the GIL or harmless to repeat.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from . import _checks, _compat, _native, _places, _settings
from ._compat import Compat
from ._settings import Options
from ._text import clean, warn_once


@dataclass(frozen=True)
class Home:
    # None if not even a private one can be made.
    segment: _native.Segment | None
    options: Options
    name: str | None = None
    # Of the segment's file: the name's own or a stand-in. None for a private one.
    path: str | None = None
    # How things stood when the name's own file could not be opened.
    seen: object = None
    # By a call, so that the environment has no say.
    chosen: bool = False


# The one in use. A list, so that of two threads that race to be first, one wins.
_homes: list[Home] = []
_watch: _native.Watch | None = None
_role: str | None = None
_has_chosen_role = False

# Called after a move, with the new segment and whether to bring this process's values along.
followers: list[Callable[[_native.Segment | None, bool], None]] = []
# Called before a move that starts from zero.
slates: list[Callable[[], None]] = []


def open(
    name: str | os.PathLike[str],
    *,
    mode: int | None = None,
    owner: int | str | None = None,
    group: int | str | None = None,
    max_size: int | str | None = None,
    private_texts: bool | None = None,
    compat: Compat | None = None,
) -> None:
    """Records to this segment from now on, and creates it if need be.

    A name is a file under /dev/shm; anything with a slash is a path. It sets SHMSTAT_SEGMENT, so
    that spawned children join in. `compat` is as for `install`. The other keywords apply only to a
    segment that this creates. With `private_texts`, only its owner and root can read activities and
    the values of attributes, and a segment that was created without it is refused.

    The first call brings along what this process has recorded so far. A later call with another
    name does not, so that each test can start from zero.
    """
    name = _settings.absolute(name)
    options = _settings.options(mode, owner, group, max_size, private_texts)
    if compat is not None:
        _compat.choose(compat)
    home = _find(Home(None, options, name, chosen=True), tolerant=False)
    os.environ["SHMSTAT_SEGMENT"] = name
    if _homes and _homes[0].chosen and _homes[0].name not in (None, name):
        _start_afresh(home)
    else:
        _move(home, carry=True)


@contextlib.contextmanager
def visiting(name: str | None) -> Iterator[None]:
    """Records to another segment, and then to this one again, as it was left.

    A named one starts from zero. A private one starts from what this process has recorded.
    """
    current()
    before = _homes[0]
    home = _find(Home(None, Options(), name, chosen=True), tolerant=False)
    if name:
        _start_afresh(home)
    else:
        _move(home, carry=True)
    try:
        yield
    finally:
        _move(before, carry=False)


def stay_private() -> None:
    """Records to a private segment, whatever the environment names."""
    _move(_find(Home(None, Options(), chosen=True)), carry=True)


def set_role(role: str) -> None:
    """Sets the role, such as "worker", of this thread and of later threads, tasks and forks."""
    global _role, _has_chosen_role
    role = clean(_checks.text("role", role))
    problem = _show_role(role)
    _role, _has_chosen_role = role, True
    if problem:
        warn_once(str(problem))


def default_role(role: str) -> None:
    global _role
    if not _has_chosen_role and _role != role:
        _role = role
        _show_role(role)


def mark_orderly_exit() -> None:
    """Marks this process's coming exit as orderly: before `os._exit` or `exec`, say."""
    if segment := if_open():
        segment.mark_orderly_exit()


def if_open() -> _native.Segment | None:
    return _homes[0].segment if _homes else None


def current() -> _native.Segment | None:
    if not _homes:
        _homes.append(_find(Home(None, _settings.options(), _settings.segment_name())))
        del _homes[1:]
    return _homes[0].segment


def name() -> str | None:
    home = _homes[0] if _homes else None
    return home.name if home and (home.name or home.chosen) else _settings.segment_name()


def follow() -> _native.Segment | None:
    """The segment; but first, if its name has come to mean another file or none, moves there."""
    segment, home, wanted = current(), _homes[0], name()
    is_there = segment and not segment.is_unlinked()
    if not wanted or (is_there and home.path == _places.path_of(wanted)):
        return segment
    if is_there and home.seen == _places.look_at(wanted):
        return segment
    found = _find(replace(home, name=wanted))
    if home.seen and home.path and found.seen is None:
        # Nobody will record to the stand-in again. Those that still do notice that it has gone.
        with contextlib.suppress(OSError):
            if home.path != found.path:
                os.unlink(home.path)
    _move(found, carry=True)
    return current()


def follow_and_watch() -> int:
    """Returns the epoch, which ends once there is a reason to follow again."""
    global _watch
    # Read first, so that a watch which ends meanwhile is not missed.
    epoch = _native.epoch()
    follow()
    home = _homes[0]
    if home.name and (not _watch or _watch.has_ended()):
        _watch = _native.Watch(list({_places.path_of(home.name), home.path or ""}))
        # In case the file went just before the watch began.
        follow()
    return epoch


def readers() -> list[_native.Reader]:
    """Of all that a page is to add up. A process that only reads creates and writes nothing."""
    segment = follow() if _homes else None
    own = {_homes[0].path or "": segment.reader()} if segment else {}
    return _places.readers(wanted, own) if (wanted := name()) else list(own.values())


def warn_if_private() -> None:
    if _homes and not _homes[0].name and not _homes[0].chosen:
        warn_once(
            "these metrics are of this process and its forks, and other workers are not included; "
            "set SHMSTAT_SEGMENT or call shmstat.open(name)"
        )


def _find(home: Home, tolerant: bool = True) -> Home:
    """The first to be had of: the name's own file, a stand-in, where it is, a private segment."""
    if home.name is not None:
        path, is_first = _places.path_of(home.name), home.path is None
        seen = _places.look_at(home.name)
        try:
            segment = _places.open_named(home.name, home.options, is_first)
            return replace(home, segment=segment, path=path, seen=None)
        except OSError as error:
            is_other_file = os.access(path, os.W_OK) and not isinstance(error, PermissionError)
            if is_other_file and not tolerant:
                raise
            problem, home = str(error), replace(home, seen=seen)
        if found := _places.open_stand_in(home.name or "", home.options, is_first):
            warn_once(f"{problem}; this user's workers share {found[1]} instead")
            return replace(home, segment=found[0], path=found[1])
        warn_once(f"{problem}; for now, only this process and its forks share their metrics")
    try:
        return replace(home, segment=home.segment or home.options.open(None))
    except OSError as error:
        warn_once(f"{error}; nothing is recorded")
        return home


def _start_afresh(home: Home) -> None:
    for clean_slate in slates:
        clean_slate()
    _move(home, carry=False)


def _move(home: Home, carry: bool) -> None:
    before, _homes[:] = _homes[0].segment if _homes else None, [home]
    if home.segment is before:
        return
    _stop_watching()
    if _role:
        _show_role(_role)
    for follower in followers:
        follower(home.segment, carry)


def _show_role(role: str) -> OSError | None:
    try:
        if segment := current():
            segment.set_role(role)
    except OSError as error:
        return error
    return None


def _stop_watching() -> None:
    global _watch
    _watch = None
    _native.begin_epoch()


def _before_fork() -> None:
    # With no name, children can share only a segment that exists before they do. With one, this is
    # the first that a preloading master hears of a folder that its start-up hook has wiped.
    if _homes or not name():
        follow()
    # Python warns of a fork from a process that has threads.
    if _watch:
        _stop_watching()


def _after_fork() -> None:
    # Attaching opens the file again, which the child may not be allowed once it is no longer root.
    if _homes and _homes[0].path and os.geteuid() == 0 and (segment := current()):
        segment.attach()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
