"""A job is refused if its first weights are not what its numbers would suggest."""

import re

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

DATA = {"plugin": "synthetic", "train": 32, "test": 8, "shape": [3], "classes": 2}
SEEDS = {"sweep": {"grid": {"seed": [0, 1]}}}
SCRIPT = {"model": {"plugin": "torchscript", "path": "0.pt"}, "dataset": DATA}
MLP = {"model": {"plugin": "mlp", "hidden": [4]}, "dataset": DATA}


@pytest.fixture(autouse=True)
def files(packrun):
    for seed in (0, 1):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
        torch.jit.script(model).save(packrun.folder / f"{seed}.pt")
        save_file(model.state_dict(), packrun.folder / f"{seed}.safetensors")
    layers = {f"layers.{name}": tensor for name, tensor in model.state_dict().items()}
    save_file(layers, packrun.folder / "mlp.safetensors")


def named(**entries):
    return [{"name": name, **entry} for name, entry in entries.items()]


def test_seeds_that_share_their_start_are_refused(packrun):
    jobs = named(
        swept=SCRIPT | SEEDS,
        head=SCRIPT | SEEDS | {"weights": "1.safetensors", "weights_skip": "1.*"},
        one=SCRIPT | {"epochs": 2, "seed": 5},
        two=SCRIPT | {"epochs": 2, "seed": 6},
    )
    said = packrun.refusal(jobs)
    assert set(re.findall(r"error: every seed of `(\w+)`", said)) == {"swept", "head", "two"}
    assert said.count("`same_start: true`") == 3


def test_seeds_that_leave_nothing_open_need_no_key(packrun):
    files = {"sweep": {"zip": {"seed": [0, 1], "model.path": ["0.pt", "1.pt"]}}, "epochs": 2}
    jobs = named(
        stated=SCRIPT | SEEDS | {"same_start": True},
        tuned=SCRIPT | SEEDS | {"weights": "1.safetensors", "save": {"weights": "last"}},
        child=SEEDS | {"from": "tuned"},
        files=SCRIPT | files,
        head=MLP | SEEDS | {"weights": "mlp.safetensors", "weights_skip": "layers.1.*"},
        unrelated=SCRIPT | {"epochs": 3, "seed": 7},
    )
    assert "seed" not in packrun("validate", packrun.manifest(jobs).name).stderr


def test_a_tensor_that_is_neither_loaded_nor_trained_is_refused(packrun):
    skipping = MLP | {"weights": "mlp.safetensors", "weights_skip": "layers.1.*"}
    jobs = named(
        scored=MLP | {"task": "eval"},
        skipped=skipping | {"task": "eval"},
        frozen=skipping | {"trainable": "layers.0.*"},
        probe=MLP | {"trainable": "layers.1.*"},
    )
    said = packrun.refusal(jobs)
    assert re.findall("error: (.*)", said) == [
        "this job scores a model that has not been trained",
        "`layers.1.weight` is neither loaded nor trained",
        "`layers.1.weight` is neither loaded nor trained",
        "`layers.0.weight` is neither loaded nor trained",
    ]
    assert said.count("`untrained: true`") == len(jobs)
    packrun("validate", packrun.manifest({"defaults": {"untrained": True}, "jobs": jobs}))
    packrun("validate", packrun.manifest(named(biases=MLP | {"trainable": "layers.?.bias"})))
