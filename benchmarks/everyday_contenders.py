"""The everyday workloads' peers as contenders. everyday_peer.py is the program."""

import json
import statistics
import sys
from dataclasses import dataclass

from contenders import HERE, Process, Timing, Trial
from manifests import read_jobs


@dataclass(frozen=True)
class EverydayPeer:
    label: str
    arrangement: str
    compiled: bool = True

    @property
    def program(self) -> tuple[bool, str]:
        """Peers that have the same can be served by one process."""
        return self.compiled, "streams" if self.arrangement == "in-turn" else self.arrangement

    def run(self, trial: Trial) -> Timing:
        with Build(self, trial) as build:
            return build.run(self)


class Build(Process):
    """A peer's process, which compiles at once and then waits for its turn."""

    def __init__(self, peer: EverydayPeer, trial: Trial, is_alone: bool = True) -> None:
        self.trial = trial
        self.is_alone = is_alone
        self.jobs = read_jobs(trial.manifest)
        self.build_seconds: float | None = None
        compiled, arrangement = peer.program
        command = [sys.executable, HERE / "everyday_peer.py", trial.manifest, arrangement]
        options = ["--device", trial.device, "--seconds", trial.timed_seconds]
        options += ["--least-accuracy", trial.least_accuracy, *["--compile"] * compiled]
        # A hardware queue for each stream. Sixteen processes cannot all have 32.
        queues = min(max(len(self.jobs), 8), 32) if arrangement == "streams" else 8
        environment = {"CUDA_DEVICE_MAX_CONNECTIONS": str(queues)}
        if not is_alone:
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "4"
        super().__init__([*command, *options], trial.folder, environment, trial.timeout)

    def wait_until_built(self) -> float:
        """Returns the seconds that it took, from the start of the process."""
        if self.build_seconds is None:
            self.build_seconds = float(self.read_line()) - self.start
        return self.build_seconds

    def run(self, peer: EverydayPeer) -> Timing:
        build_seconds = self.wait_until_built()
        outcome = json.loads(self.ask(peer.arrangement))
        rate, scores = outcome["steps"] / outcome["seconds"], outcome["scores"]
        whole_steps = sum(job.kind.steps for job in self.jobs)
        set_up_seconds = outcome["set_up_seconds"]
        seconds = build_seconds + set_up_seconds + whole_steps / rate
        timing = Timing(peer.label, seconds, rate, outcome["steps"] < whole_steps, scores)
        notes = [f"built in {build_seconds:.0f} s" + " beside others" * (not self.is_alone)]
        if timing.is_scaled:
            notes.append(f"scaled from {100 * outcome['steps'] / whole_steps:.2g}% of the steps")
        timing.note = "; ".join([*notes, f"mean accuracy {statistics.mean(scores.values()):.2f}"])
        timing.error = self.trial.learning_error(scores)
        return timing
