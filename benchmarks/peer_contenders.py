"""PyTorch programs as contenders. peer.py and lightning_peer.py are the programs."""

import atexit
import functools
import json
import math
import statistics
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

from contenders import HERE, Process, Timing, Trial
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

    def time(self, trial: Trial, environment: Mapping[str, str]) -> tuple[float, str]:
        return trial.time([sys.executable, HERE / "peer.py", *self.arguments(trial)], environment)

    def run(self, trial: Trial) -> Timing:
        if self.on_one_core:
            trial = replace(trial, device="cpu", cores=1)
        with ExitStack() as services:
            environment = services.enter_context(private_mps()) if self.mps else {}
            seconds, output = self.time(trial, environment)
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


@functools.cache
def lightning_process(timeout: float | None) -> tuple[Process, float]:
    """It stays, idle, for the next peer. Also returns the seconds that it took to start."""
    # Asked in any other way, whether there is a GPU would leave its forks unable to use one.
    environment = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    process = Process([sys.executable, HERE / "lightning_peer.py"], None, environment, timeout)
    atexit.register(process.resources.close)
    return process, float(process.read_line()) - process.start


class LightningPeer(Peer):
    def time(self, trial: Trial, environment: Mapping[str, str]) -> tuple[float, str]:
        process, start_up_seconds = lightning_process(trial.timeout)
        question = {
            "arguments": [str(word) for word in self.arguments(trial)],
            "environment": {**environment, "BENCH_DATA": str(trial.folder)},
        }
        try:
            output = process.ask(json.dumps(question))
        except BaseException:
            process.resources.close()
            lightning_process.cache_clear()
            raise
        return start_up_seconds + time.monotonic() - process.asked, output
