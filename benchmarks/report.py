"""The timings of any number of runs on one model of machine, as JSON and as Markdown."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from contenders import Failure, Timing
from workloads import ALWAYS, PEERS, POOLS, WORKLOADS, Workload

FORMAT = {"format": "packrun-bench", "version": 1}

Timings = dict[str, Timing]  # by contender's key


@dataclass
class Report:
    machines: dict[str, str] = field(default_factory=dict)  # by device: "cuda" or "cpu"
    timings: dict[str, Timings] = field(default_factory=dict)  # by workload

    @staticmethod
    def read(path: Path) -> "Report":
        try:
            content = json.loads(path.read_text())
            if any(content[key] != value for key, value in FORMAT.items()):
                raise ValueError("it is of another format or version")
            timings = {
                name: {key: Timing(**fields) for key, fields in rows.items()}
                for name, rows in content["timings"].items()
            }
            return Report(content["machines"], timings)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Failure(f"cannot read timings from {path}: {error}") from None

    def write(self, path: Path) -> None:
        temporary = path.with_name(f"{path.name}.part")
        temporary.write_text(json.dumps(FORMAT | asdict(self), indent=1) + "\n")
        temporary.replace(path)

    def use_machine(self, device: str, machine: str) -> None:
        if (known := self.machines.setdefault(device, machine)) != machine:
            raise Failure(f"timings from {machine} cannot join those from {known}")

    def add(self, workload: str, key: str, timing: Timing) -> None:
        """The later timing counts, unless it failed."""
        rows = self.timings.setdefault(workload, {})
        if not timing.error or key not in rows or rows[key].error:
            rows[key] = timing

    def gather(self, other: "Report") -> None:
        for device, machine in other.machines.items():
            self.use_machine(device, machine)
        for workload, rows in other.timings.items():
            for key, timing in rows.items():
                self.add(workload, key, timing)

    def rows(self, name: str) -> Timings:
        """What is shown of a workload: checked against packrun, and each pool at its best size."""
        timings = self.timings[name]
        if name not in WORKLOADS:
            return timings
        workload = WORKLOADS[name]
        rows: Timings = {}
        for family in workload.families():
            members = {
                key: checked(workload, family, timing, timings.get("pack"))
                for key, timing in timings.items()
                if key.partition(":")[0] == family
            }
            rows |= {family: best_size(members)} if family in POOLS and members else members
        return rows


def with_note(timing: Timing, note: str) -> Timing:
    return replace(timing, note="; ".join(filter(None, [timing.note, note])))


def checked(workload: Workload, family: str, timing: Timing, pack: Timing | None) -> Timing:
    """Any policy gives packrun's own scores, and a peer that evaluates comes close to them."""
    is_exact = family in ("exclusive", "fixed")
    if timing.error or not (is_exact or (family in PEERS and not workload.least_accuracy)):
        return timing
    if pack is None or pack.error:
        return with_note(timing, "scores not compared with packrun's")
    gap = max(abs(score - pack.scores.get(job, -1)) for job, score in timing.scores.items())
    if not gap <= (0 if is_exact else workload.tolerance):
        return replace(timing, error=f"its scores differ from packrun's by {gap:.2g}")
    return (
        timing
        if is_exact
        else with_note(timing, f"{len(timing.scores)} scores within {gap:.2g} of packrun's")
    )


def best_size(pools: Timings) -> Timing:
    """The quickest over the whole process, with the best steady rate of any size."""
    working = {int(key.partition(":")[2]): pool for key, pool in pools.items() if not pool.error}
    if len(working) < 2:
        return next(iter((working or pools).values()))
    best = min(working.values(), key=lambda pool: pool.seconds)
    note = f"best of sizes {', '.join(map(str, sorted(working)))}"
    size, steadiest = max(working.items(), key=lambda item: item[1].steady_rate)
    if steadiest.steady_rate > best.steady_rate:
        note += f"; the rate is that of {size}"
    return with_note(replace(best, steady_rate=steadiest.steady_rate), note)


def counting(rows: Timings) -> Timings:
    return {key: timing for key, timing in rows.items() if not timing.error}


def table_row(name: str, timing: Timing, pack: Timing | None) -> str:
    figures = [""] * 4
    if not timing.error:
        figures[0] = f"{timing.seconds:,.{0 if timing.seconds >= 100 else 2}f}"
        figures[1] = f"{timing.seconds / pack.seconds:.2f}" if pack else ""
        if timing.steady_rate:
            figures[2] = f"{timing.steady_rate:,.{0 if timing.steady_rate >= 1000 else 1}f}"
            figures[3] = f"{pack.steady_rate / timing.steady_rate:.2f}" if pack else ""
    note = " ".join((timing.error or timing.note).replace("|", "\\|").split())
    return f"| `{name}` | {timing.contender} | {' | '.join(figures)} | {note} |"


def findings(workload: Workload, rows: Timings) -> Iterator[str]:
    if "pack" in rows and (peers := [rows[key] for key in workload.peers if key in rows]):
        best = min(peers, key=lambda peer: peer.seconds)
        yield (
            f"over the whole process, packrun is {best.seconds / rows['pack'].seconds:.2f} times as"
            f" fast as the best of {len(peers)} peers ({best.contender})"
        )
    if peers := [rows[key] for key in workload.everyday_peers if key in rows]:
        best = max(peers, key=lambda peer: peer.steady_rate)
        for key in filter(rows.__contains__, ("pack", ALWAYS)):
            yield (
                f"packrun's steady rate{' when compiled' * (key == ALWAYS)} is"
                f" {rows[key].steady_rate / best.steady_rate:.2f} times that of the best of"
                f" {len(peers)} peers ({best.contender})"
            )
    for ours, theirs in workload.ratios:
        if ours in rows and theirs in rows:
            ratio = rows[ours].steady_rate / rows[theirs].steady_rate
            yield (
                f"the steady rate ({rows[ours].contender}) is {ratio:.2f} times that of its rival"
                f" ({rows[theirs].contender})"
            )
    for keys in workload.overlaps:
        if all(key in rows for key in keys):
            plain, in_turn, overlapped = (1 / rows[key].steady_rate for key in keys)
            cost = (
                f"validation adds {in_turn / plain - 1:.1%} in turn and"
                f" {overlapped / plain - 1:.1%} overlapped ({rows[keys[0]].contender})"
            )
            if in_turn > plain:
                cost += f", so overlap hides {(in_turn - overlapped) / (in_turn - plain):.0%} of it"
            yield cost


def markdown(report: Report) -> str:
    lines = [f"On {machine}." for machine in report.machines.values()]
    lines += [
        "",
        "| Workload | Contender | Seconds | Times packrun's | Steady steps a second"
        " | packrun's rate over it | Notes |",
        "| --- | --- | ---: | ---: | ---: | ---: | --- |",
    ]
    comparisons = []
    names = [name for name in WORKLOADS if name in report.timings]
    for name in names + [name for name in report.timings if name not in WORKLOADS]:
        rows = report.rows(name)
        lines += [table_row(name, timing, counting(rows).get("pack")) for timing in rows.values()]
        if name in WORKLOADS:
            comparisons += [f"- `{name}`: {f}." for f in findings(WORKLOADS[name], counting(rows))]
    return "\n".join([*lines, "", *comparisons]).strip() + "\n"
