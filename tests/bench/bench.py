"""Times packrun beside its peers on one GPU. Run it through scripts/bench."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from contenders import Timing, gpu_name
from overhead import overhead
from workloads import WORKLOADS

NAMES = [*WORKLOADS, "overhead"]


def timings_of(name: str, folder: Path, chosen: list[str] | None) -> Iterator[Timing]:
    if name == "overhead":
        yield from overhead(folder)
        return
    workload = WORKLOADS[name]
    yield (pack := workload.start(folder))
    for label, contender in workload.contenders().items():
        if chosen is None or label in chosen or label.partition(":")[0] in chosen:
            yield contender(folder, pack)


def table_row(name: str, timing: Timing, first: Timing) -> str:
    def rate(seconds: float) -> str:
        return f"{timing.steps / seconds:,.0f}" if timing.steps else ""

    return (
        f"| {name} | {timing.contender} | {timing.seconds:.2f}"
        f" | {timing.seconds / first.seconds:.3f}"
        f" | {rate(timing.seconds)} | {rate(timing.running_seconds)} | {timing.note} |"
    )


def parse_options() -> argparse.Namespace:
    labels = {label for workload in WORKLOADS.values() for label in workload.contenders()}
    labels |= {"fixed", "none"}
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(NAMES))
    parser.add_argument(
        "--against",
        type=lambda text: text.split(","),
        metavar="CONTENDER,...",
        help=f"only these beside `pack`: {', '.join(sorted(labels))}",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the timings here")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(NAMES):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if unknown := set(options.against or ()) - labels:
        parser.error(f"no such contender: {', '.join(unknown)}")
    return options


def main() -> None:
    options = parse_options()
    report: dict[str, object] = {"gpu": None if options.workloads == ["overhead"] else gpu_name()}
    print(f"On {report['gpu'] or 'the CPU'}. Seconds are of the whole process.\n")
    print("| Workload | Contender | Seconds | Ratio | Steps/s | Steps/s after start-up | Notes |")
    print("| --- | --- | --- | --- | --- | --- | --- |", flush=True)
    for name in options.workloads or NAMES:
        timings = []
        with tempfile.TemporaryDirectory() as folder:
            for timing in timings_of(name, Path(folder), options.against):
                timings.append(timing)
                print(table_row(name, timing, timings[0]), flush=True)
        report[name] = [asdict(timing) for timing in timings]
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
