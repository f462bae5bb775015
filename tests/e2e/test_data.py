"""What the worker does to any data set: checks, splits, scaling, shuffling and streaming."""

import os
import subprocess

import numpy as np
import pytest
import torch

ECHO = {"plugin": "mischief", "does": "echo"}


def arrays(folder, name, **splits):
    """An npy data set, from an (x, y) pair for each split."""
    entry = {"plugin": "npy"}
    for split, fields in splits.items():
        entry[split] = {}
        for key, array in zip("xy", fields, strict=False):
            entry[split][key] = f"{name}-{split}-{key}.npy"
            np.save(folder / entry[split][key], array)
    return entry


def inputs_seen(run, name):
    """The input `x` as an evaluation job's model got it."""
    return run.predictions(run.jobs.set_index("name").id[name])["x"]


def echo_job(name, dataset, **settings):
    saving = {"predictions": True}
    return {
        "name": name,
        "task": "eval",
        "untrained": True,
        "model": ECHO,
        "dataset": dataset,
        "save": saving,
    } | settings


def training_batches(packrun, dataset, output="out", **settings):
    """Each training batch, flattened, as the model printed it."""
    run = packrun.run([{"model": ECHO, "dataset": dataset, **settings}], output=output)
    logs = sorted((run.directory / "logs").iterdir())
    # On a GPU the first worker only finds that the model cannot be captured.
    lines = logs[-1].read_text().splitlines()
    printed = [line.partition("| batch") for line in lines]
    return [[float(word) for word in numbers.split()] for _, found, numbers in printed if found]


def numbered(folder, count):
    return arrays(
        folder, "numbered", train=(np.arange(count, dtype="f4")[:, None], np.arange(count) % 2)
    )


def test_normalize(packrun_anywhere, tmp_path):
    generator = np.random.default_rng(0)
    train, test = (generator.integers(0, 256, (n, 3, 4, 5), dtype="u1") for n in (40, 9))
    images = arrays(
        tmp_path, "images", train=(train, np.arange(40) % 2), test=(test, np.arange(9) % 2)
    )
    table = 1e6 + generator.normal(size=(50, 3)).astype("f4") * [1, 100, 0]
    rows = arrays(tmp_path, "rows", train=(table, np.arange(50) % 2))
    last = arrays(tmp_path, "last", test=(test.transpose(0, 2, 3, 1), np.arange(9) % 2))
    mean, std = (np.array(v).reshape(3, 1, 1) for v in ([0.1, 0.2, 0.3], [0.5, 0.6, 0.7]))
    given = {"mean": mean.ravel().tolist(), "std": std.ravel().tolist()}
    wide = arrays(tmp_path, "wide", test=(test.astype("i8"), np.arange(9) % 2))
    by_channel = {"axis": (0, 2, 3), "keepdims": True}
    cases = {
        "default": (images, {}, test / 255),
        "none": (images | {"normalize": "none"}, {}, test),
        "given": (images | {"normalize": given}, {}, (test / 255 - mean) / std),
        "one": (images | {"normalize": {"mean": [0.5], "std": [2]}}, {}, (test / 255 - 0.5) / 2),
        "standard": (
            images | {"normalize": "standard"},
            {},
            (test - train.mean(**by_channel)) / train.std(**by_channel),
        ),
        "features": (
            rows | {"normalize": "standard"},
            {"split": "train"},
            (table - table.mean(0)) / np.maximum(table.std(0), [0, 0, 1]),
        ),
        "wide": (wide | {"normalize": given | {"divisor": 255}}, {}, (test / 255 - mean) / std),
        "unit": (rows | {"normalize": "unit"}, {"split": "train"}, table / 255),
        "last": (last | {"channels_last": True, "normalize": given}, {}, (test / 255 - mean) / std),
    }
    run = packrun_anywhere.run(
        [echo_job(name, data, **keys) for name, (data, keys, _) in cases.items()]
    )
    for name, (_, _, expected) in cases.items():
        np.testing.assert_allclose(inputs_seen(run, name), expected, 1e-5, 1e-5, err_msg=name)


def test_val_fraction_is_stratified_and_follows_split_seed_alone(packrun, tmp_path):
    labels = np.repeat([0, 1, 2], [60, 30, 10])
    data = arrays(tmp_path, "d", train=(np.arange(100, dtype="f4")[:, None], labels))
    data["val_fraction"] = 0.2
    run = packrun.run(
        [
            echo_job("val", data, split="val"),
            echo_job("train", data, split="train"),
            echo_job("seeded", data, split="val", seed=5),
            echo_job("resplit", data | {"split_seed": 1}, split="val"),
            echo_job("scaled", data | {"normalize": "standard"}, split="train"),
        ]
    )
    seen = {name: inputs_seen(run, name).ravel() for name in run.jobs.name}
    assert sorted([*seen["val"], *seen["train"]]) == list(range(100))
    assert list(np.bincount(labels[seen["val"].astype(int)])) == [12, 6, 2]
    assert list(seen["seeded"]) == list(seen["val"]) != list(seen["resplit"])
    # The statistics are of the training part alone.
    assert (seen["scaled"].mean(), seen["scaled"].std()) == pytest.approx((0, 1), abs=1e-5)


def test_each_epoch_visits_every_sample_once_in_a_new_order(packrun_anywhere, tmp_path):
    def epochs(output, **settings):
        batches = training_batches(
            packrun_anywhere, numbered(tmp_path, 23), output, epochs=2, batch_size=10, **settings
        )
        assert [len(batch) for batch in batches] == [10, 10, 3] * 2
        return np.concatenate(batches).reshape(2, 23).tolist()

    first, second = epochs("a")
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second
    assert first != sorted(first)
    assert epochs("b", seed=1)[0] != first


def test_augment_crops_and_flips_training_images_only(packrun_anywhere, tmp_path):
    image = np.arange(1, 25, dtype="f4").reshape(2, 3, 4)
    images, labels = np.tile(image, (300, 1, 1, 1)), np.arange(300) % 2
    data = arrays(tmp_path, "d", train=(images, labels), test=(images[:4], labels[:4]))
    settings = {"augment": {"crop_padding": 1, "flip": True}, "save": {"predictions": True}}
    batches = training_batches(packrun_anywhere, data, batch_size=100, name="a", **settings)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    crops = [padded[:, y : y + 3, x : x + 4] for y in range(3) for x in range(3)]
    possible = {tuple(each.ravel()) for crop in crops for each in (crop, crop[..., ::-1])}
    assert set(map(tuple, np.reshape(batches, (300, -1)))) == possible
    run = packrun_anywhere.run(tmp_path / "manifest.yaml")
    np.testing.assert_array_equal(inputs_seen(run, "a"), images[:4])


def test_streamed_data_gives_the_resident_result(packrun_anywhere):
    job = {
        "model": {"plugin": "mlp", "hidden": [8], "dropout": 0.2},
        "fuse": "never",
        "dataset": {"plugin": "synthetic", "train": 700, "test": 90, "shape": [2, 6, 6]}
        | {"val_fraction": 0.1, "normalize": "standard"},
        "augment": {"crop_padding": 1, "flip": True},
        "epochs": 3,
        "batch_size": 16,
        "save": {"weights": "last"},
    }
    resident = packrun_anywhere.run([job], output="resident")
    packrun_anywhere.env["PACKRUN_RESIDENT_MB"] = "0"
    streamed = packrun_anywhere.run([job], output="streamed")
    torch.testing.assert_close(streamed.weights(), resident.weights(), rtol=0, atol=0)
    assert streamed.table("history").equals(resident.table("history"))
    assert streamed.job.test_loss == resident.job.test_loss


def test_streaming_needs_little_host_memory(packrun):
    def peak_megabytes(samples):
        data = {"plugin": "endless", "samples": samples, "width": 1 << 14}
        manifest = packrun.manifest([{"model": "mischief", "dataset": data, "steps": 200}])
        command = [packrun.program, "run", manifest, "--output", f"out{samples}"]
        process = subprocess.Popen(command, cwd=packrun.folder, env=packrun.env)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        assert status == 0
        return usage.ru_maxrss >> 10

    # Two splits of 1 GB each.
    assert peak_megabytes(1 << 14) < peak_megabytes(32) + 200


def test_a_data_set_is_opened_once_in_each_worker(packrun_anywhere):
    sweep = {"grid": {"seed": {"range": [0, 4]}, "dataset.samples": [10, 20]}}
    data = {"plugin": "endless", "samples": 10}
    run = packrun_anywhere.run([{"model": "mlp", "dataset": data, "sweep": sweep}])
    logs = [
        [line.rpartition("| ")[2] for line in log.read_text().splitlines()]
        for log in (run.directory / "logs").iterdir()
    ]
    assert {line for log in logs for line in log} == {"opened 10", "opened 20"}
    assert all(len(log) == len(set(log)) for log in logs)


def test_a_split_without_labels_is_predicted_and_not_scored(packrun, tmp_path):
    x = np.ones((6, 2), "f4")
    data = arrays(tmp_path, "d", train=(x, np.arange(6) % 3), test=(x[:4],))
    run = packrun.run([{"model": "mlp", "dataset": data, "save": {"predictions": True}}])
    assert run.predictions().shape == (4, 3)
    assert np.isnan(run.job.get("test_loss", np.nan))


def test_bad_data_is_refused_with_its_place(packrun, tmp_path):
    x, y = np.ones((40, 3), "f4"), np.arange(40) % 4

    def changed(array, place, value):
        array = array.copy()
        array[place] = value
        return array

    def data(name, x=x, y=y, **keys):
        return {"dataset": arrays(tmp_path, name, train=(x, y)) | keys}

    def two_splits(name, test_x):
        return {"dataset": arrays(tmp_path, name, train=(x, y), test=(test_x, y))}

    cases = {
        "`x` holds nan, in sample 17 of `train`": data("a", x=changed(x, (17, 1), np.nan)),
        "`x` holds 1e+300, in sample 3": data("b", x=changed(x.astype("f8"), (3, 0), 1e300)),
        "`y` holds -inf, in sample 5": data("c", y=changed(y / 3, 5, -np.inf)),
        "the label 9, in sample 7 of `train`": data("d", y=changed(y, 7, 9), classes=4),
        "the label -1, in sample 8": data("e", y=changed(y, 8, -1), target="classes"),
        "the largest is 255, in sample 9": data("f", y=changed(y, 9, 255)),
        "the smallest value is 1990": data("g", y=y + 1990),
        "`y` holds fractions": data("h", y=y / 3, target="classes"),
        "leaves `val` empty": data("i", val_fraction=0.001),
        "has 2 numbers, and the input has 3": data("j", normalize={"mean": [0, 0], "std": [1, 1]}),
        "has the shape [2] in `test`": two_splits("k", x[:, :2]),
        "holds bytes in `test` but real numbers": two_splits("l", x.astype("u1")),
        "`loss: mse` does not suit labels of 4 classes": data("m", target="classes")
        | {"loss": "mse"},
        "`augment` needs an input `x` that holds images": data("n") | {"augment": {"flip": True}},
        "chosen on validation data": data("o") | {"save": {"weights": "best"}},
        "the data set has no `test` split": data("p") | {"task": "eval"},
        "has a loss of its own": data("q", y=y % 3) | {"loss": "model"},
        "the last batch of `train`, which holds 1": {
            "model": "resnet",
            "dataset": {"plugin": "synthetic", "train": 33, "shape": [3, 8, 8]},
        },
    }
    said = packrun.refusal([{"model": "mlp", **job} for job in cases.values()])
    for message in cases:
        assert message in said
    assert f"{len(cases)} errors" in said


def test_doubtful_labels_get_a_warning(packrun, tmp_path):
    x = np.ones((12, 2), "f4")
    data = arrays(tmp_path, "d", test=(x, 3 + np.arange(12) % 2))
    job = {"task": "eval", "untrained": True, "model": "mlp", "dataset": data}
    said = packrun("validate", packrun.manifest([job]))
    assert "labels of 5 classes, of which 3 never occur" in said.stderr
