"""Whom a fault is charged to, over a worker that only pretends to have GPUs."""

import os
import signal

import pytest
from harness import mpirun, pretend_gpus
from harness import pretend_jobs as jobs
from live_run import LiveRun, children_of

OFTEN = {"checkpoint_every": "20ms"}


@pytest.fixture
def pretend(packrun):
    def run(content, *arguments, gpus=1, **options):
        pretend_gpus(packrun, gpus)
        return packrun.run(content, *arguments, **options)

    return run


def rows_of(run, action):
    return run.table("decisions").query("action == @action")


@pytest.mark.parametrize("launcher", [(), mpirun(2)], ids=["alone", "mpirun"])
def test_of_32_packed_jobs_only_the_four_culprits_fail(pretend, launcher):
    messages = {
        "crash": "Segmentation fault",
        "assert": "after printing: device-side assert",
        "hang": "a step did not return within 0.5 s",
        "huge": "even with the device to itself: out of memory",
    }
    culprits = [jobs(fault, 1, ms=150, fault=fault) for fault in messages]
    culprits[2]["hang_timeout"] = "0.5s"
    run = pretend([jobs("calm", 28, ms=400) | OFTEN, *culprits], status=1, launcher=launcher)
    rows = run.jobs.set_index("name")
    assert list(rows.state) == ["done"] * 28 + ["failed"] * 4
    assert set(rows.attempts) == {1}
    assert rows.test_first_fraction["calm"].max() > 0
    assert rows.max_co_runners["calm"].min() > 1, "bystanders ran one by one"
    for fault, message in messages.items():
        assert message in rows.error[fault]


def test_suspects_of_one_kind_are_halved(packrun, pretend):
    packrun.env["FAKE_BAD_SEED"] = "11"
    run = pretend([jobs("a", 32, ms=60)], status=1)
    assert list(run.jobs.query("state == 'failed'").seed) == [11]
    # It is among 32, 16, 8, 4 and 2, unless some have ended before it.
    assert rows_of(run, "requeue").job.value_counts().max() <= 5
    assert (run.jobs.max_co_runners == 0).sum() <= 6


def test_a_kernel_that_never_ends_is_not_the_neighbours_timeout(pretend):
    stalled = jobs("stalled", 1, ms=50, fault="stall") | {"timeout": "0.3s"}
    rows = pretend([jobs("calm", 3, ms=600) | OFTEN, stalled], status=1).jobs
    assert list(rows.state) == ["done"] * 3 + ["failed"]
    assert "kernels did not end" in rows.error[3]


@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize("fault", ["throw", "crash"])
def test_retries(pretend, gpus, fault):
    entries = [jobs("bad", 1, fault=fault) | {"retries": 2}]
    assert pretend(entries, gpus=gpus, status=1).job.attempts == 3
    assert pretend(entries, "--retry-failed", gpus=gpus, status=1).job.attempts == 6


def test_failed_attempts_are_remembered_across_launches(packrun, pretend):
    """Its first attempt fails after a checkpoint, and the second is interrupted."""
    entries = [jobs("bad", 1, ms=100, fault="throw_then_halt") | OFTEN | {"retries": 2}]
    pretend_gpus(packrun, 1)
    with LiveRun(packrun, entries) as run:
        run.await_words("attempt 1 of 3 failed")
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    assert run.job.state == "pending"
    assert run.job.attempts in (1, 2)  # the signal may come before the second has started
    packrun.env["FAKE_CURED"] = "1"
    assert pretend(entries, status=1).job.attempts == 3


def test_max_failures_stops_the_run_and_keeps_the_rest(pretend):
    entries = [jobs("long", 1, ms=10**9), jobs("bad", 50, ms=20, fault="throw")]
    run = pretend({"max_failures": 3, "jobs": entries}, "--policy", "fixed:2", status=1)
    assert run.jobs.state.value_counts().to_dict() == {"pending": 48, "failed": 3}
    assert "max_failures" in run.process.stderr


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_worker_that_is_killed_from_outside_is_no_attempt(packrun, gpus):
    pretend_gpus(packrun, gpus)
    with LiveRun(packrun, [jobs("a", 1, ms=400, fault="halts") | OFTEN]) as run:
        run.wait_until(lambda: run.checkpoints)
        (worker,) = children_of(run.process.pid)
        os.kill(worker, signal.SIGKILL)
        run.await_words("it will run again")
        run.process.send_signal(signal.SIGINT)
        run.await_status(75)
    assert run.job.state == "pending"
    packrun.env["FAKE_CURED"] = "1"
    assert packrun.run(run.directory / "manifest.yaml").job.attempts == 1


def test_a_job_that_is_always_killed_fails_with_its_size(pretend):
    job = pretend([jobs("a", 1, fault="kill")], gpus=0, status=1).job
    assert job.attempts == 1
    assert "signal 9" in job.error
    assert "GiB of the host's" in job.error


def test_a_shortage_of_memory_teaches_the_scheduler(pretend):
    """More than 12 of these do not fit, which their profile does not show."""
    run = pretend([jobs("a", 150, ms=40, fault="bulky")])
    assert set(run.jobs.attempts) == {1}
    assert 4 < run.jobs.max_co_runners.iloc[-10:].max() < 12
    assert len(rows_of(run, "requeue")) < 60


def test_a_gpu_that_keeps_failing_is_given_up(packrun, pretend):
    packrun.env["FAKE_BAD_GPU"] = "1"
    run = pretend([jobs("a", 40, ms=20, percent=100)], gpus=2)
    assert set(run.jobs.attempts) == {1}
    assert set(run.jobs.device_used) == {"cuda:0"}
    decisions = run.table("decisions")
    (when,) = rows_of(run, "retire").index
    assert decisions.device[when].endswith("/cuda:1")
    later = decisions[when:].query("action in ('start', 'pack')")
    assert len(later) > 0
    assert not later.device.str.endswith("cuda:1").any()
    assert "cuda:1 is taken out of use" in run.process.stderr


def test_bad_jobs_do_not_cost_a_gpu(pretend):
    run = pretend([jobs("bad", 12, ms=5, fault="assert"), jobs("calm", 8, ms=1)], gpus=2, status=1)
    assert list(run.jobs.state) == ["failed"] * 12 + ["done"] * 8
    assert set(run.jobs.attempts) == {1}
    assert rows_of(run, "retire").empty


def test_a_gpu_that_cannot_be_opened_stops_the_run_only_if_it_is_the_last(packrun, pretend):
    packrun.env["FAKE_DEAD_GPU"] = "0"
    stopped = pretend([jobs("a", 4)], status=75)
    assert "it has fallen off the bus" in stopped.process.stderr
    assert set(stopped.jobs.attempts) == {0}
    run = pretend([jobs("a", 4)], gpus=2)
    assert set(run.jobs.device_used) == {"cuda:1"}
    assert "cuda:0 is taken out of use" in run.process.stderr
