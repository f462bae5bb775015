"""What `sweep.search` finds on Fashion-MNIST, against random search with as many samples."""

import json
import statistics
from pathlib import Path

import h5py
import numpy as np
from contenders import BUILD_DIR, Timing, Unavailable, timed

DATA = Path("/usr/share/datasets/fashion-mnist")
SPACE = {
    "optimizer.lr": {"log_uniform": [1e-5, 1]},
    "optimizer.weight_decay": {"log_uniform": [1e-4, 10]},
    "model.dropout": {"uniform": [0, 0.9]},
    "model.hidden": {"choice": [[16], [32], [64], [128]]},
}
METHODS = {"random": {}, "search": {"sampler": "tpe", "parallel": 4}}


def manifest_for(method: str, seeds: int, samples: int, steps: int) -> dict[str, object]:
    files = {"x": "train-images-idx3-ubyte.gz", "y": "train-labels-idx1-ubyte.gz"}
    train = {field: str(DATA / name) for field, name in files.items()}
    defaults = {
        "model": {"plugin": "mlp"},
        "dataset": {"plugin": "idx", "train": train, "val_fraction": 0.05},
        "optimizer": {"name": "adamw"},
        "schedule": {"name": "cosine"},
        "batch_size": 64,
        "steps": steps,
        "validate_every": steps,
    }
    jobs = [
        {
            "name": str(seed),
            "seed": seed,
            "sweep": {method: {"samples": samples, "seed": seed, **METHODS[method], **SPACE}},
        }
        for seed in range(seeds)
    ]
    return {"defaults": defaults, "jobs": jobs}


def best_losses(results: Path, seeds: int) -> list[float]:
    with h5py.File(results) as file:
        jobs = file["jobs"]
        losses = np.where(jobs["state"].asstr()[:] == "done", jobs["val_loss"][:], np.inf)
        return [float(losses[jobs["seed"][:] == seed].min()) for seed in range(seeds)]


def search(
    folder: Path, seeds: int = 10, samples: int = 40, steps: int = 400, build_dir: Path = BUILD_DIR
) -> list[Timing]:
    """Each seed is that of the draws and of the jobs."""
    if not DATA.is_dir():
        raise Unavailable("it needs the package dataset-fashion-mnist")
    timings, best = [], {}
    for method in METHODS:
        manifest, output = folder / f"{method}.yaml", folder / method
        manifest.write_text(json.dumps(manifest_for(method, seeds, samples, steps)))
        command = [
            build_dir / "bin/packrun",
            "run",
            manifest,
            "--device",
            "cpu",
            "--output",
            output,
        ]
        seconds, _ = timed(command)
        best[method] = losses = best_losses(output / "results.h5", seeds)
        note = (
            f"the best val_loss of {samples} samples is {statistics.mean(losses):.4f}"
            f" ± {statistics.stdev(losses):.4f} over {seeds} seeds"
        )
        timings.append(Timing(f"sweep.{method}", seconds, note=note))
    wins = sum(ours < theirs for ours, theirs in zip(best["search"], best["random"], strict=True))
    timings[-1].note += f", and below random search's with {wins} of them"
    return timings
