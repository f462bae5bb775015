"""`sweep.search`, against Optuna's own loop."""

import importlib.metadata
import json
import math
import os
import signal
import sys
import time

import pytest
from harness import SOURCE_DIR, mpirun, pretend_gpus
from live_run import LiveRun, children_of
from packaging.version import Version
from python_reference import plain_loop, with_user_code

optuna = pytest.importorskip("optuna")
optuna.logging.set_verbosity(optuna.logging.ERROR)

SAMPLERS = {
    "tpe": optuna.samplers.TPESampler,
    "gp": optuna.samplers.GPSampler,
    "cmaes": optuna.samplers.CmaEsSampler,
}
SPACE = {
    "optimizer.lr": {"log_uniform": [1e-4, 1]},
    "optimizer.weight_decay": {"uniform": [0, 0.1]},
    "batch_size": {"log_integer": [8, 64]},
    "optimizer.name": {"choice": ["adam", "sgd"]},
}
DATA = {"plugin": "synthetic", "train": 64, "val": 32, "test": 32, "shape": [6], "classes": 3}
SEEDS = {"seed": [0, 1]}


def entry(space=SPACE, grid=None, name="fit", **options):
    """An entry for the fake worker, whose scores follow from the jobs' ids."""
    search = {"samples": 16, "metric": "max:test_score", "parallel": 3} | options | space
    sweep = {"search": search} | ({"grid": grid} if grid else {})
    return {"name": name, "model": {"plugin": "mlp"}, "dataset": "synthetic", "sweep": sweep}


def real(*arguments, **options):
    model = {"plugin": "mlp", "hidden": [8]}
    return entry(*arguments, **{"metric": "val_loss"} | options) | {"model": model, "dataset": DATA}


@pytest.fixture
def pretending(packrun):
    pretend_gpus(packrun, 3)
    packrun.env["FAKE_SCORES"] = "1"
    return packrun


def suggest(trial, key, distribution):
    ((name, values),) = distribution.items()
    if name == "choice":
        return trial.suggest_categorical(key, values)
    ask = trial.suggest_int if name.endswith("integer") else trial.suggest_float
    return ask(key, *values, log=name.startswith("log_"))


def assert_drawn_as_by_optuna(jobs, searched):
    """Given the rows' scores, Optuna draws the rows' values, to the last bit."""
    search = searched["sweep"]["search"]
    space = {key: value for key, value in search.items() if isinstance(value, dict)}
    rises = search["metric"].startswith("max:")
    metric = search["metric"].removeprefix("max:")
    samples = [rows for _, rows in jobs[jobs.name == searched["name"]].groupby("search.sample")]
    assert len(samples) == search["samples"]

    def objective(trial):
        rows = samples[trial.number]
        for key, distribution in space.items():
            assert set(rows[key]) == {suggest(trial, key, distribution)}, (trial.number, key)
        if not set(rows.state) <= {"done", "stopped"}:
            return -math.inf if rises else math.inf
        return rows[metric].mean()

    sampler = SAMPLERS[search.get("sampler", "tpe")](seed=search.get("seed", 0))
    study = optuna.create_study(sampler=sampler, direction="maximize" if rises else "minimize")
    if search["parallel"] == 1:
        study.optimize(objective, n_trials=len(samples))
        return
    open_trials = []
    for _ in samples:
        if len(open_trials) == search["parallel"]:
            study.tell(*open_trials.pop(0))
        trial = study.ask()
        open_trials.append((trial, objective(trial)))


def events(run, kind):
    lines = (run.directory / "journal").read_text().split("\n")[:-1]
    return [event for line in lines if (event := json.loads(line[9:])).get("type") == kind]


@pytest.mark.filterwarnings("ignore")
def test_the_samples_are_those_of_optunas_own_loop(packrun):
    entries = [
        real(name="tpe", parallel=1, seed=5),
        real(name="cmaes", parallel=1, sampler="cmaes"),
        real(name="gp", parallel=1, sampler="gp", samples=12),
        real(grid=SEEDS, name="means", metric="max:val_accuracy"),
    ]
    if Version(importlib.metadata.version("cmaes")) < Version("0.10"):  # as on conda-forge
        assert "pip install 'cmaes>=0.10'" in packrun.refusal([entries.pop(1)])
    run = packrun.run(entries)
    assert set(run.jobs.state) == {"done"}
    for each in entries:
        assert_drawn_as_by_optuna(run.jobs, each)
    best = run.jobs[run.jobs.name == "tpe"].val_loss.min()
    assert f"with a val_loss of {best:.6g}." in run.process.stderr


def test_a_search_repeats_alone_packed_on_ranks_and_through_kills(pretending):
    # Jobs of very different lengths end in another order than they were drawn.
    searched = entry(SPACE | {"model.ms": {"integer": [1, 60]}}, SEEDS, samples=24, parallel=4)
    alone = pretending.run([searched], "--policy", "exclusive", output="alone").jobs
    assert_drawn_as_by_optuna(alone, searched)

    packed = pretending.run([searched], "--policy", "fixed:8", output="packed").jobs
    assert packed.max_co_runners.max() > 0
    spread = pretending.run([searched], output="ranks", launcher=mpirun(3)).jobs
    assert len(set(spread["rank"])) > 1
    for more in (5, 17, 9):
        with LiveRun(pretending, [searched], output="killed") as live:
            # A late kill leaves fewer for the next launch.
            live.wait_until(
                lambda live=live, more=more: (
                    live.said.count("] done ") >= more or live.process.poll() == 0
                )
            )
    killed = pretending.run([searched], output="killed")
    assert len(events(killed, "draw")) == 24
    assert len(events(killed, "end")) == 48
    for other in (packed, spread, killed.jobs):
        assert list(other.id) == list(alone.id)


def test_a_sampler_that_is_killed_is_replaced(pretending):
    searched = entry(SPACE | {"model.ms": {"integer": [60, 100]}}, samples=20, parallel=2)
    with LiveRun(pretending, [searched]) as live:
        live.wait_until(lambda: live.said.count("] done ") >= 11)
        for child in children_of(live.process.pid):
            with open(f"/proc/{child}/cmdline") as words:
                if "packrun._sampler" in words.read():
                    os.kill(child, signal.SIGKILL)
                    break
        else:
            pytest.fail("there is no sampler")
        live.await_status(0)
    assert_drawn_as_by_optuna(live.jobs, searched)


def test_a_search_grows_and_a_finished_one_needs_no_sampler(pretending):
    first = pretending.run([entry(samples=12)]).jobs
    longer = pretending.run([entry(samples=18)])
    assert "running 6 jobs" in longer.process.stderr
    assert list(longer.jobs.id[:12]) == list(first.id)
    assert_drawn_as_by_optuna(longer.jobs, entry(samples=18))

    (pretending.folder / "optuna.py").write_text("raise RuntimeError('it is broken')")
    pretending.env["PYTHONPATH"] = str(pretending.folder)
    again = pretending.run([entry(samples=18)])
    assert "running" not in again.process.stderr
    assert list(again.jobs.id) == list(longer.jobs.id)

    jobs = pretending.run([entry(samples=20)], status=1).jobs
    assert list(jobs.state) == ["done"] * 18 + ["skipped"] * 2
    assert jobs.error.iloc[-1] == "the sampler failed: RuntimeError: it is broken"


def test_failed_samples_inform_it_and_never_win(pretending):
    space = {"model.fault": {"choice": ["throw", "none"]}, "optimizer.lr": SPACE["optimizer.lr"]}
    searched = entry(space, samples=30, parallel=1)
    best = {"name": "best", "task": "eval", "from": {"job": "fit", "best": "max:test_score"}}
    jobs = pretending.run([searched, best], status=1).jobs
    assert_drawn_as_by_optuna(jobs, searched)
    samples = jobs[jobs.name == "fit"]
    assert 0 < (samples.state[10:] == "failed").mean() < 1 / 3  # at random, half would
    assert jobs.parent.iloc[-1] == samples.id[samples.test_score.idxmax()]


def test_samples_stand_when_a_failed_one_is_mended(pretending):
    searched = entry(grid=SEEDS, samples=14)
    pretending.env["FAKE_BAD_SEED"] = "1"
    failed = pretending.run([searched], "--policy", "exclusive", status=1).jobs
    assert set(failed.state[failed.seed == 1]) == {"failed"}
    del pretending.env["FAKE_BAD_SEED"]
    mended = pretending.run([entry(grid=SEEDS, samples=16)], "--retry-failed")
    assert "running 18 jobs" in mended.process.stderr
    assert list(mended.jobs.id[:28]) == list(failed.id)
    assert list(mended.jobs.state) == ["done"] * 32


def test_searches_follow_parents_and_winners_and_others_follow_them(pretending):
    def over_seeds(job):
        return {"from": {"job": job, "best": "max:test_score", "mean_over": ["seed"]}}

    rate = {"optimizer.lr": SPACE["optimizer.lr"]}
    decay = {"optimizer.weight_decay": SPACE["optimizer.weight_decay"]}
    first = entry(rate, SEEDS, "first", samples=12)
    second = {"name": "second", "sweep": entry(decay, SEEDS, samples=12)["sweep"]}
    tuned = {"name": "tuned", "from": "base", "sweep": entry(rate, samples=12)["sweep"]}
    entries = [
        first,
        second | over_seeds("first"),
        {"name": "base", "sweep": {"grid": {"epochs": [1, 2]}}} | over_seeds("second"),
        tuned,
        {"name": "score", "task": "eval", "from": "tuned"},
    ]
    jobs = pretending.run(entries).jobs
    assert list(jobs.state) == ["done"] * (24 + 24 + 2 + 24 + 24)
    for searched, key, follower in (
        (first, "optimizer.lr", "second"),
        (second, "optimizer.weight_decay", "base"),
    ):
        assert_drawn_as_by_optuna(jobs, searched)
        means = jobs[jobs.name == searched["name"]].groupby(key).test_score.mean()
        assert set(jobs[key][jobs.name == follower]) == {means.idxmax()}
    for series, parent in enumerate(jobs.id[jobs.name == "base"]):
        own = jobs[jobs["search.series"] == series]
        assert set(own.parent) == {parent}
        assert_drawn_as_by_optuna(own, tuned)
    scores, parents = jobs[jobs.name == "score"], jobs[jobs.name == "tuned"]
    assert list(scores.parent) == list(parents.id)
    assert list(scores["parent.optimizer.lr"]) == list(parents["optimizer.lr"])

    again = pretending.run(entries)
    assert len(events(again, "draw")) == 4 * 12
    assert list(again.jobs.id) == list(jobs.id)


def test_excluded_samples_are_skipped_and_a_missing_metric_ends_the_search(pretending):
    searched = entry(SPACE | {"epochs": {"integer": [1, 2]}})
    searched["sweep"]["exclude"] = [{"optimizer.name": "sgd", "epochs": 2}]
    jobs = pretending.run([searched]).jobs
    assert set(jobs.error[jobs.state != "done"]) == {"`sweep.exclude` drops it for this sample"}
    assert not ((jobs["optimizer.name"] == "sgd") & (jobs.epochs == 2)).any()

    jobs = pretending.run([entry(metric="max:test_typo", parallel=1)], output="typo", status=1).jobs
    assert list(jobs.state) == ["done"] + ["skipped"] * 15
    assert "ended without `test_typo`" in jobs.error.iloc[-1]


def test_it_works_with_both_kinds_of_early_stop_and_with_divergence(packrun):
    space = {"optimizer.lr": {"log_uniform": [1e-4, 1e30]}}
    stops = {"patience": {"method": "patience", "patience": 1}, "asha": {"method": "asha"}}
    entries = [
        real(space, name=name) | {"early_stop": stop, "epochs": 9, "optimizer": "sgd"}
        for name, stop in stops.items()
    ]
    best = {"name": "best", "task": "eval", "from": {"job": list(stops), "best": "val_loss"}}
    jobs = packrun.run([*entries, best]).jobs
    for each in entries:
        assert {"stopped", "diverged"} <= set(jobs.state[jobs.name == each["name"]])
        assert_drawn_as_by_optuna(jobs, each)
    ranked = jobs[jobs.state.isin(["done", "stopped"]) & (jobs.name != "best")]
    assert jobs.parent.iloc[-1] == ranked.id[ranked.val_loss.idxmin()]


def test_only_the_best_sample_runs_again_for_its_weights(packrun):
    searched = real(samples=6)
    samples = packrun.run([searched]).jobs
    score = {"name": "score", "task": "eval", "from": {"job": "fit", "best": "val_loss"}}
    run = packrun.run([searched, score])
    assert "running 2 jobs" in run.process.stderr
    best = samples.loc[samples.val_loss.idxmin()]
    assert [file.stem for file in run.directory.glob("weights/*")] == [best.id]
    assert run.jobs.test_loss.iloc[-1] == pytest.approx(best.test_loss, rel=1e-5)


def test_changed_data_makes_it_draw_anew(packrun):
    def write(noise):
        rows = (f"{x / 10},{x / 5 + noise * (x % 3)}\n" for x in range(60))
        (packrun.folder / "table.csv").write_text("x,y\n" + "".join(rows))
        time.sleep(0.01)

    table = {"plugin": "csv", "train": {"path": "table.csv", "y": "y"}, "val_fraction": 0.3}
    searched = real(samples=14, parallel=2) | {"dataset": table | {"target": "values"}}
    write(0.25)
    first = packrun.run([searched]).jobs
    write(50.5)
    assert (
        "so 14 finished jobs of a search"
        in packrun("validate", "manifest.yaml", "--output", "out").stderr
    )
    second = packrun.run([searched]).jobs
    assert_drawn_as_by_optuna(second[second.current], searched)
    assert set(second.id[second.current]) != set(first.id)


def test_validation_tries_the_bounds_the_choices_and_the_metric(packrun):
    entries = [
        real({"model.dropout": {"uniform": [0, 1.5]}}),
        real({"batch_size": {"uniform": [16, 64]}}),
        real({"loss": {"choice": ["cross_entropy", "bce"]}}) | {"dataset": DATA | {"classes": 2}},
        real(metric="max:val_acuracy"),
    ]
    said = packrun.refusal(entries)
    for words in (
        "'model.dropout' must be",
        "'batch_size' must be a whole number",
        "what it measures differs with `loss`",
        "did you mean `val_accuracy`?",
    ):
        assert words in said


def test_without_optuna_validate_says_how_to_get_it(pretending):
    bare = pretending.folder / "bare python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    pretending.env["PACKRUN_PYTHON"] = str(bare)
    said = pretending.refusal([entry(sampler="cmaes")])
    assert f"run `'{bare}' -m pip install optuna cmaes`" in said
    pretending.env["PACKRUN_PYTHON"] = "/nowhere/python"
    assert "`sweep.search` needs Python: cannot start" in pretending.refusal([entry()])


def test_it_searches_the_parameters_of_a_command(packrun):
    space = {"params.x": {"uniform": [-5, 5]}, "params.n": {"integer": [1, 9]}}
    log = 'echo "{{\\"loss\\": $0, \\"n\\": $1}}" >>"$PACKRUN_METRICS"'
    searched = {
        "name": "fit",
        "command": ["sh", "-c", log, "{params.x}", "{params.n}"],
        "tags": {"share": 0.5},
        "sweep": entry(space, metric="loss", parallel=2)["sweep"],
    }
    jobs = packrun.run([searched]).jobs
    assert_drawn_as_by_optuna(jobs, searched)
    assert list(jobs.loss) == list(jobs["params.x"])
    assert list(jobs.n) == list(jobs["params.n"])
    assert set(jobs["tags.share"]) == {0.5}


def test_it_searches_the_arguments_of_python_objects(build_dir, tmp_path):
    space = {
        "model.width": {"integer": [2, 12]},
        "dataset.count": {"integer": [20, 40]},
        "optimizer.alpha": {"uniform": [0.5, 0.99]},
    }
    searched = entry(space, samples=3, parallel=2, metric="val_loss", across=["dataset.count"]) | {
        "model": {"python": "nets:Mlp"},
        "dataset": {"python": "sets:splits"},
        "optimizer": {"python": "torch.optim:RMSprop"},
        "epochs": 1,
        "batch_size": 8,
        "shuffle": False,
    }
    jobs = with_user_code(build_dir, tmp_path, "cpu").run([searched]).jobs
    assert_drawn_as_by_optuna(jobs, searched)
    for _, row in jobs.iterrows():
        drawn = {}
        for key in space:
            group, argument = key.split(".")
            drawn[group] = searched[group] | {argument: row[key]}
        assert row.val_loss == pytest.approx(plain_loop(searched | drawn)[0]["val_loss"], abs=1e-5)


def test_the_example_refits_its_best_sample(packrun):
    jobs = packrun.run(SOURCE_DIR / "jobs" / "search.yaml", "epochs=1", "tags.trial=3").jobs
    means = jobs[jobs.name == "search"].groupby("optimizer.lr").val_loss.mean()
    assert len(means) == 20
    assert jobs["optimizer.lr"].iloc[-1] == means.idxmin()
    assert set(jobs["tags.trial"]) == {3}


def test_a_plan_keeps_to_the_samples_that_may_be_under_way(packrun):
    def seconds(parallel):
        manifest = packrun.manifest([real(parallel=parallel) | {"epochs": 100_000}])
        plan = json.loads(packrun("plan", manifest, "--devices", 8, "--json").stdout)
        assert plan["jobs"] == 16
        return plan["makespan_seconds"] - plan["startup_seconds"]

    assert seconds(2) > 2 * seconds(16)
