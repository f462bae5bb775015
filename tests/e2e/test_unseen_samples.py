"""No job is scored on samples that it, or one of its ancestors, trained on."""

import shutil

import numpy as np
import pandas as pd
import torch
from houses import weights_file
from safetensors.torch import save_file
from test_data import arrays

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(120, 4)).astype("f4"), RANDOM.integers(0, 4, 120)
OTHER_X = RANDOM.normal(size=(120, 4)).astype("f4")
LINEAR = {"plugin": "mlp", "hidden": []}
QUARTER = {"val_fraction": 0.25}


def test_descendants_keep_the_holdout_of_a_parent_that_had_no_labels(packrun, tmp_path):
    save_file({"layers.0.weight": torch.eye(4), "layers.0.bias": torch.zeros(4)}, tmp_path / "eye")
    data = arrays(tmp_path, "d", train=(X, Y)) | QUARTER
    copy = arrays(tmp_path, "copy", train=(X.astype("f8"), Y)) | QUARTER | {"target": "classes"}
    # The weights stay as they are, so predictions show which samples were held out.
    still = {"optimizer": {"name": "sgd", "lr": 0}, "save": {"predictions": True}}
    pretrain = {"name": "pretrain", "model": LINEAR, "weights": "eye"}
    jobs = [
        still | pretrain | {"dataset": data | {"target": "input"}},
        still | {"name": "child", "from": "pretrain", "dataset": copy},
        still | {"name": "best", "from": {"job": "child", "best": "val_loss"}},
    ]
    run = packrun.run(jobs)
    parent, *descendants = run.jobs.id
    held_out = run.predictions(parent)
    assert len(held_out) == 30
    for job in descendants:
        np.testing.assert_array_equal(run.predictions(job), held_out)

    shutil.copy(weights_file(run, parent), tmp_path / "saved")
    by_file = still | {"model": LINEAR, "weights": "saved", "dataset": copy}
    np.testing.assert_array_equal(packrun.run([by_file], output="file").predictions(), held_out)


def test_scoring_what_was_trained_on_is_refused(packrun, tmp_path):
    data = arrays(tmp_path, "d", train=(X, Y))
    other = arrays(tmp_path, "other", train=(OTHER_X, Y))
    order = np.random.default_rng(1).permutation(120)
    grown = arrays(tmp_path, "grown", train=(np.r_[X, OTHER_X][::-1], np.r_[Y, Y][::-1]))
    table = pd.DataFrame(X, columns=[*"abcd"]).assign(y=Y)
    table.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "link.csv").symlink_to("t.csv")
    (tmp_path / "words.txt").write_bytes(RANDOM.integers(97, 123, 900, dtype="u1").tobytes())
    tokens = {"plugin": "tokens", "train": {"path": "words.txt"}} | QUARTER
    speller = {"plugin": "transformer", "causal": True, "width": 8, "heads": 1, "layers": 1}
    bits = np.random.default_rng(2).integers(0, 2, (2, 120, 4)).astype("f4")

    def columns(path, **keys):
        return {"plugin": "csv", "train": {"path": path, "y": "y", **keys}}

    def child(parent, dataset, **keys):
        return {"from": parent, "dataset": dataset, **keys}

    def alone(name, **splits):
        return {"model": LINEAR, "dataset": arrays(tmp_path, name, **splits)}

    parents = [
        {"name": "part", "model": LINEAR, "dataset": data | QUARTER},
        {"name": "whole", "model": LINEAR, "dataset": data},
        {"name": "detour"} | child("part", other),
        {"name": "table", "model": LINEAR, "dataset": columns("t.csv")},
        {"name": "text", "model": speller, "dataset": tokens | {"context": 8}},
        {"name": "bits"} | alone("bits", train=(bits[0], Y)),
    ]
    first_layer = {"weights_skip": ["layers.0.*"]}
    refused = {
        "hold out what that training did: val_fraction: 0.25, split_seed: 0": child(
            "part", data | {"folds": 3, "fold": 1}
        ),
        "trained on 12 of the 12 samples": child("whole", data | {"val_fraction": 0.1}),
        "of the 60 samples": child("detour", data | {"val_fraction": 0.5}),
        "of the 24 samples": child("part", data | {"val_fraction": 0.2}, task="eval", split="val"),
        "trained on 6 of the 6 samples": child(
            "table", columns("link.csv", x=[*"ab"]) | {"val_fraction": 0.05}, **first_layer
        ),
        "cut into other samples": child("text", tokens | {"context": 4}),
        "% of `val`": child("whole", grown | QUARTER),
        "the weights were trained on all of `val`": child("whole", other | {"val": data["train"]}),
        "all of `val` is in `train` too": alone("same", train=(X, Y), val=(X[order], Y[order])),
        "about 25% of `test` is in `train` too": alone(
            "quarter", train=(X, Y), test=(np.r_[X[:10], OTHER_X[:30]], Y[:40])
        ),
        "all of `test` is in `train` too": alone("copy", train=(X, Y), test=(X[:50], Y[:50])),
        "the weights were trained on all of `test`": child(
            "whole", arrays(tmp_path, "again", test=(X, Y)), task="eval"
        ),
        "about 50% of `val` is in `train` too": alone(
            "half", train=(X, Y), val=(np.r_[X[:20], OTHER_X[:20]], Y[:40])
        ),
    }
    sound = [
        child("part", data | QUARTER),
        child("detour", data | QUARTER),
        child("whole", other | QUARTER),
        child("whole", data | {"val": other["train"]}),
        child("whole", data, task="eval", split="train"),
        child("whole", data | {"test": data["train"], "allow_overlap": True}),
        child("bits", arrays(tmp_path, "more", train=(bits[1], Y)) | QUARTER),
        alone("few-kinds", train=(bits[0], Y), test=(bits[1], Y)),
        alone("unlabelled", train=(X, Y), test=(X,)),
    ]
    said = packrun.refusal([*parents, *refused.values(), *sound])
    assert [message for message in refused if message not in said] == [], said
    assert f"{len(refused)} errors" in said, said


def test_a_score_on_the_training_file_is_marked_and_wins_nothing(packrun, tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y, other=OTHER_X, some_x=X[:50], some_y=Y[:50])
    seen, unseen = ({"path": "d.npz", "x": x, "y": "y"} for x in ("x", "other"))
    some = {"path": "d.npz", "x": "some_x", "y": "some_y"}

    def job(name, train, test, **keys):
        dataset = {"plugin": "npy", "train": train, "test": test, **keys}
        return {
            "name": name,
            "model": "mlp",
            "dataset": dataset,
            "optimizer.lr": 0.03,
            "epochs": 20,
        }

    jobs = [
        job("seen", seen, seen),
        job("some", seen, some),
        job("fair", unseen, seen),
        {
            "name": "child",
            "from": "seen",
            "task": "eval",
            "dataset": {"plugin": "npy", "test": seen},
        },
    ]
    rows = packrun.run(jobs).jobs.set_index("name")
    assert list(rows.index[rows.trained_on_test]) == ["seen", "some", "child"]
    assert rows.test_accuracy["seen"] > rows.test_accuracy["fair"]
    best = packrun("results", "out", "--best=test_accuracy", "--top=1").stdout
    assert f"is that of job {rows.id['fair']}" in best
    assert "trained_on_test" in best.splitlines()[0]
    status = packrun("status", "out").stdout
    assert "The `test` of 3 jobs is training data" in status
    assert rows.id["fair"] in status
    assert rows.id["seen"] not in status

    # Inputs of few kinds could be equal by chance, but not in one array.
    np.savez(tmp_path / "few.npz", x=np.eye(4, dtype="f4")[Y], y=Y)
    few = seen | {"path": "few.npz"}
    assert packrun.run([job("few", few, few)], output="few").job.trained_on_test

    chosen = {"from": {"job": "seen", "best": "test_accuracy"}}
    assert "has a `test` that it was trained on" in packrun.refusal([jobs[0], chosen])
    meant = packrun.run([job("seen", seen, seen, allow_overlap=True), chosen], output="meant")
    assert "trained_on_test" not in meant.jobs
