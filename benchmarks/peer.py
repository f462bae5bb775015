"""Does a manifest's jobs in PyTorch, or part of them, and prints what it did as JSON."""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import torch
from manifests import Job, Kind, read_jobs
from replay import finish
from scorers import Scorer
from trainers import SingleTrainer, StackTrainer

Unit = tuple[Job, ...]  # jobs that run as one


class Runner(Protocol):
    """Does jobs of one kind, a unit at a time. Only `run` is timed, and returns a job's steps."""

    def start(self, jobs: Sequence[Job]) -> None: ...

    def run(self, deadline: float) -> int: ...

    def scores(self) -> dict[str, float]: ...


def runner_for(unit: Unit, method: "Method") -> Runner:
    if unit[0].weights:
        return Scorer(unit, method.device, method.graphs)
    trainer = StackTrainer if len(unit) > 1 else SingleTrainer
    return trainer(unit, method.device, method.graphs)


MakeRunner = Callable[[Unit, "Method"], Runner]


@dataclass
class Method:
    device: str
    graphs: bool
    seconds: float  # after which timed work stops
    make_runner: MakeRunner = runner_for


@dataclass
class Tally:
    """What one process did. Its seconds leave out set-up, resets and the check of learning."""

    steps: int = 0
    seconds: float = 0
    waited_seconds: float = 0
    scores: dict[str, float] = field(default_factory=dict)
    cut_short: bool = False


@dataclass
class Stage:
    """Work that was timed together, and all that it stands for."""

    tallies: list[Tally]
    seconds: float
    whole_steps: int

    @property
    def steps(self) -> int:
        return sum(tally.steps for tally in self.tallies)

    @property
    def seconds_to_add(self) -> float:
        """For the steps that were left out, less the wait that only the timing needed."""
        waited = statistics.mean(tally.waited_seconds for tally in self.tallies)
        return self.seconds * (self.whole_steps / self.steps - 1) - waited


def use_packruns_arithmetic(threads: int) -> None:
    """As runner/worker/device/arithmetic.cpp does, with PyTorch's default precision."""
    torch.set_num_threads(threads)
    # Unlike use_deterministic_algorithms, this does not spend seconds importing the compiler.
    torch.set_deterministic_debug_mode("error")
    torch._C._set_deterministic_fill_uninitialized_memory(False)
    torch.backends.cudnn.deterministic = True
    torch.autograd.set_multithreading_enabled(False)


def work(units: Iterable[Unit], method: Method, wait: Callable[[], object] | None = None) -> Tally:
    """`wait` is called once, when this process is ready for its first step."""
    tally = Tally()
    runners: dict[Kind, Runner] = {}
    for unit in units:
        kind = unit[0].kind
        if kind not in runners:
            runners[kind] = method.make_runner(unit, method)
        runners[kind].start(unit)
        finish(method.device)
        if wait and not tally.steps:
            ready = time.perf_counter()
            wait()
            tally.waited_seconds = time.perf_counter() - ready
        start = time.perf_counter()
        steps = runners[kind].run(deadline=start + method.seconds - tally.seconds)
        finish(method.device)
        tally.seconds += time.perf_counter() - start
        tally.steps += steps * len(unit)
        tally.cut_short |= steps < kind.steps
        tally.scores |= runners[kind].scores()
        if tally.seconds > method.seconds:
            break
    return tally


def by_kind(jobs: list[Job]) -> list[list[Job]]:
    """The long jobs first, so that none is left to the end of a pool's work."""

    def length(kind: Kind) -> tuple[bool, int]:
        return kind.model.plugin == "resnet", math.prod(kind.shape) * kind.batch_size * kind.steps

    kinds = sorted(dict.fromkeys(job.kind for job in jobs), key=length, reverse=True)
    return [[job for job in jobs if job.kind == kind] for kind in kinds]


def steps_of(jobs: list[Job]) -> int:
    return sum(job.kind.steps for job in jobs)


def in_turn(jobs: list[Job], method: Method, stacks: bool) -> Iterator[Stage]:
    """Each kind of job is timed and scaled by itself."""
    for alike in by_kind(jobs):
        # A ResNet's convolutions fill the GPU, so there is nothing to gain from stacking them.
        if stacks and alike[0].kind.model.plugin != "resnet":
            tally = work([tuple(sorted(alike, key=lambda job: job.lr))], method)
        else:
            tally = work([(job,) for job in alike], method)
        yield Stage([tally], tally.seconds, steps_of(alike))


def part_of(alike: list[Job], share: float) -> list[Job]:
    if alike[0].weights:
        return alike[: math.ceil(len(alike) * share)]
    kind = replace(alike[0].kind, steps=math.ceil(alike[0].kind.steps * share))
    return [replace(job, kind=kind) for job in alike]


class Pool:
    """Processes that each take the next job when they are free.

    They are forked before CUDA starts, so that torch is imported once. When only part of the work
    is timed, they begin together, or the first would be timed with the GPU to itself.
    """

    current: "Pool"  # inherited, as its locks cannot be sent

    def __init__(self, jobs: list[Job], method: Method, size: int, share: float) -> None:
        self.whole_steps = steps_of(jobs)
        self.jobs = [job for alike in by_kind(jobs) for job in part_of(alike, share)]
        self.method = method
        self.size = min(size, len(self.jobs))
        self.context = multiprocessing.get_context("fork")
        self.next_job = self.context.Value("i", self.size)
        is_whole = share == 1 and math.isinf(method.seconds)
        self.barrier = self.context.Barrier(1 if is_whole else self.size)

    def units(self, index: int) -> Iterator[Unit]:
        while index < len(self.jobs):
            yield (self.jobs[index],)
            with self.next_job.get_lock():
                index = self.next_job.value
                self.next_job.value += 1

    @staticmethod
    def serve(first_job: int) -> Tally:
        pool = Pool.current
        try:
            return work(pool.units(first_job), pool.method, pool.barrier.wait)
        except threading.BrokenBarrierError:
            return Tally()  # the process that failed says why
        except BaseException:
            pool.barrier.abort()
            raise

    def run(self) -> Stage:
        Pool.current = self
        with ProcessPoolExecutor(self.size, self.context) as executor:
            tallies = list(executor.map(Pool.serve, range(self.size)))
        seconds = [tally.seconds for tally in tallies]
        # Jobs of one kind keep every process busy. Of several, the last to finish sets the time.
        one_kind = len({job.kind for job in self.jobs}) == 1
        typical = statistics.mean(seconds) if one_kind else max(seconds)
        return Stage(tallies, typical, self.whole_steps)


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--graphs", action="store_true", help="replay CUDA graphs")
    parser.add_argument("--vmap", action="store_true", help="stack jobs of the same shapes")
    parser.add_argument("--pool", type=int, default=0, metavar="PROCESSES")
    parser.add_argument("--seconds", type=float, default=math.inf, help="to time each kind for")
    parser.add_argument("--share", type=float, default=1, help="of each kind that a pool does")
    return parser.parse_args(arguments)


def outcome_of(options: argparse.Namespace, make_runner: MakeRunner) -> dict[str, object]:
    jobs = read_jobs(options.manifest)
    method = Method(options.device, options.graphs, options.seconds, make_runner)
    alone_on_cpu = options.device == "cpu" and not options.pool
    use_packruns_arithmetic(threads=len(os.sched_getaffinity(0)) if alone_on_cpu else 1)
    if options.pool:
        stages = [Pool(jobs, method, options.pool, options.share).run()]
    else:
        stages = list(in_turn(jobs, method, options.vmap))
    tallies = [tally for stage in stages for tally in stage.tallies]
    has_rate = len({job.kind for job in jobs}) == 1 and not jobs[0].weights
    return {
        "share_done": sum(stage.steps for stage in stages) / steps_of(jobs),
        "seconds_to_add": sum(stage.seconds_to_add for stage in stages),
        "steady_rate": stages[0].steps / stages[0].seconds if has_rate else 0,
        "cut_short": options.share < 1 or any(tally.cut_short for tally in tallies),
        "scores": {job: score for tally in tallies for job, score in tally.scores.items()},
    }


if __name__ == "__main__":
    print(json.dumps(outcome_of(parse_options(), runner_for)))
