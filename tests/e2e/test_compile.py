"""`compile`."""

import re
import signal
import time
from types import SimpleNamespace

import pytest
import torch
from harness import SOURCE_DIR
from live_run import LiveRun
from python_reference import (
    assert_same_weights,
    build,
    plain_loop,
    row_of,
    seeded,
    trainer,
    with_user_code,
)

GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
BASE = {
    "model": {"python": "compiled:Normed"},
    "dataset": {"python": "sets:splits"},
    "epochs": 3,
    "batch_size": 8,
    "shuffle": False,
    "optimizer": {"lr": 0.01},
    "compile": "always",
    "save": {"weights": "last"},
}


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_compiled_model_trains_as_written(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    # Or Inductor would first try each set of vector instructions, for a minute.
    packrun.env |= {
        "ATEN_CPU_CAPABILITY": "default",
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }
    packrun.env.pop("TORCHINDUCTOR_CACHE_DIR", None)
    jobs = {
        "first": BASE,
        "second": BASE | {"seed": 1},
        "never": BASE | {"compile": "never", "seed": 2},
        "short": BASE | {"compile": "auto", "seed": 3},
        "refused": BASE | {"model": {"python": "compiled:Branches"}},
    }
    if device != "cpu":  # where each compilation is quick
        jobs["scaled"] = BASE | {"model": BASE["model"] | {"scale": 2.0}}
        jobs["counter"] = BASE | {"model": {"python": "compiled:Counter"}, "epochs": 1}
    run = packrun.run([job | {"name": name} for name, job in jobs.items()])
    for name, job in jobs.items():
        row = row_of(run, name)
        losses, model = plain_loop(job)
        assert {key: row[key] for key in losses} == pytest.approx(losses, abs=1e-4), name
        assert row.compiled == (name not in ("never", "short", "refused")), name
        assert row.captured == (device != "cpu" and name != "counter"), name
        if hasattr(model, "compiled"):
            model.compiled += 15 * row.compiled  # five of an epoch's six batches are full
        assert_same_weights(run, row, model, 1e-4)
    log = packrun("logs", "out", row_of(run, "refused").id).stdout
    assert "`model` runs without torch.compile: Data-dependent branching" in log
    assert device == "emulated" or any((tmp_path / ".cache" / "compiled").iterdir())


@pytest.mark.parametrize("device", GPUS)
def test_a_hook_may_change_what_was_compiled(build_dir, tmp_path, device):
    job = {
        "model": {"python": "compiled:Cooled"},
        "dataset": {"python": "lit:Points"},
        "epochs": 4,
        "compile": "always",
        "save": {"weights": "last"},
    }
    run = with_user_code(build_dir, tmp_path, device).run([job])
    model = seeded(job["model"], 0)
    trainer(max_epochs=4).fit(model, build(job["dataset"]))
    model.net.compiled += 20
    assert run.job.compiled and run.job.captured
    assert_same_weights(run, run.job, model, 1e-4)


@pytest.mark.parametrize("device", GPUS)
def test_auto_goes_by_the_manifest_and_a_resumed_job_keeps_its_way(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    # Only the other job is long enough. Both stop early, since they learn nothing.
    job = BASE | {
        "model": {"python": "compiled:Wide", "copies": 200},
        "compile": "auto",
        "epochs": 1000,
        "optimizer": {"lr": 0},
        "early_stop": {"method": "patience", "patience": 300 if device == "cuda" else 30},
        "checkpoint_every": "10ms",
    }
    with LiveRun(packrun, [job | {"sweep": {"grid": {"epochs": [1000, 10**9]}}}]) as live:
        live.wait_until(lambda: len(list(tmp_path.glob("out/checkpoints/*.safetensors"))) == 2)
        live.process.send_signal(signal.SIGKILL)
    resumed = packrun.run([job]).jobs
    assert resumed[resumed.current].compiled.tolist() == [True]
    assert not packrun.run([job], output="alone").job.compiled
    assert len(list(tmp_path.glob(".cache/**/*.profile"))) == 2  # one for each way


@pytest.mark.parametrize("device", GPUS)
def test_other_jobs_go_on_while_a_model_is_compiled(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    data = {"plugin": "synthetic", "train": 64, "shape": [4]}
    endless = {"name": "endless", "model": "mlp", "dataset": data, "steps": 10**9}
    endless |= {"checkpoint_every": "50ms", "validate_every": "1e9 steps"}
    gate = endless | {"name": "gate", "steps": 1, "seed": 1}
    slow = BASE | {"name": "slow", "model": {"python": "compiled:Slow"}, "after": "gate"}
    with LiveRun(packrun, [endless, gate, slow], "--policy=fixed:3") as run:
        run.wait_until(lambda: any(tmp_path.glob("compiling-*")) or "done slow" in run.said)
        for _ in range(2):
            since = time.time()
            run.wait_until(
                lambda since=since: any(file.stat().st_mtime > since for file in run.checkpoints)
            )
        (tmp_path / "go-on").touch()
        run.await_words("done slow")
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    assert len(list(tmp_path.glob("compiling-*"))) == 2
    row = row_of(run, "slow")
    assert row.compiled and row.captured
    assert_same_weights(run, row, plain_loop(slow)[1], 1e-4)


@pytest.mark.parametrize("device", GPUS)
def test_compiled_jobs_share_the_frozen_weights_that_none_writes(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    base = BASE | {"model": {"python": "compiled:Adapted"}, "drop_last": True}
    reader = base | {"name": "reader"}
    writer = base | {"name": "writer", "model": base["model"] | {"writes": True}}
    keeper = base | {"name": "keeper", "epochs": 10**6}  # so that the others find its copy
    with LiveRun(
        packrun, [keeper, writer, reader | {"after": "writer"}], "--policy=fixed:2"
    ) as run:
        run.await_words("done reader")
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    log = "".join(file.read_text() for file in run.directory.glob("logs/*.log"))
    last_places = dict(re.findall(r"(\w+)\| base at (\d+ \d+)", log))
    rows = run.jobs.set_index("name")
    places = rows.id.map(last_places)
    assert places["keeper"] == places["reader"] != places["writer"]
    assert places["keeper"].split()[1] == places["writer"].split()[1]
    assert rows.compiled["reader"] and rows.compiled["writer"]
    first = seeded(base["model"], 0).base.weight
    assert run.weights(rows.id["reader"])["base.weight"].equal(first)
    torch.testing.assert_close(run.weights(rows.id["writer"])["base.weight"], first * 0.9**15)


@pytest.mark.gpu
def test_shared_frozen_weights_are_rounded_once_to_the_same_bits(build_dir, tmp_path):
    packrun = with_user_code(build_dir, tmp_path, "cuda")
    job = BASE | {
        "model": {"python": "compiled:Adapted"},
        "dataset": {"plugin": "synthetic", "train": 2560, "shape": [6], "classes": 3},
        "precision": "bf16",
        "batch_size": 256,
        "sweep": {"grid": {"optimizer.lr": [0.001, 0.01]}},
    }
    shared, own = (packrun.run([job], f"fuse={fuse}", output=fuse) for fuse in ("auto", "never"))
    assert shared.jobs.compiled.all() and shared.jobs.captured.all()
    for job_id in shared.jobs.id:
        torch.testing.assert_close(shared.weights(job_id), own.weights(job_id), rtol=0, atol=0)


def test_a_job_with_a_python_loss_keeps_its_own_rounded_weights(monkeypatch):
    """That loss could overwrite a frozen weight before the backward pass rounds it again."""
    monkeypatch.syspath_prepend(SOURCE_DIR / "python")
    from packrun._worker import compiling

    ways = []

    def note_the_way(graph, *_, **__):
        ways.append(compiling._shared_types)
        return graph

    monkeypatch.setattr(torch._inductor.compile_fx, "compile_fx", note_the_way)
    model = torch.nn.Linear(3, 3).requires_grad_(False)
    for specs in ({}, {"loss": {}}, {}):
        request = SimpleNamespace(cache="", kind="", fields=[], settings={"fuse": "auto"})
        request.specs = specs
        compiling.Compiler(model, request, SimpleNamespace()).is_active = True
        model(torch.ones(3))
    assert ways == [(torch.nn.Parameter,), ()]


@pytest.mark.gpu
def test_a_bank_that_the_step_overwrites_keeps_its_gradient(build_dir, tmp_path):
    packrun = with_user_code(build_dir, tmp_path, "cuda")
    job = BASE | {
        "model": {"python": "compiled:Banked"},
        "dataset": {"plugin": "synthetic", "train": 512, "shape": [6], "classes": 3},
        "precision": "bf16",
        "batch_size": 256,
        "optimizer": {"name": "sgd", "lr": 0.1},
    }
    ours, plain = (packrun.run([job], f"compile={way}", output=way) for way in ("always", "never"))
    assert ours.job.compiled
    torch.testing.assert_close(ours.weights(), plain.weights(), rtol=0, atol=3e-3)


def test_what_cannot_be_compiled_is_named_before_the_run(build_dir, tmp_path):
    packrun = with_user_code(build_dir, tmp_path, "cpu")
    jobs = [
        BASE | {"name": "frozen", "trainable": ["layers.3.*"], "untrained": True},
        {"name": "twice", "compile": "always"}
        | {"model": {"python": "compiled:Penalised"}, "dataset": {"python": "lit:Points"}},
    ]
    said = packrun("validate", packrun.manifest(jobs)).stderr
    assert "not compiled, since `trainable` holds some of its buffers still" in said
    assert "not compiled, since its step differentiates twice" in said
    built_in = {"model": "mlp", "dataset": "synthetic", "compile": "always"}
    refusal = packrun("validate", packrun.manifest([built_in]), status=2).stderr
    assert "only a model in Python or an export can be compiled" in refusal
