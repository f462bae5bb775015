"""A private two-node Slurm, from tests/support/slurm-cluster."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time

import pytest
from harness import SOURCE_DIR, TIME_LIMIT_SECONDS, Run, pretend_gpus

FINAL_STATES = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED"}


@contextlib.contextmanager
def private_slurm():
    """Gives the words that run a command inside it."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "munged", "ip", "unshare"))):
        pytest.skip("a private Slurm needs root, slurm-wlm, munge and iproute2")
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "true"], check=False).returncode:
        pytest.skip("a private Slurm needs namespaces")
    # Short, for the sockets in it, and open to all, as munged demands.
    with tempfile.TemporaryDirectory(prefix="slurm") as parent:
        os.chmod(parent, 0o755)
        cluster = ["env", f"DIR={parent}/c", "CPUS=16", SOURCE_DIR / "tests/support/slurm-cluster"]
        subprocess.run([*cluster, "start"], check=True)
        try:
            yield [*cluster, "exec"]
        finally:
            subprocess.run([*cluster, "stop"], check=True)


class User:
    """Types commands on that cluster's login node, in the folder of a Packrun."""

    def __init__(self, packrun, slurm):
        self.packrun = packrun
        self.slurm = slurm

    def __call__(self, *command):
        process = subprocess.run(
            list(map(str, [*self.slurm, *command])),
            cwd=self.packrun.folder,
            env=self.packrun.env,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.removesuffix("\n")

    def submit(self, content, *arguments, status=0):
        manifest = self.packrun.manifest(content)
        return self.packrun("submit", manifest, *arguments, status=status, launcher=self.slurm)

    def start(self, content, **options):
        """Submits a list of jobs with these options of sbatch, into the directory `out`."""
        number = self.submit({"slurm": options, "jobs": content}, "--output", "out").stdout.strip()
        return BatchJob(self, number, self.packrun.folder / "out" / "slurm")

    def sbatch(self, *arguments):
        return BatchJob(self, self("sbatch", "--parsable", *arguments), self.packrun.folder)


class BatchJob:
    def __init__(self, user, number, log_folder):
        self.user = user
        self.number = number
        self.log = log_folder / f"slurm-{number}.out"

    def field(self, name):
        """Of its first part, if it has several."""
        shown = self.user("squeue", "-h", "--states=all", "-j", self.number, f"--Format={name}:")
        return shown.split("\n")[0]

    @property
    def said(self):
        return self.log.read_text() if self.log.exists() else ""

    def wait_until(self, condition):
        limit = time.monotonic() + TIME_LIMIT_SECONDS
        while True:
            has_ended = self.field("State") in FINAL_STATES
            if condition():
                return
            assert not has_ended, self.said
            assert time.monotonic() < limit, self.said
            time.sleep(0.3)

    def await_words(self, words):
        self.wait_until(lambda: words in self.said)

    def await_end(self, state):
        self.wait_until(lambda: self.field("State") in FINAL_STATES)
        assert self.field("State") == state, self.said


def pretending_user(packrun, slurm):
    """Its worker runs nothing, and claims the GPUs that Slurm gives."""
    pretend_gpus(packrun, "visible")
    packrun.env["FAKE_FINISH"] = str(packrun.folder / "finish")
    packrun.env["PATH"] = f"{packrun.program.parent}:{os.environ['PATH']}"
    return User(packrun, slurm)


def let_finish(user):
    (user.packrun.folder / "finish").touch()


def results(user):
    return Run(user.packrun.folder / "out", None)
