"""The five studies in jobs/, each beside a Python loop."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from contenders import HERE, PACKRUN, SOURCE_DIR, Timing, gpu_name, timed

LOOP_SECONDS = 3
# What shows that a contender learned.
METRICS = {
    "cross-validation": "val_rmse",
    "checkpoint-metrics": "test_f1_macro",
    "fine-tune": "val_accuracy",
    "autoencoder": "val_r2",
    "language-model": "val_perplexity",
}


def spread(metric: str, scores: list[float]) -> str:
    return f"{metric} from {np.nanmin(scores):.4g} to {np.nanmax(scores):.4g}"


def studies(folder: Path) -> Iterator[Timing]:
    gpu_name()
    timed([sys.executable, HERE / "study_data.py", folder])
    for study, metric in METRICS.items():
        manifest = SOURCE_DIR / "jobs" / f"{study}.yaml"
        run = [PACKRUN, "run", manifest, "--device", "cuda", "--output", folder / study]
        seconds, _ = timed(run, environment={"DATA": str(folder)})
        with h5py.File(folder / study / "results.h5") as file:
            scores = file["jobs"][metric][:].tolist()
            at_once = file["jobs/max_co_runners"][:].max() + 1
        note = f"{len(scores)} jobs, up to {at_once} at once; {spread(metric, scores)}"
        yield Timing(f"{study}: packrun", seconds, note=note)

        loop = [sys.executable, HERE / "study_loops.py", study, folder, LOOP_SECONDS]
        loop_seconds, output = timed(loop)
        outcome = json.loads(output)
        loop_seconds += outcome["seconds_to_add"]
        note = f"{loop_seconds / seconds:.1f} times packrun's; {spread(metric, outcome['scores'])}"
        if is_scaled := len(outcome["scores"]) < outcome["jobs"]:
            note += f"; scaled from {len(outcome['scores'])} of {outcome['jobs']} jobs"
        yield Timing(f"{study}: Python loop", loop_seconds, is_scaled=is_scaled, note=note)
