"""Times packrun beside its peers, and prints a table. Run it through scripts/bench."""

import argparse
import math
import os
import platform
import re
import signal
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from importlib.metadata import version
from pathlib import Path

from chart import chart
from contenders import Failure, Trial, gpu_name
from contest import Entry, Row, contest, failed
from report import Report, markdown, table_row
from workloads import CHORES, GROUPS, POOLS, WORKLOADS, Workload

NAMES = [*WORKLOADS, *CHORES]
FAMILIES = {family for workload in WORKLOADS.values() for family in workload.families()}


def describe_machine(workload: Workload) -> str:
    if workload.device == "cuda":
        hardware = f"{gpu_name()} with {len(os.sched_getaffinity(0))} cores"
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        hardware = f"{workload.cores} cores of {model[1] if model else platform.machine()}"
    return f"{hardware}, PyTorch {version('torch').partition('+')[0]}"


def keys_to_run(workload: Workload, only: list[str] | None, quick: bool) -> Iterator[str]:
    usual = [each for each in workload.families() if not (quick and each in workload.slow)]
    wanted = [key for word in only or usual for key in GROUPS.get(word, [word])]
    for family in workload.families():
        keys = [key for key in wanted if key.startswith(f"{family}:")]
        if family in wanted:
            sizes = workload.sizes(family)[: 1 if quick and family in POOLS else None]
            keys += [f"{family}:{size}" for size in sizes] or [family]
        yield from dict.fromkeys(keys)


def with_steps(manifest: Path, steps: int | None, folder: Path) -> Path:
    if steps is None:
        return manifest
    text, count = re.subn(r"(?m)^( +steps:) .*", rf"\1 {steps}", manifest.read_text())
    if not count:
        sys.exit(f"--steps does not apply to {manifest.name}, which states none")
    (folder / manifest.name).write_text(text)
    return folder / manifest.name


def entry_for(name: str, root: Path, options: argparse.Namespace) -> Entry:
    workload = WORKLOADS[name]
    trial = Trial(
        with_steps(workload.manifest, options.steps, root / name),
        root / name,
        workload.device,
        workload.cores,
        workload.least_accuracy,
        options.seconds,
        options.timeout or (None if math.isinf(options.seconds) else 300),
    )
    return Entry(
        workload, trial, list(keys_to_run(workload, options.only, options.quick)), options.quick
    )


def all_rows(root: Path, options: argparse.Namespace) -> Generator[Row, None, None]:
    names = list(dict.fromkeys(options.workloads))
    for name in names:
        (root / name).mkdir(parents=True)
    yield from contest([entry_for(name, root, options) for name in names if name in WORKLOADS])
    for name in filter(CHORES.__contains__, names):
        try:
            yield from ((name, timing.contender, timing) for timing in CHORES[name](root / name))
        except Failure as failure:
            yield name, "failure", failed(name, failure)


def contender_list(text: str) -> list[str]:
    for word in (words := text.split(",")):
        family, colon, size = word.partition(":")
        has_size = family in (*POOLS, "fixed") and size.isdecimal() and int(size) > 0
        if not (has_size if colon else word in FAMILIES | set(GROUPS)):
            raise argparse.ArgumentTypeError(f"no such contender: {word}")
    return words


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("it must be more than 0")
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(NAMES))
    contenders = ", ".join(sorted(FAMILIES | set(GROUPS)))
    add("--only", type=contender_list, metavar="CONTENDER,...", help=contenders)
    add("--quick", action="store_true", help="one size of each pool, and fewer peers")
    add("--seconds", type=positive, default=2, help="that a peer runs each kind of job for")
    add("--whole", dest="seconds", action="store_const", const=math.inf, help="scale nothing")
    add("--steps", type=int, metavar="N", help="of each job, for a shorter or longer sweep")
    add("--timeout", type=positive, metavar="SECONDS", help="for a contender")
    add("--json", type=Path, metavar="FILE", help="add the timings to this file")
    add("--from", dest="sources", type=Path, action="append", default=[], metavar="FILE")
    add("--table", type=Path, metavar="FILE", help="write the table here too")
    add("--keep", type=Path, metavar="FOLDER", help="make this, and leave inputs and runs in it")
    add("--chart", type=Path, metavar="FILE", help="draw an SVG chart")
    options = parser.parse_intermixed_args()
    if unknown := set(options.workloads) - set(NAMES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    for path in (options.json, options.table, options.chart, options.keep):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    if not options.workloads and not options.sources:
        options.workloads = list(WORKLOADS) if options.only else NAMES
    return options


def measure(report: Report, options: argparse.Namespace) -> bool:
    """Returns whether every contender that could run gave a result."""
    for name in options.workloads:
        if name in WORKLOADS:
            report.use_machine(WORKLOADS[name].device, describe_machine(WORKLOADS[name]))
    start = time.perf_counter()
    errors = []
    folder = (
        nullcontext(str(options.keep.resolve())) if options.keep else tempfile.TemporaryDirectory()
    )
    with folder as root, closing(all_rows(Path(root), options)) as rows:
        for name, key, timing in rows:
            row = table_row(name, timing, None)
            print(f"{time.perf_counter() - start:4.0f} s {row}", file=sys.stderr)
            report.add(name, key, timing)
            errors.append(timing.error)
            if options.json:
                report.write(options.json)
    for name in options.workloads:
        if name in report.timings:
            errors += [timing.error for timing in report.rows(name).values()]
    return all(not error or error.startswith("not run") for error in errors)


def main() -> None:
    options = parse_options()
    # Contenders and an MPS daemon are in other sessions, so they must be stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # packrun would use every GPU, and a peer uses one. nvidia-smi numbers them by bus.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    report = Report.read(options.json) if options.json and options.json.exists() else Report()
    for source in options.sources:
        report.gather(Report.read(source))
    succeeded = measure(report, options)
    if not report.timings:
        sys.exit("nothing was timed" + succeeded * ": no such contender runs on those workloads")
    print(markdown(report), end="")
    if options.json:
        report.write(options.json)
    if options.table:
        options.table.write_text(markdown(report))
    if options.chart:
        options.chart.write_text(chart(report))
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
