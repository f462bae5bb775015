"""Runs the `packrun` program."""

import codecs
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

StrPath = str | os.PathLike[str]

_ESCAPES = re.compile(r"\x1b\[[?\d;]*[A-Za-z]|\r")
_MOST_KEPT_CHARACTERS = 1 << 20


class Error(Exception):
    """What the `packrun` command said, with its exit status."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


class Ending(NamedTuple):
    status: int
    output: str
    said: str  # on standard error


def program() -> str:
    # This package is in PREFIX/share/packrun/python, to which a build tree links it, or in
    # PREFIX/lib/python3.x/site-packages, or after `pip install --target` in PREFIX itself.
    for prefix in Path(os.path.abspath(__file__)).parents[1:5]:
        if (prefix / "share/packrun/python").is_dir() and (prefix / "bin/packrun").is_file():
            return str(prefix / "bin/packrun")
    if found := shutil.which("packrun"):
        return found
    raise Error("the program `packrun` is neither beside this package nor on PATH")


def query(*words: StrPath, folder: str | None = None) -> Ending:
    """For a command that only reads. Raises Error unless it succeeds."""
    process = subprocess.run(
        [program(), *words], cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
    )
    if process.returncode != 0:
        raise Error(process.stderr.strip(), process.returncode)
    return Ending(0, process.stdout, process.stderr)


def _progress_channel(shows_bars: bool) -> tuple[int, int]:
    """The ends to read and to write. packrun draws bars only on a terminal."""
    if not shows_bars:
        return os.pipe()
    import fcntl
    import termios

    reader, writer = os.openpty()
    with contextlib.suppress(OSError, ValueError):
        size = fcntl.ioctl(sys.stderr.fileno(), termios.TIOCGWINSZ, bytes(8))
        fcntl.ioctl(writer, termios.TIOCSWINSZ, size)
    return reader, writer


def follow(
    command: Sequence[str],
    variables: Mapping[str, str],
    reword: Callable[[str], str],
    *,
    quiet: bool,
) -> Ending:
    """Copies its standard error to `sys.stderr`, which in a notebook is the cell's output.

    Ctrl-C stops it in good order, and is raised once it has saved its jobs.
    """
    environment = {"PACKRUN_PYTHON": sys.executable, **os.environ, **variables}
    reader, writer = _progress_channel(not quiet and sys.stderr.isatty())
    with open(reader, "rb", buffering=0) as progress, tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=writer, env=environment
            )
        finally:
            os.close(writer)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        said = ""

        def copy() -> None:
            nonlocal said
            while chunk := _read(progress.fileno()):
                text = decoder.decode(chunk)
                said = (said + text)[-_MOST_KEPT_CHARACTERS:]
                if not quiet:
                    print(reword(text), end="", file=sys.stderr, flush=True)

        try:
            copy()
        except BaseException:
            # From a terminal it has the signal already, and takes this one for its echo.
            process.send_signal(signal.SIGINT)
            try:
                copy()
            except BaseException:
                process.kill()
            raise
        finally:
            process.wait()
        output.seek(0)
        printed = output.read().decode("utf-8", "replace")
    return Ending(process.returncode, printed, reword(_ESCAPES.sub("", said)))


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 1 << 16)
    except OSError:  # which is how a terminal ends
        return b""
