"""The `run` command: skipping, failing, interrupting and reporting."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from harness import SOURCE_DIR
from live_run import await_ends, children_of

DATA = {"plugin": "synthetic", "train": 200, "test": 50}
SEEDS = {"model": "mlp", "dataset": DATA, "sweep": {"grid": {"seed": [0, 1, 2]}}}


def mischief(does, **settings):
    return {"name": does, "model": {"plugin": "mischief", "does": does}, "dataset": DATA} | settings


def test_the_demo_learns(packrun):
    process = packrun("run", SOURCE_DIR / "jobs" / "demo.yaml")
    assert process.stdout == ""
    assert "[6/6] done mlp optimizer.lr=" in process.stderr
    assert "\x1b" not in process.stderr
    assert process.stderr.endswith("packrun results runs/demo\n")
    rows = json.loads(packrun("results", "runs/demo", "--json").stdout)
    assert max(row["test_accuracy"] for row in rows) > 0.95


def test_finished_jobs_are_skipped_unless_rerun(packrun):
    first = packrun.run([SEEDS]).jobs
    again = packrun.run([SEEDS | {"sweep": {"grid": {"seed": [0, 1, 2, 3]}}}])
    assert "1 done, 3 finished earlier" in again.process.stderr
    assert list(again.jobs.seconds[:3]) == list(first.seconds)
    rerun = packrun.run([SEEDS], "--rerun").jobs.set_index("id").loc[first.id]
    assert not set(rerun.seconds) & set(first.seconds)
    assert list(rerun.test_loss) == list(first.test_loss)


def test_overrides_reach_every_job(packrun):
    jobs = packrun.run([SEEDS], "epochs=2", "batch_size=50", "model.hidden=[4, 4]").jobs
    assert list(jobs.steps_done) == [8] * 3
    assert set(jobs["model.hidden"]) == {"[4,4]"}


@pytest.mark.parametrize(
    ("does", "message"),
    [("throw", "the model gave up"), ("crash", "(Segmentation fault) after printing: about to")],
)
def test_a_faulty_job_fails_alone(packrun_anywhere, does, message):
    jobs = [SEEDS | {"name": "before", "epochs": 20}, mischief(does), SEEDS | {"name": "after"}]
    run = packrun_anywhere.run(jobs, status=1)
    rows = run.jobs.set_index("name")
    assert rows.state[does] == "failed"
    assert message in rows.error[does]
    assert message in run.process.stderr
    assert list(rows.drop(does).state) == ["done"] * 6
    assert list(rows.attempts) == [1] * 7


def test_a_failed_job_is_tried_again_only_on_request(packrun):
    packrun.run([mischief("throw")], status=1)
    assert packrun.run([mischief("throw")], status=1).job.attempts == 1
    assert packrun.run([mischief("throw")], "--retry-failed", status=1).job.attempts == 2


def test_bad_input_starts_nothing(packrun):
    for jobs, arguments, message in [
        ([SEEDS | {"epoch": 3}], [], "epochs"),
        ([SEEDS], ["--policy", "fixed:0"], "N from 1 to 256"),
        ([SEEDS], ["--device", "cuda"], "asks for `device: cuda`, but"),
    ]:
        assert message in packrun("run", packrun.manifest(jobs), *arguments, status=2).stderr
        assert not (packrun.folder / "runs").exists()


def test_validation_reports_the_manifest_and_the_plugins_at_once(packrun):
    text = """jobs:
      - {model: mlp, dataset: {plugin: synthetic, train: 9}, epoch: 1}
      - dataset: {plugin: synthetic, train: 9}
        model: convnet
    """
    report = json.loads(packrun("validate", packrun.manifest(text), "--json", status=2).stdout)
    assert not report["valid"]
    assert [found["line"] for found in report["diagnostics"]] == [2, 4]


def test_a_worker_that_cannot_start_is_named(packrun):
    packrun.env["PACKRUN_WORKER"] = "/bin/false"
    said = packrun("run", packrun.manifest([SEEDS]), status=2).stderr
    assert "packrun-worker cannot run" in said
    assert "exited with status 1" in said


def test_a_log_is_capped(packrun):
    run = packrun.run([mischief("print", steps=200)])
    (log,) = (run.directory / "logs").iterdir()
    assert 4 << 20 < log.stat().st_size < (4 << 20) + 100


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_was_reported_finished_survives_a_signal(packrun, ending):
    quick = {"name": "quick", "model": "mlp", "dataset": DATA}
    manifest = packrun.manifest([quick, quick | {"name": "slow", "epochs": 10**9}])
    command = [packrun.program, "run", manifest, "--output", "out"]
    with subprocess.Popen(
        command, cwd=packrun.folder, env=packrun.env, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("done quick" in line for line in process.stderr)
            workers = children_of(process.pid)
            process.send_signal(ending)
            assert process.wait(60) == (-ending if ending == signal.SIGKILL else 75)
        finally:
            process.kill()  # or a failure would wait for the slow job
    assert workers
    await_ends(workers)
    rows = json.loads(packrun("results", "out", "--json").stdout)
    assert rows[0]["state"] == "done"
    assert rows[1]["state"] != "done"
    assert "0 done, 1 finished earlier" in packrun.run([quick]).process.stderr


def test_a_terminal_gets_bars_that_are_erased(packrun):
    ours, theirs = pty.openpty()
    job = {"name": "evil\x1b[31m", "model": "mlp", "dataset": DATA, "epochs": 300}
    command = [packrun.program, "run", packrun.manifest([job])]
    environment = packrun.env | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=packrun.folder, env=environment, stderr=theirs):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    during, after = shown.decode().rsplit("\x1b[J", 1)
    assert "0/1 jobs, 1 running" in during
    assert "\x1b[31m" not in during
    assert "1 done" in after


def test_a_stop_signal_does_not_kill_a_worker_that_is_starting(packrun):
    wrapper = packrun.folder / "signalled-worker"
    worker = packrun.build_dir / "bin" / "packrun-worker"
    wrapper.write_text(
        f"#!{sys.executable}\nimport os, signal\nos.kill(os.getpid(), signal.SIGUSR1)\n"
        f"os.execv({str(worker)!r}, ['packrun-worker'])\n"
    )
    wrapper.chmod(0o755)
    packrun.env["PACKRUN_WORKER"] = str(wrapper)
    assert set(packrun.run([SEEDS]).jobs.state) == {"done"}
