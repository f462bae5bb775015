"""The package `packrun`, and `packrun tensorboard`."""

import functools
import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import packrun as api
import pandas as pd
import pytest
import yaml
from harness import SOURCE_DIR, TIME_LIMIT_SECONDS, Packrun, Run, mpirun, pretend_gpus, pretend_jobs
from live_run import LiveRun
from packrun import _manifest
from slurm_cluster import User
from terminal import on_terminal

HALTING = [pretend_jobs("quick", 2, ms=1), pretend_jobs("slow", 1, ms=300, fault="halts")]


def enter(command, monkeypatch):
    """This process gets the folder and the environment of that Packrun."""
    monkeypatch.chdir(command.folder)
    for name, value in command.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{command.program.parent}:{os.environ['PATH']}")


@pytest.fixture
def pretending(packrun, monkeypatch):
    pretend_gpus(packrun, 2)
    packrun.env["FAKE_SCORES"] = "1"
    packrun.env["PYTHONPATH"] = str(packrun.build_dir / "share" / "packrun" / "python")
    enter(packrun, monkeypatch)
    return packrun


@pytest.fixture(scope="module")
def documented(build_dir, tmp_path_factory):
    """A Packrun in whose folder the manual's example has run, and that example's variables."""
    command = Packrun(build_dir, tmp_path_factory.mktemp("example"), "cpu")
    page = (SOURCE_DIR / "docs/reference/python-api.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    variables = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter(command, monkeypatch)
        exec(example, variables)
    return command, variables


def test_the_documented_example_gives_what_the_files_hold(documented):
    import torch

    command, got = documented
    files = Run(command.folder / "runs" / "first", None)
    pd.testing.assert_frame_equal(got["run"].jobs, files.jobs)
    pd.testing.assert_frame_equal(got["run"].history, files.table("history"))
    best = files.jobs.loc[files.jobs.val_loss.idxmin()]
    assert (got["best"].id, got["best"].name) == (best.id, "fit")
    assert list(got["curve"].epoch) == [1, 2]
    torch.testing.assert_close(got["state"], files.weights(best.id), rtol=0, atol=0)
    np.testing.assert_array_equal(got["logits"], files.predictions(best.id))


def test_it_loads_files_and_several_runs_and_refuses_damaged_weights(documented, monkeypatch):
    command, got = documented
    enter(command, monkeypatch)
    best = got["best"]
    sample = SOURCE_DIR / "tests" / "compatibility" / "runs_v1" / "finished"
    both = api.load(["runs/first/results.h5", sample])
    assert list(both.jobs.run.unique()) == ["runs/first", str(sample)]
    assert both.best("min:val_loss", where="run=runs/first").id == best.id
    assert both.weights(best).keys() == got["state"].keys()
    np.testing.assert_array_equal(both.predictions(best.id), got["logits"])

    file = Path(f"runs/first/weights/{best.id}.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    for words, action in {
        "is damaged": lambda: both.weights(best.id),
        "there is no job 123": lambda: both.weights("123"),
        "val_los": lambda: both.best("val_los"),
        "no job that has finished": lambda: both.best("val_loss", where="seed=99"),
        "there is no file or directory nowhere": lambda: api.load("nowhere"),
    }.items():
        with pytest.raises(api.Error, match=words):
            action()


def test_tensorboard_reads_the_curves_and_the_settings(documented):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tensorboard.plugins.hparams import metadata

    command, got = documented
    root = command.folder / "runs" / "first" / "tensorboard"
    (root / "stale").mkdir(parents=True)
    (root / "stale" / "events.out.tfevents.packrun").touch()
    for _ in range(2):
        assert "the curves of 4 jobs" in command("tensorboard", "runs/first").stderr
    assert len(list(root.iterdir())) == 4
    best = got["best"]
    name = f"fit optimizer.lr={best['optimizer.lr']} seed={best.seed} {best.id}"
    read = events.EventAccumulator(str(root / name)).Reload()
    assert [(each.step, each.value) for each in read.Scalars("val_loss")] == [
        (row.step, np.float32(row.val_loss)) for row in got["curve"].itertuples()
    ]
    assert [each.value for each in read.Scalars("test_loss")] == [np.float32(best.test_loss)]
    [content] = read.PluginTagToContent("hparams").values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["optimizer.lr"].number_value == best["optimizer.lr"]
    assert settings["model.hidden"].string_value == "[32]"


def test_a_run_in_progress_is_loaded_and_watched(pretending):
    pretending.env["FAKE_FINISH"] = str(pretending.folder / "finish")
    entries = [HALTING[0], pretend_jobs("slow", 1, ms=10**7), {**HALTING[0], "after": "slow"}]
    entries[-1] |= {"name": "last", "epochs": 2}
    with LiveRun(pretending, entries) as live:
        live.wait_until(lambda: live.said.count("done quick") == 2)
        run = api.load("out")
        assert list(run.jobs.state) == ["done", "done", "running", "pending", "pending"]
        command = [pretending.program, "tensorboard", "out", "--watch"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watching:
            assert "3 jobs" in watching.stderr.readline()
            (pretending.folder / "finish").touch()
            assert watching.wait(TIME_LIMIT_SECONDS) == 0
    assert len(list((live.directory / "tensorboard").iterdir())) == 5
    assert list(run.refresh().jobs.state) == ["done"] * 5


def test_jobs_that_have_left_the_manifest_enter_no_table_unasked(pretending):
    manifest = pretending.manifest({"name": "study", "jobs": [pretend_jobs("fit", 3)]})
    assert api.run(manifest, launcher=mpirun(2), quiet=True).paths == [Path.cwd() / "runs/study"]
    run = api.run(manifest, overrides={"optimizer.betas": (0.5, 0.6), "tags.note": "a: b # c"})
    assert list(run.jobs["optimizer.betas"]) == ["[0.5,0.6]"] * 3
    assert set(run.jobs["tags.note"]) == {"a: b # c"}
    assert len(run.all_jobs) == 6
    assert run.best("max:test_score").test_score == run.jobs.test_score.max()


def test_no_job_is_best_among_jobs_scored_on_different_data(packrun, monkeypatch):
    enter(packrun, monkeypatch)
    data = {"plugin": "synthetic", "train": 64, "test": 32, "shape": [4]}
    sweep = {"grid": {"dataset.test": [32, 48], "seed": [0, 1]}}
    job = {"model": "mlp", "dataset": data, "steps": 2, "sweep": sweep}
    run = api.run({"jobs": [job]}, device="cpu", quiet=True)
    with pytest.raises(api.Error, match=r"No fair ranking.*dataset\.test"):
        run.best("test_loss")
    alike = run.jobs[run.jobs["dataset.test"] == 48]
    assert run.best("test_loss", where="dataset.test=48").test_loss == alike.test_loss.min()


def test_it_raises_with_packruns_own_message(pretending, capsys):
    with pytest.raises(api.Error, match=r"^jobs\[1\]\.optimizer\.lr: error: 'optimizer.lr' must"):
        api.run({"jobs": [HALTING[0], HALTING[0] | {"optimizer": {"lr": -1}}]})

    manifest = {"jobs": [HALTING[0], pretend_jobs("broken", 1, fault="throw")]}
    with pytest.raises(api.JobsFailed, match=r"(?s)^python: 2 done, 1 failed.*gave up") as failure:
        api.run(manifest)
    assert list(failure.value.run.jobs.state) == ["done", "done", "failed"]
    assert "] done quick" in capsys.readouterr().err
    assert len(api.run(manifest, check=False, quiet=True).jobs) == 3
    assert capsys.readouterr().err == ""


def test_text_and_numbers_of_a_dict_arrive_as_they_are(pretending):
    tags = {"quotes": "“a” 'b' \"c\" \\ \u00a0\U0001f600\nd", "flag": "no", "count": np.int64(3)}
    entry = pretend_jobs("null", 1) | {"tags": tags, "optimizer.lr": np.float64(1e-5) / 3}
    (job,) = api.run({"jobs": [entry]}, Path("a b/“c”")).jobs.to_dict("records")
    assert {key: job[f"tags.{key}"] for key in tags} == tags
    assert (job["name"], job["optimizer.lr"]) == ("null", 1e-5 / 3)


def test_classes_and_functions_stand_for_their_names():
    def written(manifest):
        return yaml.safe_load(_manifest.Writer().text(manifest))

    entry = {
        "model": {"python": Run, "act": math.tanh, "make": Path.home, "most": -math.inf},
        "sweep": {"grid": {"loss": [Run], "optimizer.python": [Run]}},
    }
    assert written({"datasets": {"a": {"train": Run}}, "jobs": [entry]}) == {
        "datasets": {"a": {"train": {"python": "harness:Run"}}},
        "jobs": [
            {
                "model": {
                    "python": "harness:Run",
                    "act": {"python": "math:tanh", "_partial_": True},
                    "make": {"python": f"{Path.__module__}:Path.home", "_partial_": True},
                    "most": -math.inf,
                },
                "sweep": {
                    "grid": {
                        "loss": [{"python": "harness:Run"}],
                        "optimizer.python": ["harness:Run"],
                    }
                },
            }
        ],
    }
    for value in (lambda: 0, functools.partial(max, 1), object()):
        with pytest.raises(api.Error, match=r"^jobs\[0\]\.model: "):
            written({"jobs": [{"model": value}]})


SCRIPT = f"""
import sys
import packrun

assert not {{"pandas", "h5py", "torch", "numpy"}} & set(sys.modules)
try:
    run = packrun.run({{"jobs": {HALTING!r}}}, "out")
except KeyboardInterrupt:
    print(*packrun.load("out").jobs.state)
assert "torch" not in sys.modules
"""


def test_a_script_finds_the_program_and_shows_bars_on_a_terminal(pretending):
    env = pretending.env | {"FAKE_CURED": "1", "TERM": "xterm"}
    shown = on_terminal([sys.executable, "-c", SCRIPT], cwd=pretending.folder, env=env)
    assert re.search(r"\[#* *\] +\d+%", shown)
    assert "out: 3 done" in shown


def test_an_interrupt_stops_the_run_in_good_order(pretending):
    streams = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    # A shell that starts the tests in the background has them ignore the signal.
    heeding = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", heeding + SCRIPT]
    with subprocess.Popen(command, env=pretending.env, text=True, **streams) as script:
        while "[2/3]" not in (line := script.stderr.readline()):
            assert line
        script.send_signal(signal.SIGINT)
        printed, said = script.communicate(timeout=TIME_LIMIT_SECONDS)
    assert printed == "done done pending\n"
    assert "Interrupted" in said


def test_a_dict_is_submitted(pretending, slurm):
    del pretending.env["FAKE_GPUS"]
    script = (
        f"import packrun; run = packrun.submit({{'jobs': {HALTING[:1]!r}}}, 'out', wait=True)\n"
        "print(run.slurm_job.isdecimal(), *run.jobs.state)"
    )
    assert User(pretending, slurm)(sys.executable, "-c", script) == "True done done"
