"""No process of a command outlives it or packrun, and one that is stopped may save first."""

import os
import random
import signal
import time

from commands import PYTHON, log_line, processes_of, seeds, shell
from live_run import LiveRun, await_ends, children_of, signal_each

# A child, an orphan in a session of its own, and one that ignores SIGTERM.
SPAWN = "sleep 600 & (setsid sleep 600 &); (trap '' TERM; sleep 600) &"


def test_what_a_command_leaves_running_ends_with_it(packrun):
    first = shell(f"{SPAWN} echo $! >left", name="first")
    then = shell('! kill -0 "$(cat left)"', after="first")
    assert set(packrun.run([first, then]).jobs.state) == {"done"}
    assert processes_of(packrun) == []


def test_fifty_kills_leave_no_process_and_repeat_no_finished_command(packrun):
    script = f'{SPAWN} echo "$1" >>started; sleep 0.03'
    entries = [shell(script, "{seed}", name="job", sweep=seeds(400))]
    started = packrun.folder / "started"
    started.touch()
    chance = random.Random(0)
    finished = set()
    for _ in range(50):
        before = len(started.read_text().split())
        with LiveRun(packrun, entries) as run:
            enough = before + chance.randint(3, 7)
            run.wait_until(lambda enough=enough: len(started.read_text().split()) >= enough)
            time.sleep(chance.uniform(0, 0.03))
        await_ends(processes_of(packrun))
        assert processes_of(packrun) == []
        assert finished.isdisjoint(started.read_text().split()[before:])
        said = [line.split("seed=")[1] for line in run.said.splitlines() if "] done" in line]
        finished |= {words.split()[0] for words in said}
    assert len(finished) > 20


def test_a_killed_keeper_costs_no_attempt_and_leaves_nothing(packrun):
    entry = shell("[ -e once ] || { sleep 600 & touch once; wait; }")
    with LiveRun(packrun, [entry]) as run:
        run.wait_until((packrun.folder / "once").exists)
        (keeper,) = children_of(run.process.pid)
        os.kill(keeper, signal.SIGKILL)
        run.await_status(0)
    assert run.job.attempts == 1
    await_ends(processes_of(packrun))


SAVER = """
import os, pathlib, signal, subprocess, sys, time, packrun
saved = pathlib.Path(os.environ["PACKRUN_JOB_DIR"], "saved")
if saved.exists():
    sys.exit(packrun.log(step=2, helper_lived=saved.read_text() == "None"))
helper = subprocess.Popen(["sleep", "600"])
def save(*_):
    time.sleep(0.3)
    saved.write_text(str(helper.poll()))
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
packrun.log(step=1, loss=5)
pathlib.Path("ready").touch()
time.sleep(600)
"""


def test_a_stopped_command_saves_behind_its_wrapper_and_runs_again(packrun):
    (packrun.folder / "saver.py").write_text(SAVER)
    entries = [shell('"$@"; true', *PYTHON, "saver.py")]
    with LiveRun(packrun, entries) as run:
        run.wait_until((packrun.folder / "ready").exists)
        # As srun passes on Slurm's warning.
        signal_each(processes_of(packrun), signal.SIGUSR1)
        run.await_status(75)
    assert processes_of(packrun) == []
    assert run.job.state == "pending"
    run = packrun.run(entries)
    assert (run.job.helper_lived, run.job.loss, run.job.attempts) == (1, 5, 1)
    assert list(run.table("history").step) == [1, 2]


def test_a_command_that_leaves_quietly_on_slurms_own_signal_is_not_done(packrun):
    script = f"trap 'exit 0' TERM; {log_line(loss=1)}; sleep 600 & : >ready; wait"
    with LiveRun(packrun, [shell(script)]) as run:
        run.wait_until((packrun.folder / "ready").exists)
        (keeper,) = children_of(run.process.pid)
        (command,) = children_of(keeper)
        signal_each([keeper, command, *children_of(command)], signal.SIGTERM)
        run.process.terminate()
        run.await_status(75)
    assert run.job.state == "pending"
