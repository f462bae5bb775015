"""Runs under mpirun and srun."""

import torch
from harness import mpirun

SWEEP = {
    "model": {"plugin": "mlp", "hidden": [32], "dropout": 0.3},
    "dataset": {"plugin": "synthetic", "train": 500, "test": 100, "val_fraction": 0.1},
    "epochs": 3,
    "save": {"weights": "last"},
    "sweep": {"grid": {"seed": {"range": [0, 3]}, "optimizer.name": ["sgd", "adam", "adamw"]}},
}
METRICS = [f"{split}_{name}" for split in ("train", "val", "test") for name in ("loss", "accuracy")]


def check_identical(run, alone):
    assert run.jobs[["id", *METRICS]].equals(alone.jobs[["id", *METRICS]])
    assert run.table("history").equals(alone.table("history"))
    for job in run.jobs.id:
        torch.testing.assert_close(run.weights(job), alone.weights(job), rtol=0, atol=0)


def test_three_ranks_give_the_results_of_one(packrun_anywhere):
    alone = packrun_anywhere.run([SWEEP], output="alone")
    ranked = packrun_anywhere.run([SWEEP], output="ranked", launcher=mpirun(3))
    check_identical(ranked, alone)
    assert ranked.process.stderr.count("9 done") == 1
    owners = ranked.jobs.groupby("device_used")["rank"].nunique()
    assert set(owners) == ({3} if packrun_anywhere.device == "cpu" else {1})


def test_every_rank_shares_the_exit_status(packrun):
    crash = {"model": {"plugin": "mischief", "does": "crash"}, "dataset": SWEEP["dataset"]}
    run = packrun.run([SWEEP, crash], status=1, launcher=mpirun(2))
    assert list(run.jobs.state) == ["done"] * 9 + ["failed"]
    refused = packrun.run([SWEEP | {"epoch": 1}], status=2, launcher=mpirun(2))
    assert refused.process.stderr.count("1 error") == 1


def test_a_launcher_that_ends_the_last_ranks_does_not_change_the_exit_status(packrun, slurm):
    library = packrun.build_dir / "tests/support/sigterm_at_exit/libsigterm_at_exit.so"
    srun = [*slurm, "srun", "--mpi=pmix", "-K1", "-N2", "env", f"LD_PRELOAD={library}"]
    refused = packrun.run([SWEEP | {"epoch": 1}], status=2, launcher=srun)
    assert refused.process.stderr.count("1 error") == 1


def test_srun_on_two_nodes(packrun, slurm):
    alone = packrun.run([SWEEP], output="alone")
    srun = [*slurm, "srun", "--mpi=pmix", "-K1", "-N2", "-n2", "-c1"]
    ranked = packrun.run([SWEEP], output="ranked", launcher=srun)
    check_identical(ranked, alone)
    assert set(ranked.jobs.host) == {"n1", "n2"}


def test_srun_with_one_task_needs_no_mpi(packrun, slurm):
    run = packrun.run([SWEEP], launcher=[*slurm, "srun", "--mpi=none", "-n1"])
    assert set(run.jobs.state) == {"done"}


def test_srun_without_mpi_is_refused(packrun, slurm):
    run = packrun.run([SWEEP], status=2, launcher=[*slurm, "srun", "--mpi=none", "-n2"])
    assert "srun --mpi=pmix" in run.process.stderr
    assert not run.directory.exists()
