"""PyTorch programs as contenders. peer.py is the program."""

import json
import math
import statistics
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace

from contenders import HERE, Timing, Trial
from mps import private_mps

LEAST_MEAN_ACCURACY_WHEN_CUT_SHORT = 0.25  # chance is 0.1


@dataclass(frozen=True)
class Peer:
    label: str
    graphs: bool = False
    vmap: bool = False
    pool: int = 0
    mps: bool = False
    # A pool that mixes kinds of job does this share of each, where a deadline would favour one.
    share: float | None = None
    on_one_core: bool = False

    def arguments(self, trial: Trial) -> list[object]:
        flags = ["--graphs"] * self.graphs + ["--vmap"] * self.vmap
        if self.share is None or math.isinf(trial.timed_seconds):
            part = ["--seconds", trial.timed_seconds]
        else:
            part = ["--share", self.share]
        return [trial.manifest, "--device", trial.device, "--pool", self.pool, *flags, *part]

    def run(self, trial: Trial) -> Timing:
        if self.on_one_core:
            trial = replace(trial, device="cpu", cores=1)
        command = [sys.executable, HERE / "peer.py", *self.arguments(trial)]
        with ExitStack() as services:
            environment = services.enter_context(private_mps()) if self.mps else {}
            seconds, output = trial.time(command, environment)
        outcome = json.loads(output)
        timing = Timing(self.label, seconds, outcome["steady_rate"], scores=outcome["scores"])
        notes = []
        if outcome["share_done"] < 1:
            timing.seconds += outcome["seconds_to_add"]
            timing.is_scaled = True
            share = f"{100 * outcome['share_done']:.2g}%"
            notes.append(f"scaled from {share} of the steps, in {seconds:.1f} s")
        if trial.least_accuracy:
            mean = statistics.mean(timing.scores.values())
            notes.append(f"mean accuracy {mean:.2f}")
            if not outcome["cut_short"]:
                timing.error = trial.learning_error(timing.scores)
            elif not mean >= LEAST_MEAN_ACCURACY_WHEN_CUT_SHORT:
                timing.error = f"it did not learn: its mean accuracy is {mean:.3f}"
        timing.note = "; ".join(notes)
        return timing
