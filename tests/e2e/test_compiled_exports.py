"""An export is compiled where there is Python, and runs as ever where there is none."""

import shutil
import signal

import pytest
import torch
from live_run import LiveRun
from packrun_export import export
from python_reference import USER_CODE, row_of
from pytorch_reference import CLASSES, Data
from torch import nn
from torch.nn import functional


class Modes(nn.Module):
    """It has buffers, and a part without gradients."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 8, bias=False)
        self.norm = nn.BatchNorm1d(8)
        self.head = nn.Linear(8, CLASSES)
        self.register_buffer("decayed", torch.ones(()))

    def forward(self, x):
        if self.training:
            self.decayed.mul_(0.9)
        x = functional.gelu(self.norm(self.first(x)))
        with torch.no_grad():
            scale = x.abs().mean(1, keepdim=True)
        return self.head(x * scale * self.decayed)


class Deciding(nn.Sequential):
    def forward(self, x):
        return super().forward(x) * x[x > 0].shape[0] / 20


class Wide(nn.Linear):
    """Its activations are many, and mostly of no use."""

    def forward(self, x):
        return super().forward(x.repeat(1, 200)[:, :6])


def job_of(packrun, model, **keys):
    data = Data(packrun.folder / type(model).__name__, (6,))
    name = type(model).__name__
    return {
        "name": name,
        "model": export(model, data.example, packrun.folder / f"{name}.pt2"),
        "dataset": data.entry,
        "epochs": 3,
        "batch_size": 8,
        "optimizer": {"name": "sgd", "lr": 0.1},
        "save": {"weights": "last"},
    } | keys


def set_up_inductor(packrun):
    if packrun.device == "emulated":
        shutil.copy(USER_CODE / "no_inductor.py", packrun.folder / "sitecustomize.py")
        packrun.env["PYTHONPATH"] = str(packrun.folder)
    # Or it would first try each set of vector instructions, for a minute.
    packrun.env |= {
        "ATEN_CPU_CAPABILITY": "default",
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }


def test_a_compiled_export_trains_as_the_plugin_would(packrun_everywhere):
    packrun = packrun_everywhere
    set_up_inductor(packrun)
    packrun.env["TORCH_LOGS"] = "dynamo"
    torch.manual_seed(0)
    modes = job_of(packrun, Modes(), same_start=True)
    # Python cannot put the emulated GPU's generator back after a trace.
    dropout = nn.Dropout(0 if packrun.device == "emulated" else 0.5)
    jobs = [
        modes,
        modes | {"name": "second", "seed": 1},
        job_of(packrun, Deciding(dropout, nn.Linear(6, CLASSES))),
    ]
    compiled, plain = (
        packrun.run(jobs, f"compile={way}", output=way) for way in ("always", "auto")
    )
    assert set(compiled.jobs.name[compiled.jobs.compiled]) == {"Modes", "second"}
    assert not plain.jobs.compiled.any()
    for job in jobs:
        row, wanted = row_of(compiled, job["name"]), row_of(plain, job["name"])
        assert row.captured == wanted.captured
        assert row.test_loss == pytest.approx(wanted.test_loss, rel=1e-4)
        torch.testing.assert_close(
            compiled.weights(row.id), plain.weights(wanted.id), rtol=1e-4, atol=1e-5
        )
    log = packrun("logs", "always", row_of(compiled, "Deciding").id).stdout
    assert "runs without torch.compile: its course depends on values" in log
    if packrun.device != "cpu":  # where each job may have a worker of its own
        log = (compiled.directory / "logs" / "rank0-worker0.log").read_text()
        assert log.count("torchdynamo start tracing _call_compiled") == 1


def test_auto_compiles_a_long_sweep_which_can_end_without_python(packrun_any_gpu):
    packrun = packrun_any_gpu
    set_up_inductor(packrun)
    job = job_of(packrun, Wide(6, CLASSES), epochs=10**9, checkpoint_every="20ms")
    with LiveRun(packrun, [job]) as run:
        run.wait_until(lambda: run.checkpoints)
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    saved = run.checkpoints[0].read_bytes()
    assert b"compiled" in saved

    packrun.env["PACKRUN_PYTHON"] = "no-such-python"
    with LiveRun(packrun, [job]) as run:
        run.wait_until(lambda: run.checkpoints[0].read_bytes() != saved)
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    assert "the export would run faster compiled, but" in run.said
    decisions = run.table("decisions")
    assert decisions.reason.str.contains("its checkpoint was made compiled").any()
    assert "restart" not in set(decisions.action)
    refusal = packrun.refusal([job | {"compile": "always"}])
    assert "the export cannot be compiled" in refusal and "no-such-python" in refusal
