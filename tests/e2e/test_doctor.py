"""`packrun doctor`. test_slurm.py has it on a cluster."""

import json
import shutil

import pytest


def checks(packrun, *arguments, status=0):
    report = json.loads(packrun("doctor", "--json", *arguments, status=status).stdout)
    assert report["ok"] == (status == 0)
    return {check["name"]: check for check in report["checks"]}


def hide_slurm(packrun, mpirun_text=None):
    """Leaves on PATH only what Open MPI needs."""
    folder = packrun.folder / "bin"
    folder.mkdir()
    for program in filter(shutil.which, ("env", "ssh")):
        (folder / program).symlink_to(shutil.which(program))
    if mpirun_text:
        (folder / "mpirun").write_text(mpirun_text)
        (folder / "mpirun").chmod(0o755)
    packrun.env["PATH"] = str(folder)


def test_a_working_installation_passes(packrun_anywhere):
    hide_slurm(packrun_anywhere)
    found = {name: check["status"] for name, check in checks(packrun_anywhere).items()}
    gpu = "ok" if packrun_anywhere.device == "cuda" else "skipped"
    assert found.pop("storage") != "failed"
    assert found.pop("python") == "ok"
    assert found == {"libtorch": "ok", "cuda": gpu, "cupti": gpu, "mpi": "ok", "slurm": "skipped"}
    assert not (packrun_anywhere.folder / "runs").exists()


@pytest.mark.gpu
def test_tracing_that_is_switched_off_is_noticed(packrun_gpu):
    packrun_gpu.env["PACKRUN_NO_TRACE"] = "1"
    assert checks(packrun_gpu, "--only", "cupti")["cupti"]["advice"] == "unset PACKRUN_NO_TRACE"


def test_a_worker_that_cannot_start_fails_in_its_own_words(packrun):
    worker = packrun.folder / "worker"
    worker.write_text("#!/bin/sh\necho 'libtorch.so: cannot open shared object' >&2\nexit 127\n")
    worker.chmod(0o755)
    packrun.env["PACKRUN_WORKER"] = str(worker)
    said = packrun("doctor", "--only", "libtorch", status=2).stdout
    assert said.startswith("failed")
    assert "libtorch.so" in said
    assert "load the modules" in said


def test_the_interpreter_is_named_and_may_be_missing(packrun):
    packrun.env["PACKRUN_PYTHON"] = "/nowhere/python"
    check = checks(packrun, "--only", "python")["python"]
    assert check["status"] == "warning"
    assert "/nowhere/python" in check["message"]


def test_an_allocated_gpu_that_is_missing_fails(packrun):
    packrun.env["SLURM_GPUS_ON_NODE"] = "1"
    assert "Slurm gave" in checks(packrun, "--only", "cuda", status=2)["cuda"]["message"]


def test_the_mpirun_of_another_mpi_is_noticed(packrun):
    hide_slurm(packrun, "#!/bin/sh\necho 'unrecognized argument oversubscribe' >&2\nexit 1\n")
    check = checks(packrun, "--only", "mpi")["mpi"]
    assert check["status"] == "warning"
    assert "which packrun was built with" in check["advice"]


def test_a_folder_that_cannot_be_written_fails(packrun):
    (packrun.folder / "file").touch()
    check = checks(packrun, "--only", "storage", "--output", "file/run", status=2)["storage"]
    assert "cannot be written" in check["message"]
