"""packrun's own cost for each job, over a worker that does nothing. It needs no GPU."""

import json
import os
import resource
from pathlib import Path

import h5py
from contenders import BUILD_DIR, Timing, timed

RANKS = 2
PRETENDED_GPUS = 8


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def overhead(folder: Path, jobs: int = 100_000, build_dir: Path = BUILD_DIR) -> list[Timing]:
    """From the start of mpirun to its end: the manifest, MPI, the journal and results.h5."""
    entry = {
        "model": {"plugin": "mlp"},
        "dataset": {"plugin": "synthetic"},
        "sweep": {"grid": {"seed": {"range": [0, jobs]}}},
    }
    manifest = folder / "overhead.yaml"
    manifest.write_text(json.dumps({"jobs": [entry]}))
    variables = [
        f"PACKRUN_WORKER={build_dir / 'tests' / 'support' / 'fake_worker' / 'fake-worker'}",
        f"FAKE_GPUS={PRETENDED_GPUS}",
        "FAKE_IDLE=1",
        "OMPI_ALLOW_RUN_AS_ROOT=1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    ]
    mpirun = os.environ.get("PACKRUN_TEST_MPIRUN", "mpirun")
    launcher = ["env", *variables, mpirun, "--oversubscribe", "--bind-to", "none", "-n", RANKS]
    run = [build_dir / "bin" / "packrun", "run", manifest, "--output", folder / "out"]
    cpu_before = children_cpu_seconds()
    seconds, _ = timed([*launcher, *run])
    cpu_seconds = children_cpu_seconds() - cpu_before
    with h5py.File(folder / "out" / "results.h5") as file:
        done = int((file["jobs/state"].asstr()[:] == "done").sum())
        ranks = len(set(file["jobs/rank"][:]))
    if (done, ranks) != (jobs, RANKS):
        raise SystemExit(f"{done} of {jobs} jobs ran, on {ranks} of {RANKS} ranks")
    note = (
        f"{jobs:,} jobs: {1000 * seconds / jobs:.3f} ms each,"
        f" and {1000 * cpu_seconds / jobs:.3f} ms of CPU time"
    )
    return [Timing(f"packrun, {RANKS} ranks", seconds, note=note)]
