"""Work on a second stream gives the bits that it gives in turn."""

import pandas as pd
import pytest
import torch
from python_reference import with_user_code

DATA = {"plugin": "synthetic", "train": 2010, "val": 1010, "test": 100, "shape": [1, 16, 16]}
JOB = {
    "dataset": DATA,
    "optimizer": {"name": "adam", "lr": 0.01},
    "batch_size": 20,
    "epochs": 12,
    "metrics": ["f1_macro", "auroc"],
    "save": {"weights": "best"},
}
PATIENT = JOB | {
    "dataset": DATA | {"test": 0},
    "epochs": 200,
    "validate_every": "150 steps",
    "early_stop": {"method": "patience", "metric": "val_loss", "patience": 2},
    "save": {"weights": "last"},
}
OVERLAP_NOTE = "it validates beside its training"


def shrunk(job):
    small = job | {"dataset": job["dataset"] | {"train": 410, "val": 110, "shape": [1, 6, 6]}}
    if job["model"]["plugin"] == "mlp":
        small["model"] = job["model"] | {"hidden": [32]}
    return small | ({"validate_every": "30 steps"} if "validate_every" in job else {"epochs": 6})


def results_of(run):
    history = run.table("history").sort_values(["job", "step"], ignore_index=True)
    return run.jobs.filter(regex="^(state|steps_done|train_|val_|test_)"), history


def test_validation_beside_training(packrun_any_gpu):
    plain = {"plugin": "mlp"}
    dropout = {"model": plain | {"dropout": 0.2}, "fuse": "never"}
    jobs = {
        "fused": JOB | {"model": plain},
        "dropout": JOB | dropout,
        "norm": JOB | {"model": {"plugin": "resnet"}, "batch_size": 335, "epochs": 5},
        "forked": JOB | {"model": "branches"},
        "fused-patient": PATIENT | {"model": plain},
        "patient": PATIENT | dropout,
        "best-f1": JOB | {"model": plain, "early_stop": {"metric": "val_f1_macro"}},
        "best-patient": PATIENT | dropout | {"dataset": DATA, "save": JOB["save"]},
        "counting": JOB | {"model": {"plugin": "counting_norm"}},
    }
    if packrun_any_gpu.device == "emulated":
        jobs = {name: shrunk(job) for name, job in jobs.items() if name not in ("norm", "forked")}
    entries = [job | {"name": name} for name, job in jobs.items()]
    packrun_any_gpu.env["PACKRUN_OVERLAP"] = "1"
    beside = packrun_any_gpu.run(entries, "--policy=fixed:2", output="beside")
    packrun_any_gpu.env["PACKRUN_OVERLAP"] = "0"
    in_turn = packrun_any_gpu.run(entries, "--policy=fixed:2", output="in-turn")

    rows = beside.jobs.set_index("name")
    assert list(rows.index[rows.state == "stopped"]) == ["fused-patient", "patient", "best-patient"]
    assert rows.fused["fused"]
    for ours, theirs in zip(results_of(beside), results_of(in_turn), strict=True):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    for job in rows.id:
        torch.testing.assert_close(beside.weights(job), in_turn.weights(job), rtol=0, atol=0)
    for name, job in rows.id.items():
        # That model's evaluation changes a buffer.
        has_overlapped = OVERLAP_NOTE in packrun_any_gpu("logs", "beside", job).stdout
        assert has_overlapped == (name != "counting"), name
    assert OVERLAP_NOTE not in packrun_any_gpu("logs", "in-turn").stdout


@pytest.mark.gpu
def test_forked_branches(packrun_gpu):
    job = JOB | {"model": {"plugin": "branches", "towers": 5}, "epochs": 4}
    job["sweep"] = {"grid": {"seed": [0, 1, 2], "model.fork": [True, False]}}
    run = packrun_gpu.run([job])
    assert "eager" not in set(run.table("decisions").action)
    for _, pair in run.jobs.groupby("seed"):
        forked, in_turn = (run.weights(each) for each in pair.id)
        torch.testing.assert_close(forked, in_turn, rtol=0, atol=0)


@pytest.mark.gpu
def test_branches_in_turn_among_many_jobs_change_no_bit(build_dir, tmp_path):
    """cuDNN gives the layers of an LSTM streams of their own."""
    base = {"dataset": {"python": "sets:splits"}, "batch_size": 8, "epochs": 300}
    base |= {"save": {"weights": "last"}, "sweep": {"grid": {"seed": [0, 1, 2, 3]}}}
    towers = JOB | {"model": "branches", "epochs": 40, "sweep": base["sweep"]}
    jobs = [base | {"model": {"python": "nets:Lstm"}}, towers]
    packrun = with_user_code(build_dir, tmp_path, "cuda")
    crowd = packrun.run(jobs, "--policy=fixed:8")
    few = packrun.run(jobs, "--policy=fixed:2", output="few")
    assert crowd.jobs.captured.all() and crowd.jobs.max_co_runners.max() > 4
    for job in crowd.jobs.id:
        torch.testing.assert_close(crowd.weights(job), few.weights(job), rtol=0, atol=0)
