"""Real workers and plugins that crash, hang, run out of memory or are interrupted."""

import re
import signal

import numpy as np
import pytest
from harness import Packrun, mpirun
from live_run import LiveRun, lengthened

DATA = {"plugin": "synthetic", "train": 2000, "val": 100, "test": 100, "shape": [16]}
SAVED = {"dataset": DATA, "batch_size": 25, "save": {"weights": "last"}}
MLP = {"plugin": "mlp", "hidden": [32], "dropout": 0.3}
CALM = SAVED | {"name": "calm", "model": MLP, "fuse": "never"}
OFTEN = "checkpoint_every=50ms"


def seeds(job, count):
    return job | {"sweep": {"grid": {"seed": {"range": [0, count]}}}}


def mischief(does, **settings):
    return SAVED | {"name": does, "model": {"plugin": "mischief", "does": does}} | settings


def late_mischief(does, step):
    """A replayed step runs none of the model's code, but its first validation does.

    A trial validates before the host has seen six steps.
    """
    model = {"plugin": "mischief", "does": does, "after": 6, "in_validation": True}
    return mischief(does, model=model, steps=20_000, validate_every=step)


def check_identical(clean, run):
    """Each job of `clean` ended in `run` as it did there."""
    ids = clean.jobs.id
    columns = clean.jobs.filter(regex="^(train_|val_|test_|state$|attempts$|steps_done$)").columns
    theirs = run.jobs.set_index("id").loc[ids, columns]
    assert theirs.equals(clean.jobs.set_index("id")[columns])
    history = run.table("history")
    assert history[history.job.isin(ids)].reset_index(drop=True).equals(clean.table("history"))
    for file in (clean.directory / "weights").iterdir():
        assert (run.directory / "weights" / file.name).read_bytes() == file.read_bytes()


def resumed_jobs(run):
    decisions = run.table("decisions")
    return set(decisions.job[decisions.reason.str.contains("goes on from its saved state")])


def interrupt(packrun, jobs, ending=signal.SIGINT):
    """As soon as the run has written a checkpoint."""

    def written():
        files = packrun.folder.glob("out/checkpoints/[!.]*")
        return {(file.name, file.stat().st_mtime_ns) for file in files}

    earlier = written()
    with LiveRun(packrun, jobs, OFTEN) as run:
        run.wait_until(lambda: written() - earlier)
        run.process.send_signal(ending)
        run.await_status(-ending if ending == signal.SIGKILL else 75)
    return run


@pytest.mark.alone
def test_the_bystanders_of_faulty_packed_jobs_end_as_in_a_clean_run(packrun_any_gpu):
    messages = {
        "hoard": "Tried to allocate",
        "crash": "Segmentation fault",
        "hang": "hung",
        "index": "assert",
    }
    count, epochs, steps = packrun_any_gpu.size((28, 300, 2000), emulated=(2, 10, 100))
    calm = seeds(CALM | {"epochs": epochs}, count)
    culprits = [late_mischief(does, steps * place) for place, does in enumerate(messages, 1)]
    culprits[2]["hang_timeout"] = "2s"
    clean = packrun_any_gpu.run([calm], "--policy=fixed:32", output="clean")
    run = packrun_any_gpu.run(
        [calm, *culprits], "--policy=fixed:32", "checkpoint_every=0.3s", status=1
    )
    print(run.process.stderr, run.jobs[["name", "state", "attempts", "max_co_runners"]].to_string())
    check_identical(clean, run)
    rows = run.jobs.set_index("name")
    for does, message in messages.items():
        assert (rows.state[does], rows.attempts[does]) == ("failed", 1)
        assert message in rows.error[does]
    if packrun_any_gpu.device == "cuda":  # the emulated jobs are too short to be sure of these
        assert rows.max_co_runners.max() >= count
        assert resumed_jobs(run) & set(clean.jobs.id)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_kernel_that_does_not_end_fails_only_its_job(packrun_gpu):
    calm = seeds(CALM | {"epochs": 500}, 3)
    clean = packrun_gpu.run([calm], output="clean")
    spinning = late_mischief("spin", 2000) | {"hang_timeout": "3s"}
    run = packrun_gpu.run([calm, spinning], "checkpoint_every=0.3s", status=1)
    check_identical(clean, run)
    assert "hung" in run.jobs.error[3]


def test_a_hang_while_steps_are_prepared_fails_only_its_job(packrun_everywhere):
    calm = seeds(CALM | {"epochs": 3}, 2)
    stuck = mischief("hang_in_preparing", hang_timeout="2s")
    clean = packrun_everywhere.run([calm], output="clean")
    run = packrun_everywhere.run([stuck, calm], "--policy=fixed:3", status=1)
    check_identical(clean, run)
    assert (run.jobs.state[0], run.jobs.attempts[0]) == ("failed", 1)
    assert "its steps were not prepared within 2 s" in run.jobs.error[0]


def test_a_gpu_that_cannot_be_opened_stops_the_run_with_the_cause(build_dir, tmp_path):
    packrun = Packrun(build_dir, tmp_path, "emulated")
    packrun.env["EMULATED_REFUSAL"] = "1"
    job = {"model": "mlp", "dataset": {"plugin": "synthetic", "train": 64, "shape": [4]}}
    said = packrun.run([job], status=75).process.stderr
    assert "cannot be used: the device is busy or unavailable" in said
    del packrun.env["EMULATED_REFUSAL"]
    assert packrun.run([job]).job.state == "done"


def test_each_fault_on_the_cpu_has_its_message(packrun):
    jobs = [
        mischief("hang", hang_timeout="1s"),
        mischief("abort"),
        mischief("hoard"),
        CALM | {"name": "slow", "epochs": 10**9, "timeout": "1s"},
        CALM | {"name": "wild", "epochs": 10**9, "optimizer": {"name": "sgd", "lr": 1e30}},
        CALM,
    ]
    rows = packrun.run(jobs, status=1).jobs.set_index("name")
    assert list(rows.state) == ["failed"] * 4 + ["diverged", "done"]
    assert set(rows.attempts) == {1}
    assert "hung" in rows.error["hang"]
    assert "Aborted" in rows.error["abort"]
    assert "tried to allocate 281474976710656 bytes" in rows.error["hoard"]
    assert "`timeout`" in rows.error["slow"]


def test_an_interrupted_run_ends_the_same_on_other_ranks(packrun_everywhere):
    jobs = [CALM | {"epochs": 30}, CALM | {"seed": 1, "fuse": "auto", "epochs": 240}]
    jobs, clean = lengthened(packrun_everywhere, jobs, "clean")
    interrupt(packrun_everywhere, jobs, ending=signal.SIGKILL)
    interrupt(packrun_everywhere, jobs)
    run = packrun_everywhere.run(jobs, OFTEN, launcher=mpirun(2))
    check_identical(clean, run)
    assert resumed_jobs(run)
    assert "first step" not in run.process.stderr
    assert not (run.directory / "checkpoints").exists()


@pytest.mark.parametrize(("does", "starts_again"), [("draw", False), ("drift", True)])
def test_a_model_with_state_on_the_host_never_resumes_wrongly(packrun_anywhere, does, starts_again):
    jobs, clean = lengthened(packrun_anywhere, [mischief(does, epochs=60)], "clean")
    assert interrupt(packrun_anywhere, jobs).checkpoints
    run = packrun_anywhere.run(jobs)
    check_identical(clean, run)
    assert resumed_jobs(run)
    assert ("keeps state outside its tensors" in run.process.stderr) == starts_again


def test_flags_that_a_plugin_changes_are_the_jobs_own_again_at_the_next_step(packrun):
    packrun.run([mischief("flags", steps=3)])
    # No tf32, deterministic algorithms, deterministic cuDNN, one thread.
    assert re.findall(r"flags (\d+)", packrun("logs", "out").stdout) == ["0111"] * 3


def test_weights_that_cannot_be_written_fail_no_job(packrun):
    obstacle = packrun.folder / "out" / "weights"
    obstacle.parent.mkdir()
    obstacle.write_text("in the way of the folder")
    stopped = packrun.run([CALM], status=75)
    assert str(obstacle) in stopped.process.stderr
    assert (stopped.job.state, stopped.job.attempts) == ("pending", 0)
    obstacle.unlink()
    assert packrun.run([CALM]).job.attempts == 1


def test_a_checkpoint_of_other_data_is_reported_and_not_used(packrun):
    def save_data(seed):
        np.save(packrun.folder / "x.npy", np.random.default_rng(seed).random((2000, 4)))
        np.save(packrun.folder / "y.npy", np.arange(2000) % 2)

    data = {"plugin": "npy", "train": {"x": "x.npy", "y": "y.npy"}}
    save_data(1)
    jobs, clean = lengthened(packrun, [CALM | {"dataset": data, "epochs": 100}], "clean")
    save_data(0)
    assert interrupt(packrun, jobs).checkpoints
    save_data(1)
    run = packrun.run(jobs)
    assert "a plugin, data or weights file has changed" in run.process.stderr
    check_identical(clean, run)
