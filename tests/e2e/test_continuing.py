"""`from.resume`, and weights files that hold only what was trained."""

import json
import shutil

import numpy as np
import pytest
import torch
from harness import SOURCE_DIR
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from worker_console import Worker

DATA = {"plugin": "synthetic", "train": 44, "val": 9, "test": 9, "shape": [5], "classes": 3}
PLAIN = {
    "model": {"plugin": "mlp", "hidden": [8]},
    "dataset": DATA | {"normalize": "standard"},
    "batch_size": 8,
    "optimizer": {"name": "adamw", "lr": 0.03},
    "save": {"weights": "last"},
}
RECIPE = PLAIN | {
    "label_smoothing": 0.1,
    "class_weights": "balanced",
    "optimizer": PLAIN["optimizer"] | {"groups": [{"match": ["*.bias"], "lr": 0.01}]},
    "accumulate": 4,
    "ema": 0.7,
    "augment": {"mixup": 0.5},
    "metrics": ["miou", "average_precision"],
}
DROPOUT = {"model": {"plugin": "mlp", "hidden": [8], "dropout": 0.3}}
BEST = {"save": {"weights": "best"}}
PLATEAU = {"name": "plateau", "patience": 0, "factor": 0.5}
NOISY = {"optimizer": {"name": "sgd", "lr": 2.0, "momentum": 0.5}}


def resumed(name, **keys):
    return {"name": f"{name}-more", "from": {"job": name, "resume": True}, **keys}


def same_result(run, one, other):
    rows, history = run.jobs.set_index("name"), run.table("history")
    ids = [rows.id[name] for name in (one, other)]
    torch.testing.assert_close(*map(run.weights, ids), rtol=0, atol=0, msg=one)
    columns = [name for name in rows if name.startswith(("train_", "val_", "test_", "steps_done"))]
    assert rows.loc[one, columns].equals(rows.loc[other, columns]), one
    curves = [history[history.job == id].filter(regex="step|epoch|loss") for id in ids]
    assert curves[0].reset_index(drop=True).equals(curves[1].reset_index(drop=True)), one


def test_going_on_gives_the_bits_of_one_longer_job(packrun_everywhere):
    cases = {
        "plain": (PLAIN, "epochs", 3, 6),
        "dropout": (PLAIN | DROPOUT | {"validate_every": 2}, "epochs", 3, 6),
        "unfused": (PLAIN | DROPOUT | {"fuse": "never"}, "epochs", 3, 6),
        "recipe": (RECIPE, "epochs", 3, 6),
        "inside": (RECIPE | DROPOUT | {"validate_every": 2}, "steps", 3, 8),
        "best": (PLAIN | NOISY | BEST | {"schedule": PLATEAU}, "epochs", 3, 6),
        "unscored": (RECIPE | {"dataset": DATA | {"val": 0, "test": 0}}, "steps", 3, 6),
    }
    jobs = []
    for name, (keys, unit, part, whole) in cases.items():
        jobs += [keys | {"name": name, unit: part}, resumed(name, **{unit: whole})]
        jobs.append(keys | {"name": f"{name}-whole", unit: whole})
    jobs += [resumed("plain-more", epochs=7), PLAIN | {"name": "longest", "epochs": 7}]
    run = packrun_everywhere.run({"defaults": {"batch_size": 5, "optimizer": "sgd"}, "jobs": jobs})
    for name in cases:
        same_result(run, f"{name}-more", f"{name}-whole")
    same_result(run, "plain-more-more", "longest")
    assert not list(run.directory.glob("checkpoints/*"))


def test_a_job_that_stopped_early_goes_on_from_there(packrun_everywhere):
    keys = PLAIN | NOISY | {"ema": 0.3}
    patience = {"method": "patience", "patience": 1}
    jobs = [
        keys | {"name": "short", "epochs": 9, "early_stop": patience},
        resumed("short", epochs=10, early_stop="none"),
        keys | {"name": "whole", "epochs": 10},
    ]
    run = packrun_everywhere.run(jobs)
    assert list(run.jobs.state) == ["stopped", "done", "done"]
    same_result(run, "short-more", "whole")


def test_the_best_of_a_finished_search_is_continued(packrun):
    search = PLAIN | {"name": "search", "epochs": 2, "sweep": {"grid": {"seed": [0, 1, 2]}}}
    first = packrun.run([search]).jobs
    winner = first.loc[first.val_loss.idxmin()]
    more = {"name": "more", "from": {"job": "search", "best": "val_loss", "resume": True}}
    whole = PLAIN | {"name": "whole", "epochs": 4, "seed": int(winner.seed)}
    run = packrun.run([search, more | {"epochs": 4}, whole])
    same_result(run, "more", "whole")
    (state,) = run.directory.glob("states/*")
    assert state.stem == winner.id

    state.write_bytes(state.read_bytes()[:-1])
    run = packrun.run([search, more | {"epochs": 5}, whole | {"epochs": 5}])
    rows = run.jobs[run.jobs.current == 1].set_index("name")
    assert rows.test_loss["more"] == rows.test_loss["whole"]
    assert "would end no later" in packrun.refusal([search, more | {"epochs": 2}])


def test_a_recipe_that_is_stopped_again_and_again_gives_the_same_bits(packrun_everywhere):
    size = {"cpu": 4, "emulated": 1, "cuda": 80}[packrun_everywhere.device]
    long = RECIPE | {"schedule": PLATEAU, "validate_every": "3 steps", "batch_size": 3}
    jobs = [long | DROPOUT | {"epochs": 10 * size}, long | {"epochs": 30 * size}]
    plain = packrun_everywhere.run(jobs)
    with Worker(packrun_everywhere, jobs) as worker:
        for index, job in enumerate(worker.jobs):
            endings = []
            for share in (0.01, 0.13, 0.3, 0.42, 0.6, None):
                if "ended" not in endings:
                    stop_at = share and share * job["training_steps"]
                    messages = worker.attempt(index, stop_at, resumes=bool(endings))
                    endings.append(messages[-1]["type"])
            assert (endings[0], endings[-1]) == ("stopped", "ended")
            saved = load_file(worker.file("weights", index))
            torch.testing.assert_close(saved, plain.weights(job["id"]), rtol=0, atol=0)
    assert "cannot be used" not in worker.log


def test_averaged_weights_validate_beside_training_as_in_turn(packrun_any_gpu):
    patience = {"method": "patience", "patience": 2}
    keys = PLAIN | NOISY | {"dataset": DATA | {"train": 400}, "ema": 0.5, "epochs": 12}
    jobs = [keys, keys | {"early_stop": patience}, keys | BEST | {"seed": 1}]
    runs = []
    for overlaps in "01":
        packrun_any_gpu.env["PACKRUN_OVERLAP"] = overlaps
        runs.append(packrun_any_gpu.run(jobs, "fuse=never", output=overlaps))
    logs = "".join(path.read_text() for path in runs[1].directory.glob("logs/*"))
    assert "validates beside its training" in logs
    assert runs[1].jobs.state[1] == "stopped"
    for job in runs[0].jobs.id:
        torch.testing.assert_close(*(run.weights(job) for run in runs), rtol=0, atol=0)
    assert list(runs[0].jobs.test_loss) == list(runs[1].jobs.test_loss)


def test_trained_tensors_are_loaded_over_what_they_trained_with(packrun_anywhere, tmp_path):
    only = {"trainable": ["layers.1.*"], "save": {"only": "trainable"}}
    jobs = [
        PLAIN | {"name": "base"},
        {"name": "head", "from": "base", "seed": 1, **only},
        {"name": "again", "from": "head", **only, "trainable": ["layers.1.bias"]},
        PLAIN | only | {"name": "seeded", "seed": 2, "untrained": True},
    ]
    parents = [job["name"] for job in jobs]
    jobs += [{"name": f"{name}-score", "task": "eval", "from": name} for name in parents]
    run = packrun_anywhere.run(jobs)
    rows = run.jobs.set_index("name")
    assert sorted(run.weights(rows.id["head"])) == ["layers.1.bias", "layers.1.weight"]
    assert sorted(run.weights(rows.id["again"])) == ["layers.1.bias"]
    for name in parents:
        assert rows.test_loss[f"{name}-score"] == pytest.approx(rows.test_loss[name], rel=1e-6)

    run.directory.rename(tmp_path / "moved")
    score = {"task": "eval", "model": PLAIN["model"], "dataset": DATA}
    files = [f"moved/weights/{rows.id[name]}.safetensors" for name in parents]
    scores = packrun_anywhere.run([score | {"sweep": {"grid": {"weights": files}}}]).jobs
    assert list(scores.test_loss) == pytest.approx(list(rows.test_loss[parents]), rel=1e-6)

    (tmp_path / files[0]).unlink()
    lost = packrun_anywhere.run([score | {"weights": files[1]}], output="lost", status=1)
    assert "`layers.0.weight` is not the one that it was trained with" in lost.job.error


def test_the_first_version_of_such_a_file_loads(packrun, tmp_path):
    sample = SOURCE_DIR / "tests" / "compatibility" / "trained_only_v1.safetensors"
    shutil.copy(sample, tmp_path)
    with safe_open(sample, "pt") as file:
        assert json.loads(file.metadata()["packrun.omitted"])["version"] == 1
    first = {"layers.0.weight": torch.eye(8, 5), "layers.0.bias": torch.ones(8)}
    head = {name: torch.zeros_like(tensor) for name, tensor in load_file(sample).items()}
    save_file(first | head, tmp_path / "base.safetensors")
    save_file(first | load_file(sample), tmp_path / "whole.safetensors")
    files = {"grid": {"weights": [sample.name, "whole.safetensors"]}}
    job = {"task": "eval", "model": PLAIN["model"], "dataset": DATA, "sweep": files}
    assert packrun.run([job]).jobs.test_loss.nunique() == 1


def test_adapters_of_peft_are_saved_alone_and_loaded_from_its_own_files(packrun, tmp_path):
    peft = pytest.importorskip("peft")
    from packrun_export import export

    torch.manual_seed(0)
    base = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
    base.register_buffer("constant", torch.ones(2))
    config = peft.LoraConfig(r=2, target_modules=["0"], modules_to_save=["3"])
    model = peft.get_peft_model(base, config)
    x, y = torch.randn(16, 5), torch.arange(16) % 3
    np.savez(tmp_path / "data.npz", x=x[:8], y=y[:8], u=x[8:], v=y[8:])
    entry = export(model, x, tmp_path / "lora.pt2")
    trained = [name for name, tensor in model.named_parameters() if tensor.requires_grad]
    for name in trained:
        model.get_parameter(name).data.normal_()
    model.save_pretrained(tmp_path / "new")
    model.save_pretrained(tmp_path / "old", safe_serialization=False)

    splits = {"train": ("x", "y"), "test": ("u", "v")}
    data = {name: {"path": "data.npz", "x": x, "y": y} for name, (x, y) in splits.items()}
    files = ["new/adapter_model.safetensors", "old/adapter_model.bin"]
    jobs = [
        {"name": "fit", "save": {"only": "trainable"}, "optimizer": {"lr": 0.1}},
        {"task": "eval", "from": "fit"},
        {"task": "eval", "sweep": {"grid": {"weights": files}}},
    ]
    defaults = {"model": entry, "dataset": {"plugin": "npy", **data}}
    run = packrun.run({"defaults": defaults, "jobs": jobs})
    changed = [name for name in model.state_dict() if "running" in name or "tracked" in name]
    assert sorted(run.weights(run.jobs.id[0])) == sorted(trained + changed)
    losses = run.jobs.test_loss
    assert losses[1] == losses[0]
    wanted = nn.functional.cross_entropy(model.eval()(x[8:]), y[8:]).item()
    assert list(losses[2:]) == pytest.approx([wanted, wanted], rel=1e-5)
