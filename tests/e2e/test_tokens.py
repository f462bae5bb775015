"""The dataset `tokens`, and a language model on it."""

import codecs
import gzip

import numpy as np
import pytest
import torch
from torch.nn import functional

CONTEXT = 8
TEXT = "A naïve fox jumps over the mustard jar.\r\n" * 9
MODEL = {"plugin": "transformer", "causal": True, "width": 16, "heads": 2, "layers": 1}


def tokens(path, split="test", **keys):
    return {"plugin": "tokens", split: {"path": path}, "context": CONTEXT, **keys}


def scoring(dataset, model=MODEL):
    return {
        "task": "eval",
        "untrained": True,
        "model": model,
        "dataset": dataset,
        "save": {"predictions": True},
    }


def ids_of(text):
    return np.frombuffer(text.encode(), "u1")


def test_every_form_gives_the_same_windows_and_pytorchs_loss(packrun, tmp_path):
    ids = ids_of(TEXT)
    texts = {
        "plain.txt": TEXT.encode(),
        "packed.gz": gzip.compress(TEXT.encode()),
        "marked.md": codecs.BOM_UTF8 + TEXT.encode(),
        "wide.txt": TEXT.encode("utf-16"),
    }
    datasets = [tokens(name) for name in texts] + [tokens("old.txt", encoding="latin1")]
    texts["old.txt"] = TEXT.encode("latin1")
    for name, content in texts.items():
        (tmp_path / name).write_bytes(content)
    for number, kind in enumerate(["u1", "<i2", ">u2", "<u4", ">i8", "<u8"]):
        np.save(tmp_path / f"{number}.npy", ids.astype(kind)[None] if number else ids)
        datasets.append(tokens(f"{number}.npy", vocabulary=256))
    ids.astype("<u2").tofile(tmp_path / "ids.bin")
    (tmp_path / "ids.bin.gz").write_bytes(gzip.compress(ids.astype("<i4").tobytes()))
    datasets.append(tokens("ids.bin", dtype="uint16", vocabulary=256))
    datasets.append(tokens("ids.bin.gz", dtype="int32", vocabulary=256))

    used = (len(ids) - 1) // CONTEXT * CONTEXT
    x, y = (ids[shift : used + shift].reshape(-1, CONTEXT).astype("i8") for shift in (0, 1))
    np.savez(tmp_path / "windows.npz", x=x, y=y)
    arrays = {"plugin": "npy", "test": {"path": "windows.npz", "x": "x", "y": "y"}, "classes": 256}
    run = packrun.run([scoring(arrays, MODEL | {"vocabulary": 256}), *map(scoring, datasets)])

    expected, *others = map(run.predictions, run.jobs.id)
    assert expected.shape == (len(x), CONTEXT, 256)
    for found, dataset in zip(others, datasets, strict=True):
        np.testing.assert_array_equal(found, expected, err_msg=str(dataset))
    loss = functional.cross_entropy(torch.tensor(expected).flatten(0, 1), torch.tensor(y).flatten())
    assert list(run.jobs.test_loss) == pytest.approx([loss.item()] * len(run.jobs), rel=1e-6)


def test_a_later_token_changes_no_earlier_prediction(packrun_anywhere, tmp_path):
    ids = ids_of(TEXT.replace("ï", "i")).copy()
    (tmp_path / "before.txt").write_bytes(ids.tobytes())
    ids[5::CONTEXT] = 0
    (tmp_path / "after.txt").write_bytes(ids.tobytes())
    model = MODEL | {"layers": 2}
    run = packrun_anywhere.run(
        [scoring(tokens(name), model) for name in ("before.txt", "after.txt")]
    )
    before, after = map(run.predictions, run.jobs.id)
    np.testing.assert_array_equal(before[:, :5], after[:, :5])
    assert (before[:, 5:] != after[:, 5:]).any(axis=2).all()


def test_a_model_learns_a_text_and_its_weights_fit_another(packrun_anywhere, tmp_path):
    (tmp_path / "abc.txt").write_text("abcdefg" * 200)
    (tmp_path / "other.txt").write_text(TEXT, encoding="utf-8")
    np.save(tmp_path / "ids.npy", [0, 1, 2] * CONTEXT + [9])  # the largest is only ever a target
    fit = {"model": MODEL, "epochs": 6, "batch_size": 16, "optimizer": {"name": "adam", "lr": 0.02}}
    fit["save"] = {"weights": "last"}
    run = packrun_anywhere.run(
        [
            fit | {"name": "fit", "dataset": tokens("abc.txt", "train", val_fraction=0.1)},
            {"name": "score", "task": "eval", "from": "fit", "dataset": tokens("other.txt")},
            fit | {"name": "ids", "dataset": tokens("ids.npy", "train")},
        ]
    )
    jobs = run.jobs.set_index("name")
    assert jobs.val_accuracy["fit"] == 1
    assert jobs.test_loss["score"] > 1
    assert run.weights(jobs.id["fit"])["tokens.weight"].shape == (256, 16)
    assert run.weights(jobs.id["ids"])["tokens.weight"].shape == (10, 16)


def test_bad_files_are_explained(packrun, tmp_path):
    ids = np.arange(40)
    arrays = {"ids": ids, "padded": np.r_[ids, -100], "floats": ids / 1, "rows": ids.reshape(4, 10)}
    for name, array in (arrays | {"words": ids.astype(str), "hashes": ids << 40}).items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savez(tmp_path / "ids.npz", ids=ids)
    files = {
        "short.txt": b"12345678",
        "empty.txt": b"",
        "text.txt": TEXT.encode(),
        "old.txt": b"A\nna\xefve fox",
        "wide.txt": b"a\0b\0" * 9,
        "lfs.txt": b"version https://git-lfs.github.com/spec/v1\n",
        "train.bin": (ids + 0x4141).astype("<u2").tobytes(),
        "train.dat": ids.astype("<u2").tobytes() + b"\0",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    cases = {
        "it holds 8 tokens, and one sample with a 'context' of 8 needs 9": tokens("short.txt"),
        "empty.txt: it is empty": tokens("empty.txt"),
        "old.txt: line 2 is not valid UTF-8": tokens("old.txt"),
        "wide.txt: it has zero bytes": tokens("wide.txt"),
        "it is a Git LFS pointer": tokens("lfs.txt"),
        "a .bin file does not say what it holds": tokens("train.bin"),
        "train.dat: it has zero bytes, so it is not text": tokens("train.dat"),
        "its 81 bytes are not a whole number of 2-byte ids": tokens("train.dat", dtype="uint16"),
        "the largest vocabulary is 16777216: check 'dtype'": tokens("train.bin", dtype="uint32"),
        "it holds -100 at position 40": tokens("padded.npy"),
        "floats.npy: its numbers are not integers": tokens("floats.npy"),
        "words.npy: it holds strings": tokens("words.npy"),
        "it has the shape [4, 10]": tokens("rows.npy"),
        f"it holds the id {39 << 40} at position 39": tokens("hashes.npy"),
        "the id 39 at position 39, but 'vocabulary' is 39": tokens("ids.npy", vocabulary=39),
        "ids.npz: it is a zip archive": tokens("ids.npz"),
        "text.txt is text, but": tokens("ids.npy", train={"path": "text.txt"}),
        "needs a split": {"plugin": "tokens", "context": 8},
    }
    said = packrun.refusal([scoring(data) for data in cases.values()])
    assert [message for message in cases if message not in said] == [], said
