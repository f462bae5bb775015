"""A run's results as data frames, tensors and arrays."""

from __future__ import annotations

import functools
import json
import math
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packrun._command import Error, StrPath, query

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from numpy.typing import NDArray


def _open(path: Path) -> Any:
    import h5py

    return h5py.File(path, locking=False)  # which some clusters' file systems lack


def _remove(folder: str, process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


class Run:
    """The results of one run or of several, as they were when a table was first asked for.

    Where a method takes a job, that is its id or its row.
    """

    def __init__(self, paths: Sequence[StrPath], slurm_job: str | None = None) -> None:
        self._written = [os.fspath(path) for path in paths]
        self._start = os.getcwd()
        self.paths = [Path(self._start, path) for path in self._written]
        self.slurm_job = slurm_job

    def __repr__(self) -> str:
        return f"packrun.Run({self._written!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.paths, self.slurm_job)

    def refresh(self) -> Run:
        """Reads the runs again, which may have gone on."""
        for name, member in vars(Run).items():
            if isinstance(member, functools.cached_property):
                self.__dict__.pop(name, None)
        _ = self._snapshot
        return self

    @functools.cached_property
    def all_jobs(self) -> pd.DataFrame:
        """`jobs`, and finished jobs that have left the manifest. The column `current` tells."""
        return self._table("jobs")

    @functools.cached_property
    def jobs(self) -> pd.DataFrame:
        """A row for each job of the latest launch, with its state, settings and metrics."""
        return self.all_jobs[self.all_jobs["current"]].reset_index(drop=True)

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """A row for each of those jobs at each epoch or validation. `job` is its id."""
        history = self._table("history")
        keys = ["job", "inputs"] if "inputs" in history else ["job"]
        return history.merge(self.jobs.rename(columns={"id": "job"})[keys], on=keys)

    def best(self, metric: str, where: str | None = None) -> pd.Series:
        """The row that `packrun results --best METRIC --where CONDITIONS` puts first."""
        words = [f"--best={metric}", "--top=1", "--columns=id,inputs", "--json"]
        ending = query("results", self._snapshot, *words, *([f"--where={where}"] if where else []))
        for note in ending.said.splitlines():
            if "No fair ranking" in note:
                raise Error(f"{note} Choose jobs that are alike with `where`.")
        column = metric.removeprefix("max:").removeprefix("min:")
        for found in json.loads(ending.output):
            row = self._row(found)
            if row["state"] in ("done", "stopped") and math.isfinite(row[column]):
                return row
        raise Error(f"no job that has finished has a finite {column}")

    def weights(self, job: str | pd.Series) -> dict[str, torch.Tensor]:
        """The state dict that the job saved, on the CPU."""
        from safetensors.torch import load

        row = self._row(job)
        source = Path(self._start, row["run"]) if "run" in row else self.paths[0]
        file = (source if source.is_dir() else source.parent) / f"weights/{row['id']}.safetensors"
        if row["state"] not in ("done", "stopped") or not file.exists():
            raise Error(
                f"the job {row['id']} is {row['state']}, and has no weights at {file}; "
                "`save.weights` keeps them"
            )
        content = file.read_bytes()
        if not _is_whole(content):
            raise Error(f"{file} is damaged or has been edited; `packrun run` makes it again")
        state: dict[str, torch.Tensor] = load(content)
        return state

    def predictions(self, job: str | pd.Series) -> NDArray[Any] | dict[str, NDArray[Any]]:
        """The outputs that the job saved: one array, or a dict if the model has several."""
        outputs: NDArray[Any] | dict[str, NDArray[Any]] = self._saved("predictions", job)
        return outputs

    def prediction_rows(self, job: str | pd.Series) -> NDArray[Any]:
        """For each prediction, the index of its sample in the source."""
        rows: NDArray[Any] = self._saved("prediction_rows", job)
        return rows

    def _saved(self, group: str, job: str | pd.Series) -> Any:
        row = self._row(job)
        with tempfile.TemporaryDirectory(prefix="packrun-") as folder:
            merged = self._merge(folder, row["id"])
            with _open(merged) as file:
                for name in (f"{group}/{row['id']}-{row['inputs']}", f"{group}/{row['id']}"):
                    if name in file and hasattr(file[name], "items"):
                        return {output: values[()] for output, values in file[name].items()}
                    if name in file:
                        return file[name][()]
        raise Error(
            f"the job {row['id']} is {row['state']}, and has no {group.replace('_', ' ')}; "
            "`save.predictions` keeps them"
        )

    def _merge(self, folder: str, predictions: str) -> Path:
        """The command reads journals, verifies checksums, and knows every earlier format."""
        file = Path(folder, "merged.h5")
        options = [f"--output={file}", f"--predictions={predictions}"]
        query("merge", *options, "--", *self._written, folder=self._start)
        return file

    @functools.cached_property
    def _snapshot(self) -> Path:
        folder = tempfile.mkdtemp(prefix="packrun-")
        weakref.finalize(self, _remove, folder, os.getpid())
        return self._merge(folder, "none")

    def _table(self, name: str) -> pd.DataFrame:
        import pandas as pd

        with _open(self._snapshot) as file:
            return pd.DataFrame(
                {
                    key.replace("%2F", "/").replace("%25", "%"): (
                        column.asstr()[:] if column.dtype == object else column[:]
                    )
                    for key, column in file[name].items()
                }
            )

    def _row(self, job: Any) -> pd.Series:
        jobs = self.all_jobs
        wanted = (
            {"id": job} if isinstance(job, str) else {key: job[key] for key in ("id", "inputs")}
        )
        for key, value in wanted.items():
            jobs = jobs[jobs[key] == value]
        if len(jobs) == 0:
            raise Error(f"there is no job {wanted['id']} in {', '.join(self._written)}")
        if len(jobs) > 1:
            raise Error(f"the job {job} has run on different inputs; give its row, and not its id")
        # Otherwise `row.name` would be its place in the table.
        return jobs.iloc[0].rename(jobs.iloc[0]["name"])


def _is_whole(safetensors: bytes) -> bool:
    start = 8 + int.from_bytes(safetensors[:8], "little")
    try:
        stated = json.loads(safetensors[8:start]).get("__metadata__", {}).get("packrun.crc32")
    except ValueError:
        return False
    return stated is None or stated == f"{zlib.crc32(memoryview(safetensors)[start:]):08x}"


def load(*paths: StrPath | Iterable[StrPath]) -> Run:
    """Reads run directories, finished or not, and .h5 files. It needs pandas and h5py."""
    listed = [
        path for each in paths for path in ([each] if isinstance(each, str | os.PathLike) else each)
    ]
    if not listed:
        raise Error("there is nothing to load: give a run directory or an .h5 file")
    return Run(listed).refresh()
