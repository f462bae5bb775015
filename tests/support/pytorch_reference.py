"""Runs a saved PyTorch model in packrun, and the original in PyTorch, and compares them."""

import copy
import re
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

CLASSES = 3
BATCH = 8
TRAIN_SAMPLES = 12
TEST_SAMPLES = 9  # the last batch has one
LEARNING_RATE = 0.05
# For deep networks. In MobileNetV2 a second step turns one rounding error into a difference of 1%.
ONE_STEP = {"epochs": 1, "batch_size": TRAIN_SAMPLES}


class Data:
    """Random samples as .npy files. With `ids`, they are integers below it."""

    def __init__(self, folder, shape, ids=None):
        generator = torch.Generator().manual_seed(0)
        folder.mkdir(parents=True, exist_ok=True)
        self.entry = {"plugin": "npy"}
        self.x, self.y = {}, {}
        for split, count in (("train", TRAIN_SAMPLES), ("test", TEST_SAMPLES)):
            size = (count, *shape)
            self.x[split] = (
                torch.randint(ids, size, generator=generator)
                if ids
                else torch.randn(size, generator=generator)
            )
            self.y[split] = torch.arange(count) % CLASSES
            self.entry[split] = {name: str(folder / f"{split}-{name}.npy") for name in "xy"}
            np.save(self.entry[split]["x"], self.x[split].numpy())
            np.save(self.entry[split]["y"], self.y[split].numpy())

    @property
    def example(self):
        return self.x["train"][:3].clone()


@dataclass
class Case:
    name: str
    model: torch.nn.Module
    data: Data
    entry: dict  # the manifest's `model`
    epochs: int = 4
    batch_size: int = BATCH
    output_names: list = field(default_factory=lambda: ["output"])

    def job(self, **settings):
        return {"name": self.name, "model": self.entry, "dataset": self.data.entry, **settings}

    def training_job(self):
        return self.job(
            epochs=self.epochs,
            batch_size=self.batch_size,
            shuffle=False,
            optimizer={"name": "sgd", "lr": LEARNING_RATE},
            save={"weights": "last", "predictions": True},
        )

    def evaluation_job(self):
        return self.job(task="eval", batch_size=self.batch_size, save={"predictions": True})


def save_plainly(model, example, path, decompose=False):
    """As torch.export's own manual shows, without the helper. Returns the path."""
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return str(path)


def outputs_of(model, x):
    leaves = torch.utils._pytree.tree_leaves(model(x.clone()))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def trained_in_pytorch(case, device):
    model = copy.deepcopy(case.model).to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    inputs, labels = case.data.x["train"].to(device), case.data.y["train"].to(device)
    for _ in range(case.epochs):
        for x, y in zip(inputs.split(case.batch_size), labels.split(case.batch_size), strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(outputs_of(model, x)[0], y).backward()
            optimizer.step()
    return model


def saved_outputs(run, case):
    saved = run.predictions(run.jobs.set_index("name").id[case.name])
    return saved if isinstance(saved, dict) else {case.output_names[0]: saved}


def check_outputs(run, case, model, device):
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        model = copy.deepcopy(model).to(device).eval()
        batches = [
            outputs_of(model, x) for x in case.data.x["test"].to(device).split(case.batch_size)
        ]
    expected = [torch.cat(parts).float().cpu() for parts in zip(*batches, strict=True)]
    assert expected[0].std(dim=0).max() > 1e-3, f"{case.name} ignores its input"
    actual = saved_outputs(run, case)
    assert sorted(actual) == sorted(case.output_names), case.name
    # cuDNN rounds to TF32, unless the test turns that off.
    tolerance = 1e-4 if device == "cpu" else 1e-2
    for name, values in zip(case.output_names, expected, strict=True):
        np.testing.assert_allclose(
            actual[name], values, rtol=tolerance, atol=tolerance, err_msg=f"{case.name}: {name}"
        )


def check_training(run, case, device):
    """Each tensor changed as in PyTorch, and the test split was scored in evaluation mode."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        expected = trained_in_pytorch(case, device).cpu().state_dict()
    actual = run.weights(run.jobs.set_index("name").id[case.name])
    tolerance, floor = (1e-3, 1e-5) if device == "cpu" else (2e-2, 1e-4)
    for name, first in case.model.state_dict().items():
        change = (expected[name].double() - first.double()).norm()
        error = (actual[name].double() - expected[name].double()).norm()
        assert error <= tolerance * change + floor, f"{case.name}: {name}: {error} of {change}"
    loaded = copy.deepcopy(case.model)
    loaded.load_state_dict(actual, strict=True)
    check_outputs(run, case, loaded, device)


def train_and_check(packrun, cases):
    """On a GPU each model must be captured too, unless its `capturable` is false. Returns what
    packrun said."""
    packrun.env["NVIDIA_TF32_OVERRIDE"] = "0"  # its rounding would hide a small fault
    run = packrun.run([case.training_job() for case in cases])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in packrun, so that sums round alike
    try:
        for case in cases:
            check_training(run, case, packrun.device)
    finally:
        torch.set_num_threads(threads)
    if packrun.device == "cuda":
        decisions, names = run.table("decisions"), run.jobs.set_index("id").name
        eager = decisions[decisions.reason.str.contains("it will run eagerly")]
        excused = {case.name for case in cases if not getattr(case.model, "capturable", True)}
        assert set(names[eager.job]) <= excused, eager.reason.tolist()
    return run.process.stderr


def check_refusals(packrun, jobs):
    """`jobs` maps a pattern to a job that validation must refuse with a line that matches it."""
    said = packrun.refusal(list(jobs.values()))
    for pattern in jobs:
        assert re.search(f"error: .*{pattern}", said), f"{pattern} is not in:\n{said}"
