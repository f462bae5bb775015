"""Runs a command as a whole process, and times it."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
SOURCE_DIR = HERE.parent
BUILD_DIR = SOURCE_DIR / "build"
PACKRUN = BUILD_DIR / "bin" / "packrun"
CACHE_VARIABLES = ("PACKRUN_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


Running = TypeVar("Running", bound="Process")


class Failure(SystemExit):
    """A contender gave no result. Uncaught, it ends the program with its message."""


class Unavailable(Failure):
    """This machine lacks what a contender needs."""


@dataclass
class Timing:
    contender: str
    seconds: float = 0  # of the whole process
    steady_rate: float = 0  # steps a second; 0 if the jobs' steps are not alike
    is_scaled: bool = False  # whether `seconds` comes from part of the work
    scores: dict[str, float] = field(default_factory=dict)  # accuracies, and checkpoints' losses
    note: str = ""
    error: str = ""  # why the figures do not count


class Process:
    """A command that has been started. Nothing that it starts outlives its `with` block.

    The timeout counts from its start, and anew from each question.
    """

    def __init__(
        self,
        command: Sequence[object],
        folder: Path | None = None,
        environment: Mapping[str, str] = {},
        timeout: float | None = None,
    ) -> None:
        self.name = Path(str(command[0])).name
        self.timeout = timeout
        self.is_late = False
        with contextlib.ExitStack() as resources:
            # Each contender starts with empty caches, so that none gains from coming second.
            cache = resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            caches = dict.fromkeys(CACHE_VARIABLES, cache)
            self.errors = resources.enter_context(tempfile.TemporaryFile())
            self.start = self.asked = time.monotonic()
            self.child = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, "BENCH_DATA": str(folder), **caches, **environment},
                bufsize=0,  # or select would miss a line that is already in the buffer
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.errors,
                start_new_session=True,
            )
            resources.enter_context(self.child)
            resources.callback(self.kill)
            self.resources = resources.pop_all()

    def __enter__(self: Running) -> Running:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)

    def seconds_left(self) -> float | None:
        # One that has ended while another was waited for needs a moment to be read.
        return self.timeout and max(self.asked + self.timeout - time.monotonic(), 0.1)

    def said(self) -> str:
        self.errors.seek(0)
        return self.errors.read().decode(errors="replace")

    def late(self) -> Failure:
        self.kill()
        self.is_late = True
        return Failure(f"{self.said()}\nit did not finish in {self.timeout:g} s".strip())

    def ended(self) -> Failure:
        status = self.child.wait()
        return Failure(f"{self.name} ended with status {status}:\n{self.said()}")

    def read_line(self) -> str:
        assert self.child.stdout
        if self.is_late or not select.select([self.child.stdout], [], [], self.seconds_left())[0]:
            raise self.late()
        if not (line := self.child.stdout.readline()):
            raise self.ended()
        return line.decode()

    def ask(self, question: str) -> str:
        assert self.child.stdin
        self.asked = time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # reading says why
            self.child.stdin.write(f"{question}\n".encode())
        return self.read_line()

    def output(self) -> str:
        """Waits for its end."""
        try:
            output, _ = self.child.communicate(timeout=self.seconds_left())
        except subprocess.TimeoutExpired:
            raise self.late() from None
        if self.child.returncode != 0:
            raise self.ended()
        return output.decode()


def timed(
    command: Sequence[object],
    folder: Path | None = None,
    environment: Mapping[str, str] = {},
    timeout: float | None = None,
) -> tuple[float, str]:
    """Returns the seconds and the output."""
    with Process(command, folder, environment, timeout) as process:
        output = process.output()
        return time.monotonic() - process.start, output


def gpu_name() -> str:
    """Of the first visible GPU."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return timed(query, timeout=60)[1].splitlines()[0]
    except (OSError, IndexError, Failure):
        raise Unavailable("the benchmark needs an NVIDIA GPU") from None


@dataclass(frozen=True)
class Trial:
    """What every contender on a workload is given."""

    manifest: Path
    folder: Path
    device: str = "cuda"
    cores: int = 0  # that it is confined to, if not 0
    least_accuracy: float = 0.9  # of a job that was trained to its end
    timed_seconds: float = 2  # for which a peer runs each kind of job; infinite for all its work
    timeout: float | None = None
    packrun: Path = PACKRUN

    def time(
        self, command: Sequence[object], environment: Mapping[str, str] = {}
    ) -> tuple[float, str]:
        allowed = os.sched_getaffinity(0)
        if len(allowed) < self.cores:
            raise Unavailable(f"it needs {self.cores} cores")
        os.sched_setaffinity(0, sorted(allowed)[: self.cores or None])
        try:
            return timed(command, self.folder, environment, self.timeout)
        finally:
            os.sched_setaffinity(0, allowed)

    def learning_error(self, scores: Mapping[str, float]) -> str:
        low = [score for score in scores.values() if not score >= self.least_accuracy]
        return f"it did not learn: one job's accuracy is {min(low):.3f}" if low else ""
