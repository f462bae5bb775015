"""Results files with chosen contents, written by h5py as docs/reference/formats.md says."""

import h5py
import numpy as np
import pandas as pd

LAUNCH_TIME = 1.7e9
FACTS = {
    **{"name": "fit", "task": "train", "state": "done", "error": "", "attempts": 1},
    **{"host": "node", "rank": 0, "device_used": "cuda:0", "fused": False, "seconds": 1.0},
    **{"steps_done": 10, "max_co_runners": 0, "inputs": "1"},
}


def write_table(parent, name, rows):
    group = parent.create_group(name, track_order=True)
    for key, column in pd.DataFrame(rows).items():
        if pd.api.types.is_numeric_dtype(column):
            group[key] = column.to_numpy()
        else:
            group[key] = np.array(column.fillna(""), dtype=h5py.string_dtype())
            if column.str.startswith("[", na=False).any():
                group[key].attrs["holds"] = "mixed"


def write_results(path, jobs, *, history=(), decisions=(), launches=(0,), name="study"):
    """Each table is a list of rows, and `launches` has times after LAUNCH_TIME."""
    with h5py.File(path, "w") as file:
        file.attrs.update(format="packrun-results", format_version=1)
        rows = [{"id": f"job{row}", **FACTS, **job} for row, job in enumerate(jobs)]
        write_table(file, "jobs", rows)
        write_table(file, "history", history)
        write_table(file, "decisions", decisions)
        file.create_group("predictions")
        file["provenance/manifest"] = f"name: {name}\n"
        file["provenance"].attrs["name"] = name
        write_table(file["provenance"], "launches", [{"time": LAUNCH_TIME + at} for at in launches])
    return path
