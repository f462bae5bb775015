"""Kills a worker, a rank or everything at seeded random moments of a run on two ranks.

After each kill, every job that was reported must still be there, and results.h5 must be whole. The
same command must then complete the run, with an undisturbed one's metrics, history and weights.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import SOURCE_DIR, TIME_LIMIT_SECONDS, Packrun, Run, mpirun
from live_run import LiveRun, await_ends, is_running

VICTIMS = ("worker", "rank", "everything")
SHARE_AT_START_UP = 0.2
# Short jobs keep the journal and the weights busy; long ones have to be resumed.
JOBS = [
    {
        "name": f"job{index}",
        "model": {"plugin": "mlp", "hidden": [16], "dropout": 0.2},
        "dataset": {"plugin": "synthetic", "train": 400, "val": 50, "test": 50, "shape": [16]},
        "optimizer": {"name": "adam"},
        "schedule": {"name": "cosine"},
        "batch_size": 16,
        "epochs": {1: 20, 4: 100}.get(index % 12, 3),
        "fuse": "never" if index % 2 else "auto",
        "seed": index,
        "checkpoint_every": "0.05s",
        "save": {"weights": "best", "predictions": True},
    }
    for index in range(24)
]
HAS_BEGUN = "manifest: running "


def children_of(pid):
    children = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (thread / "children").read_text().split())
    return sorted(filter(is_running, children))


def numbers_of(run):
    jobs = run.jobs
    return {
        "jobs": jobs.filter(regex="^(id|state|attempts|steps_done|(train|val|test)_.*)$").to_csv(),
        "history": run.table("history").to_csv(),
        "weights": {file.name: file.read_bytes() for file in run.directory.glob("weights/*")},
        "predictions": [run.predictions(job).tobytes() for job in jobs.id],
        "files": sorted(file.name for file in run.directory.iterdir() if file.name != "logs"),
    }


class Trial:
    def __init__(self, packrun, seed):
        self.packrun = packrun
        self.random = random.Random(seed)
        self.tally = Counter()
        self.end_times = {}  # of the jobs that are done in the present directory, by name
        start = time.monotonic()
        with self.launch("undisturbed") as run:
            run.await_words(HAS_BEGUN)
            self.start_up_seconds = time.monotonic() - start
            run.await_status(0)
        self.working_seconds = time.monotonic() - start - self.start_up_seconds
        self.expected = numbers_of(run)

    def launch(self, output):
        # What a killed mpirun leaves behind goes with the folder.
        scratch = ["--mca", "orte_tmpdir_base", self.packrun.folder]
        scratch += ["--mca", "btl_vader_backing_directory", self.packrun.folder]
        return LiveRun(self.packrun, JOBS, output=output, launcher=[*mpirun(2), *scratch])

    def run(self, kills):
        """Starts a new directory whenever one is complete. Returns counts of what happened."""
        victims = [*itertools.islice(itertools.cycle(VICTIMS), kills)]
        self.random.shuffle(victims)
        while victims or (self.packrun.folder / "out").exists():
            with self.launch("out") as run:
                self.disturb(run, victims)
            self.check_record(run)
            if run.process.returncode == 0:
                self.check_complete(run)
        return self.tally

    def disturb(self, run, victims):
        """Takes a victim from the list for each kill, until the launch is over."""
        expected_status = {0}
        is_at_start_up = self.random.random() < SHARE_AT_START_UP
        while victims and run.process.poll() is None:
            if is_at_start_up:
                pause = self.random.uniform(0, self.start_up_seconds)
            else:
                run.wait_until(lambda: HAS_BEGUN in run.said or run.process.poll() is not None)
                pause = self.random.uniform(0, self.working_seconds / 2)
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.process.wait(pause)
            has_begun, is_at_start_up = HAS_BEGUN in run.said, False
            if not self.kill(run, victims[-1]):
                continue
            self.tally[victims[-1]] += 1
            self.tally["at start-up"] += not has_begun
            self.tally["with checkpoints"] += bool(run.checkpoints)
            if victims.pop() != "worker":
                run.process.wait(TIME_LIMIT_SECONDS)
                return
            if not has_begun:
                expected_status.add(2)  # it may have been checking the manifest
        assert run.process.wait(TIME_LIMIT_SECONDS) in expected_status, run.said

    def kill(self, run, victim):
        """False if there is no such process at the moment."""
        ranks = children_of(run.process.pid) if run.process.poll() is None else []
        workers = [worker for rank in ranks for worker in children_of(rank)]
        targets = workers if victim == "worker" else ranks
        if not targets:
            return False
        everything = [run.process.pid, *ranks, *workers]
        for pid in everything if victim == "everything" else [self.random.choice(targets)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if victim != "worker":
            await_ends(ranks + workers)
        return True

    def check_record(self, run):
        reported = run.reported
        assert not reported & self.end_times.keys(), "a job ran twice"
        if (run.directory / "results.h5").exists():
            assert len(Run(run.directory, run.process).jobs) == len(JOBS)
        if reported or self.end_times:
            rows = json.loads(self.packrun("results", run.directory, "--json").stdout)
            end_times = {row["name"]: row["end_time"] for row in rows if row["state"] == "done"}
            assert reported <= end_times.keys(), "a job that was reported is lost"
            assert self.end_times.items() <= end_times.items(), "an earlier result is lost"
            self.end_times = end_times
        self.tally["jobs reported"] += len(reported)

    def check_complete(self, run):
        for part, numbers in numbers_of(run).items():
            assert numbers == self.expected[part], f"the {part} in {run.directory} differ"
        reasons = run.table("decisions").reason
        self.tally["jobs resumed"] += int(reasons.str.contains("from its saved state").sum())
        self.tally["runs completed"] += 1
        shutil.rmtree(run.directory)
        self.end_times = {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--build-dir", type=Path, default=SOURCE_DIR / "build")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="kills"))
    print(f"Working in {folder}, which is kept if a check fails", flush=True)
    packrun = Packrun(options.build_dir.resolve(), folder, options.device)
    for what, count in sorted(Trial(packrun, options.seed).run(options.kills).items()):
        print(f"{what}: {count}")
    print("Nothing was lost, and every run equals the undisturbed one")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
