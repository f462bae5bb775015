"""`metrics` are scikit-learn's, over the whole split."""

import json

import numpy as np
import pytest
import torch
from pytorch_reference import check_refusals
from safetensors.numpy import save_file
from sklearn import metrics as reference

SAMPLES = 1003
BATCH = 50  # leaves a short last batch, and is small enough for batches to share a graph
CLASS_METRICS = ["f1_macro", "auroc", "top5", "perplexity"]
VALUE_METRICS = ["rmse", "mae", "r2"]
BLOBS = {"plugin": "synthetic", "train": 300, "val": 203, "test": 101, "shape": [8], "classes": 7}


def save_split(folder, name, x, y):
    np.savez(folder / f"{name}.npz", x=x.astype(np.float32), y=y)
    return {"path": f"{name}.npz", "x": "x", "y": "y"}


def scoring(folder, name, outputs, y, metrics, loss=None, **dataset):
    """A job whose model gives exactly `outputs`."""
    width = outputs.shape[1]
    identity = {"layers.0.weight": np.eye(width, dtype="f"), "layers.0.bias": np.zeros(width, "f")}
    save_file(identity, folder / f"{name}.safetensors")
    return {
        "name": name,
        "task": "eval",
        "model": {"plugin": "mlp", "hidden": []},
        "weights": f"{name}.safetensors",
        "dataset": {"plugin": "npy", "test": save_split(folder, name, outputs, y), **dataset},
        "batch_size": BATCH,
        "metrics": metrics,
    } | ({"loss": loss} if loss else {})


def of_classes(logits, labels):
    probabilities = torch.from_numpy(logits).double().softmax(1).numpy()
    classes = np.arange(logits.shape[1])
    areas = [reference.roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)]
    return {
        "f1_macro": reference.f1_score(labels, logits.argmax(1), average="macro"),
        "auroc": np.mean(areas),
        "top5": reference.top_k_accuracy_score(labels, logits, k=5, labels=classes)
        if len(classes) > 5
        else 1,
        "perplexity": np.exp(reference.log_loss(labels, probabilities, labels=classes)),
    }


def of_values(predicted, y):
    predicted, y = predicted.astype(float), y.astype(float)
    return {
        "rmse": reference.root_mean_squared_error(y, predicted),
        "mae": reference.mean_absolute_error(y, predicted),
        "r2": reference.r2_score(y, predicted),
    }


def check(row, split, expected):
    actual = {name: row[f"{split}_{name}"] for name in expected}
    assert actual == pytest.approx(expected, rel=1e-6, abs=1e-6), row.name


def test_metrics_are_scikit_learns(packrun_anywhere):
    random = np.random.default_rng(0)
    jobs, expected = [], {}

    def add(name, outputs, y, wanted, **settings):
        jobs.append(scoring(packrun_anywhere.folder, name, outputs, y, list(wanted), **settings))
        expected[name] = wanted

    def noisy(labels, classes):
        return (random.normal(size=(SAMPLES, classes)) + np.eye(classes)[labels]).astype("f")

    labels = random.integers(8, size=SAMPLES)
    logits = noisy(labels, 8)
    add("plain", logits, labels, of_classes(logits, labels))
    softmax = torch.from_numpy(logits).double().softmax(1)
    assert expected["plain"]["auroc"] == pytest.approx(
        reference.roc_auc_score(labels, softmax, multi_class="ovr")
    )
    one_hot = np.eye(8, dtype="f")[labels]
    add("one-hot", logits, one_hot, expected["plain"], loss="cross_entropy", target="values")

    # Few distinct rows, each with equal logits in it.
    tied = np.float32(random.integers(3, size=(6, 8)) * np.arange(1, 7)[:, None] / 4)[labels % 6]
    tied = np.where(random.random((SAMPLES, 1)) < 0.5, tied, random.permutation(tied))
    add("ties", tied, labels, of_classes(tied, labels))

    # Class 2 is only guessed, class 5 is never guessed, and class 7 is neither.
    some = np.array([0, 1, 3, 4, 5, 6])[labels % 6]
    partial = noisy(some, 8) - 9 * np.isin(np.arange(8), [5, 7]).astype("f")
    add("absent", partial, some, of_classes(partial, some), classes=8)

    two = labels % 2
    pair = noisy(two, 2).round()
    add("two", pair, two, of_classes(pair, two))
    logit = pair[:, 1:] - pair[:, :1]
    add("one-logit", logit, two, expected["two"], loss="bce")

    tags = (random.random((SAMPLES, 4)) < [0.5, 0.2, 0.1, 0]).astype("f")
    scores = (random.normal(size=tags.shape) + tags - [0, 0, 0, 9]).round(1).astype("f")
    of_tags = {
        "f1_macro": reference.f1_score(tags, scores > 0, average="macro", zero_division=0),
        "auroc": reference.roc_auc_score(tags[:, :3], scores[:, :3]),
    }
    add("tags", scores, tags, of_tags, loss="bce")

    y = (1e6 + random.normal(size=SAMPLES)).astype("f")
    near = (y + random.normal(size=SAMPLES) / 2).astype("f")[:, None]
    add("large-mean", near, y, of_values(near, y), target="values")
    # The last two columns are constant, and one of them is met.
    several = (random.normal(size=(SAMPLES, 4)) * [1, 30, 0, 0] + 0.1).astype("f")
    guessed = (several + random.normal(size=several.shape) * [1, 5, 1, 0]).astype("f")
    add("several", guessed, several, of_values(guessed, several))
    add("one-class", pair, np.ones(SAMPLES, int), {"auroc": np.nan}, classes=2)

    rows = packrun_anywhere.run(jobs).jobs.set_index("name")
    assert np.isnan(rows.test_auroc["one-class"])
    del expected["one-class"]
    for name, wanted in expected.items():
        check(rows.loc[name], "test", wanted)


def test_a_guess_of_a_class_that_the_data_lacks_counts_against_f1(packrun):
    from packrun_export import export

    random = np.random.default_rng(0)
    labels = random.integers(3, size=SAMPLES)
    logits = (random.normal(size=(SAMPLES, 9)) + np.eye(9)[labels]).astype("f")
    logits[:, 6] = -9
    job = scoring(packrun.folder, "wide", logits, labels, CLASS_METRICS)
    del job["weights"]
    job["model"] = export(torch.nn.Identity(), torch.zeros(2, 9), packrun.folder / "same.pt2")
    check(packrun.run([job]).job, "test", of_classes(logits, labels))


def test_training_measures_each_validation_and_can_stop_on_one(packrun_anywhere):
    trained = {
        "model": {"plugin": "mlp", "hidden": [16]},
        "dataset": BLOBS,
        "batch_size": 16,
        "metrics": CLASS_METRICS,
        "optimizer": {"name": "adam", "lr": 0.01},
        "save": {"weights": "last"},
    }
    stopping = {"method": "patience", "metric": "val_f1_macro", "patience": 2}
    run = packrun_anywhere.run(
        [
            trained | {"name": "fit", "epochs": 3, "sweep": {"grid": {"seed": [0, 1]}}},
            trained | {"name": "patient", "epochs": 200, "early_stop": stopping},
            {
                "name": "again",
                "task": "eval",
                "from": "fit",
                "dataset": BLOBS,
                "split": "val",
                "metrics": CLASS_METRICS,
            },
        ]
    )
    jobs, history = run.jobs, run.table("history")
    columns = [f"val_{name}" for name in CLASS_METRICS]
    fitted, again = (jobs[jobs.name == name][columns] for name in ("fit", "again"))
    np.testing.assert_allclose(fitted, again, rtol=1e-5)
    assert history[columns].notna().all(axis=None)

    patient = jobs.set_index("name").loc["patient"]
    scores = history[history.job == patient.id].val_f1_macro.to_numpy()
    assert patient.state == "stopped"
    assert scores.argmax() == len(scores) - 3

    ranked = packrun_anywhere("results", "out", "--best", "val_auroc", "--format", "json").stdout
    assert json.loads(ranked)[0]["val_auroc"] == jobs.val_auroc.max()


def test_a_scaled_target_is_reported_in_its_own_units(packrun_anywhere):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3))
    targets = {
        "one": (5e4 + 2e4 * x[:, 0]).astype("f"),
        "several": (x[:, :2] * [2e4, 0.01] + [5e4, -3]).astype("f"),
    }
    jobs = [
        {
            "name": f"{name}-{loss}",
            "model": {"plugin": "mlp", "hidden": [16]},
            "dataset": {
                "plugin": "npy",
                "train": save_split(packrun_anywhere.folder, f"{name}-train", x[:300], y[:300]),
                "test": save_split(packrun_anywhere.folder, f"{name}-test", x[300:], y[300:]),
                "normalize_y": True,
            },
            "loss": loss,
            "metrics": VALUE_METRICS,
            "optimizer": {"name": "adam", "lr": 0.003},
            "epochs": 15,
            "save": {"predictions": True},
        }
        for name, y in targets.items()
        for loss in ("mse", "mae")
    ]
    run = packrun_anywhere.run(jobs)
    for _, row in run.jobs.iterrows():
        y = targets[row["name"].split("-")[0]][300:].astype(float)
        predicted = run.predictions(row.id).reshape(y.shape)
        loss = {"mse": reference.mean_squared_error, "mae": reference.mean_absolute_error}[row.loss]
        expected = of_values(predicted, y) | {"loss": loss(y, predicted)}
        # The saved predictions were rounded to float32 after they were scaled back.
        assert {name: row[f"test_{name}"] for name in expected} == pytest.approx(expected, 1e-5)
        assert row.test_r2 > 0.8
        assert 0.2 < row.train_loss / row.test_loss < 5


def test_a_metric_must_suit_the_job(packrun):
    classes = {"model": "mlp", "dataset": BLOBS}
    values = scoring(packrun.folder, "v", np.ones((4, 1)), np.full(4, 0.5), ["auroc"])
    tags = scoring(packrun.folder, "t", np.ones((4, 2)), np.ones((4, 2)), ["top5"], loss="bce")
    unmeasured = {"method": "patience", "metric": "val_auroc", "patience": 1}
    check_refusals(
        packrun,
        {
            "`r2` is for quantities": classes | {"metrics": ["r2"]},
            "`auroc` is for classes": values,
            "`top5` needs one right class": tags,
            "no metric `val_auroc`": classes | {"metrics": ["top5"], "early_stop": unmeasured},
        },
    )
    assert "f1_macro" in packrun.refusal([classes | {"metrics": ["f1_macr"]}])
