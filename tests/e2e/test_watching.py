"""`status`, `logs`, and what a run says while it goes and when it ends."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess

from harness import TIME_LIMIT_SECONDS, pretend_gpus, pretend_jobs
from live_run import LiveRun

DATA = {"plugin": "synthetic", "train": 8, "val": 50, "shape": [2], "classes": 2}
ENDLESS = pretend_jobs("endless", 3, ms=10**9)


def mischief(does, jobs):
    return {
        "name": does,
        "model": {"plugin": "mischief", "does": does},
        "dataset": DATA,
        "sweep": {"grid": {"seed": {"range": [0, jobs]}}},
    }


def status_of(packrun):
    return json.loads(packrun("status", "out", "--json").stdout)


def lanes_of(packrun):
    return [lane for device in status_of(packrun)["devices"] for lane in device["lanes"]]


def test_a_run_ends_with_its_best_jobs_and_each_error_once(packrun):
    run = packrun.run([mischief("throw", 500), mischief("nothing", 5)], status=1)
    during, closing = run.process.stderr.split("manifest: 5 done, 500 failed")
    assert during.count("the model gave up") == closing.count("the model gave up") == 1
    assert during.count("] failed") == 1
    assert "500 jobs, such as throw seed=" in closing
    best = run.jobs.sort_values("val_accuracy", ascending=False, kind="stable").head(3)
    assert re.findall(r"([0-9a-f]{16})  nothing seed=", closing) == list(best.id)
    assert "Packing saved" not in closing

    status = status_of(packrun)
    assert (status["state"], status["metric"]) == ("finished", "val_accuracy")
    assert [job["value"] for job in status["best"]] == list(best.val_accuracy)
    assert [failure["jobs"] for failure in status["failures"]] == [500]
    assert "505 jobs: 5 done, 500 failed" in packrun("status", "out").stdout
    (suggested,) = re.findall(r"packrun (logs .*)", closing)
    assert "the model gave up" in packrun(*suggested.split()).stderr


def test_the_time_that_packing_saved_is_called_an_estimate(packrun):
    pretend_gpus(packrun, 1)
    jobs = [pretend_jobs("small", 8, ms=1000)]
    assert re.search(r"Packing saved about .* \(an estimate\)", packrun.run(jobs).process.stderr)
    alone = packrun.run([pretend_jobs("small", 2)], "--policy", "exclusive", output="alone")
    assert "Packing saved" not in alone.process.stderr


def test_status_shows_each_gpus_lanes_and_then_that_the_run_is_dead(packrun):
    pretend_gpus(packrun, 2)
    with LiveRun(packrun, [ENDLESS, pretend_jobs("quick\x1b[31m", 1)]) as run:
        run.await_words("done quick")
        run.wait_until(lambda: len(lanes_of(packrun)) == 3)
        run.wait_until(lambda: status_of(packrun)["seconds_left"] is not None)
        status = status_of(packrun)
        text = packrun("status", "out").stdout
    assert status["alive"]
    assert (status["counts"]["running"], status["counts"]["done"]) == (3, 1)
    assert [device["name"].split("/")[1] for device in status["devices"]] == ["cuda:0", "cuda:1"]
    assert f"(process {run.process.pid} on " in text
    assert text.count("endless seed=") == 3
    assert "\x1b" not in text

    status = status_of(packrun)
    assert (status["state"], status["devices"], status["counts"]["pending"]) == ("dead", [], 3)
    assert "The same command goes on with it: " in packrun("status", "out").stdout


def test_a_lane_shows_its_latest_validation(packrun):
    with LiveRun(packrun, [mischief("nothing", 1) | {"epochs": 10**9, "batch_size": 1}]) as run:
        run.await_words("running 1 job")
        run.wait_until(lambda: any(lane["metric"] for lane in lanes_of(packrun)))
        assert "val_accuracy=" in packrun("status", "out").stdout


def test_a_run_on_another_host_is_judged_by_its_heartbeat(packrun):
    pretend_gpus(packrun, 1)
    lock = packrun.run([pretend_jobs("quick", 1)]).directory / f"lock.{'0' * 16}"
    lock.write_text("packrun-facts 1\nhost node3\npid 4021\nslurm_job 77\n")
    assert "(process 4021 on node3, Slurm job 77)" in packrun("status", "out").stdout
    lock.touch()
    assert status_of(packrun)["alive"]
    os.utime(lock, (0, 0))
    assert status_of(packrun)["state"] == "dead"


def test_a_large_run_is_followed_through_a_kill_and_later_launches(packrun):
    pretend_gpus(packrun, 1)
    packrun.env["FAKE_IDLE"] = "1"
    jobs = [pretend_jobs("quick", 5000), pretend_jobs("endless", 1, ms=10**9)]
    with LiveRun(packrun, jobs) as run:
        run.await_words("running 5001 jobs")
        run.wait_until(lambda: status_of(packrun)["counts"]["done"] == 5000)
        run.process.send_signal(signal.SIGSTOP)
        os.waitpid(run.process.pid, os.WUNTRACED)
        assert status_of(packrun)["counts"]["running"] == 1
    assert status_of(packrun)["state"] == "dead"

    packrun.run(jobs[:1])
    finished = status_of(packrun)
    assert (finished["state"], finished["counts"]["done"]) == ("finished", 5000)
    packrun.run([pretend_jobs("more", 1, ms=1)])
    assert status_of(packrun)["left_out"] == 5000


def test_watching_ends_with_the_run(packrun):
    pretend_gpus(packrun, 1)
    ours, theirs = pty.openpty()
    command = [packrun.program, "status", "out", "--watch"]
    place = {"cwd": packrun.folder, "env": packrun.env | {"TERM": "xterm", "NO_COLOR": "1"}}
    with LiveRun(packrun, [ENDLESS]) as run:
        run.await_words("running 3 jobs")
        lines = subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, **place)
        screen = subprocess.Popen(command, stdout=theirs, **place)
        os.close(theirs)
        assert json.loads(lines.stdout.readline())["state"] == "running"
        shown = os.read(ours, 1 << 16)
        run.process.send_signal(signal.SIGINT)
        run.await_status(75)
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 1 << 16):
            shown += chunk
    os.close(ours)
    assert json.loads(lines.stdout.readlines()[-1])["state"] == "interrupted"
    assert lines.wait(TIME_LIMIT_SECONDS) == screen.wait(TIME_LIMIT_SECONDS) == 0
    frames = shown.decode().split("\x1b[H")
    assert "manifest: running" in frames[1]
    assert "manifest: interrupted" in frames[-1]


def test_logs_give_each_job_its_own_lines(packrun):
    run = packrun.run([mischief("echo", 2), mischief("crash", 1)], status=1)
    first, second, crash = run.jobs.id
    texts = [job["text"] for job in json.loads(packrun("logs", "out", "echo", "--json").stdout)]
    assert [text.count("batch ") for text in texts] == [1, 1]
    assert texts[0] != texts[1]
    assert packrun("logs", "out", first[:8]).stdout == texts[0]
    assert f"==> echo seed=1 ({second}) <==\n{texts[1]}" in packrun("logs", "out", "echo").stdout
    crashed = packrun("logs", "out", "crash")
    assert set(crashed.stdout.splitlines()) == {"about to crash"}
    assert "Segmentation fault" in crashed.stderr
    assert f"{crash}| about to crash" in packrun("logs", "out").stdout
    assert "'echo'" in packrun("logs", "out", "ecko", status=2).stderr.replace("`", "'")


def test_what_is_no_run_directory_is_refused(packrun):
    for command in ("status", "logs"):
        assert "it does not exist" in packrun(command, "nowhere", status=2).stderr
        assert "it has no journal" in packrun(command, ".", status=2).stderr
