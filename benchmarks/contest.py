"""Runs the workloads' contenders. What is slow to prepare is done at once, and timed in turn."""

import math
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec

from contenders import HERE, Failure, Process, Timing, Trial, Unavailable
from everyday_contenders import Build
from everyday_data import DATA, write_samples
from workloads import EVERYDAY_PEERS, EXPORT, Contender, Workload

Row = tuple[str, str, Timing]  # the workload's name, and the contender's key and result
CAUSE = r"[\w.]*(Error|BrokenProcessPool)\b|(\S+: )?error|it did not finish"


@dataclass
class Entry:
    workload: Workload
    trial: Trial
    keys: list[str]  # of the contenders that are still to run
    is_quick: bool = False
    inputs: Process | None = None
    inputs_failure: Failure | None = None
    builds: dict[Build, list[str]] = field(default_factory=dict)  # and the keys that each serves

    def reads_inputs(self, key: str) -> bool:
        return key == EXPORT if EXPORT in self.workload.own else key not in EVERYDAY_PEERS

    def wait_for_inputs(self) -> Failure | None:
        inputs, self.inputs = self.inputs, None
        try:
            if inputs:
                with inputs:
                    inputs.output()
        except Failure as failure:
            self.inputs_failure = failure
        return self.inputs_failure

    def give_up(self, failure: Failure) -> Iterator[Row]:
        keys, self.keys = self.keys, []
        for key in keys:
            yield self.workload.name, key, failed(self.workload.contender(key).label, failure)


def cause_of(failure: Failure) -> str:
    """The line that a table has room for."""
    lines = str(failure).strip().splitlines()
    errors = [line for line in lines if re.match(CAUSE, line)]
    return (errors or lines)[-1][:200]


def failed(label: str, failure: Failure) -> Timing:
    if isinstance(failure, Unavailable):
        return Timing(label, error=f"not run: {failure}")
    print(str(failure)[-4000:], file=sys.stderr)
    return Timing(label, error=f"failed: {cause_of(failure)}")


def attempt(contender: Contender, trial: Trial) -> Timing:
    try:
        return contender.run(trial)
    except Failure as failure:
        return failed(contender.label, failure)
    except Exception:  # its results are not as expected, which must not cost the others' rows
        return failed(contender.label, Failure(traceback.format_exc()))


def start_preparing(entry: Entry, processes: ExitStack) -> None:
    workload, trial = entry.workload, entry.trial
    if workload.name in DATA:
        write_samples(DATA[workload.name](), trial.folder)
    peers = [key for key in entry.keys if key in EVERYDAY_PEERS]
    if workload.inputs and any(map(entry.reads_inputs, entry.keys)):
        command = [sys.executable, HERE / "inputs.py", workload.inputs, trial.folder]
        entry.inputs = processes.enter_context(Process(command, timeout=trial.timeout))
    if math.isinf(trial.timed_seconds):
        return  # a whole process's time counts only if it had the machine to itself
    for program in dict.fromkeys(EVERYDAY_PEERS[key].program for key in peers):
        keys = [key for key in peers if EVERYDAY_PEERS[key].program == program]
        build = Build(EVERYDAY_PEERS[keys[0]], trial, is_alone=False)
        entry.builds[processes.enter_context(build)] = keys
    entry.keys = [key for key in entry.keys if key not in peers]


def finish_preparing(entry: Entry) -> None:
    for build in entry.builds:
        with suppress(Failure):  # its turn reports it
            build.wait_until_built()
    # An export takes one core, so a quick run lets it end while packrun starts on the Python model.
    if not (entry.is_quick and EXPORT in entry.keys):
        entry.wait_for_inputs()


def time_rest(entry: Entry) -> Iterator[Row]:
    for key in entry.keys:
        contender = entry.workload.contender(key)
        if entry.reads_inputs(key) and (failure := entry.wait_for_inputs()):
            yield entry.workload.name, key, failed(contender.label, failure)
        else:
            yield entry.workload.name, key, attempt(contender, entry.trial)


def time_builds(entry: Entry) -> Iterator[Row]:
    for build, keys in entry.builds.items():
        with build:  # so that it leaves the GPU to the next
            for key in keys:
                try:
                    timing = build.run(EVERYDAY_PEERS[key])
                except Failure as failure:
                    timing = failed(EVERYDAY_PEERS[key].label, failure)
                yield entry.workload.name, key, timing


def contest(entries: list[Entry]) -> Iterator[Row]:
    with ExitStack() as processes:
        for entry in entries:
            if missing := [name for name in entry.workload.packages if not find_spec(name)]:
                yield from entry.give_up(Unavailable(f"Python lacks {' and '.join(missing)}"))
            if entry.keys:
                start_preparing(entry, processes)
        for entry in entries:
            finish_preparing(entry)
        for entry in entries:
            yield from time_builds(entry)
        for entry in entries:
            yield from time_rest(entry)
