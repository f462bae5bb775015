"""Weights record how their data was prepared, and later jobs prepare theirs alike."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from harness import SOURCE_DIR
from houses import PREPARED, csv, houses, statistics, weights_file
from packrun_export import export
from safetensors.torch import save_file
from test_data import arrays
from torch import nn

SAMPLE = (SOURCE_DIR / "tests" / "compatibility" / "statistics_v1.json").read_text(encoding="utf-8")
FIT = {
    "name": "fit",
    "model": {"plugin": "mlp", "hidden": [8]},
    "epochs": 3,
    "batch_size": 16,
    "save": {"predictions": True},
}
LINEAR = {"task": "eval", "model": {"plugin": "mlp", "hidden": []}, "save": {"predictions": True}}


class Mlp(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, 8), nn.Linear(8, 1)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x).relu())


def documented_predict():
    page = (SOURCE_DIR / "docs/reference/weights.md").read_text(encoding="utf-8")
    blocks = re.findall("```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(next(block for block in blocks if "def predict" in block), names)
    return names["predict"]


def score(name, dataset, **keys):
    return {
        "name": name,
        "task": "eval",
        "from": "fit",
        "dataset": dataset,
        "save": {"predictions": True},
    } | keys


def test_later_jobs_prepare_a_table_as_training_did(packrun_anywhere, tmp_path):
    test = houses(24, 1)
    data = csv(tmp_path, train=("train.csv", houses(60, 0)), test=("test.csv", test))
    data |= PREPARED | {"folds": 3, "fold": 0}
    alone = csv(tmp_path, test=("test.csv", test))
    shuffled = test[test.columns[::-1]].assign(extra=1.5).rename(columns={"area": "AREA"})
    in_bern = (test.city == "Bern").to_numpy()
    mean = {"missing": "mean"}
    same = {
        "bare": alone | mean,
        "stated": alone | PREPARED,
        "other-fold": data | {"fold": 1},
        "other-train": data | csv(tmp_path, train=("other.csv", houses(30, 2))),
        "shuffled": csv(tmp_path, test=("shuffled.csv", shuffled)) | mean,
    }
    unlabelled = csv(tmp_path, test=("bern.csv", test[in_bern].drop(columns="price"))) | mean
    tune = {"from": "fit", "save": {"weights": "last"}}
    jobs = [
        FIT | {"dataset": data},
        *[score(name, dataset) for name, dataset in same.items()],
        score("unlabelled", unlabelled),
        tune | {"name": "tune", "dataset": same["other-train"]},
        score("grandchild", alone | mean) | {"from": "tune"},
    ]
    run = packrun_anywhere.run(jobs)
    rows = run.jobs.set_index("name")
    predictions = run.predictions(rows.id["fit"])
    for name in same:
        assert rows.test_loss[name] == rows.test_loss["fit"], name
        np.testing.assert_array_equal(run.predictions(rows.id[name]), predictions)
    np.testing.assert_allclose(run.predictions(rows.id["unlabelled"]), predictions[in_bern], 1e-6)
    assert "these columns, which are left out: 'extra'" in run.process.stderr
    saved = statistics(run, rows.id["fit"])
    assert statistics(run, rows.id["tune"]) | {"trained_on": saved["trained_on"]} == saved
    assert rows.test_loss["grandchild"] == pytest.approx(rows.test_loss["tune"], rel=1e-5)

    model, weights = Mlp(len(saved["input"]["mean"])), weights_file(run, rows.id["fit"])
    in_python = documented_predict()(model, weights, pd.read_csv(tmp_path / "test.csv"))
    np.testing.assert_allclose(predictions, in_python, rtol=1e-6)
    assert rows.test_loss["fit"] == pytest.approx(
        ((in_python[:, 0] - test.price) ** 2).mean(), 1e-4
    )


def test_a_child_is_profiled_before_its_parents_statistics_are_saved(packrun, tmp_path):
    data = csv(tmp_path, train=("train.csv", houses(30, 0))) | PREPARED
    child = score("child", csv(tmp_path, test=("test.csv", houses(9, 1))) | PREPARED)
    manifest = packrun.manifest([FIT | {"dataset": data, "save": {}}, child])
    assert json.loads(packrun("plan", manifest, "--json").stdout)["jobs"] == 2
    packrun("profile", manifest)


def test_labels_and_scales_of_arrays_are_inherited(packrun, tmp_path):
    random = np.random.default_rng(0)
    x, y = random.integers(0, 256, (30, 3, 2, 2), dtype="u1"), np.arange(30) % 3
    names, later, trained = np.array(["1", "2", "3+"]), y > 0, 255 - x
    data = arrays(tmp_path, "all", train=(trained, names[y]), test=(x[later], names[y[later]]))
    numbered = arrays(tmp_path, "numbered", train=(trained, y), test=(x[y < 2], y[y < 2]))
    only = {"plugin": "npy", "test": data["test"]}
    wide = arrays(tmp_path, "wide", test=(x[later].astype("i8"), names[y[later]]))
    first_two = arrays(tmp_path, "two", test=(x[y < 2], names[y[y < 2]]))
    as_numbers = arrays(tmp_path, "numbers", test=(x[y < 2], y[y < 2] + 1))
    turned = arrays(tmp_path, "turned", test=(x.transpose(0, 2, 3, 1), names[y]))
    plain = {"from": "plain"}
    run = packrun.run(
        [
            FIT | {"dataset": data | {"normalize": "standard"}},
            score("only", only),
            score("wide", wide),
            score("text", first_two),
            score("numbers", as_numbers),
            score("overruled", only | {"normalize": "unit"}),
            FIT | {"name": "plain", "dataset": numbered},
            score("fewer", numbered | {"train": {}, "normalize": "standard"}) | plain,
        ]
    )
    loss = run.jobs.set_index("name").test_loss
    assert loss["only"] == loss["wide"] == loss["fit"] != loss["overruled"]
    assert loss["numbers"] == loss["text"]
    assert loss["fewer"] == loss["plain"]
    assert "inputs that were scaled otherwise" in run.process.stderr
    assert "without `normalize: standard`, so it is not applied" in run.process.stderr

    reordered = only | {"labels": ["2", "1", "3+"]}
    said = packrun.refusal([FIT | {"dataset": data}, score("a", turned), score("b", reordered)])
    assert "samples of shape [3, 2, 2], and these have [2, 2, 3]" in said
    assert "the weights number the classes otherwise" in said
    assert "2 errors" in said


def test_pictures_of_another_shape_suit_only_a_model_that_pools(packrun, tmp_path):
    random = np.random.default_rng(0)

    def data(split, *shape):
        x = random.normal(size=(8, *shape)).astype("f4")
        return arrays(tmp_path, "x".join(map(str, shape)), **{split: (x, np.arange(8) % 2)})

    def exported(name, head, height, width):
        path = tmp_path / f"{name}{height}.pt2"
        net = nn.Sequential(nn.Conv2d(1, 2, 3), *head)
        export(net, torch.zeros(2, 1, height, width), path)
        return {"plugin": "exported", "path": path.name}

    def family(name, parent, children, **keys):
        fit = {"name": name, "model": parent, "dataset": data("train", 1, 16, 24)}
        scores = [score(f"{name}{shape}", data("test", *shape)) for shape in children]
        return [fit, *(job | {"from": name} | keys for job in scores)]

    def export_family(name, head):
        upright = exported(name, head, 24, 16)["path"]
        return family(name, exported(name, head, 16, 24), [(1, 24, 16)], model={"path": upright})

    convnet = {"plugin": "convnet", "kernel": 3, "channels": [2], "hidden": []}
    resnet = {"plugin": "resnet"}
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2)]
    fine = [
        *family("resnet", resnet, [(1, 24, 16), (1, 30, 12)]),
        *family("mlp", FIT["model"], [(16, 24), (384,)]),
        *family("convnet", convnet, [(1, 17, 25)]),
        *export_family("pooling", pooling),
    ]
    packrun("validate", packrun.manifest(fine))
    said = packrun.refusal(
        [
            *family("mlp", FIT["model"], [(1, 24, 16), (1, 12, 32), (2, 12, 16)]),
            *family("convnet", convnet, [(1, 24, 16), (1, 25, 17)]),
            *export_family("flat", [nn.Flatten(), nn.Linear(2 * 14 * 22, 2)]),
        ]
    )
    assert said.count("the model flattens its input, so weights for the shape [1, 16, 24]") == 6
    assert "6 errors" in said


def test_a_new_head_gets_the_new_datas_target(packrun, tmp_path):
    table = houses(30, 1)
    data = csv(tmp_path, train=("train.csv", houses(40, 0))) | PREPARED
    classes = csv(tmp_path, train=("classes.csv", table.assign(price=["low", "high"] * 15)))
    narrow = csv(tmp_path, train=("narrow.csv", table.drop(columns="rooms")))
    tune = {"from": "fit", "save": {"weights": "last"}}
    run = packrun.run(
        [
            FIT | {"dataset": data, "save": {}},
            tune
            | {"name": "head", "weights_skip": ["layers.1.*"]}
            | {"dataset": classes | PREPARED | {"normalize_y": False}},
            tune | {"name": "all", "weights_skip": ["layers.0.*"], "dataset": narrow | PREPARED},
        ]
    )
    saved = {row.name: statistics(run, row.id) for row in run.jobs.itertuples()}
    assert saved["head"]["input"] == saved["fit"]["input"]
    assert saved["head"]["target"]["labels"] == ["high", "low"]
    assert saved["all"]["input"]["mean"][0] == pytest.approx(table.area.mean())
    assert saved["all"]["target"]["mean"] == pytest.approx([table.price.mean()])


def sample_weights(path, text=SAMPLE):
    state = {"layers.0.weight": torch.tensor([[1.0, 2, 3]]), "layers.0.bias": torch.zeros(1)}
    save_file(state, path, metadata={"packrun.statistics": text})
    return path.name


def test_version_1_is_read(packrun, tmp_path):
    (tmp_path / "d.csv").write_text("city,area,price\nKöln,60,1500\nBern,,1300\nZug,30,903\n")
    data = {"plugin": "csv", "test": {"path": "d.csv", "y": "price"}, "missing": "mean"}
    run = packrun.run([LINEAR | {"weights": sample_weights(tmp_path / "w"), "dataset": data}])
    assert run.predictions().ravel().tolist() == [1500, 1300, 900]
    assert run.job.test_loss == pytest.approx(3, rel=1e-4)


def test_data_that_conflicts_with_the_weights_is_refused(packrun, tmp_path):
    table = pd.DataFrame({"area": [1.5, 2], "city": [1, 2], "price": [0.5, 1]})

    def job(name, table=table, text=SAMPLE, **keys):
        data = csv(tmp_path, test=(f"{name}.csv", table)) | keys
        return LINEAR | {"weights": sample_weights(tmp_path / name, text), "dataset": data}

    sample = json.loads(SAMPLE)
    labels = {"kind": "classes", "shape": [], "classes": 2, "labels": ["cat", "dog"]}
    narrow = arrays(tmp_path, "narrow", test=(np.ones((2, 2), "f4"), np.ones(2) / 2))
    pixels = arrays(tmp_path, "pixels", test=(np.ones((2, 3), "u1"), np.ones(2) / 2))
    cases = {
        "the weights need the column 'area'": job("a", table.drop(columns="area")),
        "take the column 'area' as numbers": job("b", categorical=["area", "city"]),
        "they predict quantities": job("c", table.assign(price=["low", "high"])),
        "has the label 'emu', and the weights know only 'cat' = 0, 'dog' = 1": job(
            "d", table.assign(price=["cat", "emu"]), json.dumps(sample | {"target": labels})
        ),
        "version 3, and this packrun reads": job("e", text=json.dumps(sample | {"version": 3})),
        "f: its statistics are damaged": job("f", text=SAMPLE[:-20]),
        "'std' cannot be right": job("g", text=SAMPLE.replace("[100.0]", "[0]")),
        "3 normalised channels or features, and this input has 2": job("h") | {"dataset": narrow},
        "this input holds bytes": job("i") | {"dataset": pixels},
        "categories are those of a `train` split": job("j", text="", categorical=["city"]),
    }
    said = packrun.refusal(list(cases.values()))
    for message in cases:
        assert message in said
    assert f"{len(cases)} errors" in said
