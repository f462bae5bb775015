"""Runs a command as a whole process, and times it."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE_DIR = HERE.parents[1]
BUILD_DIR = SOURCE_DIR / "build"
PACKRUN = BUILD_DIR / "bin" / "packrun"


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
    scores: dict[str, float] = field(default_factory=dict)  # each job's accuracy
    note: str = ""
    error: str = ""  # why the figures do not count


def timed(
    command: Sequence[object],
    folder: Path | None = None,
    environment: Mapping[str, str] = {},
    timeout: float | None = None,
) -> tuple[float, str]:
    """Returns the seconds and the output. No process that it starts outlives it."""
    words = [str(word) for word in command]
    # Each contender starts with no profiles, so that none gains from coming second.
    with tempfile.TemporaryDirectory() as cache:
        variables = {**os.environ, "BENCH_DATA": str(folder), "PACKRUN_CACHE": cache, **environment}
        start = time.perf_counter()
        with subprocess.Popen(
            words,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
                seconds = time.perf_counter() - start
            except subprocess.TimeoutExpired:
                raise Failure(f"it did not finish in {timeout:g} s") from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise Failure(f"{Path(words[0]).name} ended with status {process.returncode}:\n{errors}")
    return seconds, output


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
