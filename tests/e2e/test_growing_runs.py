"""Jobs that are made while a run goes on: by stages of `from.best`, and by any other source."""

import json
from itertools import pairwise

import pytest
from harness import pretend_gpus, pretend_jobs
from live_run import LiveRun

LISTED = [pretend_jobs("listed", 1, ms=1)]


@pytest.fixture
def growing(packrun):
    pretend_gpus(packrun, 1)
    packrun.env["PACKRUN_PLUGIN_PATH"] = str(packrun.build_dir / "lib" / "packrun")
    packrun.program = packrun.build_dir / "tests" / "support" / "growing_run" / "growing-run"
    return packrun


def events(run, kind):
    lines = (run.directory / "journal").read_text().split("\n")[:-1]
    return [event for line in lines if (event := json.loads(line[9:])).get("type") == kind]


def test_added_jobs_run_once_through_a_kill(growing):
    faults = ["none", "none", "halts", "none", "halts", "none", "none"]
    with LiveRun(growing, LISTED, *faults) as live:
        live.wait_until(lambda: live.reported == {"listed", "added0", "added1", "added3"})
        live.wait_until(lambda: len(events(live, "append")) == 5)
    names = {event["job"]: event["name"] for event in events(live, "job")}
    listed = [
        names[job]
        for event in events(live, "list") + events(live, "append")
        for job in event["jobs"]
    ]
    assert sorted(listed) == [*(f"added{number}" for number in range(5)), "listed"]

    growing.env["FAKE_CURED"] = "1"
    run = growing.run(LISTED, *faults)
    assert sorted(run.jobs.name) == [*(f"added{number}" for number in range(7)), "listed"]
    assert set(run.jobs.state) == {"done"}
    assert sorted(event["job"] for event in events(run, "end")) == sorted(run.jobs.id)

    starts = events(run, "start")
    assert len(growing.run(LISTED, *faults).jobs) == 8
    assert events(run, "start") == starts


def test_other_jobs_go_on_while_a_new_kind_is_inspected(growing):
    finish = growing.folder / "finish"
    growing.env["FAKE_FINISH"] = str(finish)
    with LiveRun(growing, LISTED, "slow_check", "none", "none", "refused") as live:
        live.wait_until(lambda: live.reported == {"listed", "added1", "added2"})
        finish.touch()
        live.await_status(1)
    jobs = live.jobs.set_index("name")
    assert jobs.state["added0"] == "done"
    assert (jobs.state["added3"], jobs.error["added3"]) == ("failed", "it does not fit")
    assert jobs.id["added3"] not in {event["job"] for event in events(live, "start")}


def test_three_stages_of_a_hundred_jobs_follow_their_winners(packrun):
    pretend_gpus(packrun, 2)
    packrun.env["FAKE_SCORES"] = "1"
    keys = ["optimizer.lr", "optimizer.weight_decay", "optimizer.momentum"]
    values = [number / 100 for number in range(1, 51)]
    entries = [
        {"name": f"stage{stage}", "sweep": {"grid": {key: values, "seed": [0, 1]}}}
        for stage, key in enumerate(keys)
    ]
    entries[0] |= {"model": "mlp", "dataset": "synthetic", "optimizer": "sgd"}
    entries.append({"name": "final"})
    for earlier, later in pairwise(entries):
        later["from"] = {"job": earlier["name"], "best": "max:test_score", "mean_over": ["seed"]}
    assert "301 jobs" in packrun("validate", packrun.manifest(entries)).stdout

    jobs = packrun.run(entries).jobs
    assert list(jobs.state) == ["done"] * 301
    for stage, key in enumerate(keys):
        means = jobs[jobs.name == f"stage{stage}"].groupby(key).test_score.mean()
        assert len(means) == 50
        assert set(jobs[key][100 * (stage + 1) :]) == {means.idxmax()}
    assert "running" not in packrun.run(entries).process.stderr


BEST_MEAN = {"job": "first", "best": "max:test_score", "mean_over": ["seed"]}


def first_stage(packrun, rates):
    """An entry, and its winning rate, which is not among the first two that validation tries."""
    pretend_gpus(packrun, 2)
    packrun.env["FAKE_SCORES"] = "1"
    entry = pretend_jobs("first", 2, fault="one_start") | {"same_start": True}
    entry["sweep"]["grid"]["optimizer.lr"] = [number / 100 for number in range(1, rates + 1)]
    means = packrun.run([entry]).jobs.groupby("optimizer.lr").test_score.mean()
    entry["sweep"]["grid"]["optimizer.lr"] = list(means.sort_values().index)
    return entry, float(means.idxmax())


def unequal_groups(rate):
    wide = {"epochs": [1, 2], "seed": {"range": [0, 15]}}
    narrow = {"optimizer.lr": [rate], "seed": {"range": [15, 30]}}
    entries = [{"name": "second", "sweep": {"grid": grid}} for grid in (wide, narrow)]
    last = {"name": "last", "from": BEST_MEAN | {"job": "second"}}
    return [*(entry | {"from": BEST_MEAN} for entry in entries), last]


def shared_start(rate):
    refit = {"from": BEST_MEAN, "same_start": False}
    return [
        refit | {"name": "second", "sweep": {"grid": {"epochs": {"range": [1, 31]}}}},
        refit | {"name": "last", "optimizer.lr": rate, "seed": 1},
    ]


LATE_FAULTS = [(unequal_groups, "have fewer than the 30 jobs"), (shared_start, "every seed of")]


@pytest.mark.parametrize(("entries", "words"), LATE_FAULTS)
def test_a_fault_of_one_winner_among_a_few_is_refused(packrun, entries, words):
    first, rate = first_stage(packrun, 3)
    assert words in packrun.refusal([first, *entries(rate)])
    packrun("validate", packrun.manifest([first, *entries(0.99)]))


@pytest.mark.parametrize(("entries", "words"), LATE_FAULTS)
def test_a_fault_of_one_winner_among_many_is_found_when_it_has_won(packrun, entries, words):
    first, rate = first_stage(packrun, 70)
    jobs = packrun.run([first, *entries(rate)], status=1).jobs
    assert list(jobs.name[jobs.state != "done"]) == ["last"]
    assert jobs.state.iloc[-1] == "skipped"
    assert words in jobs.error.iloc[-1]
