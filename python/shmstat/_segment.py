"""Which segment this process records to.

There are no locks, since a fork or a signal handler could meet one held. Each step is either
atomic under the GIL or harmless to repeat.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from . import _native, _settings
from ._settings import Options
from ._text import warn_once


@dataclass(frozen=True)
class Home:
    segment: _native.Segment
    name: str | None = None
    options: Options = field(default_factory=Options)
    # By `open`, and not by the environment.
    chosen: bool = False


# The one in use. A list, so that of two threads that race to be first, one wins.
_homes: list[Home] = []
_role: str | None = None

# Called after a move, with the new segment and whether to bring this process's values along.
followers: list[Callable[[_native.Segment, bool], None]] = []


def open(
    name: str | os.PathLike[str],
    *,
    mode: int | None = None,
    owner: int | str | None = None,
    group: int | str | None = None,
    max_size: int | str | None = None,
) -> None:
    """Records to this segment from now on, and creates it if need be.

    A name is a file under /dev/shm; anything with a slash is a path. The keywords apply only to a
    segment that this creates. It sets SHMSTAT_SEGMENT, so that spawned children join in.

    The first call brings along what this process has recorded so far. A later call with another
    name does not, so that each test can start from zero.
    """
    name, options = _settings.absolute(name), Options(mode, owner, group, max_size)
    home = Home(_open(name, options), name, options, chosen=True)
    os.environ["SHMSTAT_SEGMENT"] = name
    _move(home, carry=bool(_homes) and not _homes[0].chosen)


def set_role(role: str) -> None:
    """Sets the role, such as "worker", of this thread and of later threads, tasks and forks."""
    global _role
    current().set_role(role)
    _role = role


def mark_orderly_exit() -> None:
    """Marks this process's coming exit as orderly: before `os._exit` or `exec`, say."""
    if _homes:
        current().mark_orderly_exit()


def default_role(role: str) -> None:
    if _role is None:
        set_role(role)


def current() -> _native.Segment:
    if not _homes:
        _homes.append(_first_home())
        del _homes[1:]
    return _homes[0].segment


def exists() -> bool:
    """Whether there is a segment, or a name for one."""
    return bool(_homes or _settings.segment_name())


def follow() -> _native.Segment:
    """The segment; but first, if its name has come to mean another file or none, moves there."""
    segment, home = current(), _homes[0]
    name = home.name or _settings.segment_name()
    if name and (home.name is None or segment.is_unlinked()):
        try:
            _move(replace(home, segment=_open(name, home.options), name=name), carry=True)
        except OSError as error:
            warn_once(f"{error}; for now, only this process and its forks share their metrics")
    return current()


def warn_if_private() -> None:
    if _homes and _homes[0].name is None:
        warn_once(
            "these metrics are of this process and its forks, and other workers are not included; "
            "set SHMSTAT_SEGMENT or call shmstat.open(name)"
        )


def _first_home() -> Home:
    name, options = _settings.segment_name(), Options()
    if name and not os.path.isdir(folder := _settings.folder_of(name)):
        # A start-up hook may yet make it, after the application has been preloaded.
        warn_once(f"{folder} does not exist; until it does, only forks share their metrics")
        name = None
    return Home(_open(name, options), name)


def _open(name: str | None, options: Options) -> _native.Segment:
    segment = options.open(name)
    if name and not _native.is_in_memory(folder := _settings.folder_of(name)):
        warn_once(
            f"{folder} is on a disk, where writeback can stall the workers; "
            "keep the segment on a memory file system, such as /dev/shm or /run"
        )
    return segment


def _move(home: Home, carry: bool) -> None:
    _homes[:] = [home]
    if _role:
        home.segment.set_role(_role)
    for follower in followers:
        follower(home.segment, carry)


def _before_fork() -> None:
    # With no name, children can share only a segment that exists before they do. With one, this is
    # the first that a preloading master hears of a folder that its start-up hook has wiped.
    if _homes or not _settings.segment_name():
        follow()


def _after_fork() -> None:
    # Attaching opens the file again, which the child may not be allowed once it is no longer root.
    if _homes and _homes[0].name and os.geteuid() == 0:
        current().attach()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
