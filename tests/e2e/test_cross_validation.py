"""Folds, and tables that are prepared from each fold's training part."""

import numpy as np
import pandas as pd
import pytest
import torch
from houses import CATEGORICAL, PREPARED, csv, features, houses, statistics
from linear_probe import check_refusals
from test_data import arrays, echo_job, inputs_seen

FOLDS = 4


def test_folds_partition_the_training_split(packrun, tmp_path):
    labels = np.repeat([0, 1, 2], [61, 30, 11])
    x = np.arange(102, dtype="f4")[:, None]
    data = arrays(tmp_path, "classes", train=(x, labels)) | {"folds": FOLDS}
    values = arrays(tmp_path, "values", train=(x, x / 7)) | {"folds": FOLDS}
    kinds = {
        "val": (data, {"split": "val"}),
        "train": (data, {"split": "train"}),
        "seeded": (data, {"split": "val", "seed": 5}),
        "resplit": (data | {"split_seed": 1}, {"split": "val"}),
        "values": (values, {"split": "val"}),
    }
    jobs = [
        echo_job(f"{name}{fold}", dataset | {"fold": fold}, **keys)
        for name, (dataset, keys) in kinds.items()
        for fold in range(FOLDS)
    ]
    endless = {"plugin": "endless", "samples": 12, "folds": FOLDS}
    sweep = {"grid": {"dataset.fold": [0, 1, 2, 3], "dataset.normalize": ["none", "standard"]}}
    run = packrun.run([*jobs, {"model": "mlp", "dataset": endless, "sweep": sweep}])
    seen = {
        name: [inputs_seen(run, f"{name}{fold}").ravel().astype(int).tolist() for fold in range(4)]
        for name in kinds
    }
    for name in ("val", "resplit", "values"):
        assert sorted(np.concatenate(seen[name])) == list(range(102))
        assert sorted(map(len, seen[name])) == [25, 25, 26, 26]
    for held_out, kept in zip(seen["val"], seen["train"], strict=True):
        assert sorted(held_out + kept) == list(range(102))
    counts = np.array([np.bincount(labels[fold]) for fold in seen["val"]])
    assert np.ptp(counts, axis=0).tolist() == [1, 1, 1]
    assert seen["seeded"] == seen["val"] != seen["resplit"]
    assert seen["values"][0] != list(range(0, 102, FOLDS))
    opened = [log.read_text().count("opened 12") for log in (run.directory / "logs").iterdir()]
    assert max(opened) == 1


def held_out_rows(packrun, table, dataset):
    """For each fold, a mask of the table's rows."""
    plain = dataset | {"categorical": CATEGORICAL, "missing": "mean", "folds": FOLDS}
    jobs = [echo_job(f"f{fold}", plain | {"fold": fold}, split="val") for fold in range(FOLDS)]
    run = packrun.run(jobs, output="folds")
    return [table.area.isin(inputs_seen(run, job["name"])[:, 0]) for job in jobs]


def test_a_table_is_prepared_as_in_scikit_learn_and_nothing_leaks(packrun, tmp_path):
    table, test = houses(50, 0), houses(16, 1)
    data = csv(tmp_path, train=("train.csv", table), test=("test.csv", test))
    masks = held_out_rows(packrun, table, data)
    data |= PREPARED | {"folds": FOLDS}
    jobs = [
        echo_job(f"{split}{fold}", data | {"fold": fold}, split=split)
        for fold in range(FOLDS)
        for split in ("train", "val", "test")
    ]
    changed = table.copy()
    changed.loc[masks[0], ["area", "city", "rooms", "zone", "price"]] = [1e4, "Zug", None, 77, -5.5]
    other = csv(tmp_path, train=("changed.csv", changed), test=("other.csv", houses(9, 2)))
    fit = {"model": {"plugin": "mlp", "hidden": [8]}, "epochs": 2, "save": {"weights": "last"}}
    jobs.append(fit | {"name": "fit", "dataset": data | {"fold": 0}})
    jobs.append(fit | {"name": "changed", "dataset": data | other | {"fold": 0}})
    run = packrun.run(jobs)

    widths = set()
    for fold, mask in enumerate(masks):
        for split, rows in {"train": table[~mask], "val": table[mask], "test": test}.items():
            expected = features(table[~mask], rows)
            np.testing.assert_allclose(inputs_seen(run, f"{split}{fold}"), expected, atol=1e-5)
            widths.add(expected.shape[1])
    assert widths == {9, 10}
    assert "the column 'city' has categories that training has not seen" in run.process.stderr

    rows = run.jobs.set_index("name")
    saved = statistics(run, rows.id["fit"])
    prices = table.price[~masks[0]]
    assert saved["target"]["mean"] == pytest.approx([prices.mean()], rel=1e-12)
    assert saved["target"]["std"] == pytest.approx([prices.std(ddof=0)], rel=1e-12)
    assert saved["input"]["columns"][3] == {"name": "zone", "categories": ["1", "2", "10"]}
    changed_statistics = statistics(run, rows.id["changed"])
    assert all(changed_statistics[part] == saved[part] for part in ("input", "target"))
    torch.testing.assert_close(*map(run.weights, rows.id[["fit", "changed"]]), rtol=0, atol=0)
    assert rows.val_loss["fit"] != rows.val_loss["changed"]


def test_missing_cells_are_those_of_pandas(packrun, tmp_path):
    marks = ["", "NA", "N/A", "NaN", "null", "None", "#N/A", "<NA>", "1.#IND"]
    lines = ["a,kind,y", "1,none,0.5", "2,?,1.5", "3,-,2.5", "4,none,3.5"]
    for mark in marks:
        lines += [f"{mark},?,1.25", f"5,{mark},1.25"]
    (tmp_path / "inputs.csv").write_text("\n".join(lines))
    (tmp_path / "all.csv").write_text("\n".join(lines + [f"6,?,{mark}" for mark in marks]))

    def data(path, missing):
        splits = {split: {"path": path, "y": "y"} for split in ("train", "test")}
        return {
            "plugin": "csv",
            **splits,
            "categorical": ["kind"],
            "missing": missing,
            "missing_values": marks[1:],
        }

    run = packrun.run(
        [echo_job("drop", data("all.csv", "drop")), echo_job("mean", data("inputs.csv", "mean"))]
    )
    inputs = pd.read_csv(tmp_path / "inputs.csv")
    expected = {
        "drop": pd.read_csv(tmp_path / "all.csv").dropna(),
        "mean": inputs.fillna({"a": inputs.a.mean()}),
    }
    for name, table in expected.items():
        encoded = pd.get_dummies(table.drop(columns="y")).to_numpy("f4")
        np.testing.assert_array_equal(inputs_seen(run, name), encoded)
    assert "leaves out 27 of the 31 rows of 'test' (rows 6, 7," in run.process.stderr
    assert "predictions no longer line up" in run.process.stderr


def test_doubtful_tables_get_a_warning(packrun, tmp_path):
    table = houses(24, 0).assign(id=[f"k{row}" for row in range(24)])
    data = csv(tmp_path, train=("train.csv", table)) | PREPARED
    manifest = packrun.manifest(
        [{"model": "mlp", "dataset": data | {"categorical": [*CATEGORICAL, "id"]}}]
    )
    said = packrun("validate", manifest).stderr
    assert "most rows have a category of their own in the column 'id'" in said


def test_bad_tables_and_folds_are_refused_with_their_place(packrun, tmp_path):
    table = houses(20, 0)
    data = csv(tmp_path, train=("train.csv", table))
    good = data | PREPARED
    labels = table.assign(price=np.arange(20) % 2)
    named = pd.DataFrame({"id": [f"k{row}" for row in range(1001)], "price": 0.5})

    def file(name, table, split="train"):
        return PREPARED | csv(tmp_path, **{split: (name, table)})

    said = check_refusals(
        packrun,
        {
            "list the column in 'categorical'": data | {"missing": "mean"},
            "set 'missing' to mean or drop": good | {"missing": "error"},
            "'categorical': there is no column 'town'": good | {"categorical": ["town"]},
            "'price' is the target": good | {"categorical": ["price"]},
            "row 9, column 'price': the cell is empty": file(
                "gap.csv", table.assign(price=table.price.drop(7))
            ),
            "'rooms' has no value in any row": file("void.csv", table.assign(rooms=np.nan)),
            "'missing: drop' leaves none": file("void.csv", table.assign(rooms=np.nan))
            | {"missing": "drop"},
            "'inf' is not finite": file("inf.csv", table.assign(area=np.inf)),
            "'id' has more than 1000 categories": file("ids.csv", named) | {"categorical": ["id"]},
            "this one holds classes": file("labels.csv", labels),
            "21 folds need at least as many samples": good | {"folds": 21, "fold": 0},
            "both a `val` split and `folds`": good | {"folds": 2, "fold": 0, "val": data["train"]},
            "`normalize_y` measures the `y` of a `train` split": file("test.csv", table, "test"),
            "'rooms' needs its mean from a `train` split": file("test.csv", table, "test")
            | {"normalize_y": False},
        },
    )
    assert "no mean can stand in for a target" in said
    assert "14 errors" in said
