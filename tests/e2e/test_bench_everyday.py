"""The everyday workloads: their manifests, their peers' arithmetic, and the order of a contest."""

import copy
import json
import math
import sys
from dataclasses import replace

import pytest
import torch
import yaml
from harness import SOURCE_DIR
from torch import nn
from torch.nn import functional

sys.path.append(str(SOURCE_DIR / "benchmarks"))

import bench
import contest
import everyday_data
import everyday_peer
import inputs
from contenders import Failure, Process, Timing, Trial
from everyday_trainers import Task
from manifests import Job, Kind, Model, read_jobs
from report import Report, markdown
from workloads import WORKLOADS

anywhere = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
KIND = Kind(Model("exported", module="tabular"), 16, 6, (2, 4, 4), 200, "adamw")


def small_task(arrangement, device, kind=KIND):
    torch.manual_seed(0)
    # With no bias before batch norm, where Adam would magnify a gradient that is only rounding.
    # On a GPU, vmap has no batch norm for images that are channels-last.
    trunk = nn.Sequential(nn.Conv2d(2, 8, 3, bias=False), nn.Flatten(), nn.BatchNorm1d(32))
    head = nn.Linear(32, 10)
    if arrangement == "shared-trunk":
        return Task(kind, head, trunk.requires_grad_(False), device, compiled=False)
    return Task(kind, nn.Sequential(trunk, head), nn.Identity(), device, compiled=False)


@pytest.mark.parametrize("arrangement", everyday_peer.ARRANGEMENTS)
@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
def test_each_job_trains_as_plain_pytorch_does(arrangement, optimizer):
    kind = replace(KIND, optimizer=optimizer)
    task = small_task(arrangement, "cpu", kind)
    jobs = [Job(kind, lr=lr) for lr in (0.01, 0.1)]
    batches = []
    draw = task.samples
    task.samples = lambda indices: batches.append(draw(indices)) or batches[-1]
    learners = [each for some in everyday_peer.rounds(task, jobs, arrangement) for each in some]
    assert [job for learner in learners for job in learner.jobs] == jobs
    for learner in learners:
        batches.clear()
        learner.train(kind.steps)
        for index, job in enumerate(learner.jobs):
            network = copy.deepcopy(task.network)
            method = torch.optim.AdamW if optimizer == "adamw" else torch.optim.Adam
            plain = method(network.parameters(), job.lr)
            for batch in batches:
                x, y = (field[index] for field in batch) if arrangement == "stack" else batch
                assert x.is_contiguous(memory_format=torch.channels_last)
                plain.zero_grad()
                functional.cross_entropy(network(task.trunk(x)), y).backward()
                plain.step()
            expected = dict(network.state_dict())
            torch.testing.assert_close(learner.tensors_of(index), expected, rtol=1e-4, atol=1e-4)


@anywhere
@pytest.mark.parametrize("arrangement", everyday_peer.ARRANGEMENTS)
def test_a_job_that_is_cut_short_goes_on_untimed_until_it_learns(arrangement, device):
    kind = replace(KIND, steps=400)
    jobs = [Job(kind, lr=0.003), Job(kind, lr=0.004)]
    outcome = everyday_peer.train(small_task(arrangement, device, kind), jobs, arrangement, 0, 0.6)
    timed_jobs = 1 if arrangement in ("in-turn", "eager") else 2
    assert outcome.steps == timed_jobs * everyday_peer.STEPS_IN_GRAPH
    assert len(outcome.scores) == timed_jobs and min(outcome.scores.values()) >= 0.6


def test_jobs_in_turn_all_run_if_there_is_no_deadline():
    kind = replace(KIND, steps=8)
    jobs = [Job(kind, lr=lr) for lr in (0.001, 0.002, 0.003)]
    outcome = everyday_peer.train(small_task("in-turn", "cpu", kind), jobs, "in-turn", math.inf, 1)
    assert (outcome.steps, len(outcome.scores)) == (24, 3)


@pytest.mark.parametrize(
    ("name", "copies", "batch_size", "optimizer", "precision"),
    [
        ("tabular", 32, 256, "adamw", "fp32"),
        ("residual-mlp", 32, 128, "adamw", "fp32"),
        ("gpt", 16, 32, "adamw", "bf16"),
        ("vit", 8, 128, "adamw", "bf16"),
        ("resnet", 8, 128, "adamw", "bf16"),
        ("mobilenet", 8, 64, "adamw", "bf16"),
        ("convnext", 8, 64, "adamw", "bf16"),
        ("lstm", 16, 64, "adamw", "fp32"),
        ("gru", 16, 64, "adamw", "fp32"),
        ("tcn", 8, 64, "adamw", "bf16"),
        ("mixer", 8, 64, "adamw", "bf16"),
        ("probe", 16, 64, "adam", "bf16"),
        ("lora", 16, 32, "adamw", "bf16"),
        ("bert", 16, 32, "adamw", "bf16"),
    ],
)
def test_the_peers_read_every_job(name, copies, batch_size, optimizer, precision):
    jobs = read_jobs(WORKLOADS[name].manifest)
    (kind,) = {job.kind for job in jobs}
    assert len({job.lr for job in jobs}) == len(jobs) == copies
    assert (kind.model.module, kind.batch_size) == (name, batch_size)
    assert (kind.optimizer, kind.precision) == (optimizer, precision)


def test_a_sweep_can_be_given_another_length(tmp_path):
    jobs = read_jobs(bench.with_steps(WORKLOADS["gpt"].manifest, 7, tmp_path))
    assert [job.kind.steps for job in jobs] == [7] * 16
    with pytest.raises(SystemExit, match="states none"):
        bench.with_steps(WORKLOADS["lenet"].manifest, 7, tmp_path)


@pytest.mark.parametrize(
    ("old", "new"), [("precision: bf16", "precision: tf32"), ("loss: cross_entropy", "loss: mse")]
)
def test_the_peers_refuse_a_value_that_they_would_ignore(tmp_path, old, new):
    (tmp_path / "gpt.yaml").write_text(WORKLOADS["gpt"].manifest.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"do not know {old.partition(':')[0]}"):
        read_jobs(tmp_path / "gpt.yaml")


@pytest.mark.parametrize(("name", "jobs"), [("tabular", 32), ("gpt", 16), ("own-lenet", 64)])
def test_packrun_accepts_the_export(packrun, name, jobs):
    everyday_data.write_samples(everyday_data.text(64), packrun.folder)
    inputs.save_everyday(name, packrun.folder)
    packrun.env["BENCH_DATA"] = str(packrun.folder)
    fewer = ["dataset.train=512"] * (name != "gpt")
    report = json.loads(packrun("validate", WORKLOADS[name].manifest, *fewer, "--json").stdout)
    assert report == {"valid": True, "jobs": jobs, "diagnostics": []}


def test_the_python_model_runs_though_its_export_failed(packrun):
    manifest = packrun.folder / "tabular.yaml"
    (entry,) = yaml.safe_load(WORKLOADS["tabular"].manifest.read_text())["jobs"]
    entry |= {"dataset": entry["dataset"] | {"train": 256}, "batch_size": 32, "steps": 40}
    manifest.write_text(json.dumps({"jobs": [entry | {"sweep": {"grid": {"seed": [0]}}}]}))
    trial = Trial(manifest, packrun.folder, "cpu", least_accuracy=0.5, packrun=packrun.program)
    entry = contest.Entry(WORKLOADS["tabular"], trial, ["pack", "export"])
    entry.inputs_failure = Failure("no export")
    assert [timing.error for *_, timing in contest.time_rest(entry)] == ["", "failed: no export"]


def test_a_contest_goes_on_after_a_failure_and_checks_learning(tmp_path):
    manifest = tmp_path / "tabular.yaml"
    (entry,) = yaml.safe_load(WORKLOADS["tabular"].manifest.read_text())["jobs"]
    entry |= {"dataset": entry["dataset"] | {"train": 256}, "batch_size": 32, "steps": 40}
    entry["sweep"] = {"grid": {"optimizer.lr": [0, 0.003]}}
    manifest.write_text(json.dumps({"jobs": [entry]}))
    trial = Trial(manifest, tmp_path, "cpu", least_accuracy=0.5, timed_seconds=1e-9, timeout=600)
    entries = [
        contest.Entry(replace(WORKLOADS["lora"], packages=("os", "absent")), trial, ["compiled"]),
        contest.Entry(
            WORKLOADS["tabular"], replace(trial, timeout=1e-9), ["compiled", "compiled-alone"]
        ),
        contest.Entry(WORKLOADS["tabular"], trial, ["streams"]),
    ]
    missing, late, later, streams = (timing for _, _, timing in contest.contest(entries))

    assert missing.error == "not run: Python lacks absent"
    assert late.error == later.error == "failed: it did not finish in 1e-09 s"
    assert "did not learn" in streams.error
    assert [score > 0.5 for score in streams.scores.values()] == [False, True]
    assert "beside others; scaled from 10% of the steps" in streams.note


def test_a_process_that_ends_says_why_to_every_question():
    with Process(["sh", "-c", 'read word; echo "$word"; echo broken >&2; exit 3']) as process:
        assert process.ask("echo") == "echo\n"
        for _ in range(2):
            with pytest.raises(Failure, match="sh ended with status 3:\nbroken"):
                process.ask("again")


def test_packrun_is_compared_with_the_best_peer_that_learned():
    timings = {
        "pack": Timing("packrun", 5, 100),
        "streams": Timing("streams", 10, 125),
        "compiled": Timing("compiled", 60, 200),
        "compiled-vmap": Timing("vmap", 60, 400, error="it did not learn"),
    }
    table = markdown(Report({}, {"gpt": timings}))
    assert "steady rate is 0.50 times that of the best of 2 peers (compiled)" in table
