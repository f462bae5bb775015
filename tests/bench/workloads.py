"""Each workload, and the contenders that packrun's default policy is timed against on it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from contenders import Timing, plan_packrun, run_packrun, run_python

# Kernels that round differently may flip a few of 10,000 close predictions.
ACCURACY_TOLERANCE = 0.001
BUILT_IN_MLP = ("model={plugin: mlp, hidden: [512], activation: tanh}",)

# Takes the workload's folder, and the timing of `pack` to scale to or compare with.
Contender = Callable[[Path, Timing], Timing]


@dataclass
class Workload:
    name: str
    fixed_counts: tuple[int, ...] = ()
    least_accuracy: float = 0.9
    part_in_turn: tuple[str, ...] = ()  # overrides that leave as much as `exclusive` is timed on
    inputs: str = ""  # what inputs.py must make first
    peers: dict[str, Contender] = field(default_factory=dict)

    def start(self, folder: Path) -> Timing:
        if self.inputs:
            run_python("inputs.py", self.inputs, folder)
        return self.learned(run_packrun(self.name, folder))

    def contenders(self) -> dict[str, Contender]:
        if not self.fixed_counts:
            return self.peers
        policies = ["exclusive", *(f"fixed:{count}" for count in self.fixed_counts)]
        return {
            **{policy: partial(self.under_policy, policy) for policy in policies},
            "plan": lambda folder, _: plan_packrun(self.name, folder),
            **self.peers,
        }

    def under_policy(self, policy: str, folder: Path, pack: Timing) -> Timing:
        overrides = self.part_in_turn if policy == "exclusive" else ()
        timing = run_packrun(self.name, folder, policy, overrides)
        if any(pack.scores[job] != score for job, score in timing.scores.items()):
            sys.exit(f"{self.name}: `{policy}` and `pack` gave different accuracies")
        return timing.scaled_to(pack) if overrides else timing

    def learned(self, timing: Timing) -> Timing:
        if not (worst := min(timing.scores.values())) >= self.least_accuracy:
            sys.exit(f"{timing.contender} did not learn: one job's accuracy is {worst}")
        return timing


def built_in_mlp(folder: Path, _: Timing) -> Timing:
    timing = run_packrun("exported", folder, "pack", BUILT_IN_MLP, label="packrun, built-in mlp")
    return WORKLOADS["exported"].learned(timing)


def matrix_peer(label: str, *arguments: object) -> Contender:
    def run(folder: Path, pack: Timing) -> Timing:
        peer = run_python("matrix_peer.py", folder, *arguments, label=label)
        difference = max(abs(pack.scores[job] - score) for job, score in peer.scores.items())
        if len(peer.scores) != len(pack.scores) or not difference <= ACCURACY_TOLERANCE:
            sys.exit(f"accuracies differ from those of the {label} by {difference}")
        same = sum(pack.scores[job] == score for job, score in peer.scores.items())
        peer.note = f"{same} of {len(pack.scores)} accuracies equal, all within {difference:.4f}"
        return peer

    return run


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("tiny", (16, 32, 64), part_in_turn=("seed=0",)),
        Workload("lenet", (8, 16, 32, 64), part_in_turn=("seed=0",)),
        Workload("saturated", (2, 4)),
        # Its shortest jobs end half trained. Chance is 0.1.
        Workload("mixed", (8, 16, 32, 64), least_accuracy=0.5),
        Workload("exported", inputs="export", peers={"mlp": built_in_mlp}),
        # Its first checkpoints score at chance, so the check is that every contender agrees.
        Workload(
            "matrix",
            (2, 4, 16),
            least_accuracy=0,
            inputs="matrix",
            peers={
                "loop": matrix_peer("Python loop", 1),
                "tuned-loop": matrix_peer("loop, channels last", 1, "channels_last"),
                "pool": matrix_peer("pool of 4", 4),
            },
        ),
    )
}
