"""Groups, times, Parquet, more fields, and the rows that predictions belong to."""

import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from harness import Packrun, Run
from houses import PREPARED, houses
from linear_probe import check_refusals
from sklearn.model_selection import TimeSeriesSplit
from test_data import echo_job, inputs_seen

FOLDS = 3
ROWS = 60
MLP = {"plugin": "mlp", "hidden": [4]}


def prediction_rows(file, name):
    with h5py.File(file) as results:
        return results["prediction_rows"][name][:]


def rows_of(run, name):
    return prediction_rows(run.directory / "results.h5", run.jobs.set_index("name").id[name])


def visits(seed):
    """`a` tells the rows apart."""
    random = np.random.default_rng(seed)
    patients = random.integers(0, 1 + random.integers(0, 25, ROWS))
    return pd.DataFrame(
        {
            "a": np.arange(ROWS) + 0.5,
            "patient": [f"p{number}" for number in patients],
            "day": pd.Timestamp("2023-12-20") + pd.to_timedelta(random.integers(0, 30, ROWS), "D"),
            "y": random.integers(0, 2, ROWS),
        }
    )


def in_every_format(folder, table):
    x, y = table[["a"]].to_numpy("f4"), table.y.to_numpy()
    patient, day = table.patient.to_numpy(str), table.day.to_numpy()
    table.to_csv(folder / "t.csv", index=False)
    table.to_parquet(folder / "t.parquet")
    np.savez(folder / "t.npz", x=x, y=y, patient=patient, day=day)
    files = {"x": x, "y": y, "who": pd.factorize(patient)[0] * 2.0, "when": day.astype("M8[D]")}
    for name, array in files.items():
        np.save(folder / f"{name}.npy", array)
    with h5py.File(folder / "t.h5", "w") as file:
        file.update(x=x, y=y, who=patient.astype("S"), when=day.astype("M8[s]").astype("S"))
    columns = {"y": "y", "x": ["a"]}
    arrays = {"x": "x", "y": "y"}
    return {
        "csv": lambda keys: {"plugin": "csv", "train": {"path": "t.csv", **columns}},
        "parquet": lambda keys: {"plugin": "parquet", "train": {"path": "t.parquet", **columns}},
        "npz": lambda keys: {"plugin": "npy", "train": {"path": "t.npz", **arrays}},
        "npy": lambda keys: {
            "plugin": "npy",
            "train": {
                "x": "x.npy",
                "y": "y.npy",
                "fields": {name: FIELDS[name] + ".npy" for name in keys.values()},
            },
        },
        "hdf5": lambda keys: {
            "plugin": "hdf5",
            "train": {
                "path": "t.h5",
                **arrays,
                "fields": {name: FIELDS[name] for name in keys.values()},
            },
        },
    }


FIELDS = {"patient": "who", "day": "when"}
KEYS = {
    "group": {"group": "patient"},
    "time": {"time": "day"},
    "both": {"group": "patient", "time": "day"},
}
HOLDOUTS = [{"val_fraction": 0.25}, *({"folds": FOLDS, "fold": fold} for fold in range(FOLDS))]


@pytest.fixture(scope="module")
def held_out(build_dir, tmp_path_factory):
    """A table, and for each format, kind of key, hold-out and split, the rows that were used."""
    packrun = Packrun(build_dir, tmp_path_factory.mktemp("tables"), "cpu")
    table = visits(0)
    jobs = {
        (form, kind, number, split): dataset(keys) | keys | holdout
        for form, dataset in in_every_format(packrun.folder, table).items()
        for kind, keys in KEYS.items()
        for number, holdout in enumerate(HOLDOUTS)
        for split in ("train", "val")
    }
    run = packrun.run([echo_job(str(key), data, split=key[-1]) for key, data in jobs.items()])
    ids = run.jobs.set_index("name").id
    rows = {}
    for key in jobs:
        rows[key] = prediction_rows(run.directory / "results.h5", ids[str(key)]).tolist()
        seen = run.predictions(ids[str(key)])
        assert set(seen) == {"logits", "x"}
        np.testing.assert_array_equal(seen["x"].ravel(), table.a[rows[key]])
    return table, rows


def test_no_group_is_on_both_sides_and_validation_is_later(held_out):
    table, rows = held_out
    for kind, keys in KEYS.items():
        for number in range(len(HOLDOUTS)):
            train, val = (table.loc[rows["csv", kind, number, part]] for part in ("train", "val"))
            assert "group" not in keys or not set(train.patient) & set(val.patient)
            assert "time" not in keys or train.day.max() < val.day.min()
    folds = [rows["csv", "group", 1 + fold, "val"] for fold in range(FOLDS)]
    assert sorted(np.concatenate(folds)) == list(range(ROWS))


def test_every_format_holds_out_the_same_rows(held_out):
    _, rows = held_out
    assert rows == {key: rows[("csv", *key[1:])] for key in rows}


def test_folds_in_time_are_scikit_learns_and_any_plugins_field_will_do(packrun, tmp_path):
    times = np.random.default_rng(0).permutation(22)
    table = pd.DataFrame({"a": times / 7, "t": times * 10**9 + 17 * 10**17, "y": times / 3})
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {"plugin": "csv", "train": {"path": "t.csv", "y": "y"}, "time": "t", "folds": FOLDS}
    jobs = [
        echo_job(f"{split}{fold}", data | {"fold": fold}, split=split)
        for split in ("train", "val")
        for fold in range(FOLDS)
    ]
    waves = {"plugin": "two_inputs", "train": 12, "group": "group", "folds": 3, "fold": 1}
    run = packrun.run([*jobs, echo_job("waves", waves, split="val")])
    for fold, parts in enumerate(TimeSeriesSplit(FOLDS).split(times)):
        for split, expected in zip(("train", "val"), parts, strict=True):
            assert sorted(times[rows_of(run, f"{split}{fold}")]) == expected.tolist()
    assert inputs_seen(run, "val0").shape[1] == 1
    assert np.diff(rows_of(run, "waves")).tolist() == [3, 3, 3]


def test_bad_groups_times_and_fields_are_refused(packrun, tmp_path):
    table = visits(1)
    formats = in_every_format(tmp_path, table)
    np.save(tmp_path / "gap.npy", table.day.mask(table.index == 7).to_numpy())
    np.save(tmp_path / "short.npy", np.zeros(3))
    table.assign(day=table.day.dt.strftime("%m/%d/%Y")).to_csv(tmp_path / "us.csv")
    table.assign(a=table.a + 100).to_csv(tmp_path / "more.csv")
    csv, npy = formats["csv"]({}), formats["npy"]({})
    part = {"val_fraction": 0.2}

    def with_field(name, file):
        return npy | {"train": npy["train"] | {"fields": {name: file}}}

    def with_val(path):
        return csv | {"val": csv["train"] | {"path": path}}

    check_refusals(
        packrun,
        {
            "'group': there is no column 'ward'": csv | part | {"group": "ward"},
            "30 folds need at least 30 groups": csv | KEYS["group"] | {"folds": 30, "fold": 0},
            "need at least 41 different times": csv | KEYS["time"] | {"folds": 40, "fold": 0},
            "is not a time that has one reading": with_val("us.csv") | KEYS["time"],
            "the groups of `train` also hold 60 of": with_val("more.csv") | KEYS["group"],
            "the last sample of `train` is later than": with_val("more.csv") | KEYS["time"],
            "60 of the samples of `test`": csv
            | {"test": with_val("more.csv")["val"]}
            | KEYS["group"],
            "give it fields: {patient: FILE}": npy | part | KEYS["group"],
            "sample 7 of `train` (counting from 0) has no": with_field("day", "gap.npy")
            | KEYS["time"],
            "is only for 'time' and 'group'": with_field("day", "when.npy"),
            "each needs a row for each sample": with_field("mask", "short.npy"),
            "`train` has no field `site`": {"plugin": "synthetic", "train": 9, "group": "site"},
            "needs one value for each sample": {"plugin": "synthetic", "train": 9, "time": "x"},
        },
    )


def test_near_copies_in_folds_need_a_group(packrun, tmp_path):
    random = np.random.default_rng(0)

    def job(name, centres, noise, **keys):
        who = random.permutation(np.arange(400) % centres)
        x = random.normal(size=(centres, 16))[who] + noise * random.normal(size=(400, 16))
        table = pd.DataFrame(x).add_prefix("f").assign(who=who, y=who % 2)
        table.to_csv(tmp_path / name, index=False)
        data = {"plugin": "csv", "train": {"path": name, "y": "y"}, "exclude": ["who"]}
        dataset = data | {"folds": 2, "fold": 0} | keys
        return {"name": name, "model": "mlp", "dataset": dataset, "epochs": 10}

    said = packrun.refusal([job("patients", 40, 0.05)])
    assert "sets of about 10 that are nearly the same" in said
    assert "`dataset.group`" in said
    jobs = [job("grouped", 40, 0.05, group="who"), job("meant", 40, 0.05, allow_overlap=True)]
    run = packrun.run([*jobs, job("blobs", 2, 0.05), job("loose", 40, 1)])
    accuracy = run.jobs.set_index("name").val_accuracy
    assert accuracy["grouped"] < 0.8
    assert accuracy["meant"] > 0.9


def test_parquet_gives_the_results_of_csv(packrun, tmp_path):
    table = houses(48, 0).assign(
        share=np.linspace(0, 1, 48, dtype="f4"),
        new=np.arange(48) % 3 == 0,
        kind=pd.Categorical(['5" pipe', "two\nlines", "NA"] * 16),
        stamp=1_700_000_000 + np.arange(48) ** 2,
        year=np.repeat([2023, 2024], 24),
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    odd = table.assign(vector=[[1.0, 2.0]] * 48).set_axis(np.arange(48) ** 2)
    odd.to_parquet(tmp_path / "it's.parquet", row_group_size=10)
    table.to_parquet(tmp_path / "parts", partition_cols=["year"])
    (tmp_path / "parts" / "_SUCCESS").touch()

    def job(plugin, path, **keys):
        data = {"plugin": plugin, "train": {"path": path, "y": "price"}, "val_fraction": 0.25}
        data |= PREPARED | {"categorical": ["city", "zone", "kind", "new"]} | keys
        save = {"predictions": True, "weights": "last"}
        return {"name": path, "model": MLP, "dataset": data, "epochs": 2, "save": save}

    jobs = [job("csv", "t.csv"), job("parquet", "it's.parquet", exclude=["vector"])]
    run = packrun.run([*jobs, job("parquet", "parts")])
    first, *others = run.jobs.id
    for other in others:
        np.testing.assert_array_equal(run.predictions(other), run.predictions(first))
        torch.testing.assert_close(run.weights(other), run.weights(first), rtol=0, atol=0)

    (tmp_path / "mixed").mkdir()
    table.to_parquet(tmp_path / "mixed" / "0.parquet")
    table.drop(columns="rooms").to_parquet(tmp_path / "mixed" / "1.parquet")
    table.assign(price=table.price.drop(4)).to_parquet(tmp_path / "gap.parquet")
    cases = {
        "the column 'vector' holds list": job("parquet", "it's.parquet"),
        "t.csv: it cannot be read as Parquet": job("parquet", "t.csv"),
        "use 'plugin: parquet'": job("csv", "gap.parquet"),
        "only one of it and 0.parquet has the column 'rooms'": job("parquet", "mixed"),
        "gap.parquet: row 5, column 'price': the cell is empty": job("parquet", "gap.parquet"),
    }
    check_refusals(packrun, {said: each["dataset"] for said, each in cases.items()})

    (tmp_path / "pyarrow.py").write_text("raise ImportError('not here')")
    packrun.env |= {"PYTHONPATH": str(tmp_path), "PACKRUN_PYTHON": sys.executable}
    assert "-m pip install pyarrow" in packrun.refusal([job("parquet", "gap.parquet")])


def test_fields_reach_the_model_also_in_a_child(packrun, tmp_path):
    random = np.random.default_rng(0)
    x, mask = random.random((6, 4), "f4"), random.random((6, 4)) < 0.5
    np.savez(tmp_path / "t.npz", ids=x, mask=mask, y=np.arange(6) % 2)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update(ids=x, mask=mask)
    split = {"x": "ids", "fields": {"attention_mask": "mask"}}
    npz = {"plugin": "npy", "train": {"path": "t.npz", "y": "y", **split}}
    hdf5 = {"plugin": "hdf5", "classes": 2, "test": {"path": "t.h5", **split}}
    parent = {"name": "fit", "model": echo_job("", "")["model"], "dataset": npz}
    child = {"name": "npz", "task": "eval", "from": "fit", "split": "train"}
    run = packrun.run([parent, child | {"save": {"predictions": True}}, echo_job("hdf5", hdf5)])
    for name in ("npz", "hdf5"):
        seen = run.predictions(run.jobs.set_index("name").id[name])
        np.testing.assert_array_equal(seen["attention_mask"], mask)
        np.testing.assert_array_equal(seen["x"], x)


def test_out_of_fold_predictions_join_to_the_table_and_outlast_it(packrun, tmp_path):
    table = houses(40, 0).dropna().reindex(range(40))
    table.loc[[2, 11], "area"] = 7.25  # a row with gaps is dropped, and one of nothing but gaps too
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {"plugin": "csv", "train": {"path": "t.csv", "y": "price"}, "folds": FOLDS}
    data |= PREPARED | {"missing": "drop", "categorical": ["city"]}
    sweep = {"grid": {"dataset.fold": list(range(FOLDS))}}
    jobs = [{"model": MLP, "dataset": data, "sweep": sweep, "save": {"predictions": True}}]
    run = packrun.run(jobs)
    file = run.directory / "results.h5"
    rows = {job: prediction_rows(file, job) for job in run.jobs.id}
    assert sorted(np.concatenate(list(rows.values()))) == table.dropna().index.tolist()
    for job in run.jobs.itertuples():
        errors = run.predictions(job.id).ravel() - table.price[rows[job.id]]
        assert (errors**2).mean() == pytest.approx(job.val_loss, rel=1e-4)

    table[::-1].to_csv(tmp_path / "t.csv", index=False)
    for saved in (run.directory / "predictions").iterdir():
        saved.unlink()
    run = packrun.run(jobs)
    other = packrun.run([jobs[0] | {"seed": 1}], output="other")
    (tmp_path / "all").mkdir()
    packrun("merge", file, other.directory, "--output", "all/results.h5")
    merged = Run(tmp_path / "all", None)
    for old in merged.table("superseded").itertuples():
        kept = prediction_rows(merged.directory / "results.h5", old.stored_as)
        np.testing.assert_array_equal(kept, rows.pop(old.id))
    assert not rows
    new = [prediction_rows(merged.directory / "results.h5", job) for job in merged.jobs.id]
    assert sorted(39 - np.concatenate(new)) == sorted([*table.dropna().index] * 2)


def test_folds_that_share_a_copy_get_the_batches_of_streamed_ones(packrun_everywhere, tmp_path):
    packrun = packrun_everywhere
    table = houses(30, 0).assign(a=np.arange(30) % 7, b=np.arange(30) % 4)
    table.to_csv(tmp_path / "gaps.csv", index=False)
    table.dropna().to_csv(tmp_path / "whole.csv", index=False)
    data = {"plugin": "csv", "folds": FOLDS, "exclude": ["city"], "train": {"y": "price"}}
    sweep = {"dataset.fold": [0, 1, 2], "dataset.train.path": ["gaps.csv", "whole.csv"]}
    job = {"model": MLP, "dataset": data | PREPARED, "batch_size": 8, "fuse": "never"}
    jobs = [job | {"sweep": {"grid": sweep}, "save": {"predictions": True}}]
    shared = packrun.run(jobs)
    packrun.env["PACKRUN_RESIDENT_MB"] = "0"
    streamed = packrun.run(jobs, output="streamed")
    for job_id in shared.jobs.id:
        np.testing.assert_array_equal(shared.predictions(job_id), streamed.predictions(job_id))
