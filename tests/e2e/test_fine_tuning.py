"""`trainable` and `weights_skip`."""

import copy
import fnmatch

import pytest
import torch
import torchvision
from packrun_export import export
from pytorch_reference import CLASSES, Data, check_refusals
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

RATE = 0.01
# The last batch has one sample, which a batch norm that trains could not take.
STEPS = {
    "epochs": 2,
    "batch_size": 11,
    "shuffle": False,
    "optimizer": {"name": "sgd", "lr": RATE, "momentum": 0.9, "weight_decay": 0.1},
    "save": {"weights": "last"},
}


def with_real_statistics(model, x):
    for _ in range(3):
        model.train()(x)
    return model


def tuned_in_pytorch(model, data, trainable, batch_size):
    model = copy.deepcopy(model).train()

    def is_trained(name):
        return any(fnmatch.fnmatch(name, pattern) for pattern in trainable)

    for name, module in model.named_modules():
        if hasattr(module, "running_mean") and not is_trained(f"{name}.running_mean"):
            module.eval()
    trained = [tensor for name, tensor in model.named_parameters() if is_trained(name)]
    optimizer = torch.optim.SGD(trained, RATE, momentum=0.9, weight_decay=0.1)
    batches = list(
        zip(*(part["train"].split(batch_size) for part in (data.x, data.y)), strict=True)
    )
    for x, y in batches * STEPS["epochs"]:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model.state_dict(), is_trained


def small_network():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh()),
        *(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Tanh()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, CLASSES)),
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_frozen_tensors_keep_their_bits_and_the_rest_train_as_in_pytorch(packrun_everywhere):
    folder = packrun_everywhere.folder
    torch.manual_seed(0)
    data = Data(folder / "images", (3, 32, 32))
    resnet, small = (
        with_real_statistics(model, data.x["train"])
        for model in (torchvision.models.resnet18(num_classes=CLASSES), small_network())
    )
    torch.save(resnet.state_dict(), folder / "resnet.pt")
    torch.jit.script(small).save(folder / "scripted.pt")
    built_in = {"model": "resnet", "weights": "resnet.pt"}
    half_frozen = copy.deepcopy(small)
    half_frozen[3].requires_grad_(False)  # which `trainable` overrules
    exported = {"model": export(half_frozen, data.example, folder / "small.pt2")}
    scripted = {"model": {"plugin": "torchscript", "path": "scripted.pt"}}
    cases = {
        "head": (resnet, built_in | {"trainable": ["fc.*"]}),
        "last-block": (resnet, built_in | {"trainable": ["layer4.1.*", "fc.*"], "batch_size": 12}),
        "exported": (small, exported | {"trainable": ["[348].*"]}),
        "through-frozen": (small, exported | {"trainable": ["0.*", "*.bias"]}),
        "scripted": (small, scripted | {"trainable": ["[348].*"]}),
    }
    if packrun_everywhere.device == "emulated":
        del cases["last-block"]  # it would double the test's time
    jobs = {
        name: STEPS | {"name": name, "dataset": data.entry} | job
        for name, (_, job) in cases.items()
    }
    packrun_everywhere.env["NVIDIA_TF32_OVERRIDE"] = "0"
    run = packrun_everywhere.run(list(jobs.values()))
    assert not run.table("decisions").reason.str.contains("eagerly").any()

    for name, job_id in run.jobs.set_index("name").id.items():
        model, job = cases[name][0], jobs[name]
        expected, is_trained = tuned_in_pytorch(model, data, job["trainable"], job["batch_size"])
        actual = run.weights(job_id)
        for key, first in model.state_dict().items():
            if is_trained(key):
                change = (expected[key] - first).double().norm()
                error = (expected[key] - actual[key]).double().norm()
                assert error < 0.01 * change + 1e-6, (name, key)
                assert not actual[key].equal(first), (name, key)
            else:
                assert actual[key].numpy().tobytes() == first.numpy().tobytes(), (name, key)


def save_mlp(path, outputs, head="layers.1", prefix=""):
    torch.manual_seed(1)
    layers = {"layers.0": nn.Linear(6, 5), head: nn.Linear(5, outputs)}
    state = {
        f"{name}.{key}": tensor
        for name, layer in layers.items()
        for key, tensor in layer.state_dict().items()
    }
    save_file({prefix + name: tensor for name, tensor in state.items()}, path)
    return state


MLP = {
    "model": {"plugin": "mlp", "hidden": [5]},
    "dataset": {"plugin": "synthetic", "train": 40, "shape": [6], "classes": 3},
}


def test_skipped_tensors_start_from_the_seed(packrun):
    saved = save_mlp(packrun.folder / "wide.safetensors", 1000, prefix="module.")
    save_mlp(packrun.folder / "renamed.safetensors", 1000, head="classifier")
    still = MLP | {"optimizer": {"name": "sgd", "lr": 0}, "save": {"weights": "last"}}
    head = {"weights_skip": "layers.1.*"}
    other_classes = MLP["dataset"] | {"classes": 4}
    run = packrun.run(
        [
            still | {"name": "fresh"},
            still | head | {"name": "wide", "weights": "wide.safetensors"},
            still
            | {
                "name": "renamed",
                "weights": "renamed.safetensors",
                "weights_skip": ["layers.1.*", "classifier.*"],
            },
            still | head | {"name": "child", "from": "wide", "dataset": other_classes},
        ]
    )
    weights = {name: run.weights(job) for name, job in run.jobs.set_index("name").id.items()}
    for name in ("wide", "renamed", "child"):
        assert weights[name]["layers.0.weight"].equal(saved["layers.0.weight"])
    for name in ("wide", "renamed"):
        assert weights[name]["layers.1.weight"].equal(weights["fresh"]["layers.1.weight"])
    assert len(weights["child"]["layers.1.bias"]) == 4


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 3)
        self.register_buffer("seen", torch.zeros(6))

    def forward(self, x):
        if self.training:
            self.seen.add_(x.sum(0))
        return self.head(x)


def test_patterns_that_cannot_be_meant_are_refused(packrun):
    save_mlp(packrun.folder / "wide.safetensors", 1000)
    loading = MLP | {"weights": "wide.safetensors"}
    counting = export(Counting(), torch.zeros(2, 6), packrun.folder / "counting.pt2")
    check_refusals(
        packrun,
        {
            "`fc.*` matches none of the model's tensors": MLP | {"trainable": "fc.*"},
            "'layers.1' in weights_skip matches no": loading | {"weights_skip": "layers.1"},
            "no weights are loaded": MLP | {"weights_skip": "layers.1.*"},
            "changes its buffer `seen`": MLP | {"model": counting, "trainable": "head.*"},
        },
    )
    assert "set weights_skip to layers.1.*" in packrun.refusal([loading])
    assert "nothing would be trained" in packrun.refusal([MLP | {"trainable": []}])
