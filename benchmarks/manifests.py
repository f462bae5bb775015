"""Reads the jobs of a manifest in jobs/bench, so that the peers do the work that packrun does.

It knows only the keys that those manifests use, and refuses any other.
"""

import glob
import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

Settings = dict[str, Any]
CLASSES = 10


@dataclass(frozen=True)
class EvalSet:
    name: str
    x: Path
    y: Path


@dataclass(frozen=True)
class Model:
    plugin: str
    hidden: tuple[int, ...] = ()
    activation: str = "relu"
    padding: str = "first"
    module: str = ""  # its name in everyday_models.py


@dataclass(frozen=True)
class Kind:
    """What jobs must share to have the same shapes."""

    model: Model
    batch_size: int
    steps: int
    shape: tuple[int, ...] = ()
    samples: int = 0
    optimizer: str = ""
    momentum: float = 0
    test_sets: tuple[EvalSet, ...] = ()
    files: tuple[str, ...] = ()  # of x and y, if the data is not synthetic
    precision: str = "fp32"


@dataclass(frozen=True)
class Job:
    """A training job, or as one step a checkpoint's scoring, on `test_set` or else its kind's."""

    kind: Kind
    seed: int = 0
    lr: float = 0
    weights: Path | None = None
    test_set: EvalSet | None = None

    @property
    def name(self) -> str:
        kind = self.kind
        sample = "x".join(map(str, kind.shape))
        return f"{kind.model.plugin} {kind.batch_size}x{sample} lr={self.lr} seed={self.seed}"


def flatten(mapping: Settings, prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in mapping.items():
        flat |= flatten(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return {prefix + key: value for key, value in flat.items()}


def values_of(axis: list[Any] | Settings) -> list[Any]:
    if isinstance(axis, list):
        return axis
    if "range" in axis:
        return list(range(*axis["range"]))
    return sorted(glob.glob(os.path.expandvars(axis["glob"])))


def points_of(grid: Settings) -> Iterator[Settings]:
    for values in itertools.product(*map(values_of, grid.values())):
        yield dict(zip(grid, values, strict=True))


def take_name(settings: Settings, key: str, long_key: str) -> str:
    return str(settings.pop(key) if key in settings else settings.pop(long_key))


def take_stated(settings: Settings, key: str, value: str) -> bool:
    """Any other value stays, and so is refused."""
    return settings.get(key) == value and bool(settings.pop(key))


def take_model(settings: Settings) -> Model:
    if take_stated(settings, "model.python", "everyday_models:bert"):
        return Model("python", module="bert")
    plugin = take_name(settings, "model", "model.plugin")
    if plugin == "exported":
        del settings["model.eval_path"]
        return Model(plugin, module=Path(settings.pop("model.path")).stem)
    if (plugin, settings.get("model.depth"), settings.get("trainable")) == ("resnet", 50, ["fc.*"]):
        del settings["model.depth"], settings["trainable"]
        return Model(plugin, module=Path(settings.pop("weights")).stem)
    if plugin == "mlp":
        hidden = tuple(settings.pop("model.hidden"))
        return Model(plugin, hidden, settings.pop("model.activation", "relu"))
    if plugin == "convnet":
        return Model(plugin, padding=settings.pop("model.padding", "first"))
    variant = (settings.pop("model.depth", None), settings.pop("model.stem", None))
    if (plugin, *variant) != ("resnet", 18, "cifar"):
        raise ValueError(f"the peers have no network for this {plugin}")
    return Model(plugin)


def take_data(settings: Settings, kind: Kind) -> Kind:
    if take_stated(settings, "dataset.train.python", "everyday_data:tokenized"):
        return replace(kind, files=tuple(settings.pop(f"dataset.train.{name}") for name in "xy"))
    plugin = take_name(settings, "dataset", "dataset.plugin")
    if plugin == "npy" and kind.model.module:
        del settings["dataset.classes"]
        take_stated(settings, "dataset.target", "classes")
        return replace(kind, files=tuple(settings.pop(f"dataset.train.{name}") for name in "xy"))
    if plugin != "synthetic":
        raise ValueError(f"the peers do not train this model on {plugin} data")
    samples = settings.pop("dataset.train")
    steps = kind.steps or settings.pop("epochs") * math.ceil(samples / kind.batch_size)
    return replace(kind, steps=steps, shape=tuple(settings.pop("dataset.shape")), samples=samples)


def take_training(settings: Settings) -> Job:
    model = take_model(settings)
    take_stated(settings, "loss", "cross_entropy")
    settings.pop("same_start", None)  # it changes none of the work
    # Only the everyday peers have autocast.
    is_bf16 = bool(model.module) and take_stated(settings, "precision", "bf16")
    kind = Kind(
        model,
        settings.pop("batch_size"),
        steps=settings.pop("steps", 0),
        optimizer=take_name(settings, "optimizer", "optimizer.name"),
        momentum=settings.pop("optimizer.momentum", 0),
        precision="bf16" if is_bf16 else "fp32",
    )
    kind = take_data(settings, kind)
    # To PyYAML, 1e-3 is text.
    return Job(kind, settings.pop("seed", 0), float(settings.pop("optimizer.lr", 0.001)))


def take_evaluation(settings: Settings, test_sets: tuple[EvalSet, ...]) -> Job:
    automatic_batch_size = 512  # what `batch_size: auto` comes to for 3x32x32
    kind = Kind(take_model(settings), automatic_batch_size, steps=1, test_sets=test_sets)
    return Job(kind, weights=Path(settings.pop("weights")))


def take_fit(settings: Settings) -> Job:
    take_stated(settings, "dataset.python", "lightning_models:Blobs")
    samples, batch_size = settings.pop("dataset.samples"), settings.pop("dataset.batch_size")
    steps = settings.pop("epochs") * math.ceil(samples / batch_size)
    kind = Kind(Model("python"), batch_size, steps, samples=samples)
    return Job(kind, settings.pop("seed"), float(settings.pop("model.lr")))


def take_jobs(settings: Settings, test_sets: tuple[EvalSet, ...]) -> list[Job]:
    if take_stated(settings, "model.python", "lightning_models:Mlp"):
        return [take_fit(settings)]
    if take_stated(settings, "model.python", "lightning_models:ConvNet"):
        kind = Kind(Model("python"), settings.pop("batch_size"), steps=1)
        weights = Path(settings.pop("weights"))
        return [Job(kind, weights=weights, test_set=each) for each in test_sets]
    return [take_evaluation(settings, test_sets) if test_sets else take_training(settings)]


def read_jobs(path: Path) -> list[Job]:
    manifest = yaml.safe_load(path.read_text())

    def test_set(name: str) -> EvalSet:
        files = manifest["datasets"][name]["test"]
        return EvalSet(name, *(Path(os.path.expandvars(files[field])) for field in "xy"))

    jobs = []
    for entry in manifest["jobs"]:
        entry = manifest.get("defaults", {}) | entry
        entry.pop("name", None)
        sweep = entry.pop("sweep", {})
        grid = dict(sweep.get("grid", {}))
        evaluates = entry.pop("task", "train") == "eval"
        test_sets = tuple(map(test_set, grid.pop("dataset"))) if evaluates else ()
        for point in points_of(grid):
            left = flatten(entry) | point
            jobs += take_jobs(left, test_sets)
            if unknown := [*left, *(f"sweep.{key}" for key in sweep if key != "grid")]:
                raise ValueError(f"{path}: the peers do not know {', '.join(unknown)}")
    return jobs
