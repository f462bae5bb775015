"""The packed rate of models with every key of a recipe, against their rate with none."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from contenders import PACKRUN, Failure, Timing, gpu_name, timed
from packrun_contenders import steady_rate

ACCUMULATE = 2
RECIPE = {
    "label_smoothing": 0.1,
    "class_weights": "balanced",
    "ignore_index": 0,
    "optimizer.groups": [{"match": ["*.bias"], "weight_decay": 0}],
    "accumulate": ACCUMULATE,
    "drop_last": True,
    "ema": 0.99,
    "schedule": {"name": "linear", "warmup_steps": 100},
    "augment.mixup": 0.2,
    "metrics": ["average_precision", "miou", "dice"],
}
MLP = {"plugin": "mlp", "hidden": [512], "activation": "tanh"}
# The model, the shape of a sample, the batch size, the epochs and the jobs.
MODELS: dict[str, tuple[dict[str, Any], list[int], int, int, int]] = {
    "lenet": ({"plugin": "convnet"}, [1, 28, 28], 64, 4, 32),
    "tiny-dropout": (MLP | {"dropout": 0.1}, [256], 25, 16, 40),
    "tiny": (MLP, [256], 25, 16, 40),
}
LEAST_ACCURACY = 0.9


def rate_of(job: dict[str, Any], folder: Path, label: str, device: str) -> Timing:
    """Its rate is in batches."""
    manifest, output = folder / f"{label}.yaml", folder / label
    manifest.write_text(json.dumps({"jobs": [job]}))
    seconds, _ = timed([PACKRUN, "run", manifest, "--device", device, "--output", output])
    with h5py.File(output / "results.h5") as file:
        jobs = file["jobs"]
        if not (accuracy := jobs["val_accuracy"][:].min()) >= LEAST_ACCURACY:
            raise Failure(f"a job of {label} reached an accuracy of only {accuracy:.2f}")
        way = "fused" if jobs["fused"][:].all() else "not fused"
        note = f"{way}, up to {jobs['max_co_runners'][:].max() + 1} at once"
    rate = steady_rate(output / "journal") * job.get("accumulate", 1)
    return Timing(label, seconds, rate, note=note)


def compare(name: str, recipes: dict[str, Any], folder: Path, device: str) -> Iterator[Timing]:
    if device == "cuda":
        gpu_name()
    model, shape, batch_size, epochs, count = MODELS[name]
    job = {
        "model": model,
        "dataset": {"plugin": "synthetic", "train": 50_000, "val": 1000, "shape": shape},
        "optimizer": "adamw",
        "batch_size": batch_size,
        "epochs": epochs,
        "sweep": {"grid": {"seed": {"range": [0, count]}}},
    }
    yield (plain := rate_of(job, folder, name, device))
    for label, keys in recipes.items():
        timing = rate_of(job | keys, folder, f"{name} with {label}", device)
        timing.note += f"; {timing.steady_rate / plain.steady_rate:.2f} times the batches a second"
        yield timing


def recipe(folder: Path, device: str = "cuda") -> Iterator[Timing]:
    for name in MODELS:
        yield from compare(name, {"the recipe": RECIPE}, folder, device)


def recipe_keys(folder: Path, device: str = "cuda") -> Iterator[Timing]:
    """What each key costs the smallest model, whose fused step hides nothing."""
    return compare("tiny", {key: {key: value} for key, value in RECIPE.items()}, folder, device)
