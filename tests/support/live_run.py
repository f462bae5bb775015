"""A run that a test acts on while it goes."""

import contextlib
import math
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from harness import TIME_LIMIT_SECONDS, Run


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    try:
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def signal_each(pids, number):
    """The first may end the others before their turn."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def await_ends(pids):
    limit = time.monotonic() + 60
    while any(map(is_running, pids)):
        assert time.monotonic() < limit, "a worker outlived its rank"
        time.sleep(0.01)


def lengthened(packrun, jobs, output, key="epochs"):
    """The jobs, long enough on this machine to be stopped halfway, and their undisturbed run."""
    run = packrun.run(jobs, output=output)
    first = run.jobs.seconds  # which include loading
    while (run.jobs.seconds - first).min() < 0.4:
        factor = min(max(0.6 / run.jobs.seconds.min() + 1, 2), 20)
        shutil.rmtree(run.directory)
        jobs = [job | {key: math.ceil(factor * job[key])} for job in jobs]
        run = packrun.run(jobs, output=output)
    return jobs, run


class LiveRun(Run):
    """Takes what Packrun.run takes. Leaving the `with` block kills it."""

    def __init__(self, packrun, content, *arguments, output="out", launcher=(), log="live.log"):
        command = [*launcher, packrun.program, "run", packrun.manifest(content), "--output", output]
        if packrun.device != "cpu":
            command += ["--device", "cuda"]
        self.log = packrun.folder / log
        with self.log.open("w") as file:
            process = subprocess.Popen(
                [*map(str, command), *arguments], cwd=packrun.folder, env=packrun.env, stderr=file
            )
        super().__init__(packrun.folder / output, process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def said(self):
        return self.log.read_text()

    @property
    def reported(self):
        """The names of the jobs that it has said are done."""
        return set(re.findall(r"^\[\d+/\d+\] done (\S+)", self.said, re.MULTILINE))

    @property
    def checkpoints(self):
        return sorted(self.directory.glob("checkpoints/[!.]*.safetensors"))

    def wait_until(self, condition):
        limit = time.monotonic() + TIME_LIMIT_SECONDS
        while True:
            has_ended = self.process.poll() is not None
            if condition():
                return
            assert not has_ended, self.said
            assert time.monotonic() < limit, self.said
            time.sleep(0.005)

    def await_words(self, words):
        self.wait_until(lambda: words in self.said)

    def await_status(self, status):
        assert self.process.wait(TIME_LIMIT_SECONDS) == status, self.said
