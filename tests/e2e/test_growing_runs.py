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
        live.wait_until(lambda: len(events(live, "list")[-1]["jobs"]) == 6)
    names = {event["job"]: event["name"] for event in events(live, "job")}
    listed = [names[job] for job in events(live, "list")[-1]["jobs"]]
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
