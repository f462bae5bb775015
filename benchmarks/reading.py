"""How long `packrun status` takes to read a large run directory. It needs no GPU."""

import json
import random
import zlib
from collections.abc import Iterator
from pathlib import Path

from contenders import PACKRUN, Timing, timed
from overhead import overhead

EPOCHS = 5
REPEATS = 3
BASE = {
    "batch_size": 128,
    "dataset": "fashion",
    "dataset.plugin": "idx",
    "dataset.val_fraction": 0.1,
    "epochs": EPOCHS,
    "model.activation": "relu",
    "model.hidden": [256],
    "model.plugin": "mlp",
    "optimizer.name": "adam",
    "task": "train",
} | {f"optimizer.option{index}": index for index in range(20)}


def records(jobs: int) -> Iterator[tuple[str, dict[str, object]]]:
    """Those of a finished sweep in which one job in a hundred failed. The numbers are made up."""
    draw = random.Random(0)

    def metrics(*splits: str) -> dict[str, float]:
        return {f"{each}_{name}": draw.random() for each in splits for name in ("accuracy", "loss")}

    ids = [draw.randbytes(8).hex() for _ in range(jobs)]
    yield "launch", {"time": 1.0, "name": "large", "manifest": "", "provenance": {}}
    yield "base", {"base": "base", "settings": BASE}
    for index, job in enumerate(ids):
        own = {"model.dropout": index % 10 / 20, "optimizer.lr": (index // 10 % 10 + 1) / 1000}
        settings = own | {"seed": index // 100}
        yield "job", {"job": job, "name": "fit", "base": "base", "settings": settings}
    yield "list", {"jobs": ids}
    for index, job in enumerate(ids):
        now = {"job": job, "time": 1.7e9 + index + draw.random()}
        reason = "the GPU is under-occupied: 32 jobs together are predicted to gain 9.70x"
        gains = {"predicted_gain": 9 + draw.random(), "measured_gain": 9 + draw.random()}
        yield "decision", now | {"device": "n1/cuda:0", "action": "pack", "reason": reason} | gains
        yield "start", now | {"host": "n1", "rank": 0, "device": "cuda:0"}
        for epoch in range(1, EPOCHS + 1):
            point = now | {"epoch": epoch, "step": 422 * epoch}
            yield "point", point | {"metrics": metrics("train", "val")}
        done = {"state": "done", "error": "", "metrics": metrics("test", "train", "val")}
        failed = {"state": "failed", "error": f"cannot allocate {index} bytes"}
        facts = {"seconds": draw.random(), "steps_done": 2110, "max_co_runners": 31, "inputs": job}
        yield "end", now | (done if index % 100 else failed) | facts


def write_journal(path: Path, jobs: int) -> None:
    def line(record: dict[str, object]) -> bytes:
        text = json.dumps(record, separators=(",", ":")).encode()
        return b"%08x %s\n" % (zlib.crc32(text), text)

    with path.open("wb") as file:
        file.write(line({"format": "packrun-journal", "version": 1}))
        file.writelines(line(fields | {"type": kind}) for kind, fields in records(jobs))


def reading(command: list[str], folder: Path, jobs: int = 100_000) -> list[Timing]:
    """After a run that ended in good order, and from a journal alone, as after a kill."""
    overhead(folder, jobs)
    write_journal(folder / "journal", jobs)
    timings = []
    for name, directory in ((command[0], folder / "out"), (f"{command[0]}, by replay", folder)):
        seconds = sorted(timed([PACKRUN, *command, directory])[0] for _ in range(REPEATS))
        megabytes = (directory / "journal").stat().st_size / 1e6
        note = f"{jobs:,} jobs, in a journal of {megabytes:.0f} MB"
        timings.append(Timing(name, seconds[REPEATS // 2], note=note))
    return timings


def status(folder: Path) -> list[Timing]:
    return reading(["status"], folder)


def results(folder: Path) -> list[Timing]:
    return reading(["results", "--group-by", "optimizer.lr,batch_size"], folder)
