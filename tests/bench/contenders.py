"""Runs one contender as a whole process, and times it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py

HERE = Path(__file__).resolve().parent
SOURCE_DIR = HERE.parents[1]
BUILD_DIR = SOURCE_DIR / "build"
PACKRUN = BUILD_DIR / "bin" / "packrun"


@dataclass
class Timing:
    contender: str
    seconds: float
    steps: int = 0
    running_seconds: float = 0  # from the first job's start to the process's end
    scores: dict[str, float] = field(default_factory=dict)  # each job's accuracy
    note: str = ""

    def scaled_to(self, whole: "Timing") -> "Timing":
        """What all of `whole`'s work would take. Start-up is counted once."""
        running = self.running_seconds * whole.steps / self.steps
        return replace(
            self,
            seconds=self.seconds - self.running_seconds + running,
            steps=whole.steps,
            running_seconds=running,
            note=f"scaled from {len(self.scores)} of {len(whole.scores)} jobs"
            f" ({self.seconds:.1f} s)",
        )


def timed(command: list[object], folder: Path | None = None) -> tuple[float, str]:
    # Each contender starts with no profiles, so that none gains from coming second.
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "BENCH_DATA": str(folder), "PACKRUN_CACHE": cache}
        start = time.perf_counter()
        process = subprocess.run(
            [str(word) for word in command], env=environment, capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{process.stderr}")
    return seconds, process.stdout


def gpu_name() -> str:
    try:
        return timed(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"])[1].splitlines()[0]
    except (OSError, IndexError):
        sys.exit("the benchmark needs an NVIDIA GPU")


def manifest_of(workload: str) -> Path:
    return SOURCE_DIR / "jobs" / "bench" / f"{workload}.yaml"


def plan_packrun(workload: str, folder: Path) -> Timing:
    seconds, output = timed([PACKRUN, "plan", manifest_of(workload), "--json"], folder)
    predicted = json.loads(output)["makespan_seconds"]
    return Timing("packrun plan", predicted, note=f"a prediction for pack, made in {seconds:.1f} s")


def run_packrun(
    workload: str,
    folder: Path,
    policy: str = "pack",
    overrides: tuple[str, ...] = (),
    label: str = "",
) -> Timing:
    output = Path(tempfile.mkdtemp(dir=folder))
    options = ["--device", "cuda", "--policy", policy, "--output", output]
    seconds, _ = timed([PACKRUN, "run", manifest_of(workload), *overrides, *options], folder)
    ended = time.time()
    with h5py.File(output / "results.h5") as file:
        jobs = file["jobs"]
        if "weights" in jobs:
            pairs = zip(jobs["weights"].asstr(), jobs["dataset"].asstr(), strict=True)
            names = [f"{Path(weights).name} {dataset}" for weights, dataset in pairs]
        else:
            names = list(jobs["id"].asstr())
        accuracies = jobs["test_accuracy" if "test_accuracy" in jobs else "train_accuracy"]
        return Timing(
            contender=label or f"packrun, {policy}",
            seconds=seconds,
            steps=int(jobs["steps_done"][:].sum()),
            running_seconds=ended - float(file["decisions/time"][0]),
            scores=dict(zip(names, accuracies[:].tolist(), strict=True)),
            note=f"up to {int(jobs['max_co_runners'][:].max()) + 1} at once",
        )


def run_python(script: str, *arguments: object, label: str = "") -> Timing:
    """A peer prints its scores as JSON."""
    seconds, output = timed([sys.executable, HERE / script, *arguments])
    return Timing(label, seconds, scores=json.loads(output or "{}"))
