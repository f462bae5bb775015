"""The stored type and the manifest decide how inputs are scaled, and no digits are lost first."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from houses import csv
from safetensors.torch import save_file
from test_data import arrays, echo_job, inputs_seen

GIVEN = {"mean": [0.5], "std": [0.25]}
LABELS = np.arange(40) % 2


def pixels(seed, shape=(1, 6, 6)):
    return np.random.default_rng(seed).integers(0, 256, (40, *shape), dtype="u1")


def test_no_value_changes_the_scale(packrun, tmp_path):
    clean = pixels(0).astype("f4")
    bright, unit = clean.copy(), clean / 255
    bright[0, 0, 0, 0], unit[0, 0, 0, 0] = 255.5, 40
    divided = GIVEN | {"divisor": 255}
    cases = {
        "clean": (clean, divided, (clean / 255 - 0.5) / 0.25),
        "bright": (bright, divided, (bright / 255 - 0.5) / 0.25),
        "outlier": (unit, GIVEN, (unit - 0.5) / 0.25),
        "own-scale": (clean, {"mean": [120], "std": [60]}, (clean - 120) / 60),
        "raw-bytes": (pixels(0), {"divisor": 1, "mean": [120], "std": [60]}, (clean - 120) / 60),
        "deep": (pixels(0).astype("u2") * 257, {"divisor": 65535}, clean / 255),
    }
    run = packrun.run(
        [
            echo_job(name, arrays(tmp_path, name, test=(x, LABELS)) | {"normalize": normalize})
            for name, (x, normalize, _) in cases.items()
        ]
    )
    for name, (_, _, expected) in cases.items():
        np.testing.assert_allclose(inputs_seen(run, name), expected, 1e-5, 1e-5, err_msg=name)


def test_a_scale_that_is_left_open_is_refused(packrun, tmp_path):
    def outside(name, x, **keys):
        state = {"layers.0.weight": torch.ones(2, x[0].size), "layers.0.bias": torch.zeros(2)}
        save_file(state, tmp_path / name)
        return {
            "task": "eval",
            "model": {"plugin": "mlp", "hidden": []},
            "weights": name,
            "dataset": arrays(tmp_path, name, test=(x, LABELS)) | keys,
        }

    ids, signed = pixels(0, [5]).astype("i8"), pixels(1, [5]).astype("i8")
    signed[3, 0] = -1
    refused = {
        "add `divisor: 255`": outside("a", pixels(0).astype("f4"), normalize=GIVEN),
        "only bytes are divided": outside("b", pixels(0) - np.float32(3), normalize=GIVEN),
        "this mean is above 1": outside("c", pixels(0), normalize={"mean": [120], "std": [60]}),
        "bytes of shape [32], which need not be pixels": outside("d", pixels(0, [32])),
        "bytes of shape [9, 4]": outside("e", pixels(0, [9, 4])),
        "bytes that are all 0 or 1": outside("f", pixels(0) % 2),
        "and negative ones in `test`": {
            "model": "mlp",
            "dataset": arrays(tmp_path, "g", train=(ids, LABELS), test=(signed, LABELS)),
        },
    }
    settled = [
        outside("image", pixels(0)),
        outside("grey", pixels(0, [6, 6])),
        outside("stated", pixels(0, [32]), normalize="none"),
        outside("booleans", pixels(0, [32]) > 99),
        {"model": "mlp", "dataset": arrays(tmp_path, "own", train=(pixels(0, [32]), LABELS))},
    ]
    said = packrun.refusal([*refused.values(), *settled])
    assert [message for message in refused if message not in said] == [], said
    assert f"{len(refused)} errors" in said


def test_weights_trained_on_bytes_scale_other_types_by_type(packrun, tmp_path):
    dark = pixels(1) // 16
    data = arrays(tmp_path, "d", train=(pixels(0), LABELS), test=(dark, LABELS))

    def score(name, x, **keys):
        dataset = arrays(tmp_path, name, test=(x, LABELS)) | keys
        return {"name": name, "task": "eval", "from": "fit", "dataset": dataset}

    fit = {"name": "fit", "model": "mlp", "dataset": data | {"normalize": "standard"}}
    run = packrun.run(
        [
            fit,
            score("whole", dark.astype("i8")),
            score("real", dark.astype("f4"), normalize={"divisor": 255}),
            score("divided", dark / 255, normalize={"divisor": 1}),
        ]
    )
    assert list(run.jobs.test_loss) == pytest.approx([run.jobs.test_loss[0]] * 4, rel=1e-5)
    said = packrun.refusal([fit | {"dataset": data}, score("open", pixels(1).astype("f4"))])
    assert "state `normalize: {divisor: N}`" in said


def test_timestamps_are_scaled_before_they_are_rounded(packrun_anywhere, tmp_path):
    random = np.random.default_rng(0)
    x = np.column_stack([1_700_000_000 + random.integers(0, 60, 40), random.integers(0, 9, 40)])
    np.savez(tmp_path / "d.npz", x=x + 0.25, y=LABELS)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["x"], file["y"] = x, LABELS
    standard = {"normalize": "standard"}
    given = {"normalize": {"mean": x.mean(0).tolist(), "std": x.std(0).tolist()}}
    table = pd.DataFrame(x, columns=["time", "size"]).assign(price=LABELS)
    datasets = {
        "int64": arrays(tmp_path, "d", train=(x, LABELS)) | standard,
        "given": arrays(tmp_path, "d", train=(x, LABELS)) | given,
        "float64": {"plugin": "npy", "train": {"path": "d.npz", "x": "x", "y": "y"}} | standard,
        "hdf5": {"plugin": "hdf5", "train": {"path": "d.h5", "x": "x", "y": "y"}} | standard,
        "csv": csv(tmp_path, train=("d.csv", table)) | standard,
    }
    late = arrays(tmp_path, "late", train=(x, x[:, 0]), test=(x + np.array([60, 0]), x[:, 0] + 60))
    fit = {
        "name": "fit",
        "model": {"plugin": "mlp", "hidden": []},
        "dataset": late | standard | {"normalize_y": True},
        "optimizer": {"name": "sgd", "lr": 0.2},
        "batch_size": 40,
        "epochs": 60,
    }
    alone = {"plugin": "npy", "test": late["test"]}
    child = {"name": "child", "task": "eval", "from": "fit", "dataset": alone}
    jobs = [echo_job(name, dataset, split="train") for name, dataset in datasets.items()]
    run = packrun_anywhere.run([*jobs, fit, child | {"save": {"predictions": True}}])
    for name in datasets:
        expected = (x - x.mean(0)) / x.std(0)
        np.testing.assert_allclose(inputs_seen(run, name), expected, atol=1e-5, err_msg=name)
    predictions = run.predictions(run.jobs.set_index("name").id["child"])
    np.testing.assert_allclose(predictions.ravel(), x[:, 0] + 60, rtol=0, atol=0.01)
