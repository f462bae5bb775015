"""Command jobs beside the pools that users size by hand. Each contender does all the work."""

import contextlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import h5py
from contenders import HERE, PACKRUN, Failure, Timing, gpu_name, timed
from mps import private_mps

CORES = len(os.sched_getaffinity(0))
TIMEOUT_SECONDS = 300
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def with_packrun(
    folder: Path,
    words: list[str],
    count: int,
    mps: bool = False,
    program: Path = PACKRUN,
    device: str = "auto",
) -> Timing:
    """With an empty cache. What it decided about a GPU goes to the standard error."""
    entry = {
        "command": [*words, "--seed={seed}"],
        "sweep": {"grid": {"seed": {"range": [0, count]}}},
    }
    manifest = folder / "commands.yaml"
    manifest.write_text(json.dumps({"mps": mps, "jobs": [entry]}))
    command = [program, "run", manifest, "--device", device, "--output", folder / "out"]
    seconds, _ = timed(command, timeout=TIMEOUT_SECONDS)
    with h5py.File(folder / "out" / "results.h5") as file:
        jobs, decisions = file["jobs"], file["decisions"]
        if (done := int((jobs["state"].asstr()[:] == "done").sum())) != count:
            raise Failure(f"{done} of {count} commands finished")
        together = int(jobs["max_co_runners"][:].max()) + 1
        if count <= 100:
            times = decisions["time"][:] - decisions["time"][0]
            actions, reasons = decisions["action"].asstr()[:], decisions["reason"].asstr()[:]
            for time, action, reason in zip(times, actions, reasons, strict=True):
                print(f"{time:6.2f} s {action}: {reason}", file=sys.stderr)
            print("seconds of each:", *jobs["seconds"][:].round(1), file=sys.stderr)
    return Timing("packrun", seconds, note=f"up to {together} on a GPU" if count <= 100 else "")


def with_tool(
    folder: Path, tool: list[str], words: list[str], count: int, variables: Mapping[str, str] = {}
) -> float:
    arguments = folder / "arguments"
    arguments.write_text("".join(f"--seed={seed}\n" for seed in range(count)))
    line = f"exec {shlex.join([*tool, *words])} <{shlex.quote(str(arguments))}"
    return timed(["sh", "-c", line], None, {**ONE_THREAD, **variables}, TIMEOUT_SECONDS)[0]


def xargs(size: int) -> list[str]:
    return ["xargs", "-n1", f"-P{size}"]


def script(steps: int, width: int, batch: int) -> list[str]:
    options = [f"--steps={steps}", f"--width={width}", f"--batch={batch}"]
    return [sys.executable, str(HERE / "own_script.py"), *options]


def warm_up() -> None:
    """So that no contender pays for reading PyTorch from the disk."""
    gpu_name()
    timed([*script(1, 16, 16), "--seed=0"], timeout=TIMEOUT_SECONDS)


def small(folder: Path, steps: int, mps: bool) -> Iterator[Timing]:
    """$BENCH_POOLS lists the pools' sizes. The default is one with a process for each core."""
    warm_up()
    words = script(steps, 256, 64)
    yield with_packrun(folder, words, 32, mps)
    for size in map(int, os.environ.get("BENCH_POOLS", str(CORES)).split(",")):
        with contextlib.ExitStack() as stack:
            variables = stack.enter_context(private_mps()) if mps else {}
            seconds = with_tool(folder, xargs(size), words, 32, variables)
        yield Timing(f"xargs -P{size}" + mps * " under MPS", seconds)


def small_scripts(folder: Path) -> Iterator[Timing]:
    return small(folder, 10_000, mps=False)


def small_scripts_mps(folder: Path) -> Iterator[Timing]:
    return small(folder, 25_000, mps=True)


def large_scripts(folder: Path) -> Iterator[Timing]:
    warm_up()
    words = script(120, 8192, 4096)
    yield with_packrun(folder, words, 4)
    yield Timing("in turn", with_tool(folder, xargs(1), words, 4))


def empty_commands(folder: Path, count: int = 10_000, program: Path = PACKRUN) -> Iterator[Timing]:
    words = [shutil.which("true") or "true"]
    ours = with_packrun(folder, words, count, program=program, device="cpu")
    ours.note = f"{count / ours.seconds:,.0f} a second on {CORES} cores"
    yield ours
    for name, tool in {"xargs": xargs(CORES), "GNU parallel": ["parallel", f"-j{CORES}"]}.items():
        if not shutil.which(tool[0]):
            yield Timing(name, error="not run: it is not installed")
            continue
        seconds = with_tool(folder, tool, words, count)
        yield Timing(name, seconds, note=f"packrun has {seconds / ours.seconds:.2f}x its rate")
