"""The files that a segment's name may lead to.

A process that cannot write the file of that name records to a stand-in, which it shares with its
user's other processes. That lies beside the file, or else in /dev/shm. A page adds them all up.
"""

import contextlib
import glob
import hashlib
import os
from dataclasses import replace

from . import _compat, _native
from ._settings import FILE_NAME, Options, folder_of
from ._text import warn_once


def path_of(name: str) -> str:
    return os.path.join(folder_of(name), os.path.basename(name))


def look_at(name: str) -> object:
    """What must change before opening the segment can go another way."""
    seen: list[object] = [os.geteuid()]
    for path in (folder_of(name), path_of(name)):
        with contextlib.suppress(OSError):
            found = os.stat(path)
            seen.append((found.st_ino, found.st_uid, found.st_gid, found.st_mode))
    return seen


def open_named(name: str, options: Options, is_first: bool) -> _native.Segment:
    folder = folder_of(name)
    # Only at first, since later it is being wiped. Without the switch, the program may go on to
    # make the folder itself, and fail if it is there.
    if is_first and _compat.is_strict():
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"{folder} does not exist")
    segment = options.open(name)
    if _native.is_needlessly_on_disk(folder):
        warn_once(
            f"{folder} is on a disk, where writeback can stall the workers; "
            "keep the segment on a memory file system, such as /dev/shm or /run"
        )
    return segment


def open_stand_in(
    name: str, options: Options, is_first: bool
) -> tuple[_native.Segment, str] | None:
    """With its path. Only a process that has shared nothing yet makes one away from the folder,
    so that deleting the folder for good leaves nothing behind.
    """
    beside, away = _stand_ins(name)
    tries = [(beside, options)]
    if is_first or os.path.exists(away):
        tries.append((away, replace(options, owner=None, group=None)))
    for path, how in tries:
        with contextlib.suppress(OSError):
            return how.open(path), path
    return None


def readers(name: str, opened: dict[str, _native.Reader]) -> list[_native.Reader]:
    """Those that are open already, by path, and one for each other file of the name's.

    It is an error if there are files and none can be read.
    """
    path = path_of(name)
    paths = [] if os.access(path, os.W_OK, effective_ids=True) else list(_stand_ins(name))
    if os.path.basename(path) == FILE_NAME:
        # Whoever may write this folder has always been able to add to its page.
        paths += sorted(glob.glob(_beside(glob.escape(path), "*")))
    found, problem = dict(opened), None
    for one in filter(lambda one: one not in found, [*paths, path]):
        try:
            found[one] = _native.Reader(one)
        except OSError as error:
            problem = error if os.path.lexists(one) else problem
    if problem and not found:
        raise problem
    return list(found.values())


def _stand_ins(name: str) -> tuple[str, str]:
    path, user = path_of(name), str(os.geteuid())
    digest = hashlib.blake2s(os.fsencode(path), digest_size=8).hexdigest()
    return _beside(path, user), _beside(f"{_native.SEGMENT_DIRECTORY}/shmstat-{digest}", user)


def _beside(path: str, user: str) -> str:
    stem, extension = os.path.splitext(path)
    return f"{stem}.uid{user}{extension}"
