"""Finds the line of the user's code that did something."""

import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch

from packrun._worker import loading

_PLUMBING = tuple(
    os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__))
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@functools.cache
def _is_plumbing(file: str) -> bool:
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return is_standard or file.startswith(("<", *_PLUMBING))


def choose(frames: Iterable[tuple[str, int]]) -> str:
    """Of frames from the innermost out: the user's own, or else a library's. It may be empty."""
    kept = [(file, line) for file, line in frames if not _is_plumbing(file)]
    for file, line in kept:
        if loading.is_users(file):
            return f"{os.path.relpath(file, loading.folder())}:{line}"
    return f"{kept[0][0].rpartition('-packages' + os.sep)[2]}:{kept[0][1]}" if kept else ""


def _place_of(frame: FrameType | None) -> str:
    return choose((each.f_code.co_filename, line) for each, line in traceback.walk_stack(frame))


def current() -> str:
    return _place_of(sys._getframe())


def at(place: str) -> str:
    return f" ({place})" if place else ""


class LineFinder:
    """Follows this thread line by line, until one makes `has_happened` true."""

    def __init__(self, has_happened: Callable[[], bool]) -> None:
        self._has_happened = has_happened
        self._place = ""
        self._is_found = False
        sys.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if self._is_found or _is_plumbing(frame.f_code.co_filename):
            return None
        self._is_found = self._has_happened()
        if not self._is_found:
            self._place = _place_of(frame.f_back if event == "return" else frame)
        return self._trace

    def stop(self) -> str:
        sys.settrace(None)
        return self._place if self._is_found else ""
