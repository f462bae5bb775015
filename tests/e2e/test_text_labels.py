"""A file that lacks one of a model's classes is never scored with shifted labels."""

import numpy as np
import pytest
import torch
from houses import statistics
from packrun_export import export
from safetensors.torch import save_file

ANIMALS = ["cat", "dog", "emu"]
SEEN = [1, 2, 2, 1]  # no cat


@pytest.fixture(params=["csv", "npy"])
def dataset(request, tmp_path):
    """Each sample is its class, one-hot."""
    x, names = np.eye(3)[SEEN], np.array(ANIMALS)[SEEN]
    if request.param == "npy":
        np.savez(tmp_path / "d.npz", x=x, y=names)
        return {"plugin": "npy", "test": {"path": "d.npz", "x": "x", "y": "y"}}
    rows = [f"{a},{b},{c},{name}" for (a, b, c), name in zip(x, names, strict=True)]
    (tmp_path / "d.csv").write_text("\n".join(["a,b,c,animal", *rows]))
    return {"plugin": "csv", "test": {"path": "d.csv", "y": "animal"}}


def test_labels_give_the_models_numbering(packrun, dataset, tmp_path):
    save_file({"layers.0.weight": torch.eye(3), "layers.0.bias": torch.zeros(3)}, tmp_path / "w")
    job = {"task": "eval", "model": {"plugin": "mlp", "hidden": []}, "weights": "w"}
    assert packrun.run([job | {"dataset": dataset | {"labels": ANIMALS}}]).job.test_accuracy == 1

    linear = export(torch.nn.Linear(3, 3), torch.ones(2, 3), tmp_path / "m.pt2", training=False)
    said = packrun.refusal(
        [
            job | {"dataset": dataset | {"classes": 3}},
            job | {"dataset": dataset | {"labels": ["cat", "dog"]}},
            {"task": "eval", "model": linear, "dataset": dataset | {"train": dataset["test"]}},
            job | {"dataset": dataset},
        ]
    )
    assert "'classes' cannot say where others would go" in said
    assert "which 'labels' does not list" in said
    assert "it has 3 outputs, and the data has 2 classes" in said
    assert "these files alone would give 'dog' = 0, 'emu' = 1" in said
    assert "4 errors" in said


def test_csv_predicts_without_a_target_once_strays_are_settled(packrun, tmp_path):
    rows = [f"{row},{row % 3},{ANIMALS[row % 2]}" for row in range(12)]
    (tmp_path / "train.csv").write_text("\n".join(["id,size,animal", *rows]))
    (tmp_path / "val.csv").write_text("id,size,animal\n0,1,ant\n")
    (tmp_path / "test.csv").write_text("size,id\n1,0\n2,5\n")
    splits = {name: {"path": f"{name}.csv", "y": "animal"} for name in ("train", "val")}
    data = {"plugin": "csv", **splits, "test": {"path": "test.csv"}}
    data |= {"exclude": ["id"]}
    assert "'ant' is not in 'train'" in packrun.refusal([{"model": "mlp", "dataset": data}])
    data |= {"classes": 3}
    run = packrun.run([{"model": "mlp", "dataset": data, "save": {"predictions": True}}])
    assert run.predictions().shape == (2, 3)


def test_spellings_of_a_label_in_an_array_are_one_class(packrun, tmp_path):
    y = {
        "twins": ["caf\u00e9", "caf\u00e9", "tea ", "tea"],
        "forms": ["caf\u00e9", "cafe\u0301", "tea", "tea"],
        "latin": [b"caf\xe9", b"caf\xe9", b"tea", b"tea"],
        "gaps": ["tea", "nan", "tea", "milk"],
    }
    np.savez(tmp_path / "d.npz", x=np.eye(4), **y)
    data = {key: {"plugin": "npy", "train": {"path": "d.npz", "x": "x", "y": key}} for key in y}
    said = packrun.refusal([{"model": "mlp", "dataset": data[key]} for key in y if key != "twins"])
    assert "has letters stored in parts" in said
    assert "'caf\\xe9' in row 0 (counting from 0) is not valid UTF-8" in said
    assert "the label 'nan' may mark a missing value" in said
    datasets = [data["twins"], data["latin"] | {"encoding": "latin1"}]
    run = packrun.run(
        [{"model": "mlp", "dataset": each, "save": {"weights": "last"}} for each in datasets]
    )
    for job in run.jobs.id:
        assert statistics(run, job)["target"]["labels"] == ["caf\u00e9", "tea"]
