"""With `save.weights: best`, one set of weights is behind a row, its files and its rank."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

SPLITS = {"train": 48, "val": 150, "test": 70}


def noisy_data(folder, quantities=False):
    """Few samples and much noise, so that training overfits."""
    random = np.random.default_rng(0)
    mixing = random.normal(size=(20, 7))
    arrays, dataset = {}, {"plugin": "npy"}
    for split, size in SPLITS.items():
        x = random.normal(size=(size, 20)).astype("float32")
        signal = x @ mixing + 3 * random.normal(size=(size, 7))
        y = (signal[:, :2] * [1, 30]).astype("float32") if quantities else signal.argmax(1)
        np.savez(folder / f"{split}.npz", x=x, y=y)
        arrays[split] = torch.from_numpy(x), torch.from_numpy(y)
        dataset[split] = {"path": f"{split}.npz", "x": "x", "y": "y"}
    return arrays, dataset


def overfitting(dataset, **keys):
    return {
        "name": "fit",
        "model": {"plugin": "mlp", "hidden": [16]},
        "dataset": dataset,
        "optimizer": {"name": "adam", "lr": 0.03},
        "batch_size": 16,
        "epochs": 25,
        "save": {"weights": "best", "predictions": True},
    } | keys


def forward(weights, x):
    hidden = functional.linear(x, weights["layers.0.weight"], weights["layers.0.bias"]).relu()
    return functional.linear(hidden, weights["layers.1.weight"], weights["layers.1.bias"])


def check_is_of_the_best_validation(run, row):
    history = run.table("history")
    curve = history[history.job == row.id].dropna(subset="val_loss").set_index("step")
    metric = row["early_stop.metric"]
    rises = metric.split("_")[1] in {"accuracy", "f1", "auroc", "top5", "r2"}
    step = curve[metric].idxmax() if rises else curve[metric].idxmin()
    assert row.val_best_step == step, metric
    measured = curve.filter(regex="^(train|val)_").loc[step].dropna()
    assert row[measured.index].to_dict() == measured.to_dict()


def test_row_file_predictions_and_rank_agree(packrun_anywhere, tmp_path):
    arrays, dataset = noisy_data(tmp_path)
    metrics = ["loss", "accuracy", "f1_macro", "auroc", "top5", "perplexity"]
    judges = [f"val_{name}" for name in metrics] + ["train_accuracy"]
    fit = overfitting(dataset, metrics=metrics[2:], validate_every="2 steps")
    stop = {"method": "patience", "patience": 6, "metric": "val_accuracy"}
    rates = {"grid": {"optimizer.lr": [1e-4, 0.02, 0.05]}}
    run = packrun_anywhere.run(
        [
            fit | {"sweep": {"grid": {"early_stop.metric": judges}}},
            fit | {"name": "unfused", "fuse": "never", "seed": 1},
            fit | {"name": "patient", "early_stop": stop},
            fit | {"name": "halved", "early_stop": "asha", "sweep": rates},
            fit | {"name": "rates", "sweep": rates},
            {"name": "winner", "task": "eval", "from": {"job": "rates", "best": "val_loss"}},
        ]
    )
    jobs = run.jobs
    trained = jobs[jobs.task == "train"]
    assert set(trained.fused) == {True, False}
    assert jobs.state[jobs.name == "patient"].item() == "stopped"
    for _, row in trained.iterrows():
        check_is_of_the_best_validation(run, row)
        for split in ("val", "test"):
            x, y = arrays[split]
            logits = forward(run.weights(row.id), x)
            loss = functional.cross_entropy(logits, y).item()
            assert row[f"{split}_loss"] == pytest.approx(loss, rel=1e-4)
        np.testing.assert_allclose(run.predictions(row.id), logits, atol=1e-4)

    rates = jobs[jobs.name == "rates"].set_index("id")
    curves = run.table("history").groupby("job").val_loss
    best = curves.min()[rates.index].idxmin()
    assert best != curves.last()[rates.index].idxmin()
    winner = jobs[jobs.name == "winner"].iloc[0]
    assert winner.parent == best
    assert winner.test_loss == pytest.approx(rates.test_loss[best], rel=1e-5)


def test_metrics_of_scaled_quantities_choose_in_their_own_units(packrun_anywhere, tmp_path):
    _, dataset = noisy_data(tmp_path, quantities=True)
    fit = overfitting(dataset | {"normalize_y": True}, metrics=["rmse", "mae", "r2"])
    fit["sweep"] = {"grid": {"early_stop.metric": ["val_rmse", "val_mae", "val_r2"]}}
    run = packrun_anywhere.run([fit | {"validate_every": "1 step"}])
    for _, row in run.jobs.iterrows():
        check_is_of_the_best_validation(run, row)
        assert row.val_best_step < row.steps_done


def test_weights_that_are_no_numbers_are_never_a_result(packrun, tmp_path):
    _, dataset = noisy_data(tmp_path)
    nan = {"layers.0.weight": torch.full((7, 20), torch.nan), "layers.0.bias": torch.zeros(7)}
    save_file(nan, tmp_path / "nan.safetensors")
    broken = {"model": {"plugin": "mlp", "hidden": []}, "weights": "nan.safetensors"}
    unlabelled = dataset | {"test": {"path": "test.npz", "x": "x"}}
    run = packrun.run(
        [
            overfitting(dataset, **broken),
            broken | {"task": "eval", "dataset": dataset},
            broken | {"task": "eval", "dataset": unlabelled, "save.predictions": True},
        ]
    )
    assert list(run.jobs.state) == ["diverged"] * 3
    assert run.jobs.filter(regex="^(train|val|test)_").isna().all(axis=None)
    assert not list(run.directory.glob("weights/*"))
