"""One run in several processes, with `run --share`. test_clusters.py has them under Slurm."""

import contextlib
import json
import random
import shutil
import signal
from collections import Counter

import pytest
from harness import SOURCE_DIR, Packrun, Run, pretend_gpus, pretend_jobs
from live_run import LiveRun

LONG = pretend_jobs("long", 6, ms=10**7)


@pytest.fixture
def pretending(packrun):
    pretend_gpus(packrun, 1)
    packrun.env["FAKE_FINISH"] = str(packrun.folder / "finish")
    return packrun


def finish(packrun):
    (packrun.folder / "finish").touch()


def status(packrun):
    return json.loads(packrun("status", "out", "--json").stdout)


def start(packrun, manifest, share, *arguments):
    return LiveRun(packrun, manifest, "--share", share, *arguments, log=f"{share[0]}.log")


def run_together(packrun, content, count, *arguments):
    manifest = packrun.manifest(content)
    with contextlib.ExitStack() as stack:
        shares = [
            stack.enter_context(start(packrun, manifest, f"{index}/{count}", *arguments))
            for index in range(count)
        ]
        for share in shares:
            share.await_status(0)
    return shares[0]


def starts(directory):
    """For each start of a job: its id, and the share of that launch."""
    found = []
    for line in (directory / "journal").read_text().splitlines():
        event = json.loads(line[9:])
        if event.get("type") == "launch":
            share = event["provenance"].get("share")
        elif event.get("type") == "start":
            found.append((event["job"], share))
    return found


def shares_by_name(run):
    share_of = dict(starts(run.directory))
    return run.jobs.groupby("name").id.agg(lambda ids: {share_of[each] for each in ids})


def test_three_shares_give_the_numbers_and_files_of_one_run(build_dir, tmp_path):
    packrun = Packrun(build_dir, tmp_path, "cpu")
    data = {"plugin": "synthetic", "train": 64, "val": 32, "test": 32, "shape": [6]}
    common = {"model": {"plugin": "mlp", "hidden": [8]}, "dataset": data, "epochs": 2}
    entries = [
        common | {"name": "fit", "sweep": {"grid": {"seed": [0, 1, 2, 3]}}},
        {"name": "score", "from": "fit", "task": "eval", "save": {"predictions": True}},
        common | {"name": "tune", "sweep": {"grid": {"optimizer.lr": [0.1, 0.01]}}},
        {"name": "final", "from": {"job": "tune", "best": "val_loss"}},
    ]
    whole = packrun.run(entries, output="whole")
    split = run_together(packrun, entries, 3)

    columns = ["id", "name", "state", "current", "attempts", "val_loss", "test_loss", "inputs"]
    assert split.jobs[columns].equals(whole.jobs[columns])
    assert split.table("history").equals(whole.table("history"))
    for job in whole.jobs[whole.jobs.name == "score"].id:
        assert (split.predictions(job) == whole.predictions(job)).all()
    for file in (whole.directory / "weights").iterdir():
        assert (split.directory / "weights" / file.name).read_bytes() == file.read_bytes()
    assert sorted(split.table("provenance/launches").share) == ["0/3", "1/3", "2/3"]
    assert len({share for _, share in starts(split.directory)}) == 3
    assert not list(split.directory.glob("shares/*"))

    def printed(run, *arguments):
        rows = json.loads(packrun("results", run.directory, "--json", *arguments).stdout)
        return [(row["id"], row["val_loss"]) for row in rows]

    assert printed(split, "--best", "val_loss") == printed(whole, "--best", "val_loss")
    assert "on 11 jobs" in packrun("report", "out").stderr
    assert "11 finished earlier" in packrun.run(entries).process.stderr


def test_jobs_that_depend_or_compete_stay_together(pretending):
    pytest.importorskip("optuna")
    pretending.env["FAKE_SCORES"] = "1"
    search = {"samples": 4, "metric": "max:test_score", "optimizer.lr": {"log_uniform": [0.01, 1]}}

    def entry(name, batch_size, **keys):
        return pretend_jobs(name, 4) | {"batch_size": batch_size} | keys

    entries = [
        entry("free", 1, sweep={"grid": {"seed": {"range": [0, 12]}}}),
        entry("first", 2),
        entry("second", 3, after="first"),
        entry("rivals", 4),
        {"name": "winner", "from": {"job": "rivals", "best": "max:test_score"}},
        entry("halving", 5, early_stop={"method": "asha"}),
        entry("search", 6, sweep={"search": search}),
        entry("twin", 6, sweep={"search": search | {"samples": 5}}),
        entry("other", 7, sweep={"search": search}),
    ]
    whole = pretending.run(entries, output="whole")
    run = run_together(pretending, entries, 6)
    assert run.jobs[["id", "name", "test_score"]].equals(whole.jobs[["id", "name", "test_score"]])
    shares = shares_by_name(run)
    for names in (["first", "second"], ["rivals", "winner"], ["halving"], ["search", "twin"]):
        assert len(set().union(*shares[names])) == 1, names
    assert len(shares["other"]) == 1
    assert shares["other"] != shares["search"]
    assert len(shares["free"]) > 2


def test_shares_have_like_costs_also_of_what_is_left(pretending):
    finish(pretending)
    lengths = [900, 500, 400, 300, 300, 200, 100, 100, 100, 100]
    grid = {"zip": {"model.ms": lengths, "seed": list(range(10))}}
    entries = [pretend_jobs("fit", 0) | {"sweep": grid}]

    def loads(run):
        length_of = dict(zip(run.jobs.id, run.jobs["model.ms"], strict=True))
        sums = Counter()
        for job, share in starts(run.directory):
            sums[share] += length_of[job]
        return sums

    run = pretending.run(entries, "--share", "0/3")
    assert "left to other shares" in run.process.stderr
    assert Counter(run.jobs.state).keys() == {"done", "pending"}
    assert status(pretending)["state"] == "interrupted"
    sums = loads(run_together(pretending, entries, 2))
    assert sums.keys() == {"0/3", "0/2", "1/2"}
    assert all(abs(load - 1000) <= min(lengths) for load in sums.values())


def test_shares_that_start_at_different_times_agree(pretending):
    finish(pretending)
    entries = [pretend_jobs("fit", 7), pretend_jobs("slow", 3, ms=50)]
    for share in ("2/3", "0/3", "2/3", "1/3"):
        run = pretending.run(entries, "--share", share)
    assert set(run.jobs.state) == {"done"}
    assert Counter(Counter(job for job, _ in starts(run.directory)).values()) == {1: 10}
    assert status(pretending)["state"] == "finished"


def test_live_shares_are_one_run_that_others_leave_alone(pretending):
    manifest = pretending.manifest([LONG])
    with start(pretending, manifest, "0/3") as first, start(pretending, manifest, "1/3") as second:
        first.wait_until(lambda: "running 2" in first.said and "running 2" in second.said)
        first.wait_until(lambda: status(pretending)["counts"]["running"] == 4)
        now = status(pretending)
        assert (now["state"], now["shares"], now["live_shares"]) == ("running", 3, 2)
        assert (now["jobs"], now["counts"]["pending"]) == (6, 2)
        assert "running in 2 of 3 shares" in pretending("status", "out").stdout
        assert len(json.loads(pretending("results", "out", "--json").stdout)) == 6

        for arguments in ([], ["--share", "0/3"], ["--share", "0/2"]):
            said = pretending.run(manifest, *arguments, status=2).process.stderr
            assert "another packrun is running" in said
        said = pretending.run(manifest, "epochs=3", "--share", "2/3", status=2).process.stderr
        assert "began with other jobs" in said

        pretending("cancel", "out")
        first.await_status(75)
        second.await_status(75)
    assert "--share" not in pretending("status", "out").stdout
    finish(pretending)
    jobs = run_together(pretending, manifest, 2).jobs
    assert set(jobs.state) == {"done"}
    assert set(jobs.attempts) == {1}
    assert (jobs.test_first_fraction > 0).sum() == 4


def test_a_share_that_ends_first_leaves_results_of_the_whole_run(pretending):
    entries = [pretend_jobs("long", 1, ms=10**7), pretend_jobs("quick", 2)]
    manifest = pretending.manifest(entries)
    with start(pretending, manifest, "0/2") as long:
        long.wait_until(
            lambda: "running 1" in long.said and status(pretending)["counts"]["running"]
        )
        quick = pretending.run(manifest, "--share", "1/2")
        assert list(quick.jobs.state) == ["running", "done", "done"]
    assert status(pretending)["state"] == "dead"
    finish(pretending)
    assert "1 done, 2 finished earlier" in pretending.run(manifest).process.stderr


def test_a_rerun_of_one_share_spares_the_checkpoints_of_another(pretending):
    manifest = pretending.manifest([LONG])
    with start(pretending, manifest, "0/2") as first:
        first.await_words("running 3")
        first.wait_until(lambda: status(pretending)["counts"]["running"] == 3)
        first.process.terminate()
        first.await_status(75)
    finish(pretending)
    pretending.run(manifest, "--share", "1/2", "--rerun")
    assert len(first.checkpoints) == 3


def test_killed_shares_lose_and_repeat_nothing_that_they_reported(pretending):
    entries = [pretend_jobs(f"job{index}", 1, ms=20 + index) for index in range(60)]
    manifest = pretending.manifest({"policy": "exclusive", "jobs": entries})
    chance = random.Random(0)
    reported = []
    for count in (3, 2, 4, 3):
        with contextlib.ExitStack() as stack:
            shares = [
                stack.enter_context(start(pretending, manifest, f"{index}/{count}"))
                for index in range(count)
            ]
            shares[0].wait_until(lambda shares=shares: any(share.reported for share in shares))
            for share in shares:
                share.process.send_signal(chance.choice([signal.SIGKILL, signal.SIGTERM]))
            for share in shares:
                share.process.wait()
                reported += share.reported
    with LiveRun(pretending, manifest) as last:
        last.await_status(0)
    reported += last.reported
    assert len(reported) == len(set(reported))
    assert list(last.jobs.state) == ["done"] * 60
    assert set(last.jobs.attempts) == {1}


def test_commands_that_setup_provides_run_once_each_in_shares(packrun):
    (packrun.folder / "tools").mkdir()
    tool = packrun.folder / "tools" / "tally"
    tool.write_text('#!/bin/sh\necho "$1" >> tallies\necho "this is $1"\n')
    tool.chmod(0o755)
    entry = {"name": "tally", "command": "tally {seed}", "sweep": {"grid": {"seed": [0, 1, 2, 3]}}}
    manifest = {"setup": "export PATH=$PWD/tools:$PATH", "jobs": [entry]}
    assert "untried" in packrun("validate", packrun.manifest(manifest), "--json").stdout
    run = run_together(packrun, manifest, 2)
    assert sorted((packrun.folder / "tallies").read_text().split()) == ["0", "1", "2", "3"]
    assert Counter(share for _, share in starts(run.directory)) == {"0/2": 2, "1/2": 2}
    assert packrun("logs", "out", run.jobs.id[3], "--follow").stdout == "this is 3\n"


def test_a_stored_run_with_open_shares_reads_whole_and_goes_on(pretending):
    sample = SOURCE_DIR / "tests" / "compatibility" / "shares_v1"
    shutil.copytree(sample, pretending.folder / "out")
    assert status(pretending)["counts"]["done"] == 2
    finish(pretending)
    said = pretending.run((sample / "manifest.yaml").read_text()).process.stderr
    assert "1 done, 2 finished earlier" in said
    assert set(Run(pretending.folder / "out", None).jobs.state) == {"done"}


@pytest.mark.parametrize("share", ["3/3", "-1/3", "1", "0/0", "a/b", "0/2/4", "0/5000"])
def test_a_wrong_share_is_refused(pretending, share):
    refused = pretending.run([LONG], f"--share={share}", status=2)
    assert "--share takes I/N" in refused.process.stderr
    assert not refused.directory.exists()
