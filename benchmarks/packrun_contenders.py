"""packrun as a contender."""

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np
from contenders import HERE, Failure, Timing, Trial
from manifests import read_jobs

# Shares of all steps. Start-up lies before them, and the emptying of the device after them.
STEADY_FROM, STEADY_TO = 0.4, 0.9


def steady_rate(journal: Path) -> float:
    """Steps a second in the middle of a run, with the set-up of any job that starts there."""
    marks = defaultdict(list)
    for line in journal.read_text().splitlines():
        record = json.loads(line.partition(" ")[2])
        if record.get("type") == "start":
            marks[record["job"]] = [(record["time"], 0)]
        elif record.get("type") in ("point", "end") and "time" in record:
            steps = record["step" if record["type"] == "point" else "steps_done"]
            marks[record["job"]].append((record["time"], steps))
    curves = [np.array(job, dtype=float).T for job in marks.values()]
    times = np.unique(np.concatenate([curve[0] for curve in curves]))
    done = np.sum([np.interp(times, *curve) for curve in curves], axis=0)
    begin, end = np.interp([STEADY_FROM * done[-1], STEADY_TO * done[-1]], done, times)
    return float((STEADY_TO - STEADY_FROM) * done[-1] / (end - begin))


def scores_of(jobs: h5py.Group) -> dict[str, float]:
    def column(key: str, names: Iterable[str]) -> dict[str, float]:
        return dict(zip(names, jobs[key][:].tolist(), strict=True))

    if jobs["task"].asstr()[0] == "train":
        keys = ("test_accuracy", "train_accuracy", "val_accuracy")
        return column(next(filter(jobs.__contains__, keys)), jobs["id"].asstr())
    pairs = zip(jobs["weights"].asstr(), jobs["dataset"].asstr(), strict=True)
    names = [f"{Path(weights).name} {dataset}" for weights, dataset in pairs]
    losses = column("test_loss", (f"{name} loss" for name in names))
    return column("test_accuracy", names) | losses


def job_errors(results: Path) -> str:
    """The first few that differ, as packrun worded them."""
    if not results.exists():
        return ""
    with h5py.File(results) as file:
        errors = list(dict.fromkeys(filter(None, file["jobs/error"].asstr())))
    return "".join(f"\nerror: {error}" for error in errors[:3])


@dataclass(frozen=True)
class Packrun:
    label: str = "packrun"
    overrides: tuple[str, ...] = ()
    policy: str = "pack"
    part: tuple[str, ...] = ()  # overrides that leave as much as it is timed on
    environment: Mapping[str, str] = field(default_factory=dict)
    on_one_core: bool = False

    def run(self, trial: Trial) -> Timing:
        if self.on_one_core:
            trial = replace(trial, device="cpu", cores=1)
        part = self.part if np.isfinite(trial.timed_seconds) else ()
        output = Path(tempfile.mkdtemp(prefix="run-", dir=trial.folder))
        options = ["--device", trial.device, "--policy", self.policy, "--output", output]
        command = [trial.packrun, "run", trial.manifest, *self.overrides, *part, *options]
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        try:
            seconds, _ = trial.time(command, {"PYTHONPATH": path, **self.environment})
        except Failure as failure:
            raise type(failure)(f"{failure}{job_errors(output / 'results.h5')}") from None
        with h5py.File(output / "results.h5") as file:
            jobs = file["jobs"]
            timing = Timing(self.label, seconds, scores=scores_of(jobs))
            steps = int(jobs["steps_done"][:].sum())
            if len(set(jobs["name"].asstr())) == 1 and jobs["task"].asstr()[0] == "train":
                timing.steady_rate = steady_rate(output / "journal")
            timing.note = f"up to {int(jobs['max_co_runners'][:].max()) + 1} at once"
            if fused := int(jobs["fused"][:].sum()):
                timing.note += f"; {fused} of {len(jobs['id'])} fused"
            eager = int(np.sum((jobs["captured"][:] == 0) & (jobs["fused"][:] == 0)))
            if eager and trial.device == "cuda":
                timing.note += f"; {eager} of {len(jobs['id'])} not captured"
        if part:
            whole = sum(job.kind.steps for job in read_jobs(trial.manifest))
            timing.seconds += (whole - steps) / timing.steady_rate
            timing.is_scaled = True
            timing.note = f"scaled from {steps / whole:.1%} of the steps, in {seconds:.1f} s"
        timing.error = trial.learning_error(timing.scores)
        return timing


@dataclass(frozen=True)
class Plan:
    label: str = "`packrun plan`"

    def run(self, trial: Trial) -> Timing:
        seconds, output = trial.time([trial.packrun, "plan", trial.manifest, "--json"])
        predicted = json.loads(output)["makespan_seconds"]
        return Timing(self.label, predicted, note=f"a prediction, made in {seconds:.1f} s")
