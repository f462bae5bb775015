"""A run that is told to stop saves its jobs first."""

import signal

import pytest
from harness import pretend_gpus, pretend_jobs
from live_run import LiveRun

ENDLESS = pretend_jobs("endless", 3, ms=10**9)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_ends_the_run_with_no_attempt_counted(packrun, ending):
    pretend_gpus(packrun, 1)
    with LiveRun(packrun, [ENDLESS, pretend_jobs("quick", 1)]) as run:
        run.await_words("done quick")
        run.process.send_signal(ending)
        run.await_status(75)
    assert list(run.jobs.state) == ["pending"] * 3 + ["done"]
    assert list(run.jobs.attempts) == [0, 0, 0, 1]
