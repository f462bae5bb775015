"""The five studies in jobs/, each beside a Python loop."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from contenders import HERE, PACKRUN, SOURCE_DIR, Timing, gpu_name, timed

# The metric that shows whether a contender learned, and N: the loop is timed on every Nth job.
STUDIES = {
    "cross-validation": ("val_rmse", 49),
    "checkpoint-metrics": ("test_f1_macro", 1),
    "fine-tune": ("val_accuracy", 4),
    "autoencoder": ("val_r2", 14),
    "language-model": ("val_perplexity", 4),
}


def spread(metric: str, scores: list[float]) -> str:
    return f"{metric} from {np.nanmin(scores):.4g} to {np.nanmax(scores):.4g}"


def studies(folder: Path) -> Iterator[Timing]:
    gpu_name()
    timed([sys.executable, SOURCE_DIR / "jobs" / "studies" / "make_data.py", folder, *STUDIES])
    for study, (metric, stride) in STUDIES.items():
        manifest = SOURCE_DIR / "jobs" / f"{study}.yaml"
        run = [PACKRUN, "run", manifest, "--device", "cuda", "--output", folder / study]
        seconds, _ = timed(run, environment={"DATA": str(folder)})
        with h5py.File(folder / study / "results.h5") as file:
            scores = file["jobs"][metric][:].tolist()
            at_once = file["jobs/max_co_runners"][:].max() + 1
        note = f"{len(scores)} jobs, up to {at_once} at once; {spread(metric, scores)}"
        yield Timing(f"{study}: packrun", seconds, note=note)

        loop = [sys.executable, HERE / "study_loops.py", study, folder, stride]
        loop_seconds, output = timed(loop)
        outcome = json.loads(output)
        loop_seconds += outcome["left_out"] * outcome["seconds_each"]
        note = f"{loop_seconds / seconds:.1f} times packrun's; {spread(metric, outcome['scores'])}"
        if is_scaled := outcome["left_out"] > 0:
            note += f"; scaled from {len(outcome['scores'])} jobs"
        yield Timing(f"{study}: Python loop", loop_seconds, is_scaled=is_scaled, note=note)
