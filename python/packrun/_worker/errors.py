"""How a failure in the user's code is told."""

import traceback

from packrun._worker import lines
from packrun._worker.objects import describe


class NotCapturableError(Exception):
    """The job must start again eagerly, in a worker of its own."""


def report(error: BaseException) -> str:
    """A line that says what happened and where, and then the traceback."""
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    frames = [
        (each.filename, each.lineno or 0) for each in traceback.extract_tb(error.__traceback__)
    ]
    place = lines.choose(frames[::-1])
    return f"{summary}{lines.at(place)}\n{describe(error)}" if place else describe(error)
