"""Small compiled jobs that share their launches."""

import re
import signal

import pytest
import torch
from live_run import LiveRun
from python_reference import with_user_code

GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
JOB = {
    "model": {"python": "compiled:Skipping"},
    "dataset": {"plugin": "synthetic", "train": 400_000, "val": 50, "shape": [6], "classes": 3},
    "batch_size": 40,  # enough for batch norm to take whole columns
    "compile": "always",
    "save": {"weights": "last"},
}
IMPATIENT = {"early_stop": {"method": "patience", "patience": 1, "min_delta": 10}}


def stacked_jobs(run):
    logs = "".join(file.read_text() for file in run.directory.glob("logs/*.log"))
    return set(re.findall(r"(\w+)\| its steps are stacked", logs))


@pytest.mark.parametrize("device", GPUS)
def test_a_stack_changes_no_bit_of_a_job_even_when_it_is_killed(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    stretch = packrun.size(5000, emulated=1000)
    job = JOB | {"steps": 3 * stretch, "validate_every": f"{stretch} steps"}
    late = job | {"after": "brief"}  # by which time the others have all begun
    jobs = [
        job | {"name": "long", "steps": 9 * stretch, "checkpoint_every": 1},
        job | {"name": "brief", "steps": stretch},
        late | {"name": "exploding", "optimizer": {"lr": 1e30}},
        late | {"name": "impatient", "optimizer": {"lr": 0.003}} | IMPATIENT,
    ]
    alone = packrun.run(jobs, "--policy=exclusive", output="alone")
    rows = alone.jobs.set_index("name")
    assert rows.state[["exploding", "impatient"]].tolist() == ["diverged", "stopped"]

    # These fill a stack but for two places, so the long job has each of the others beside it.
    endless = JOB | {"name": "endless", "steps": 10**9, "sweep": {"grid": {"seed": [*range(1, 7)]}}}
    with LiveRun(packrun, [endless, *jobs], "--policy=fixed:8") as run:
        long = rows.id["long"]
        run.wait_until(lambda: run.checkpoints and long in stacked_jobs(run))
        run.process.send_signal(signal.SIGKILL)
    with LiveRun(packrun, [endless, *jobs], "--policy=fixed:8") as run:
        run.wait_until(lambda: (run.directory / "journal").read_text().count('"type":"end"') == 4)
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    assert set(rows.id.drop("brief")) <= stacked_jobs(run)
    columns = ["state", "steps_done", "train_loss", "val_loss", "val_accuracy"]
    assert run.jobs.set_index("name").loc[rows.index, columns].equals(rows[columns])
    for job_id in rows.id.drop("exploding"):
        torch.testing.assert_close(run.weights(job_id), alone.weights(job_id), rtol=0, atol=0)


@pytest.mark.parametrize(("copies", "fuse"), [(7, "auto"), (8, "never")])
def test_few_jobs_are_not_stacked_nor_those_that_may_not_fuse(build_dir, tmp_path, copies, fuse):
    job = JOB | {"steps": 2500, "fuse": fuse, "sweep": {"grid": {"seed": [*range(copies)]}}}
    run = with_user_code(build_dir, tmp_path, "emulated").run([job], "--policy=fixed:8")
    assert run.jobs.compiled.all() and not stacked_jobs(run)


def test_a_small_model_is_compiled_for_its_launches_if_it_takes_many_steps(build_dir, tmp_path):
    packrun = with_user_code(build_dir, tmp_path, "emulated")
    job = JOB | IMPATIENT | {"compile": "auto", "validate_every": "10 steps"}
    runs = (
        packrun.run([job | {"steps": steps}], output=str(steps)) for steps in (4 * 10**6, 10**4)
    )
    assert [run.job.compiled for run in runs] == [True, False]
