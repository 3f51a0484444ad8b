"""Stacks as text: each frame's file, line and function, and never a variable's value."""

import contextlib
import os
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ._text import clean

_MOST_FRAMES = 60
# A segment holds 16,384 bytes, and would cut off the end, which matters most.
_MOST_BYTES = 12_000
_MOST_MESSAGE = 500
_PACKAGE = os.path.dirname(__file__) + os.sep


def of_frame(frame: FrameType | None) -> str:
    return _text(reversed(list(traceback.walk_stack(frame)))) if frame else ""


def of_coroutine(coroutine: Any) -> str:
    return _text(_awaited(coroutine))


def of_exception(error: BaseException) -> str:
    last = type(error).__qualname__
    with contextlib.suppress(Exception):
        last = f"{last}: {str(error)[:_MOST_MESSAGE]}".removesuffix(": ")
    return _text(traceback.walk_tb(error.__traceback__)) + clean(last) + "\n"


def joined(stacks: Iterable[str]) -> str:
    return "\n".join(filter(None, stacks)).encode()[-_MOST_BYTES:].decode(errors="ignore")


def _awaited(link: Any) -> Iterator[tuple[FrameType, int]]:
    while frame := getattr(link, "cr_frame", None) or getattr(link, "gi_frame", None):
        yield frame, frame.f_lineno
        link = getattr(link, "cr_await", None) or getattr(link, "gi_yieldfrom", None)


def _text(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost frame comes last, as in a traceback."""
    lines = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in frames
        if not frame.f_code.co_filename.startswith(_PACKAGE)
    ]
    return joined([clean("".join(lines[-_MOST_FRAMES:]))])
