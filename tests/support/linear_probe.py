"""Shows what a dataset plugin read, by scoring a known linear model on it."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional


def check_samples(packrun, datasets, x, y, classes=0, split="test"):
    """Checks that each of `datasets`, a dict by name, holds the inputs `x` and the targets `y`."""
    x = torch.from_numpy(np.asarray(x, np.float32)).flatten(1)
    y = torch.tensor(np.asarray(y))
    weight = torch.randn(classes or 1, x.shape[1], generator=torch.Generator().manual_seed(0))
    weight /= x.abs().amax(0).clamp(min=1)
    state = {"layers.0.weight": weight, "layers.0.bias": torch.zeros(len(weight))}
    save_file(state, packrun.folder / "probe.safetensors")
    outputs = x @ weight.T
    loss = functional.cross_entropy(outputs, y) if classes else ((outputs[:, 0] - y) ** 2).mean()

    if classes:  # text labels are numbered as in `train`
        datasets = {name: {"train": dict(data[split])} | data for name, data in datasets.items()}
    job = {
        "task": "eval",
        "split": split,
        "model": {"plugin": "mlp", "hidden": []},
        "weights": "probe.safetensors",
        "save": {"predictions": True},
    }
    run = packrun.run(
        [{**job, "name": name, "dataset": dataset} for name, dataset in datasets.items()], "--rerun"
    )
    rows = run.jobs.drop_duplicates("name", keep="last").set_index("name")
    for name in datasets:
        row = rows.loc[name]
        predictions = run.predictions(row.id).reshape(outputs.shape)
        np.testing.assert_allclose(predictions, outputs, atol=1e-5, err_msg=name)
        assert row[f"{split}_loss"] == pytest.approx(loss.item(), rel=1e-5), name


def check_refusals(packrun, datasets):
    """Checks that `validate` says each key of `datasets`, and returns all that it says."""
    errors = packrun.refusal(
        [{"model": {"plugin": "mlp"}, "dataset": dataset} for dataset in datasets.values()]
    )
    for message in datasets:
        assert message in errors
    return errors
