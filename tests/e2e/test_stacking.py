"""Small compiled jobs that share their launches."""

import re
import signal

import pytest
import torch
from live_run import LiveRun
from python_reference import with_user_code

GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
STACKED = r"(\w+)\| its steps are stacked"


def sweep_for(device):
    """Each job lasts until the others have started. They differ in all that a stack allows."""
    stretch = 600 if device == "emulated" else 10_000
    job = {
        "model": {"python": "compiled:Skipping"},
        "dataset": {"plugin": "synthetic", "train": 30_010, "val": 50, "shape": [6], "classes": 3},
        "batch_size": 16,
        "steps": 4 * stretch,
        "validate_every": f"{stretch} steps",
        "compile": "always",
        "save": {"weights": "last"},
    }
    rates = {"sweep": {"grid": {"optimizer.lr": [0.001, 0.003], "seed": [0, 1, 2, 3, 4]}}}
    idle = {"seed": 6, "early_stop": {"method": "patience", "patience": 1, "min_delta": 10}}
    exploding = {"optimizer": {"lr": 1e30}, "seed": 5}
    # These two come last, and so fill a stack.
    return [job | rates, job | idle | {"name": "idle"}, job | exploding | {"name": "exploding"}]


def stacked_jobs(run):
    logs = "".join(file.read_text() for file in run.directory.glob("logs/*.log"))
    return set(re.findall(STACKED, logs))


def assert_same_bits(run, other):
    rows, others = (each.jobs.set_index("id").sort_index() for each in (run, other))
    columns = ["state", "steps_done", "train_loss", "val_loss", "val_accuracy"]
    assert rows[columns].equals(others[columns])
    for job_id in rows.index[rows.state != "diverged"]:
        torch.testing.assert_close(run.weights(job_id), other.weights(job_id), rtol=0, atol=0)


@pytest.mark.parametrize("device", GPUS)
def test_a_stack_changes_no_bit_of_a_job_even_when_it_is_killed(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    jobs = sweep_for(device)
    apart = packrun.run(jobs, "fuse=never", "--policy=fixed:12", output="apart")
    assert not stacked_jobs(apart)
    states = apart.jobs.set_index("name").state
    assert (states["idle"], states["exploding"]) == ("stopped", "diverged")

    with LiveRun(packrun, jobs, "checkpoint_every=100ms", "--policy=fixed:12") as killed:
        killed.wait_until(lambda: stacked_jobs(killed) & {file.stem for file in killed.checkpoints})
        killed.process.send_signal(signal.SIGKILL)
    resumed = packrun.run(jobs, "--policy=fixed:12")
    assert len(stacked_jobs(resumed)) >= 8
    assert_same_bits(resumed, apart)


def test_a_small_model_is_compiled_for_its_launches_if_it_takes_many_steps(build_dir, tmp_path):
    stopping = sweep_for("emulated")[1] | {"compile": "auto", "validate_every": "10 steps"}
    jobs = [stopping | {"steps": steps} for steps in (4_000_000, 40_000)]
    packrun = with_user_code(build_dir, tmp_path, "emulated")
    runs = (packrun.run([job], output=str(job["steps"])) for job in jobs)
    assert [run.job.compiled for run in runs] == [True, False]
