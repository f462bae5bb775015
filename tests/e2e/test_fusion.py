"""Fused jobs against unfused ones. test_training.py compares both with PyTorch."""

from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import torch
from fusable_cases import exported_case, names_in, python_case
from packrun_export import export
from pytorch_reference import Case, Data, check_training, save_plainly
from safetensors.torch import save_file
from test_models import Convnet
from torch import nn
from torch.nn import functional

DATA = {"plugin": "synthetic", "train": 203, "val": 50, "test": 70, "shape": [9], "classes": 3}
SMALL = {
    "model": {"plugin": "mlp", "hidden": [10]},
    "dataset": DATA,
    "optimizer": {"name": "sgd", "lr": 0.02, "momentum": 0.9},
    "batch_size": 10,
    "epochs": 2,
    "save": {"weights": "last"},
}
TINY = SMALL | {
    "model": {"plugin": "mlp", "hidden": [512], "activation": "tanh"},
    "dataset": DATA | {"train": 5010, "shape": [256], "classes": 10},
    "batch_size": 25,
}


def mlp(hidden, activation="tanh"):
    return {"plugin": "mlp", "hidden": hidden, "activation": activation}


def check_fused_as_unfused(packrun, jobs):
    fused = packrun.run(jobs, output="fused")
    unfused = packrun.run(jobs, "fuse=never", output="unfused")
    assert list(fused.jobs.fused) == [True] * len(jobs)
    assert not unfused.jobs.fused.any()
    for job in fused.jobs.id:
        torch.testing.assert_close(fused.weights(job), unfused.weights(job), rtol=1e-3, atol=1e-4)
    ours, theirs = (
        run.table("history").set_index(["job", "step"]).sort_index().filter(like="loss")
        for run in (fused, unfused)
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3)
    np.testing.assert_allclose(fused.jobs.test_loss, unfused.jobs.test_loss, rtol=1e-3)


def test_activations_depths_and_transformed_data(packrun_anywhere, tmp_path):
    generator = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", generator.integers(0, 256, (53, 2, 3, 5), dtype=np.uint8))
    np.save(tmp_path / "y.npy", np.arange(53) % 3)
    split = {"x": "x.npy", "y": "y.npy"}
    images = {"plugin": "npy", "train": split, "test": split, "normalize": "standard"}
    images["allow_overlap"] = True
    jobs = [SMALL | {"model": mlp([10], each)} for each in ("relu", "sigmoid", "gelu", "silu")]
    jobs += [
        SMALL | {"model": mlp([7, 12, 5]), "validate_every": "8 steps", "optimizer": "adamw"},
        SMALL | {"dataset": images, "augment": {"flip": True, "crop_padding": 1}},
        SMALL | {"model": "chain"},
    ]
    check_fused_as_unfused(packrun_anywhere, jobs)


@pytest.mark.gpu
def test_models_that_take_many_blocks(packrun_gpu):
    wide = TINY["dataset"] | {"train": 700, "shape": [783]}
    jobs = [
        TINY | {"epochs": 1},
        TINY | {"dataset": wide, "model": mlp([250]), "batch_size": 32, "optimizer": "adam"},
        TINY | {"dataset": wide | {"shape": [100]}, "model": mlp([256, 200, 256], "gelu")},
    ]
    check_fused_as_unfused(packrun_gpu, jobs)


@pytest.mark.alone
@pytest.mark.parametrize("dropout", [0, 0.1])
def test_company_changes_no_bit_and_a_nan_stays_with_its_job(packrun_anywhere, dropout):
    job = TINY | {"epochs": 150} if packrun_anywhere.device == "cuda" else SMALL
    job = job | {"model": job["model"] | {"dropout": dropout}}
    wild = job | {"optimizer": {"name": "sgd", "lr": 1e38, "momentum": 0.9, "weight_decay": 1}}
    seeds = {"sweep": {"grid": {"seed": {"range": [0, 20]}}}}
    alone = packrun_anywhere.run([job | {"seed": 3}], output="alone")
    together = packrun_anywhere.run([wild, job | seeds], output="together")
    assert together.jobs.fused.all()
    assert list(together.jobs.state) == ["diverged"] + ["done"] * 20
    assert together.jobs.train_loss.nunique() == 20
    torch.testing.assert_close(together.weights(alone.job.id), alone.weights(), rtol=0, atol=0)
    assert together.jobs.set_index("id").train_loss[alone.job.id] == alone.job.train_loss
    if packrun_anywhere.device == "cuda":
        assert together.jobs.max_co_runners.max() >= 8


def test_what_cannot_be_fused_runs_as_ever(packrun):
    changes = [
        {"model": mlp([])},
        {"model": mlp([2000])},
        {"model": {"plugin": "chain", "claims": "softsign"}},
        {"optimizer": {"name": "adam", "eps": 0}, "model": mlp([10])},
    ]
    rows = packrun.run([SMALL | change for change in changes]).jobs
    assert list(rows.state) == ["done"] * len(changes)
    assert not rows.fused.any()


def test_a_plugin_whose_layers_are_not_its_model_is_refused(packrun):
    untrue = SMALL | {"model": {"plugin": "chain", "claims": "tanh"}}
    assert "dense_layers() do not compute what its forward() does" in packrun.refusal([untrue])
    dropping = {"plugin": "chain", "drops": 0.3}
    assert "do not compute what" in packrun.refusal([SMALL | {"model": dropping}])
    assert packrun.run(
        [SMALL | {"model": dropping | {"claims_to_drop": 0.3}}], output="true"
    ).job.fused
    measuring = SMALL | {"model": {"plugin": "chain", "measures": True}}
    assert "both dense_layers() and metrics()" in packrun.refusal([measuring])
    assert packrun.run([measuring], "fuse=never").job.test_size > 0


def test_an_exported_model_is_fused_only_if_it_is_a_plain_chain(packrun_anywhere, tmp_path):
    class Residual(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).relu() + x)

    def chain(*middle):
        return nn.Sequential(nn.Flatten(), nn.Linear(9, 9), *middle, nn.Linear(9, 3))

    frozen = chain(nn.ReLU())
    frozen[1].bias.requires_grad_(False)
    shared = nn.Linear(9, 9)
    models = {
        "plain": chain(nn.ReLU(inplace=True), nn.Dropout(0), nn.Linear(9, 9), nn.GELU()),
        "approximate": chain(nn.GELU("tanh")),
        "twice": chain(nn.ReLU(), nn.Tanh()),
        "tied": chain(shared, nn.ReLU(), shared),
        "frozen": frozen,
        "residual": Residual(nn.Linear(9, 9), nn.Linear(9, 3)),
    }
    jobs = []
    for name, model in models.items():
        path = save_plainly(model, torch.randn(3, 9), tmp_path / f"{name}.pt2")
        entry = {"plugin": "exported", "path": path, "mode": "both"}
        jobs.append(SMALL | {"name": name, "model": entry})
    assert list(packrun_anywhere.run(jobs).jobs.query("fused").name) == ["plain"]
    check_fused_as_unfused(packrun_anywhere, jobs[:1])


def mix(key, value):
    bits = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


class FusedDropout(nn.Module):
    """The kernel's masks for the seed 0. A checkpoint relies on their staying the same."""

    def __init__(self, share, layer):
        super().__init__()
        self.share, self.layer, self.batch = share, layer, 0

    def forward(self, x):
        if not self.training:
            return x
        key = mix(mix(0, 4), self.batch)
        self.batch += 1
        rows, units = np.indices(x.shape, np.uint32)
        bits = ((units << 13 | rows << 3 | self.layer) ^ key % 2**32) * 0x9E3779B9
        bits = ((bits ^ bits >> 16) + (key >> 32)) * 0xBF58476D
        bits = (bits ^ bits >> 15) * 0x94D049BB
        return x * torch.from_numpy(bits >> 8 >= round(self.share * 2**24)).to(x) / (1 - self.share)


def with_fused_masks(model):
    layer = -1
    for name, part in list(model.named_children()):
        layer += isinstance(part, nn.Linear)
        if isinstance(part, nn.Dropout):
            setattr(model, name, FusedDropout(part.p, layer))
    return model


def test_dropout_norms_and_missing_biases_train_as_in_pytorch(packrun_everywhere, tmp_path):
    data = Data(tmp_path, (5,))
    makers = (exported_case, python_case)
    cases = [make(tmp_path, name, data) for make in makers for name in names_in("CHAINS")]
    for case in cases:
        with_fused_masks(case.model)
    cases.append(written := python_case(tmp_path, "functional", data))
    first, last = written.model.children()
    parts = {"first": first, "tanh": nn.Tanh(), "drop": FusedDropout(0.4, 0), "last": last}
    written.model = nn.Sequential(OrderedDict(parts))
    run = packrun_everywhere.run([case.training_job() for case in cases])
    assert run.jobs.fused.all(), run.jobs.query("not fused").name
    for case in cases:
        check_training(run, case, "cpu")


def test_the_built_in_mlp_drops_as_a_users_model_does(packrun_anywhere, tmp_path):
    class Reference(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(5, 9), nn.Linear(9, 3)])
            self.drop = FusedDropout(0.3, 0)

        def forward(self, x):
            return self.layers[1](self.drop(self.layers[0](x).tanh()))

    torch.manual_seed(0)
    case = Case("mlp", Reference(), Data(tmp_path, (5,)), mlp([9]) | {"dropout": 0.3})
    run = packrun_anywhere.run([case.training_job()])
    assert run.job.fused
    check_training(run, case, "cpu")


def test_norms_take_a_recipe_and_clipping(packrun_anywhere, tmp_path):
    def job(name, *middle, width=9, **settings):
        model = nn.Sequential(nn.Linear(9, width, bias=False), *middle, nn.Linear(width, 3))
        path = save_plainly(model, torch.randn(3, 9), tmp_path / f"{name}.pt2")
        return (
            SMALL
            | {"name": name, "model": {"plugin": "exported", "path": path, "mode": "both"}}
            | settings
        )

    torch.manual_seed(0)
    # On a GPU these take several blocks.
    width = 300 if packrun_anywhere.device == "cuda" else 9
    groups = [{"match": "1.weight", "lr": 0.01}, {"match": "1.bias", "weight_decay": 0}]
    recipe = {
        "optimizer": {"name": "adamw", "lr": 0.002, "weight_decay": 0.5, "groups": groups},
        "clip_grad_norm": 0.3,
        "accumulate": 2,
        "width": width,
    }
    second = nn.Tanh(), nn.Linear(width, width), nn.SiLU()
    jobs = [
        job("batch", nn.BatchNorm1d(width), *second, **recipe),
        job("layer", nn.LayerNorm(width), *second, ema=0.9, **recipe),
    ]
    check_fused_as_unfused(packrun_anywhere, jobs)
    # The kernel neither averages running statistics nor holds them still.
    others = [jobs[0] | {"ema": 0.9}, jobs[0] | {"trainable": ["*.weight", "*.bias"]}]
    assert list(packrun_anywhere.run(others).jobs.fused) == [
        packrun_anywhere.device == "cuda",
        False,
    ]


def test_chains_that_are_too_large_take_a_kernel_for_each_layer(packrun_any_gpu, tmp_path):
    def job(name, *layers, inputs, **settings):
        path = save_plainly(
            nn.Sequential(*layers), torch.randn(3, inputs), tmp_path / f"{name}.pt2"
        )
        model = {"plugin": "exported", "path": path, "mode": "both"}
        data = DATA | {"train": 2 * batch + 7, "shape": [inputs]}
        return (
            SMALL | {"name": name, "model": model, "dataset": data, "batch_size": batch} | settings
        )

    packrun_any_gpu.env["EMULATED_LAYERS"] = "1"
    torch.manual_seed(0)
    # Sizes that no tile divides, and on a GPU more rows and inputs than a block takes at once.
    batch, width = packrun_any_gpu.size(300, 20), packrun_any_gpu.size(270, 70)
    normed = nn.Linear(width, width), nn.BatchNorm1d(width), nn.GELU()
    first = nn.Linear(9, width, bias=False), nn.BatchNorm1d(width), nn.SiLU()
    plain = nn.Linear(width + 2, 2 * 68), nn.Tanh(), nn.Linear(2 * 68, 16)
    plain += nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 3)
    jobs = [
        job("normed", *first, *normed, nn.Linear(width, 3), inputs=9, ema=0.9, clip_grad_norm=0.3),
        job("plain", *plain, inputs=width + 2, accumulate=2, label_smoothing=0.1),
    ]
    check_fused_as_unfused(packrun_any_gpu, jobs)

    layers = nn.Linear(5, 90), nn.BatchNorm1d(90), nn.ReLU(), nn.Dropout(0.3), nn.Linear(90, 3)
    model, data = nn.Sequential(*layers), Data(tmp_path, (5,))
    path = tmp_path / "dropping.pt2"
    export(model, torch.randn(3, 5), path)
    entry = {"plugin": "exported", "path": path.name, "eval_path": "dropping.eval.pt2"}
    case = Case("dropping", with_fused_masks(model), data, entry)
    # So slight an average changes no weight, and rules out the other kernel.
    run = packrun_any_gpu.run([case.training_job() | {"ema": 1e-9}])
    assert run.job.fused
    check_training(run, case, "cpu")


def test_what_only_looks_like_a_chain_is_not_fused(packrun, tmp_path):
    data = Data(tmp_path, (5,))
    makers = (exported_case, python_case)
    cases = [make(tmp_path, name, data) for make in makers for name in names_in("NEARLY_CHAINS")]
    cases.append(python_case(tmp_path, "still-norm", data))
    rows = packrun.run([case.training_job() for case in cases]).jobs
    assert set(rows.state) == {"done"}
    assert list(rows.query("fused").name) == []


@pytest.mark.parametrize(
    ("shape", "channels", "kernel", "features"),
    [((1, 28, 28), [6, 16], 5, 400), ((3, 13, 18), [5, 7], 3, 42)],
)
def test_convnets_own_kernels_train_as_pytorch_does(
    packrun_any_gpu, shape, channels, kernel, features
):
    torch.manual_seed(0)
    folder = packrun_any_gpu.folder
    model = Convnet([shape[0], *channels], kernel, [kernel // 2, 0], [features])
    x, y = torch.randn(70, *shape), torch.arange(70) % 5
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", y.numpy())
    save_file(model.state_dict(), folder / "first.safetensors")
    job = SMALL | {
        "model": {"plugin": "convnet", "channels": channels, "kernel": kernel, "hidden": []},
        "dataset": {"plugin": "npy", "train": {"x": "x.npy", "y": "y.npy"}},
        "weights": "first.safetensors",
        "shuffle": False,
        "epochs": 1,
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for inputs, labels in zip(x.split(10), y.split(10), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    trained = packrun_any_gpu.run([job]).weights()
    torch.testing.assert_close(trained, dict(model.state_dict()), rtol=1e-3, atol=5e-5)
