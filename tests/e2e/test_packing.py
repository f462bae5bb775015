"""The GPU's fast path: what shares a card, and that sharing changes no result."""

import pytest
import torch
from harness import Run

DATA = {"plugin": "synthetic", "train": 2010, "test": 300, "shape": [1, 28, 28]}
DROPOUT = {
    "name": "dropout",
    "model": {"plugin": "mlp", "hidden": [128, 64], "dropout": 0.3},
    "fuse": "never",
    "dataset": DATA | {"val_fraction": 0.1},
    "epochs": 100,
    "batch_size": 25,
    "save": {"weights": "last"},
}


def seeds(job, count):
    return job | {"sweep": {"grid": {"seed": {"range": [0, count]}}}}


def shortened(packrun, epochs):
    data = DROPOUT["dataset"] | {"train": 210, "test": 60, "shape": [1, 12, 12]}
    return DROPOUT | {"epochs": epochs} | packrun.size({}, emulated={"dataset": data})


def check_identical(run, other):
    """Each job of `run` ended in `other` as it did there."""
    theirs = other.jobs.set_index("id")
    for job in run.jobs.itertuples():
        torch.testing.assert_close(other.weights(job.id), run.weights(job.id), rtol=0, atol=0)
        assert theirs.test_loss[job.id] == job.test_loss


@pytest.mark.gpu
@pytest.mark.alone
def test_dropout_is_bit_identical_alone_and_beside_31_others(packrun_gpu):
    alone = packrun_gpu.run([DROPOUT | {"seed": 17}], output="alone")
    packed = packrun_gpu.run([seeds(DROPOUT, 32)], output="packed")
    assert alone.job.max_co_runners == 0
    assert packed.jobs.set_index("id").max_co_runners[alone.job.id] == 31
    check_identical(alone, packed)
    assert packed.jobs.train_loss.nunique() == 32
    decisions = packed.table("decisions").query("action != 'measure'")
    assert list(decisions.action) == ["start"] + ["pack"] * 31
    assert decisions.predicted_gain.is_monotonic_increasing


@pytest.mark.alone
def test_unlike_jobs_are_identical_under_every_policy(packrun_any_gpu):
    short = shortened(packrun_any_gpu, epochs=3)
    convnet = short | {"model": {"plugin": "convnet", "dropout": 0.2}, "augment": {"flip": True}}
    sequences = packrun_any_gpu.size(DATA, emulated=short["dataset"]) | {"shape": [12, 8]}
    jobs = [
        seeds(short, 3),
        seeds(convnet, 2),
        convnet | {"precision": "bf16"},
        short | {"precision": "tf32", "clip_grad_norm": 1},
        short | {"model": "transformer", "dataset": sequences},
    ]
    if packrun_any_gpu.device == "cuda":
        jobs.append(short | {"model": "resnet", "batch_size": 64, "optimizer": "sgd"})
    runs = {
        policy: packrun_any_gpu.run(jobs, "--policy", policy, output=policy)
        for policy in ("exclusive", "fixed:3", "pack")
    }
    most = {policy: run.jobs.max_co_runners.max() for policy, run in runs.items()}
    assert (most["exclusive"], most["fixed:3"]) == (0, 2)
    # What gains from packing is measured, and the emulated GPU's speed means nothing.
    assert most["pack"] > 2 or packrun_any_gpu.device == "emulated"
    assert "eager" not in set(runs["pack"].table("decisions").action)
    check_identical(runs["exclusive"], runs["fixed:3"])
    check_identical(runs["exclusive"], runs["pack"])


@pytest.mark.gpu
@pytest.mark.alone
def test_jobs_that_fill_the_gpu_or_never_share_run_alone(packrun_gpu):
    wide = {
        "name": "wide",
        "model": {"plugin": "mlp", "hidden": [4096]},
        "dataset": {"plugin": "synthetic", "train": 4096, "shape": [4096]},
        "batch_size": 4096,
        "steps": 100,
    }
    run = packrun_gpu.run([seeds(wide, 2), seeds(DROPOUT | {"epochs": 2, "share": "never"}, 2)])
    assert list(run.jobs.max_co_runners) == [0] * 4
    assert run.table("decisions").reason.str.contains("less than 1.05x").any()


def test_steps_that_cannot_be_replayed_run_eagerly(packrun_any_gpu):
    reasons = {
        "item": "cannot be captured",
        "count": "gives other numbers",
        "draw": "draws random numbers on the host",
        "declare": "declares that it cannot be captured",
    }
    short = shortened(packrun_any_gpu, epochs=2) | {"optimizer": {"name": "sgd", "lr": 0.01}}
    jobs = [
        short | {"name": does, "model": {"plugin": "mischief", "does": does}}
        for does in (*reasons, "nothing")
    ]
    run = packrun_any_gpu.run([*jobs, short])
    rows = run.jobs.set_index("name")
    decisions = run.table("decisions").query("action == 'eager'").set_index("job")
    assert len(decisions) == len(reasons)
    for does, reason in reasons.items():
        assert reason in decisions.reason[rows.id[does]]
    assert list(rows.attempts) == [1] * 6

    # Eager steps are the replayed ones, and a failed capture leaves other jobs as they were.
    eager, replayed = (run.weights(rows.id[does]) for does in ("declare", "nothing"))
    torch.testing.assert_close(eager, replayed, rtol=0, atol=0)
    check_identical(packrun_any_gpu.run([short], output="alone"), run)
    on_cpu = packrun_any_gpu(
        "run", packrun_any_gpu.manifest(jobs[:2]), "--device=cpu", "--output=cpu"
    )
    assert "CPU" in on_cpu.stderr
    expected = Run(packrun_any_gpu.folder / "cpu", on_cpu).jobs.set_index("name")
    for does in ("item", "count"):
        assert rows.train_loss[does] == pytest.approx(expected.train_loss[does], rel=1e-3)


def test_a_fault_on_the_device_fails_only_its_job(packrun_any_gpu):
    jobs = [seeds(shortened(packrun_any_gpu, epochs=20), 3)] + [
        {"name": does, "model": {"plugin": "mischief", "does": does}, "dataset": DATA}
        for does in ("hoard", "index")
    ]
    rows = packrun_any_gpu.run(jobs, status=1).jobs.set_index("name")
    assert list(rows.state) == ["done"] * 3 + ["failed"] * 2
    assert "out of memory" in rows.error["hoard"]
    assert "assert" in rows.error["index"].lower()
