"""An exported or scripted model that returns its loss."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
import torch
from packrun_export import export
from pytorch_reference import BATCH, CLASSES, LEARNING_RATE, Data, check_refusals
from torch import nn
from torch.nn import functional

FEATURES = 6


class OnlyLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(FEATURES, CLASSES)
        self.decoder = nn.Linear(CLASSES, FEATURES)

    def rebuild(self, x):
        return self.decoder(self.encoder(x).tanh())

    def forward(self, x):
        return functional.mse_loss(self.rebuild(x), x)


class LossLast(OnlyLoss):
    def forward(self, x):
        return self.encoder(x), self.rebuild(x), super().forward(x)


class Undecided(OnlyLoss):
    def forward(self, x):
        return self.encoder(x).abs().mean(), super().forward(x)


class WithTerms(OnlyLoss):
    def forward(self, x):
        sparsity = self.encoder(x).abs().mean()
        losses = (self.rebuild(x) - x).square().mean(1) + sparsity
        return {"sparsity": sparsity, "loss": losses, "rebuilt": self.rebuild(x)}


class Supervised(OnlyLoss):
    def forward(self, x, labels):
        logits = self.encoder(x)
        return functional.cross_entropy(logits, labels, label_smoothing=0.2), logits


class Smoothed(OnlyLoss):
    def forward(self, x, labels):
        logits = self.encoder(x)
        loss = functional.cross_entropy(logits, labels, label_smoothing=0.2)
        return {"logits": logits, "loss": loss, "size": logits.abs().mean()}


class Result(NamedTuple):
    loss: torch.Tensor
    logits: torch.Tensor


class Penalised(OnlyLoss):
    def forward(self, x):
        logits = self.encoder(x)
        return Result(logits.square().mean(), logits)


def loss_of(model, x, y):
    outputs = model(x, y) if isinstance(model, Supervised) else model(x)
    if isinstance(outputs, dict):
        return outputs["loss"].mean()
    return min(outputs, key=torch.Tensor.dim) if isinstance(outputs, tuple) else outputs


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path / "data", (FEATURES,))


def unlabelled(data):
    return {"plugin": "npy"} | {split: {"x": data.entry[split]["x"]} for split in ("train", "test")}


def test_a_model_trains_on_the_loss_that_it_returns(packrun_everywhere, data):
    torch.manual_seed(0)
    models = {kind.__name__: kind() for kind in (OnlyLoss, LossLast, WithTerms, Supervised)}
    extras = {
        "LossLast": {
            "dataset": unlabelled(data) | {"target": "input"},
            "metrics": ["mae"],
            "loss": "model",
        },
        "Supervised": {"dataset": data.entry, "metrics": ["perplexity"]},
    }
    jobs = []
    for name, model in models.items():
        example = (data.example, data.y["train"][:3]) if name == "Supervised" else data.example
        jobs.append(
            {
                "name": name,
                "model": export(model, example, packrun_everywhere.folder / f"{name}.pt2"),
                "dataset": unlabelled(data),
                "epochs": 5,
                "batch_size": BATCH,
                "shuffle": False,
                "optimizer": {"name": "sgd", "lr": LEARNING_RATE},
                "save": {"weights": "last", "predictions": True},
            }
            | extras.get(name, {})
        )
    run = packrun_everywhere.run(jobs)
    rows = run.jobs.set_index("name")
    assert not run.table("decisions").reason.str.contains("eagerly").any()

    x, y = data.x["test"], data.y["test"]
    trained = {name: copy.deepcopy(model) for name, model in models.items()}
    batches = list(zip(data.x["train"].split(BATCH), data.y["train"].split(BATCH), strict=True))
    for name, model in trained.items():
        optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
        for batch in batches * 5:
            optimizer.zero_grad()
            loss_of(model, *batch).backward()
            optimizer.step()
        torch.testing.assert_close(run.weights(rows.id[name]), dict(model.state_dict()))
        model.requires_grad_(False)
        assert rows.test_loss[name] == pytest.approx(loss_of(model, x, y).item(), 1e-5)

    error = (trained["LossLast"].rebuild(x) - x).abs().mean().item()
    assert rows.test_mae["LossLast"] == pytest.approx(error, 1e-5)
    outputs = trained["WithTerms"](x)
    assert rows.test_sparsity["WithTerms"] == pytest.approx(outputs["sparsity"].item(), 1e-5)
    saved = run.predictions(rows.id["WithTerms"])
    np.testing.assert_allclose(saved["rebuilt"], outputs["rebuilt"], atol=1e-5)
    logits = trained["Supervised"].encoder(x)
    assert rows.test_accuracy["Supervised"] == (logits.argmax(1) == y).double().mean()
    perplexity = functional.cross_entropy(logits, y).exp().item()
    assert rows.test_perplexity["Supervised"] == pytest.approx(perplexity, 1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_output_named_loss_is_the_default_and_yields_to_a_named_loss(packrun, data):
    torch.manual_seed(0)
    x, y = data.x["test"], data.y["test"]
    smoothed, penalised = Smoothed().requires_grad_(False), Penalised().requires_grad_(False)
    torch.jit.script(smoothed).save(packrun.folder / "dict.pt")
    torch.jit.script(penalised).save(packrun.folder / "tuple.pt")
    own, plain = smoothed(x, y)["loss"], functional.cross_entropy(smoothed.encoder(x), y)
    exported = export(smoothed, (x, y), packrun.folder / "dict.pt2", training=False)
    cases = [
        ({"model": exported}, own),
        ({"model": exported, "loss": "cross_entropy"}, plain),
        ({"model": {"plugin": "torchscript", "path": "dict.pt"}}, own),
        ({"model": {"plugin": "torchscript", "path": "tuple.pt"}}, penalised(x).loss),
    ]
    rows = packrun.run([job | {"task": "eval", "dataset": data.entry} for job, _ in cases]).jobs

    assert list(rows.test_loss) == pytest.approx([loss.item() for _, loss in cases], 1e-5)
    assert list(rows.test_size.notna()) == [True, False, True, False]


def test_the_loss_must_be_there_and_be_plain_to_see(packrun, data):
    model = export(OnlyLoss(), data.example, packrun.folder / "only.pt2")
    rebuilding = {"model": model, "dataset": unlabelled(data) | {"target": "input"}}
    unnamed = export(LossLast(), data.example, packrun.folder / "unnamed.pt2")
    undecided = export(Undecided(), data.example, packrun.folder / "undecided.pt2")
    np.save(packrun.folder / "grids.npy", np.zeros((4, 2, 3), "f"))
    turning = nn.Sequential(nn.Flatten(), nn.Linear(6, 6), nn.Unflatten(1, (3, 2)))
    turned = {
        "model": export(turning, torch.zeros(2, 2, 3), packrun.folder / "turned.pt2"),
        "dataset": {"plugin": "npy", "train": {"x": "grids.npy"}, "target": "input"},
    }
    plain = {"model": "mlp", "dataset": data.entry, "loss": "model"}
    check_refusals(
        packrun,
        {
            "needs a model that has a loss of its own": plain,
            "several numbers, and none is named": plain | {"model": undecided},
            "`output.2` may be a loss": {"model": unnamed, "dataset": data.entry},
            "flat or in its shape": turned,
            "need a prediction of the target": rebuilding | {"loss": "model", "metrics": ["r2"]},
        },
    )
    assert "state `loss: model`" in packrun.refusal([rebuilding | {"loss": "mse"}])
