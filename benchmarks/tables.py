"""The memory that a large table takes, as CSV and as Parquet. It needs no GPU.

Usage, for another size: tables.py ROWS
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from contenders import PACKRUN, Timing, timed

FOLDS = 5
# ru_maxrss of the children is that of the largest process that has ended: here, the worker.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def write_table(folder: Path, rows: int, inputs: int) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    draw = np.random.default_rng(0)
    columns = {f"x{index}": draw.integers(-99, 100, rows, np.int8) for index in range(inputs)}
    table = pa.table(columns | {"y": draw.integers(0, 2, rows, np.int8)})
    pyarrow.csv.write_csv(table, folder / "table.csv")
    pyarrow.parquet.write_table(table, folder / "table.parquet")


def peak_bytes(folder: Path, plugin: str, folds: int) -> tuple[float, int]:
    """The seconds and memory of a step on the whole table, or on each of its folds in turn."""
    dataset = {"plugin": plugin, "train": {"path": f"table.{plugin}", "y": "y"}}
    job = {"model": {"plugin": "mlp", "hidden": []}, "dataset": dataset, "steps": 1}
    if folds:
        job |= {"dataset.folds": folds, "sweep": {"grid": {"dataset.fold": list(range(folds))}}}
    manifest = folder / f"{plugin}-{folds}.yaml"
    manifest.write_text(json.dumps({"jobs": [job]}))
    run = [PACKRUN, "run", manifest, "--device", "cpu", "--output", manifest.with_suffix("")]
    seconds, output = timed([sys.executable, "-c", PEAK, *run], folder)
    return seconds, int(output)


def tables(folder: Path, rows: int = 20_000_000) -> Iterator[Timing]:
    write_table(folder, 100, 1)
    idle = peak_bytes(folder, "csv", 0)[1]
    for inputs in (1, 7):
        write_table(folder, rows, inputs)
        numbers = 4 * rows * (inputs + 1)
        for plugin, folds in (("csv", 0), ("parquet", 0), ("csv", FOLDS)):
            seconds, peak = peak_bytes(folder, plugin, folds)
            note = (
                f"{rows:,} rows take {(peak - idle) / 1e6:.0f} MB above a worker's {idle / 1e6:.0f}"
                f": {(peak - idle) / numbers:.2f}x their numbers as float32"
            )
            name = f"{plugin}, {inputs + 1} columns" + f", {folds} folds" * (folds > 0)
            yield Timing(name, seconds, note=note)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for timing in tables(Path(scratch), int(sys.argv[1])):
            print(f"{timing.contender}: {timing.seconds:.1f} s; {timing.note}")
