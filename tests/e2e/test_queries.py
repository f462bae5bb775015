"""Filters, groups and rankings against pandas, and merged runs."""

import json
import shutil
import subprocess

import h5py
import numpy as np
import pandas as pd
import pytest
from harness import Packrun, Run
from written_results import write_results

JOB = {
    "model": {"plugin": "mlp", "hidden": [8]},
    "dataset": {"plugin": "synthetic", "train": 64, "test": 32, "shape": [4], "classes": 3},
    "epochs": 2,
    "save": {"predictions": True},
}


def table(packrun, *arguments):
    return pd.DataFrame(json.loads(packrun("results", *arguments, "--json").stdout))


@pytest.fixture
def sweep(packrun):
    """The jobs of sweep.h5. Some of those without a result have the best numbers."""
    random = np.random.default_rng(0)
    jobs = pd.DataFrame(
        {"optimizer.lr": lr, "model.hidden": hidden, "seed": seed}
        for lr in (0.1, 0.01, 0.001)
        for hidden in ("[8]", "[16]")
        for seed in range(10)
    )
    jobs["state"] = random.choice(
        ["done", "stopped", "diverged", "failed"], 60, p=[0.6, 0.2, 0.1, 0.1]
    )
    jobs["val_loss"] = np.where(jobs.state == "diverged", 0, 1 + random.random(60))
    jobs["val_accuracy"] = np.where(jobs.seed == 3, np.nan, random.random(60))
    write_results(packrun.folder / "sweep.h5", jobs.to_dict("records"))
    return jobs.assign(id=[f"job{row}" for row in range(60)])


def with_result(jobs):
    return jobs[jobs.state.isin(["done", "stopped"])]


def test_groups_agree_with_pandas(packrun, sweep):
    keys = ["optimizer.lr", "model.hidden"]
    groups = table(packrun, "sweep.h5", "--group-by", ",".join(keys))
    groups = groups.astype({"model.hidden": str}).sort_values(keys)
    expected = with_result(sweep).groupby(keys)
    assert list(groups["count"]) == list(expected.size())
    assert list(groups["left_out"]) == list(10 - expected.size())
    for metric in ("val_loss", "val_accuracy"):
        for statistic in ("mean", "std", "count"):
            values = expected[metric].agg(statistic)
            assert list(groups[f"{metric}_{statistic}"]) == pytest.approx(list(values), rel=1e-12)
    shown = packrun("results", "sweep.h5", "--group-by", "optimizer.lr").stdout
    assert f"Left out {60 - len(with_result(sweep))} of 60 jobs" in shown
    assert "differ in model.hidden, seed" in shown


@pytest.mark.parametrize(
    ("objective", "ascending"),
    [("val_loss", True), ("val_accuracy", False), ("max:val_loss", False)],
)
def test_best_knows_the_direction_for_jobs_and_for_means(packrun, sweep, objective, ascending):
    metric = objective.split(":")[-1]
    jobs = with_result(sweep)
    best = table(packrun, "sweep.h5", "--best", objective, "--top", 5)
    assert list(best.id) == list(jobs.sort_values(metric, ascending=ascending).id[:5])
    means = jobs.groupby("optimizer.lr")[metric].mean().sort_values(ascending=ascending)
    groups = table(packrun, "sweep.h5", "--best", objective, "--group-by", "optimizer.lr")
    assert list(groups["optimizer.lr"]) == list(means.index)


def test_conditions_and_columns_choose_a_part(packrun, sweep):
    conditions = ("--where", "optimizer.lr<1e-1,state=done,failed", "--where", "val_accuracy>=0.5")
    chosen = table(packrun, "sweep.h5", *conditions, "--columns", "seed,id")
    expected = sweep.query("`optimizer.lr` < 0.1 and state in ('done', 'failed')")
    assert list(chosen.columns) == ["seed", "id"]
    assert list(chosen.id) == list(expected.query("val_accuracy >= 0.5").id)
    one_metric = table(packrun, "sweep.h5", "--metric", "val_loss")
    assert set(table(packrun, "sweep.h5")) - set(one_metric) == {"val_accuracy"}
    assert "leaves none of 60 jobs" in packrun("results", "sweep.h5", "--where", "seed=99").stdout


@pytest.fixture(scope="module")
def two_runs(build_dir, tmp_path_factory):
    """They have one job in common, and only the second clips gradients."""
    packrun = Packrun(build_dir, tmp_path_factory.mktemp("runs"), "cpu")
    first = packrun.run([JOB | {"sweep": {"grid": {"seed": [0, 1]}}}], output="first")
    second = packrun.run([JOB | {"seed": 1}, JOB | {"clip_grad_norm": 1}], output="second")
    return first, second


def test_a_merged_file_holds_each_job_once_with_all_that_it_left(packrun, two_runs):
    directories = [run.directory for run in two_runs]
    assert "Wrote 3 jobs" in packrun("merge", *directories, "--output", "results.h5").stderr
    merged = Run(packrun.folder, None)
    assert list(merged.jobs.run) == [str(directories[index]) for index in (0, 1, 1)]
    assert list(merged.jobs.clip_grad_norm.fillna(0)) == [0, 0, 1]
    assert list(merged.table("history").groupby("job").size()) == [2, 2, 2]
    assert len(merged.table("provenance/runs")) == 2
    for run in two_runs:
        for job_id in run.jobs.id:
            np.testing.assert_array_equal(merged.predictions(job_id), run.predictions(job_id))
    pd.testing.assert_frame_equal(table(packrun, "results.h5"), table(packrun, *directories))

    packrun("merge", "results.h5", directories[0] / "results.h5", "--output", "again.h5")
    with h5py.File(packrun.folder / "again.h5") as file:
        assert (len(file["jobs/id"]), len(file["history/job"]), len(file["predictions"])) == (
            3,
            6,
            3,
        )


def test_a_directory_is_read_from_results_h5_only_while_that_is_current(packrun, two_runs):
    directory = shutil.copytree(two_runs[0].directory, packrun.folder / "run")
    with h5py.File(directory / "results.h5", "r+") as file:
        file["jobs/attempts"][:] = 7
        del file["jobs/attempts"].attrs["crc32"]
    assert list(table(packrun, "run").attempts) == [7, 7]
    with open(directory / "journal", "ab") as journal:
        journal.write(b"cut sho")
    assert list(table(packrun, "run").attempts) == [1, 1]


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
def test_h5dump_reads_a_run_and_a_merged_file(packrun, two_runs):
    packrun("merge", *(run.directory for run in two_runs), "--output", "all.h5")
    first = two_runs[0]
    for path in (first.directory / "results.h5", packrun.folder / "all.h5"):
        dump = subprocess.run(["h5dump", path], capture_output=True, text=True, check=True)
        assert dump.stderr == ""
        assert f'"{first.jobs.id[0]}"' in dump.stdout
        assert f"{first.jobs.test_loss[0]:g}" in dump.stdout


@pytest.mark.parametrize("command", ["merge", "report"])
def test_the_output_replaces_only_an_earlier_output(packrun, two_runs, command):
    shutil.copytree(two_runs[0].directory, packrun.folder / "run")
    shutil.copy(packrun.folder / "run" / "results.h5", packrun.folder / "input.h5")
    (packrun.folder / "notes.html").write_text("<!DOCTYPE html>\n<p>mine")
    with h5py.File(packrun.folder / "data.h5", "w") as file:
        file["x"] = [1, 2, 3]
    before = {path: path.read_bytes() for path in packrun.folder.rglob("*") if path.is_file()}
    for output in (
        "input.h5",
        "run/results.h5",
        "run/journal",
        "notes.html",
        "data.h5",
        "run",
        "a/b",
    ):
        refusal = packrun(command, "input.h5", "--output", output, status=2)
        assert f"cannot write {output}" in refusal.stderr
    assert {path: path.read_bytes() for path in before} == before
    for _ in range(2):
        packrun(command, "input.h5", "--output", "new")
