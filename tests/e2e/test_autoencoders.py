"""`target: input`."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from test_data import arrays
from torch import nn
from torch.nn import functional

EPOCHS = 3
BATCH = 16
LOSSES = {"mse": functional.mse_loss, "bce": functional.binary_cross_entropy_with_logits}


def network(width):
    torch.manual_seed(0)
    return nn.ModuleDict({"layers": nn.ModuleList([nn.Linear(width, 8), nn.Linear(8, width)])})


def trained_in_pytorch(x, loss):
    model = network(x.shape[1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for batch in x.split(BATCH) * EPOCHS:
        optimizer.zero_grad()
        LOSSES[loss](model.layers[1](model.layers[0](batch).relu()), batch).backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("streams", [False, True])
def test_an_mlp_learns_its_input_as_in_pytorch(packrun_anywhere, tmp_path, streams):
    images = np.random.default_rng(0).integers(0, 256, (40, 1, 3, 4), dtype="u1")
    flat = images.reshape(40, 12).astype("f8")
    standard = (flat - flat.mean(0)) / flat.std(0)
    pd.DataFrame(flat).to_csv(tmp_path / "bare.csv")
    pd.DataFrame(flat).assign(note=["", "text"] * 20).to_csv(tmp_path / "noted.csv", sep=";")
    table = {"plugin": "csv", "normalize": "standard"}
    only_x = arrays(tmp_path, "x", train=(images,), test=(255 - images[:9],))
    cases = {
        "bytes": (only_x, "mse", flat / 255),
        "bce": (only_x, "bce", flat / 255),
        "ignored-y": (
            arrays(tmp_path, "y", train=(images, np.full(40, np.nan))),
            "mse",
            flat / 255,
        ),
        "csv": (table | {"train": {"path": "bare.csv"}}, "mse", standard),
        "csv-y": (table | {"train": {"path": "noted.csv", "y": "note"}}, "mse", standard),
    }
    save_file(network(12).state_dict(), tmp_path / "start")
    job = {
        "model": {"plugin": "mlp", "hidden": [8]},
        "weights": "start",
        "epochs": EPOCHS,
        "batch_size": BATCH,
        "shuffle": False,
        "optimizer": {"name": "sgd", "lr": 0.5},
        "save": {"weights": "last"},
    }
    jobs = [
        job
        | {"name": name, "dataset": data | {"target": "input"}}
        | ({"loss": loss} if loss != "mse" else {})
        for name, (data, loss, _) in cases.items()
    ]
    jobs.append({"name": "score", "task": "eval", "from": "bytes", "dataset": only_x})
    if streams:
        packrun_anywhere.env["PACKRUN_RESIDENT_MB"] = "0"
    run = packrun_anywhere.run(jobs, "fuse=never" if streams else "fuse=auto")
    rows = run.jobs.set_index("name")
    for name, (_, loss, x) in cases.items():
        expected = trained_in_pytorch(torch.tensor(x).float(), loss)
        torch.testing.assert_close(run.weights(rows.id[name]), expected, atol=1e-5, rtol=1e-4)
        assert rows.fused[name] == (not streams)
    assert rows.test_loss["score"] == pytest.approx(rows.test_loss["bytes"], rel=1e-5)


def test_the_target_is_augmented_as_the_input_is(packrun_anywhere, tmp_path):
    images = np.random.default_rng(0).random((20, 1, 3, 4), dtype="f4")
    save_file({"layers.0.weight": torch.eye(12), "layers.0.bias": torch.zeros(12)}, tmp_path / "w")
    job = {
        "model": {"plugin": "mlp", "hidden": []},
        "dataset": arrays(tmp_path, "d", train=(images,)) | {"target": "input"},
        "weights": "w",
        "optimizer": {"lr": 0},
        "augment": {"crop_padding": 1, "flip": True},
    }
    assert packrun_anywhere.run([job]).job.train_loss == 0


def test_bce_needs_inputs_from_0_to_1(packrun, tmp_path):
    data = arrays(tmp_path, "d", train=(np.arange(24, dtype="u1").reshape(6, 4),))
    job = {"model": "mlp", "loss": "bce", "dataset": data | {"target": "input"}}
    assert "needs targets from 0 to 1" in packrun.refusal([job], "dataset.normalize=standard")
