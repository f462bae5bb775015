"""What a long run costs: memory over thousands of jobs, and time for checkpoints."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contenders import PACKRUN, SOURCE_DIR, gpu_name, timed

LOOK_SECONDS = 0.2
PARTS = 10
NEVER = "365d"
LENET = SOURCE_DIR / "jobs" / "bench" / "lenet.yaml"


def run_watched(manifest: Path, settings: list[str], look: Callable[[int, Path], None]) -> float:
    """Calls `look` with packrun's process id and run directory until it ends. Returns seconds."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as said:
        folder = Path(name)
        start = time.perf_counter()
        process = subprocess.Popen(
            [PACKRUN, "run", manifest, "--output", folder / "out", *settings],
            env={**os.environ, "PACKRUN_CACHE": str(folder / "cache")},
            stderr=said,
        )
        while process.returncode is None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                look(process.pid, folder / "out")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(LOOK_SECONDS)
        seconds = time.perf_counter() - start
        if process.returncode != 0:
            said.seek(0)
            sys.exit(f"packrun failed:\n{said.read()}")
    return seconds


def children_of(parent: int) -> list[int]:
    """By a search, since not every kernel lists them."""
    children = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(file.read_text().rpartition(")")[2].split()[1]) == parent:
                children.append(int(file.parent.name))
    return children


def resident_mebibytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


def memory(options: argparse.Namespace) -> None:
    data = {"plugin": "synthetic", "train": 6400, "val": 640, "shape": [1, 28, 28]}
    seeds = {"grid": {"seed": {"range": [0, options.jobs // 2]}}}
    entries = [
        {"name": model, "model": model, "dataset": data, "steps": 200, "sweep": seeds}
        for model in ("mlp", "convnet")
    ]
    samples: list[tuple[float, float, float, float]] = []
    start = time.perf_counter()

    def look(pid: int, _: Path) -> None:
        query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        on_gpus = sum(map(float, timed(["nvidia-smi", *query])[1].split()))
        in_workers = sum(map(resident_mebibytes, children_of(pid)))
        samples.append((time.perf_counter() - start, on_gpus, in_workers, resident_mebibytes(pid)))

    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as manifest:
        json.dump({"jobs": entries}, manifest)
        manifest.flush()
        seconds = run_watched(Path(manifest.name), ["checkpoint_every=0.1s"], look)
    print(f"{options.jobs:,} jobs in {seconds:.0f} s. The most MiB in each tenth of that time:\n")
    print("| Until second | GPU | Workers | Rank |\n| --- | --- | --- | --- |")
    for part in range(PARTS):
        within = samples[len(samples) * part // PARTS : len(samples) * (part + 1) // PARTS]
        if within:
            print("|", " | ".join(f"{max(each):,.0f}" for each in zip(*within, strict=True)), "|")


def time_lenet(epochs: int, interval: str) -> tuple[float, int]:
    """Seconds, and how many checkpoints were seen; that is no more than were written."""
    seen: set[tuple[str, int]] = set()

    def look(_: int, directory: Path) -> None:
        for file in directory.glob("checkpoints/[!.]*"):
            seen.add((file.name, file.stat().st_mtime_ns))

    settings = [f"epochs={epochs}", f"checkpoint_every={interval}"]
    return run_watched(LENET, settings, look), len(seen)


def checkpoints(options: argparse.Namespace) -> None:
    intervals = [NEVER, *options.every]
    runs: dict[str, list[tuple[float, int]]] = {interval: [] for interval in intervals}
    for _ in range(options.repeats):  # in turn, so that a drift falls on all alike
        for interval in intervals:
            runs[interval].append(time_lenet(options.epochs, interval))
    medians = {key: statistics.median(run[0] for run in found) for key, found in runs.items()}
    print(f"lenet with {options.epochs} epochs. Seconds are of the whole process.\n")
    print("| checkpoint_every | Checkpoints seen | Seconds | Median | Cost |")
    print("| --- | --- | --- | --- | --- |")
    for interval, found in runs.items():
        print(
            f"| {interval} | {min(count for _, count in found)}"
            f" | {', '.join(f'{seconds:.2f}' for seconds, _ in found)} | {medians[interval]:.2f}"
            f" | {medians[interval] / medians[intervals[0]] - 1:+.1%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("memory", help="GPU and host memory over many short jobs")
    command.add_argument("--jobs", type=int, default=2000)
    command.set_defaults(measure=memory)
    command = commands.add_parser("checkpoints", help="lenet with checkpoints and without")
    command.add_argument("--every", nargs="+", default=["1s"], metavar="DURATION")
    command.add_argument("--epochs", type=int, default=3)
    command.add_argument("--repeats", type=int, default=2)
    command.set_defaults(measure=checkpoints)
    options = parser.parse_args()
    print(f"On {gpu_name()}.")
    options.measure(options)


if __name__ == "__main__":
    main()
