"""A run that is told to stop saves its jobs first, over a worker that only pretends."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import mpirun, pretend_gpus
from harness import pretend_jobs as jobs
from live_run import LiveRun, await_ends, children_of

ENDLESS = jobs("endless", 3, ms=10**9) | {"checkpoint_every": "20ms"}


@pytest.fixture(autouse=True)
def two_gpus(packrun):
    pretend_gpus(packrun, 2)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_ends_the_run_with_each_paused_attempt_counted_once(packrun, ending):
    with LiveRun(packrun, [ENDLESS, jobs("quick", 1)]) as run:
        run.await_words("done quick")
        run.wait_until(lambda: len(run.checkpoints) == 3)
        for pid in [*children_of(run.process.pid), run.process.pid]:
            os.kill(pid, ending)
        run.await_status(75)
    assert list(run.jobs.state) == ["pending"] * 3 + ["done"]
    assert list(run.jobs.attempts) == [1, 1, 1, 1]
    assert len(run.checkpoints) == 3


def test_a_signal_to_one_rank_saves_the_jobs_of_all(packrun):
    pretend_gpus(packrun, 5)  # one for each job, so that none is moved
    # Only the drain can write these jobs' checkpoints. The last job shows that they have begun.
    entries = [jobs("long", 4, ms=10**9), jobs("brief", 1, ms=700)]
    with LiveRun(packrun, entries, launcher=mpirun(2)) as run:
        run.await_words("done brief")
        assert not run.checkpoints
        ranks = children_of(run.process.pid)
        (second,) = (r for r in ranks if b"WORLD_RANK=1" in Path(f"/proc/{r}/environ").read_bytes())
        os.kill(second, signal.SIGUSR1)
        run.await_status(75)
    assert len(run.checkpoints) == 4


def test_only_a_second_interrupt_cuts_a_drain_short(packrun):
    with LiveRun(packrun, [ENDLESS | jobs("deaf", 1, ms=10**9, fault="deaf")]) as run:
        run.wait_until(lambda: run.checkpoints)
        workers = children_of(run.process.pid)
        for repeated in (signal.SIGUSR1, signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            run.process.send_signal(repeated)
            time.sleep(0.15)
        assert run.process.poll() is None
        while run.process.poll() is None:
            run.process.send_signal(signal.SIGINT)
            time.sleep(0.15)
        run.await_status(75)
    assert "Interrupted" not in run.said, "it waited for the end of the drain"
    await_ends(workers)


def test_rerun_drops_checkpoints_and_a_plain_run_uses_them(packrun):
    entry = jobs("a", 1, ms=400, fault="halts") | {"checkpoint_every": "20ms"}
    for arguments, resumes in (([], True), (["--rerun"], False)):
        output = f"out{resumes}"
        with LiveRun(packrun, [entry], output=output) as run:
            run.wait_until(lambda: run.checkpoints)
        packrun.env["FAKE_CURED"] = "1"
        again = packrun.run([entry], *arguments, output=output)
        del packrun.env["FAKE_CURED"]
        assert (again.job.test_first_fraction > 0) == resumes
        assert again.job.attempts == 1
        assert not (again.directory / "checkpoints").exists()
