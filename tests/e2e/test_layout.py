"""The layout of images and filters, and the forms of convolutions."""

import pytest
import torch
from python_reference import row_of, seeded, with_user_code

GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
BASE = {
    "dataset": {"python": "sets:photos"},
    "epochs": 3,
    "batch_size": 8,
    "shuffle": False,
    "precision": "bf16",
    "optimizer": {"name": "sgd", "lr": 0.01},
    "compile": "never",
    "save": {"weights": "last"},
}

LAYOUTS = """
import compiled
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.flatten = flatten
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 7, stride=16), nn.BatchNorm2d(32))
        self.head = nn.Linear(128, 3)
        if flatten == "hidden strides":
            nn.init.zeros_(self.head.weight)
            nn.init.constant_(self.head.bias, 1000)
        self.register_buffer("is_channels_last", torch.zeros(()))

    def forward(self, x):
        if self.flatten == "recomputed":
            x = checkpoint(self.stem[0], x, use_reentrant=False, preserve_rng_state=False)
        else:
            x = self.stem[0](x)
        x = self.stem[1](x)
        self.is_channels_last.fill_(x.stride(1) == 1)
        if self.flatten == "dropped":
            x = nn.functional.dropout(x, 1e-4, self.training)
        elif self.flatten == "planes dropped":
            x = nn.functional.dropout2d(x, 1e-4, self.training)
        if self.flatten.endswith("strides"):
            return self.head(x.as_strided((len(x), 128), (128, 1)))
        return self.head((x.view if self.flatten == "view" else x.reshape)(len(x), -1))
"""


@pytest.mark.parametrize("device", GPUS)
def test_images_are_channels_last_unless_the_model_minds(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    (tmp_path / "layouts.py").write_text(LAYOUTS)
    jobs = [
        BASE | {"name": way, "model": {"python": "layouts:Net", "flatten": way}}
        for way in ("reshape", "view", "strides", "hidden strides", "recomputed")
    ]
    in_fp32 = jobs[0] | {"name": "fp32", "precision": "fp32"}
    dropped = [
        in_fp32 | {"name": way, "model": in_fp32["model"] | {"flatten": way}}
        for way in ("dropped", "planes dropped")
    ]
    viewed = jobs[1] | {"name": "fp32 view", "precision": "fp32"}
    compiled = in_fp32 | {"name": "compiled", "compile": "always", "validate_every": "2 steps"}
    run = packrun.run([*jobs, in_fp32, *dropped, viewed, compiled])
    weights = {row.name: run.weights(row.id) for row in run.jobs.itertuples()}
    assert run.jobs.captured.all()
    laid_out = [name for name, each in weights.items() if each.pop("is_channels_last")]
    assert laid_out == ["reshape", "recomputed", "fp32", "planes dropped", "compiled"]
    assert run.jobs.name[run.jobs.compiled].tolist() == ["compiled"]
    for name in laid_out:
        usual = weights["view" if name in ("reshape", "recomputed") else "fp32 view"]
        torch.testing.assert_close(weights[name], usual, atol=2e-3, rtol=2e-2)
    torch.testing.assert_close(weights["strides"], weights["view"], atol=0, rtol=0)
    log = packrun("logs", "out", row_of(run, "strides").id).stdout
    assert "it does not run channels-last, since its outputs depend on the layout" in log


@pytest.mark.parametrize("device", GPUS)
def test_filters_of_any_shape_train_as_in_the_usual_layout(build_dir, tmp_path, device):
    base = BASE | {"optimizer": BASE["optimizer"] | {"weight_decay": 1e-4}}
    jobs = [
        base | {"name": f"{twist} {way}", "model": {"python": "filters:Net", "twist": twist}}
        for twist in ("none", "penalty", "func")
        for way in ("usual", "eager", "compiled")[: 3 if twist == "none" else 2]
    ]
    for job in jobs:
        job["model"]["minds_layout"] = job["name"].endswith("usual")
        if job["name"].endswith("compiled"):
            job |= {"compile": "always", "steps": 2 * job.pop("epochs")}  # for an id of its own
    run = with_user_code(build_dir, tmp_path, device).run(jobs)
    first = seeded(jobs[0]["model"], 0).state_dict()
    for job in jobs:
        row = row_of(run, job["name"])
        usual = run.weights(row_of(run, job["model"]["twist"] + " usual").id)
        found = run.weights(row.id)
        assert row.captured and row.compiled == job["name"].endswith("compiled")
        assert found.pop("is_channels_last") != job["model"]["minds_layout"]
        assert found["unused.weight"].equal(first["unused.weight"])
        for name, tensor in found.items():
            error, change = ((each - usual[name]).float().norm() for each in (tensor, first[name]))
            assert error <= 0.2 * change, (job["name"], name)


@pytest.mark.parametrize("device", GPUS)
def test_convolutions_are_restated_exactly(build_dir, tmp_path, device):
    strides = {"bf16": [1, 1, 1, 1, 1, 1, 2, 1, 2, 2, 2], "fp32": [0] * 7 + [1, 2, 2, 0]}
    grid = {"precision": list(strides), "model.is_first": [True, False]}
    job = BASE | {"name": "net", "model": {"python": "strides:Net"}, "sweep": {"grid": grid}}
    run = with_user_code(build_dir, tmp_path, device).run([job])
    assert len(run.jobs) == 4
    for row in run.jobs.itertuples():
        found = run.weights(row.id)
        assert found["errors"].tolist() == [0] * 11, row.name
        assert found["strides"].tolist() == strides[row.precision], row.name
        assert not found["normalizes_by_cudnn"], row.name
