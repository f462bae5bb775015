"""Launches that need no Slurm, and the commands that are meant for it."""

import os
import sys

import pytest
from harness import mpirun, pretend_gpus, pretend_jobs

QUICK = [pretend_jobs("quick", 4)]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_mpirun_binds_a_run_to_one_core_only_when_asked(packrun):
    pretend_gpus(packrun, 0)

    def cores(name, launcher):
        said = packrun.run(QUICK, output=name, launcher=launcher).process.stderr
        return said.split(" on ")[1].split(" CPU core")[0]

    one_rank = [word for word in mpirun(1) if word != "--oversubscribe"]
    assert cores("unasked", one_rank) == cores("alone", [])
    assert cores("asked", [*one_rank, "--bind-to", "hwthread"]) == "1"


def test_a_named_gpu_that_cannot_be_used_is_an_error(packrun):
    packrun.env["CUDA_VISIBLE_DEVICES"] = "GPU-00000000-0000-0000-0000-000000000000"
    jobs = [{"model": "mlp", "dataset": {"plugin": "synthetic", "train": 64}, "steps": 1}]
    refused = packrun.run(jobs, status=2)
    assert "names 1 GPU" in refused.process.stderr
    assert not refused.directory.exists()
    assert packrun.run(jobs, "--device", "cpu").job.state == "done"


def test_ranks_that_cannot_join_are_refused(packrun):
    # What each process sees under the mpirun of another MPI.
    packrun.env |= {"PMI_SIZE": "2", "PMI_RANK": "1"}
    pretend_gpus(packrun, 0)
    refused = packrun.run(QUICK, status=2)
    assert "MPI cannot join them" in refused.process.stderr
    assert not refused.directory.exists()


def test_submit_prints_a_script_where_there_is_no_slurm(packrun):
    pretend_gpus(packrun, 1)
    packrun.env["PATH"] = os.path.dirname(sys.executable) + "/nothing"
    manifest = packrun.manifest({"slurm": {"gpus": 2, "time": "1:00:00"}, "jobs": QUICK})
    script = packrun("submit", manifest, "epochs=2", "--rerun", "--print").stdout
    assert "#SBATCH --gpus=2\n" in script
    assert " epochs=2 " in script
    assert script.endswith(" --rerun\n")
    assert "no sbatch on PATH" in packrun("submit", manifest, status=2).stderr
    assert "epoch" in packrun("submit", manifest, "epoch=2", "--print", status=2).stderr


def test_requeueing_is_refused_outside_slurm(packrun):
    manifest = packrun.manifest(QUICK)
    assert "sbatch" in packrun("batch", manifest, status=2).stderr
    assert "sbatch" in packrun("run", manifest, "--requeue", status=2).stderr
