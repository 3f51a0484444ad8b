"""What the environment says about the segment."""

import grp
import os
import pwd
import re
from dataclasses import dataclass

from . import _checks, _native

# It ends in .db so that `rm $PROMETHEUS_MULTIPROC_DIR/*.db` starts the totals afresh, as before.
FILE_NAME = "shmstat.db"


def multiproc_dir() -> str | None:
    name = "PROMETHEUS_MULTIPROC_DIR"
    return os.environ.get(name) or os.environ.get(name.lower()) or None


def segment_name() -> str | None:
    """The name or absolute path that the environment gives."""
    if name := os.environ.get("SHMSTAT_SEGMENT"):
        return absolute(name)
    folder = multiproc_dir()
    return folder and absolute(os.path.join(folder, FILE_NAME))


def absolute(name: str | os.PathLike[str]) -> str:
    """A name as it is, and a path as it will still be right after a change of directory."""
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"a segment's name must be a str or a path, not {type(name).__name__}")
    return name if isinstance(name, str) and "/" not in name else os.path.abspath(name)


def folder_of(name: str) -> str:
    return os.path.dirname(name) or _native.SEGMENT_DIRECTORY


@dataclass(frozen=True)
class Options:
    """How to create a segment."""

    mode: int | None = None
    owner: int | None = None
    group: int | None = None
    max_size: int | None = None
    private_texts: bool = False
    share_entries: bool = False

    def open(self, name: str | None) -> _native.Segment:
        if name and self.owner is None and os.geteuid() == 0:
            # A root master's folder belongs to the user that its workers will be.
            try:
                owner = os.stat(folder_of(name)).st_uid
                return self._open_for(name, owner)
            except OSError:
                pass  # A container's root may not give files away. Any other error comes again.
        return self._open_for(name, self.owner)

    def _open_for(self, name: str | None, owner: int | None) -> _native.Segment:
        segment = _native.Segment(
            name, self.mode, owner, self.group, self.max_size, self.private_texts
        )
        if self.share_entries:
            segment.share_entries()
        return segment


def options(
    mode: int | None = None,
    owner: int | str | None = None,
    group: int | str | None = None,
    max_size: int | str | None = None,
    private_texts: bool | None = None,
) -> Options:
    """What is not given comes from the environment."""
    size = os.environ.get("SHMSTAT_MAX_SIZE") or None if max_size is None else max_size
    group = os.environ.get("SHMSTAT_GROUP") or None if group is None else group
    return Options(
        _mode() if mode is None else _number("mode", mode, 32),
        _number("owner", _uid(owner), 32),
        _number("group", _gid(group), 32),
        _number("max_size", _bytes(size) if isinstance(size, str) else size, 64),
        _private_texts(private_texts),
        _flag("SHMSTAT_SHARE_ENTRIES"),
    )


def _private_texts(given: object) -> bool:
    if isinstance(given, bool):
        return given
    if given is not None:
        raise TypeError(f"private_texts must be a bool, not {type(given).__name__}")
    return _flag("SHMSTAT_PRIVATE_TEXTS")


def _flag(variable: str) -> bool:
    text = os.environ.get(variable, "")
    if text not in ("", "0", "1"):
        raise ValueError(f"{variable} must be 0 or 1, not {text!r}")
    return text == "1"


def _number(what: str, value: int | None, bits: int) -> int | None:
    return None if value is None else _checks.whole(what, value, 0, 2**bits - 1)


def _mode() -> int | None:
    if not (text := os.environ.get("SHMSTAT_MODE")):
        return None
    if not re.fullmatch("(0o?)?[67][0-7]{2}", text):
        raise ValueError(f"SHMSTAT_MODE must be in octal, from 600 to 777, not {text!r}")
    return int(text, 8)


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,11}) ?(?:([KMG])(?:i|iB|B)?)?", text, re.IGNORECASE)):
        raise ValueError(
            f"SHMSTAT_MAX_SIZE or max_size must be bytes, or such as 64M or 2G, not {text!r}"
        )
    return min(int(match[1]) << 10 * " KMG".index((match[2] or " ").upper()), 2**64 - 1)


def _uid(user: int | str | None) -> int | None:
    if not isinstance(user, str):
        return user
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        raise ValueError(f"the segment cannot have owner {user!r}: no such user") from None


def _gid(group: int | str | None) -> int | None:
    if not isinstance(group, str):
        return group
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise ValueError(f"the segment cannot have group {group!r}: no such group") from None
