"""Runs the built programs and reads what they write."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import pandas as pd
import yaml

SOURCE_DIR = Path(__file__).resolve().parents[2]
TIME_LIMIT_SECONDS = 600
CMAKE = os.environ.get("PACKRUN_TEST_CMAKE", "cmake")
# On a machine with no tools of its own, make is where scripts/setup put CMake.
PATH = os.pathsep.join([os.environ["PATH"], os.path.dirname(CMAKE)])


def report_of(script, *arguments):
    """What a script of this folder prints as JSON, in a process of its own."""
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name(script), *arguments],
        env={**os.environ, "PYTHONPATH": str(SOURCE_DIR / "python")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def cmake(folder, *arguments):
    process = subprocess.run(
        [CMAKE, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PATH": PATH},
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT_SECONDS,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr


def mpirun(ranks):
    """The `launcher` for that many ranks."""
    return [os.environ.get("PACKRUN_TEST_MPIRUN", "mpirun"), "--oversubscribe", "-n", ranks]


def pretend_gpus(packrun, count):
    """From now on, its worker runs nothing and claims that many GPUs."""
    worker = packrun.build_dir / "tests" / "support" / "fake_worker" / "fake-worker"
    packrun.env |= {"PACKRUN_WORKER": str(worker), "FAKE_GPUS": str(count)}


def pretend_jobs(name, count, **parameters):
    """An entry for that worker."""
    return {
        "name": name,
        "model": {"plugin": "mlp", **parameters},
        "dataset": {"plugin": "synthetic"},
        "sweep": {"grid": {"seed": {"range": [0, count]}}},
    }


@dataclass
class Run:
    """A run directory, and the command that wrote it."""

    directory: Path
    process: subprocess.CompletedProcess

    def table(self, name):
        with h5py.File(self.directory / "results.h5") as file:
            return pd.DataFrame(
                {
                    key: column.asstr()[:] if h5py.check_string_dtype(column.dtype) else column[:]
                    for key, column in file[name].items()
                }
            )

    @property
    def jobs(self):
        return self.table("jobs")

    @property
    def job(self):
        """The row of a run's only job."""
        jobs = self.jobs
        assert len(jobs) == 1
        return jobs.iloc[0]

    def weights(self, job_id=None):
        from safetensors.torch import load_file

        return load_file(self.directory / "weights" / f"{job_id or self.job.id}.safetensors")

    def predictions(self, job_id=None):
        with h5py.File(self.directory / "results.h5") as file:
            saved = file["predictions"][job_id or self.job.id]
            if isinstance(saved, h5py.Group):
                return {name: output[:] for name, output in saved.items()}
            return saved[:]


class Packrun:
    """`device` is `cpu`, `cuda`, or `emulated` for the GPU of tests/support/emulated_gpu."""

    def __init__(self, build_dir, folder, device):
        self.build_dir = build_dir
        self.program = build_dir / os.environ.get("PACKRUN_TEST_PROGRAM", "bin/packrun")
        self.folder = folder
        self.device = device
        self.env = {
            # No test may reach the Slurm, or see the terminal, that the tests themselves run in.
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith("SLURM_") and name not in {"COLUMNS", "LINES"}
            },
            "SLURM_CONF": os.devnull,
            "PACKRUN_PLUGIN_PATH": str(build_dir / "tests" / "support" / "plugins"),
            "PACKRUN_CACHE": str(folder / ".cache"),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        if device == "cpu":
            self.env["CUDA_VISIBLE_DEVICES"] = ""
        if device == "emulated":
            worker = build_dir / "tests" / "support" / "emulated_gpu" / "emulated-worker"
            self.env |= {"PACKRUN_WORKER": str(worker), "CUDA_VISIBLE_DEVICES": "0"}

    def size(self, usual, emulated):
        """One of two sizes of a job, since the emulated GPU is slower than the CPU."""
        return emulated if self.device == "emulated" else usual

    def __call__(self, *arguments, status=0, launcher=()):
        """Runs any command, and checks its exit status."""
        process = subprocess.run(
            [*map(str, launcher), self.program, *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
        assert process.returncode == status, process.stderr
        return process

    def manifest(self, content):
        """The path of a manifest given as a path, as text, as a dict, or as a list of jobs."""
        if isinstance(content, Path):
            return content
        if isinstance(content, list):
            content = {"jobs": content}
        path = self.folder / "manifest.yaml"
        text = content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        path.write_text(text, encoding="utf-8")
        return path

    def run(self, content, *arguments, output="out", status=0, launcher=()):
        command = ["run", self.manifest(content), "--output", output]
        if self.device != "cpu":
            command += ["--device", "cuda"]
        return Run(
            self.folder / output, self(*command, *arguments, status=status, launcher=launcher)
        )

    def refusal(self, content, *arguments):
        """What `validate` says of a manifest that it must refuse."""
        return self("validate", self.manifest(content), *arguments, status=2).stderr


def scaffold_build_and_run(prefix, folder, kind, name):
    """The jobs of a new plugin's example."""
    packrun = Packrun(prefix, folder, "cpu")
    del packrun.env["PACKRUN_PLUGIN_PATH"]
    packrun("new-plugin", kind, name)
    written = {file.name for file in (folder / name).iterdir()}
    assert written == {"CMakeLists.txt", f"{name}.cpp", "job.yaml"}
    cmake(folder, "-S", name, "-B", f"{name}/build", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake(folder, "--build", f"{name}/build")
    return packrun.run(folder / name / "job.yaml").jobs
