"""Capturing, packing and resuming never change what Python code computes."""

import signal

import pytest
import torch
from live_run import LiveRun
from packrun._worker.watching import Watch
from python_reference import assert_same_weights, plain_loop, row_of, usual_loss, with_user_code

GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
BASE = {
    "dataset": {"python": "sets:splits"},
    "epochs": 5,
    "batch_size": 8,
    "shuffle": False,
    "optimizer": {"lr": 0.01},
    "fuse": "never",
    "save": {"weights": "last"},
}
CYCLE = {"python": "torch.optim.lr_scheduler:OneCycleLR", "max_lr": 0.01, "total_steps": 30}
# Each has the words that say why it is not captured.
MODELS = {
    "Mlp": None,
    "Gaussian": None,
    "Sends": None,
    "Decoder": None,
    "SendsARamp": "differs from one batch to the next",
    "Replaces": None,
    "KeepsWhatItReplaces": "changes `self.before` (nets.py:",
    "FreezesItself": "changes `self.calls` (nets.py:",
    "ClipsInAHook": None,
    "Mixup": "draws random numbers from NumPy (nets.py:",
    "LayerDrop": "draws random numbers from random (nets.py:",
    "Counter": "changes `self.calls` (nets.py:",
    "GlobalCounter": "changes `nets.CALLS` (nets.py:",
    "OwnGenerator": "draws random numbers from `self.rng` (nets.py:",
}


@pytest.mark.parametrize("device", GPUS)
def test_each_step_gives_the_eager_result(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    jobs = {name: BASE | {"model": {"python": f"nets:{name}"}} for name in MODELS}
    # Adam would magnify the rounding in a gradient that is zero, as that of the keys' bias is.
    jobs["Decoder"] |= {"optimizer": {"python": "torch.optim:SGD", "lr": 0.1}}
    jobs["Replaces"] |= {"fuse": "auto"}  # so that its teacher is shared until it is written
    jobs["sgd"] = jobs["Mlp"] | {
        "optimizer": {"python": "torch.optim:SGD", "momentum": 0.9},
        "schedule": CYCLE,
    }
    if device == "cuda":
        jobs["adam"] = jobs["Mlp"] | {"schedule": CYCLE}
        jobs["rmsprop"] = jobs["sgd"] | {"optimizer": {"python": "torch.optim:RMSprop"}}
    # A second job must find the module's globals as the first did.
    again = jobs["GlobalCounter"] | {"name": "again", "validate_every": "5 epochs"}
    run = packrun.run([*(job | {"name": name} for name, job in jobs.items()), again])
    for name, job in jobs.items():
        row = row_of(run, name)
        losses, model = plain_loop(
            job, (lambda model, batch: model(*batch)) if name == "Mixup" else usual_loss
        )
        assert {key: row[key] for key in losses} == pytest.approx(losses, abs=1e-4), name
        assert_same_weights(run, row, model, 1e-4)
        obstacle = MODELS.get(name)
        assert row.captured == (obstacle is None), name
        assert not obstacle or obstacle in packrun("logs", "out", row.id).stdout
    assert row_of(run, "again").val_loss == row_of(run, "GlobalCounter").val_loss


LONG = BASE | {"dataset": {"python": "sets:splits", "count": 8 * 20 + 3}, "epochs": 3}


@pytest.mark.parametrize("device", GPUS)
def test_a_step_may_keep_tensors_that_it_does_not_read_again(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    jobs = {
        name: LONG | {"name": name, "model": {"python": f"nets:{name}"}}
        for name in ("Keeps", "Carries", "Rotates")
    }
    # Here validation follows a full batch.
    jobs["even"] = jobs["Keeps"] | {"name": "even", "dataset": LONG["dataset"] | {"count": 8 * 40}}
    run = packrun.run(list(jobs.values()))
    logs = {}
    for name, job in jobs.items():
        row, (losses, model) = row_of(run, name), plain_loop(job)
        assert {key: row[key] for key in losses} == pytest.approx(losses, abs=1e-4), name
        assert_same_weights(run, row, model, 1e-4)
        assert row.captured == (name in ("Keeps", "even")), name
        logs[name] = packrun("logs", "out", row.id).stdout
    assert logs["even"].count("Python ran") < row_of(run, "even").steps_done * 3 / 4
    assert "training step" not in logs["Keeps"]
    assert "changes `self.mean` (nets.py:" in logs["Carries"]
    assert "changes `self.before` (nets.py:" in logs["Rotates"]


class Options(dict):
    def __init__(self, **keys):
        super().__init__(keys)
        self.__dict__ = self


class Counting:
    calls = 0

    def __call__(self, *_):
        self.calls += 1


@pytest.mark.parametrize(
    "attach",
    [
        lambda model, part: model.register_forward_hook(part),
        lambda model, part: setattr(model, "mode", part),
        lambda model, part: model.parts.append(part),
        lambda model, part: model.options.update(values=part),
        lambda model, part: setattr(model.helper, "__defaults__", (part,)),
        lambda model, part: model.table.__setitem__(slice(None), [part]),
    ],
)
def test_state_that_appears_between_two_watched_steps_is_seen(attach):
    model, part = torch.nn.Linear(1, 1), Counting()
    model.mode, model.parts, model.table = "plain", [], [0] * 30_000
    model.options, model.helper = Options(values=[16, 64]), lambda part=None: part
    watch = Watch(lambda: {"self": model})
    assert not watch.is_changed_by(part)
    model.eval()
    assert not watch.is_changed_by(part)
    attach(model, part)
    assert watch.is_changed_by(part)


@pytest.mark.gpu
def test_a_model_may_place_itself(build_dir, tmp_path):
    packrun = with_user_code(build_dir, tmp_path, "cuda")
    job = BASE | {"model": {"python": "nets:NamesItsGpu"}}
    run = packrun.run([job | {"name": "lane"}, job | {"name": "whole", "gpus": 1}])
    assert row_of(run, "lane").captured
    assert row_of(run, "whole").val_loss == pytest.approx(row_of(run, "lane").val_loss, abs=1e-4)


@pytest.mark.parametrize("device", GPUS)
def test_masked_attention_with_dropout_is_captured(build_dir, tmp_path, device):
    job = BASE | {"model": {"python": "nets:Attends"}, "epochs": 2}
    assert with_user_code(build_dir, tmp_path, device).run([job]).job.captured


@pytest.mark.parametrize("device", GPUS)
def test_a_language_model_with_its_cache_is_captured(build_dir, tmp_path, device):
    job = BASE | {"model": {"python": "pretrained:llama"}, "dataset": {"python": "sets:texts"}}
    row = with_user_code(build_dir, tmp_path, device).run([job | {"batch_size": 2}]).job
    losses, _ = plain_loop(job | {"batch_size": 2}, lambda model, batch: model(**batch).loss)
    assert row.captured
    assert {key: row[key] for key in losses} == pytest.approx(losses, rel=1e-3)


def repeated_jobs(epochs):
    noisy = {"train": {"python": "sets:Wrapped"}, "val": {"python": "sets:points", "seed": 1}}
    base = BASE | {"dataset": noisy, "shuffle": True, "epochs": epochs, "checkpoint_every": "20ms"}
    return [
        base | {"name": "noisy", "model": {"python": "nets:Mlp", "dropout": 0.2}},
        base
        | {"name": "keeps", "model": {"python": "nets:Keeps"}, "dataset": LONG["dataset"]}
        | {"epochs": epochs // 2},
        base | {"name": "replaces", "model": {"python": "nets:Replaces"}},
        base
        | {
            "name": "eager",
            "model": {"python": "nets:OwnGenerator"},
            "accumulate": 2,
            "ema": 0.9,
            "schedule": CYCLE | {"total_steps": 3 * epochs},
        },
        {key: base[key] for key in ("epochs", "checkpoint_every", "save")}
        | {
            "name": "lightning",
            "model": {"python": "lit:SetByHook", "schedule": "cycle", "dropout": 0.1},
            "dataset": {"python": "lit:Points"},
        },
    ]


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_job_is_bit_identical_alone_packed_and_resumed(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    jobs = repeated_jobs(100 if device == "cuda" else 20)
    if device == "cuda":
        jobs.append(jobs[0] | {"name": "lstm", "model": {"python": "nets:Lstm"}})
    alone = packrun.run({"jobs": jobs, "policy": "exclusive"}, output="alone")
    for job in jobs:
        file = tmp_path / "out" / "checkpoints" / f"{row_of(alone, job['name']).id}.safetensors"
        with LiveRun(packrun, [job]) as run:
            run.wait_until(file.exists)
            run.process.send_signal(signal.SIGKILL)
        assert file.exists()
    others = [jobs[0] | {"name": "other", "sweep": {"grid": {"seed": [1, 2]}}}]
    resumed = packrun.run({"jobs": jobs + others, "policy": "fixed:4"})
    assert not {"restart", "requeue"} & set(
        resumed.table("decisions").query("not reason.str.contains('eager')").action
    )
    for job in jobs:
        one, other = row_of(alone, job["name"]), row_of(resumed, job["name"])
        assert (one.train_loss, one.val_loss) == (other.train_loss, other.val_loss)
        weights = resumed.weights(other.id)
        assert all(each.equal(weights[name]) for name, each in alone.weights(one.id).items())
    assert resumed.jobs.query("name == 'other'").train_loss.nunique() == 2
