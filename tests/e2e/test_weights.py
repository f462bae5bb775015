"""Weights files as PyTorch writes them. Each must give PyTorch's own predictions."""

import argparse
import copy
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils.serialization import config as serialization_config

WIDTH = 4


class Mlp(torch.nn.Module):
    def __init__(self, classes=3, hidden=(WIDTH, WIDTH)):
        super().__init__()
        widths = [WIDTH, *hidden, classes]
        self.layers = torch.nn.ModuleList(map(torch.nn.Linear, widths, widths[1:]))

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        return self.layers[-1](x)


class Tagged(torch.Tensor):
    pass


class MakesFolder:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def model():
    """Its weights are exact in half precision and bfloat16, so every file means the same."""
    torch.manual_seed(0)
    model = Mlp().requires_grad_(False)
    for parameter in model.parameters():
        parameter.copy_(torch.randint(-32, 64, parameter.shape) / 64)
    return model


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(12, WIDTH)).astype("float32")
    np.savez("data.npz", x=x, y=np.arange(12) % 3)
    return torch.from_numpy(x)


def job(weights, split="test", **settings):
    return {
        "name": weights,
        "task": "eval",
        "model": {"plugin": "mlp", "hidden": [WIDTH, WIDTH]},
        "dataset": {"plugin": "npy", split: {"path": "data.npz", "x": "x", "y": "y"}},
        "weights": weights,
        "save": {"predictions": True},
    } | settings


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def converted(state, convert):
    return {name: convert(tensor) for name, tensor in state.items()}


def views_of_one_storage(state):
    flat = torch.cat([torch.zeros(5), *(tensor.flatten() for tensor in state.values())])
    parts = flat[5:].split([tensor.numel() for tensor in state.values()])
    return {name: part.view_as(state[name]) for name, part in zip(state, parts, strict=True)}


def strided(tensor):
    return torch.stack([-tensor.t(), tensor.t()], dim=-1)[..., 1].t()


def with_attribute(tensor):
    parameter = torch.nn.Parameter(tensor)
    parameter.no_decay = True
    return parameter


def checkpoints(model, marker):
    """What to give torch.save, by file name."""
    state, other = model.state_dict(), Mlp()
    optimizer = torch.optim.Adam(other.parameters())
    other(torch.ones(WIDTH)).sum().backward()
    optimizer.step()
    wrapped = torch.nn.DataParallel(model).cpu().state_dict()
    lightning = {
        "epoch": np.int64(3),
        "callbacks": {"ModelCheckpoint{'mode': 'min'}": {"best_model_score": torch.tensor(0.5)}},
        "state_dict": {"loss.weight": torch.ones(3)} | prefixed("classifier._orig_mod.", state),
        "optimizer_states": [optimizer.state_dict()],
        "hyper_parameters": {
            "classifier": other,
            "args": argparse.Namespace(mean=np.ones(3), root=Path("a"), kind=torch.float16),
            "odd": [MakesFolder(marker), {1, 2}, frozenset("a"), b"\xff", 2**70, 1j, range(3)],
        },
    }
    return {
        "plain.pt": state,
        "named_wrongly.safetensors": state,
        "parallel.pt": wrapped,
        "compiled.pt": prefixed("_orig_mod.", wrapped),
        "parameters.pt": dict(model.named_parameters()),
        "attributes.pt": converted(state, with_attribute),
        "subclass.pt": converted(state, lambda tensor: tensor.as_subclass(Tagged)),
        "half.pt": converted(state, torch.Tensor.half),
        "bfloat16.pt": converted(state, torch.Tensor.bfloat16),
        "double.pt": converted(state, torch.Tensor.double),
        "shared.pt": views_of_one_storage(state),
        "strided.pt": converted(state, strided),
        "training.pth.tar": {
            "best_model": copy.deepcopy(state),
            "optimizer": optimizer.state_dict(),
            "model_state_dict": wrapped,
            "history": [(step, torch.tensor(0.1)) for step in range(300)],
            "unusual": [torch.eye(2).to_sparse(), torch.ones(1, dtype=torch.cfloat)],
        },
        "distilled.pt": {"model": Mlp(hidden=[9]).state_dict(), "student": state},
        "twice.pt": {"best": state, "last": model.state_dict()},
        "tuple.pt": (optimizer.state_dict(), state, 7),
        "whole.pt": model,
        "whole_inside.pt": {"epoch": 1, "model": model},
        "lightning.ckpt": lightning,
    }


def test_every_kind_of_file_gives_the_predictions_of_pytorch(packrun, model, inputs, monkeypatch):
    folder, marker = Path("files"), Path("unpickled").absolute()
    folder.mkdir()
    state, saved = model.state_dict(), checkpoints(model, marker)
    for name, content in saved.items():
        torch.save(content, folder / name)
    for protocol in (3, 4, 5):
        torch.save(saved["lightning.ckpt"], folder / f"{protocol}.ckpt", pickle_protocol=protocol)
    for name in ("lightning.ckpt", "tuple.pt", "whole.pt", "shared.pt", "half.pt"):
        torch.save(saved[name], folder / f"old_{name}", _use_new_zipfile_serialization=False)
    save_file(state, folder / "plain.safetensors")
    save_file(prefixed("module.", saved["bfloat16.pt"]), folder / "safetensors.bin")
    with serialization_config.patch({"save.compute_crc32": False}):
        torch.save(state, folder / "no_checksums.pt")
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
    torch.save(state, folder / "gpu.pt")
    assert b"cuda:0" in (folder / "gpu.pt").read_bytes()

    files = sorted(map(str, folder.iterdir()))
    run = packrun.run([job(file) for file in files])

    assert list(run.jobs.state) == ["done"] * len(files)
    for row in run.jobs.itertuples():
        np.testing.assert_allclose(
            run.predictions(row.id), model(inputs), rtol=1e-5, atol=1e-6, err_msg=row.weights
        )
    assert not marker.exists()


def test_a_file_with_other_weights_needs_the_key_that_chooses(packrun, model, inputs):
    state, other = model.state_dict(), Mlp().state_dict()
    head = torch.nn.Linear(3, 3).state_dict()
    files = {  # what each holds, the key of `model`, and the message without it
        "best.pt": ({"model": other, "best_model": state}, "best_model", "'model', 'best_model'"),
        "ema.pt": ({"state_dict": other, "ema": prefixed("module.", state)}, "ema", "'ema'"),
        "alias.pt": ({"model": other, "best": state, "ema": state}, "ema", "'best', 'ema'"),
        "top.pt": (state | {"ema": other}, ".", "one of '.', 'ema'"),
        "twins.ckpt": (
            {"state_dict": prefixed("net.", other) | prefixed("ema.", state)},
            "state_dict.ema",
            "'state_dict.ema'",
        ),
        "wrapped.ckpt": (
            {"state_dict": prefixed("net.", state) | prefixed("head.", head)},
            "state_dict.net",
            "leave out 'state_dict.head.weight', 'state_dict.head.bias'",
        ),
        "parts.pt": ({"body": state, "head": head}, "body", "leave out 'head.weight'"),
    }
    for name, (content, _, _) in files.items():
        torch.save(content, name)

    messages = packrun.refusal([job(name) for name in files]).split("manifest.yaml:")
    for name, (_, _, cause) in files.items():
        (message,) = (text for text in messages if f"/{name}: " in text)
        assert cause in message and "weights_key" in message

    run = packrun.run([job(name, weights_key=key) for name, (_, key, _) in files.items()])
    for row in run.jobs.itertuples():
        np.testing.assert_allclose(run.predictions(row.id), model(inputs), 1e-5, 1e-6, row.weights)

    unloaded = {key: value for key, value in job("", weights_key="ema").items() if key != "weights"}
    said = packrun.refusal([job("best.pt", weights_key="ema"), unloaded | {"name": "unloaded"}])
    assert "no tensor under 'ema'" in said
    assert "`weights_key` is set, and no `weights`" in said


def test_checkpoints_of_different_models_are_not_scored_as_one(packrun, model, inputs):
    def saved(name, record="hyper_parameters", **values):
        torch.save({"state_dict": model.state_dict(), record: values}, name)
        return name

    def jobs(*files, variant=0, **settings):
        """Each variant is a model of its own, which is the same function of these weights."""
        entry = {"plugin": "mlp", "hidden": [WIDTH, WIDTH], "dropout": variant / 100}
        return [job(file, model=entry, **settings) for file in files]

    differences = {
        "act": ("tanh", "relu"),
        "layer": (torch.nn.Tanh(), torch.nn.ReLU()),
        "kind": (torch.nn.Tanh, torch.nn.ReLU),
        "slope": (0.1, 0.2),
        "net.skip": (True, False),
    }
    unlike = []
    for number, (name, values) in enumerate(differences.items()):
        outer, _, inner = name.partition(".")
        records = [{outer: argparse.Namespace(**{inner: v}) if inner else v} for v in values]
        files = [saved(f"{name}{i}.ckpt", **record) for i, record in enumerate(records)]
        unlike += jobs(*files, variant=10 + number)
    unlike += jobs(*(saved(f"{n}.pt", "args", n_heads=n, out=str(n)) for n in (2, 4)), variant=20)
    unlike += jobs(saved("tanh.ckpt", activation="Tanh"))
    said = packrun.refusal(unlike)
    for name in [*differences, "n_heads"]:
        assert f"hyper-parameter `{name}` differs" in said
    assert "it is 'tanh' in act0.ckpt and 'relu' in act1.ckpt" in said
    assert "tanh.ckpt was trained with `activation` 'Tanh'" in said
    assert "ignore_hyper_parameters" in said

    recipes = [
        saved(f"run{n}.ckpt", activation="ReLU", lr=n / 10, seed=n, optimizer={"eps": n / 10})
        for n in (1, 2)
    ]
    scripts = [saved(f"script{n}.pt", "args", output=f"runs/{n}") for n in (1, 2)]
    alike = [
        *jobs(*recipes),
        *jobs(*scripts, variant=10),
        *jobs("slope0.ckpt", "slope1.ckpt", variant=11, ignore_hyper_parameters="slope"),
        *jobs("act0.ckpt", variant=12),
        *jobs("act1.ckpt", variant=13),
    ]
    packrun("validate", packrun.manifest(alike))


def test_saved_weights_load_in_pytorch(packrun_anywhere, model, inputs):
    torch.save(model.state_dict(), "start.pt")
    training = job("start.pt", "train", task="train", save={"weights": "last", "predictions": True})
    training["dataset"] |= {"test": training["dataset"]["train"].copy(), "allow_overlap": True}

    run = packrun_anywhere.run([training])

    before = model(inputs)
    model.load_state_dict(load_file(run.directory / "weights" / f"{run.job.id}.safetensors"))
    assert not torch.allclose(model(inputs), before)
    np.testing.assert_allclose(run.predictions(), model(inputs), rtol=1e-5, atol=1e-6)


def test_a_changed_number_fails_its_job_alone(packrun, model, inputs):
    torch.save(model.state_dict(), "whole.pt")
    bias = model.layers[0].bias.numpy()
    content = Path("whole.pt").read_bytes()
    Path("changed.pt").write_bytes(content.replace(bias.tobytes(), (bias + 1).tobytes()))

    jobs = packrun.run([job("whole.pt"), job("changed.pt")], status=1).jobs

    assert list(jobs.state) == ["done", "failed"]
    assert "tensor 'layers.0.bias'" in jobs.error[1]
    assert "its checksum is wrong" in jobs.error[1]


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_each_unusable_file_is_named_with_its_cause(packrun, model, inputs):
    state = model.state_dict()
    torch.save(Mlp(classes=5).state_dict(), "classes.pt")
    torch.save({"model": Mlp(hidden=[6]).state_dict() | {"scale": torch.ones(1)}}, "other.pt")
    torch.save({"teacher": Mlp().state_dict(), "student": state}, "two.pt")
    torch.save(state | {"layers.0.weight": torch.eye(WIDTH).to_sparse()}, "sparse.pt")
    torch.save(converted(state, lambda tensor: tensor.to(torch.float8_e4m3fn)), "float8.pt")
    torch.save(converted(state, lambda tensor: torch.complex(tensor, tensor).conj().imag), "neg.pt")
    torch.save(torch.ones(3), "tensor.pt")
    torch.save(state, "protocol.pt", pickle_protocol=1)
    torch.jit.trace(model, inputs).save("traced.pt")
    with zipfile.ZipFile("exported.pt2", "w") as archive:
        archive.writestr("exported/archive_format", "pt2")
    Path("pickled.pt").write_bytes(pickle.dumps(state))
    Path("cut.pt").write_bytes(Path("classes.pt").read_bytes()[:-100])
    Path("pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    causes = {
        "classes.pt": ["2 misshapen", "set dataset.classes to 5"],
        "other.pt": [
            "under 'model'",
            "2 missing: 'layers.2.weight', 'layers.2.bias'",
            "1 extra: 'scale'",
            "4 misshapen: 'layers.0.weight' ([6, 4] in the file, [4, 4] in the model)",
        ],
        "two.pt": ["weights_key to one of 'teacher', 'student'"],
        "sparse.pt": ["tensor 'layers.0.weight'", "not a plain dense tensor"],
        "float8.pt": ["'float8_e4m3fn' is not supported"],
        "neg.pt": ["resolve_neg"],
        "tensor.pt": ["torch.save(model.state_dict(), FILE)"],
        "protocol.pt": ["pickle_protocol"],
        "traced.pt": ["plugin: torchscript"],
        "exported.pt2": ["plugin: exported"],
        "pickled.pt": ["a pickle that torch.save did not write"],
        "cut.pt": ["cut short"],
        "pointer.pt": ["git lfs pull"],
    }

    messages = packrun.refusal([job(file) for file in causes]).split("manifest.yaml:")

    for file, parts in causes.items():
        (message,) = (text for text in messages if f"/{file}: " in text)
        assert [part for part in parts if part not in message] == [], message
