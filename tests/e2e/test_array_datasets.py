"""The idx and npy datasets. However an array is saved, it gives the clean file's result."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

CLASSES = 11
X = np.random.default_rng(0).integers(0, 100, (44, 3, 5)).astype("float32")
Y = np.arange(len(X)) * 7 % CLASSES
NAMES = np.array(sorted(f"{letter}é" for letter in "abcdefghijk"))
IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def idx_bytes(array, kind):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, IDX_CODES[kind], array.ndim, *array.shape)
    return header + array.astype(">" + kind).tobytes()


def idx(name, kind="u1", pack=bytes):
    Path(f"{name}-x").write_bytes(pack(idx_bytes(X, kind)))
    Path(f"{name}-y").write_bytes(pack(idx_bytes(Y, kind)))
    return {"x": f"{name}-x", "y": f"{name}-y"}


def npy(name, x=X, y=Y, version=None):
    for field, array in {"x": x, "y": y}.items():
        with open(f"{name}-{field}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
    return {"x": f"{name}-x.npy", "y": f"{name}-y.npy"}


def npz(name, x=X, y=Y, save=np.savez):
    save(f"{name}.npz", images=x, labels=y, unused=np.array([None]))
    return {"path": f"{name}.npz", "x": "images", "y": "labels"}


def job(name, plugin, split, **dataset):
    return {
        "name": name,
        "model": {"plugin": "mlp", "hidden": [8]},
        "dataset": {"plugin": plugin, "train": split, "test": dict(split), "normalize": "none"}
        | {"allow_overlap": True}
        | dataset,
        "batch_size": 16,
    }


def test_every_way_of_saving_trains_alike(packrun_anywhere):
    arrays = {
        "clean": {},
        **{kind: {"x": X.astype(kind), "y": Y.astype(kind)} for kind in ("f2", "f8", "u1", ">f8")},
        **{kind: {"y": Y.astype(kind)} for kind in ("i1", ">i2", "u2", "u4", ">u8")},
        "fortran": {"x": np.asfortranarray(X)},
        "big-fortran": {"x": np.asfortranarray(X.astype(">f4"))},
        "column": {"y": Y[:, None].astype("float32")},
        "text": {"y": NAMES[Y]},
        "big-text-column": {"y": NAMES[Y, None].astype(">U5")},
        "bytes": {"y": np.char.encode(NAMES[Y])},
        "digits": {"y": Y.astype(str)},
    }
    jobs = []
    for index, (name, changes) in enumerate(arrays.items()):
        label = f"{index}-{name.strip('>')}"
        save = np.savez if index % 2 else np.savez_compressed
        jobs.append(job(f"npy-{label}", "npy", npy(label, **changes, version=(1 + index % 3, 0))))
        jobs.append(job(f"npz-{label}", "npy", npz(label, **changes, save=save)))
    jobs += [job(f"idx-{kind}", "idx", idx(kind, kind)) for kind in ("u1", "f4", "f8")]
    jobs.append(job("idx-gzip", "idx", idx("packed", pack=gzip.compress)))

    rows = packrun_anywhere.run(jobs).jobs.set_index("name")

    assert list(rows.state) == ["done"] * len(jobs)
    for metric in ("train_loss", "test_loss", "test_accuracy"):
        assert dict(rows[metric]) == dict.fromkeys(rows.index, rows[metric]["npy-0-clean"])


def test_the_model_gets_the_numbers_that_were_saved(packrun):
    width = X[0].size
    identity = {"layers.0.weight": torch.eye(width), "layers.0.bias": torch.zeros(width)}
    save_file(identity, "identity.safetensors")
    cases = {f"idx-{kind}": ("idx", idx(kind, kind), X) for kind in IDX_CODES}
    cases["bool"] = ("npy", npy("bool", x=X > 50), X > 50)
    cases["negative"] = ("npy", npz("negative", x=np.asfortranarray(-X.astype(">i8"))), -X)
    settings = {
        "task": "eval",
        "model": {"plugin": "mlp", "hidden": []},
        "weights": "identity.safetensors",
        "save": {"predictions": True},
    }

    run = packrun.run(
        [job(name, *case[:2], classes=width) | settings for name, case in cases.items()]
    )

    assert len(run.jobs) == len(cases)
    for row in run.jobs.itertuples():
        expected = cases[row.name][2].reshape(len(X), -1)
        np.testing.assert_array_equal(run.predictions(row.id), expected, err_msg=row.name)


def test_text_labels_are_numbered_over_all_splits(packrun):
    some = Y >= CLASSES - 2
    jobs = [
        job(name, "npy", npy(name, y=y), test=npy(f"{name}-test", X[some], y[some]))
        for name, y in {"numbers": Y, "text": NAMES[Y]}.items()
    ]

    numbers, text = packrun.run(jobs).jobs.test_loss

    assert numbers == text


def test_each_problem_is_shown_at_its_line(packrun):
    good, packed = npy("good"), npz("good")
    npy("objects", y=NAMES[Y].astype(object))
    npy("fields", x=np.zeros(len(X), dtype=[("a", "f4"), ("b", "i4")]))
    npy("complex", x=X.astype("complex64"))
    npy("short", y=Y[1:])
    npy("text", y=NAMES[Y])
    Path("cut.npy").write_bytes(Path(good["x"]).read_bytes()[:-1])
    Path("cut.gz").write_bytes(gzip.compress(idx_bytes(X, "u1"))[:-3])
    cases = [
        ("npy", good, "y", "objects-y.npy", "array.astype(str)"),
        ("npy", good, "x", "fields-x.npy", "structured_to_unstructured"),
        ("npy", good, "x", "complex-x.npy", "'<c8' is not supported"),
        ("npy", good, "y", "short-y.npy", "has shape [43], but 'x' has [44, 3, 5]"),
        ("npy", good, "x", "text-y.npy", "inputs must be numbers"),
        ("npy", good, "x", "cut.npy", "it is cut short"),
        ("npy", good, "x", "good.npz", "x: KEY, y: KEY}; it holds 'images', 'labels'"),
        ("npy", good, "x", "absent.npy", "absent.npy"),
        ("npy", packed, "y", "label", "no array 'label'; it holds 'images', 'labels'"),
        ("npy", packed, "path", "text-x.npy", "it is one array, not an archive"),
        ("idx", idx("good"), "x", "cut.gz", "the compressed data is cut short"),
        ("idx", idx("good"), "y", "complex-y.npy", "it is a NumPy .npy file, not an idx file"),
    ]
    jobs = [job(f"case-{index}", plugin, split) for index, (plugin, split, *_) in enumerate(cases)]
    for each, (_, split, key, value, _) in zip(jobs, cases, strict=True):
        each["dataset"] |= {"train": dict(split), "test": split | {key: value}}

    messages = packrun.refusal(jobs).splitlines()

    lines = [line.strip() for line in Path("manifest.yaml").read_text().splitlines()]
    for *_, key, value, cause in cases:
        place = f"manifest.yaml:{lines.index(f'{key}: {value}') + 1}:"
        assert any(place in line and cause in line for line in messages), (place, cause, messages)


def test_labels_cannot_be_text_in_one_split_only(packrun):
    mixed = job("mixed", "npy", npy("numbers"), test=npy("text", y=NAMES[Y]))

    assert "save all labels the same way" in packrun.refusal([mixed])
