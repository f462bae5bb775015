"""Trains an everyday workload in PyTorch, from CUDA graphs on streams unless it is `eager`.

It compiles and prints a line. Then, for each arrangement of the jobs that it reads from its input,
it trains and prints a line of JSON. So it can be built beside other peers, and timed alone.
"""

import argparse
import contextlib
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from everyday_models import first_model
from everyday_trainers import Learner, Plain, Recurrent, Single, Stacked, Task
from manifests import Job, read_jobs
from replay import Lane, finish
from torch import nn

STEPS_IN_GRAPH = 4
ARRANGEMENTS = ("streams", "in-turn", "stack", "shared-trunk", "eager")


@dataclass
class Outcome:
    steps: int = 0  # of all jobs, as far as they were timed
    seconds: float = 0  # that those took
    set_up_seconds: float = 0
    scores: dict[str, float] = field(default_factory=dict)


def task_for(jobs: Sequence[Job], arrangement: str, device: str, compiled: bool) -> Task:
    network = first_model(jobs[0].kind.model.module)
    trunk: nn.Module = nn.Identity()
    if arrangement == "shared-trunk":
        network, trunk = network.get_submodule("fc"), network
        trunk.fc = nn.Identity()
    return Task(jobs[0].kind, network, trunk, device, compiled)


def rounds(task: Task, jobs: Sequence[Job], arrangement: str) -> Iterator[Sequence[Learner]]:
    """The learners that run side by side, and then those that come after them."""
    if arrangement == "streams":
        recurs = any(isinstance(part, nn.RNNBase) for part in task.network.modules())
        yield [(Recurrent if recurs else Single)(task, job) for job in jobs]
    elif arrangement == "in-turn":
        yield from ([Single(task, job)] for job in jobs)
    elif arrangement == "eager":
        yield from ([Plain(task, job)] for job in jobs)
    else:
        yield [Stacked(task, jobs, share_batches=arrangement == "shared-trunk")]


def replay(lanes: list[Lane], steps: int, seconds: float) -> int:
    """Returns how many steps each job took: whole graphs, and one at least."""
    deadline = time.perf_counter() + seconds
    taken = 0
    while not taken or (taken < steps and time.perf_counter() < deadline):
        for lane in lanes:
            lane.replay()
        taken += STEPS_IN_GRAPH
    finish(lanes[0].device)
    return taken


def scores_of(learners: Sequence[Learner]) -> dict[str, float]:
    return {job: score for learner in learners for job, score in learner.scores().items()}


def train(
    task: Task, jobs: Sequence[Job], arrangement: str, seconds: float, least_accuracy: float
) -> Outcome:
    outcome = Outcome()
    start = time.perf_counter()
    for learners in rounds(task, jobs, arrangement):
        graph = arrangement != "eager"
        lanes = [Lane(learner.train, STEPS_IN_GRAPH, task.device, graph) for learner in learners]
        replay(lanes, steps=0, seconds=0)  # a graph's first launch is slow
        ready = time.perf_counter()
        outcome.set_up_seconds += ready - start
        steps = replay(lanes, task.kind.steps, seconds - outcome.seconds)
        outcome.seconds += time.perf_counter() - ready
        outcome.steps += steps * sum(len(learner.jobs) for learner in learners)
        # Jobs that the deadline cut short go on, untimed, until they all show that they learn.
        while min((scores := scores_of(learners)).values()) < least_accuracy:
            if steps >= task.kind.steps:
                break
            steps += replay(lanes, min(steps, task.kind.steps - steps), math.inf)
        outcome.scores |= scores
        if outcome.seconds >= seconds:
            break
        start = time.perf_counter()
    return outcome


def build(task: Task, jobs: Sequence[Job], arrangement: str) -> None:
    # cuDNN keeps its deterministic choices apart, so it is still tuned later, on a quiet GPU.
    torch.backends.cudnn.deterministic = True
    next(rounds(task, jobs, arrangement))[0].train(steps=1)
    finish(task.device)
    torch.backends.cudnn.deterministic = False
    torch.cuda.empty_cache()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("arrangement", choices=ARRANGEMENTS, help="to compile for")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--seconds", type=float, default=math.inf, help="to time each for")
    parser.add_argument("--least-accuracy", type=float, default=0)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    jobs = read_jobs(options.manifest)
    torch.set_num_threads(1)
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        task = task_for(jobs, options.arrangement, options.device, options.compile)
        if options.compile:
            build(task, jobs, options.arrangement)
        torch.backends.cudnn.benchmark = True
        print(time.monotonic(), file=answers, flush=True)
        for line in sys.stdin:
            outcome = train(task, jobs, line.strip(), options.seconds, options.least_accuracy)
            print(json.dumps(asdict(outcome)), file=answers, flush=True)


if __name__ == "__main__":
    main()
