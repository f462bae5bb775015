"""results.h5 as h5py reads it, and the results command."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
import time
import zlib

import h5py
import numpy as np
import pandas as pd
import pytest
from harness import SOURCE_DIR, TIME_LIMIT_SECONDS, Packrun

SAMPLE = SOURCE_DIR / "tests" / "compatibility" / "record_v1"
MODEL = {"plugin": "mlp", "hidden": [8]}
DATA = {"plugin": "synthetic", "train": 64, "test": 32, "shape": [4], "classes": 3}
JOB = {"model": MODEL, "dataset": DATA}
HUGE_SEED = 2**63 - 1


@pytest.fixture(scope="module")
def study(build_dir, tmp_path_factory):
    """Four training jobs and one evaluation, which no test changes."""
    grid = {"optimizer.lr": [0.1, 0.01], "seed": [0, HUGE_SEED]}
    jobs = [
        {**JOB, "name": "größe", "epochs": 2, "sweep": {"grid": grid}},
        {**JOB, "name": "score", "task": "eval", "untrained": True, "save": {"predictions": True}},
    ]
    packrun = Packrun(build_dir, tmp_path_factory.mktemp("study"), "cpu")
    return packrun.run(jobs, output="runs/demo")


def rows(packrun, *arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(packrun("results", *arguments, "--json").stdout, parse_constant=refuse)


def test_h5py_reads_the_promised_layout(study):
    with h5py.File(study.directory / "results.h5") as file:
        assert dict(file.attrs) == {"format": "packrun-results", "format_version": 1}
        assert len(pd.DataFrame({k: v[:] for k, v in file["jobs"].items()})) == 5
        assert list(file["decisions"]) == [
            *("time", "job", "device", "action", "predicted_gain", "measured_gain", "reason")
        ]
        manifest = (study.directory / "manifest.yaml").read_text(encoding="utf-8")
        assert file["provenance/manifest"].asstr()[()] == manifest
    jobs = study.jobs
    assert list(jobs.columns[:13]) == [
        *("id", "name", "task", "state", "error", "attempts", "host", "rank", "device_used"),
        *("fused", "seconds", "steps_done", "max_co_runners"),
    ]
    assert list(jobs["name"]) == ["größe"] * 4 + ["score"]
    assert set(jobs.seed) == {0, HUGE_SEED}
    assert jobs.fused.dtype == bool
    assert jobs.attempts.dtype == np.int64
    assert list(jobs.batch_size) == ["32"] * 4 + ["auto"]
    assert json.loads(jobs["model.hidden"][0]) == [8]
    assert list(jobs.epochs.isna()) == [False] * 4 + [True]
    assert list(jobs.split) == [""] * 4 + ["test"]
    assert list(study.table("history").query("job == @jobs.id[0]").epoch) == [1, 2]
    [launched] = study.table("provenance/launches").time
    assert launched == pytest.approx((study.directory / "manifest.yaml").stat().st_mtime, abs=600)


def test_json_and_csv_hold_every_column_exactly(packrun, study):
    jobs = study.jobs
    from_json = rows(packrun, study.directory)
    text = packrun("results", study.directory, "--format", "csv").stdout
    # The parser that pandas uses by default may be off in the last digit.
    exactly = dict.fromkeys(("test_loss", "optimizer.lr"), lambda field: float(field or "nan"))
    from_csv = pd.read_csv(io.StringIO(text), converters=exactly)
    for table in (pd.DataFrame(from_json), from_csv):
        assert list(table.columns) == list(jobs.columns)
        for column in ("name", "seed", "test_loss", "optimizer.lr"):
            pd.testing.assert_series_equal(table[column], jobs[column], check_exact=True)
    assert from_json[0]["model.hidden"] == [8]


def test_the_journal_and_the_file_give_the_same_rows(packrun, study, tmp_path):
    shutil.copy(study.directory / "journal", tmp_path)
    expected = rows(packrun, study.directory / "results.h5")
    assert rows(packrun, tmp_path) == expected
    assert rows(packrun, tmp_path, study.directory) == expected
    assert len(rows(packrun, SAMPLE, study.directory)) == 4 + 5


def test_sort_and_pivot_agree_with_pandas(packrun, study):
    jobs = study.jobs
    ranked = rows(packrun, study.directory, "--sort", "-test_loss")
    assert [row["id"] for row in ranked] == list(jobs.sort_values("test_loss").id[::-1])

    means = jobs.pivot_table(index="optimizer.lr", columns="name", values="test_loss")
    pivot = ("--pivot", "optimizer.lr,name", "--metric", "test_loss")
    cells = rows(packrun, study.directory, *pivot)
    assert [row["optimizer.lr"] for row in cells] == [0.01, 0.1, None]
    assert [row["größe"] for row in cells[:2]] == pytest.approx(list(means["größe"]), rel=1e-15)
    for form in ("table", "markdown", "csv"):
        shown = packrun("results", study.directory, *pivot[:2], "--format", form)
        notes = shown.stderr if form == "csv" else shown.stdout
        assert "test_accuracy" in notes
        assert "averaged" in notes


def test_the_documented_example_runs(packrun):
    jobs = packrun.run(SOURCE_DIR / "jobs" / "demo.yaml", output="runs/demo").jobs
    page = (SOURCE_DIR / "docs/reference/results.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    best = subprocess.check_output([sys.executable, "-c", example], cwd=packrun.folder, text=True)
    assert best.strip() == jobs.id[jobs.val_accuracy.idxmax()]


def test_predictions_of_every_type_are_copied(packrun, study):
    import torch
    from safetensors.torch import load_file, save_file

    job_id = study.jobs.id[4]
    name = f"predictions/{job_id}.safetensors"
    [logits] = load_file(study.directory / name).values()
    assert logits.shape == (32, 3)
    np.testing.assert_array_equal(study.predictions(job_id), logits)

    values = torch.tensor([[0, 1.5, -2.25], [6e-8, torch.inf, torch.nan]])
    outputs = {str(kind): values.to(kind) for kind in (torch.half, torch.bfloat16, torch.double)}
    outputs |= {"ids": torch.tensor([2**62]), "mask": values > 0, "none": torch.zeros(0, 3)}
    shutil.copytree(study.directory, packrun.folder / "out")
    save_file(outputs, packrun.folder / "out" / name)
    # Without the checksum, which would give the new file away.
    journal = packrun.folder / "out" / "journal"
    records = [line[9:] for line in journal.read_bytes().splitlines()]
    records = [re.sub(rb'"predictions":"\w+"', b'"predictions":""', each) for each in records]
    journal.write_bytes(b"".join(b"%08x %s\n" % (zlib.crc32(each), each) for each in records))
    (packrun.folder / "out" / "results.h5").unlink()
    copied = packrun.run(study.directory / "manifest.yaml").predictions(job_id)
    assert copied.keys() == outputs.keys()
    for key, output in outputs.items():
        expected = output.float() if output.element_size() == 2 else output
        np.testing.assert_array_equal(copied[key], expected.numpy(), strict=True)


def test_a_live_run_is_locked_and_a_killed_one_shows_what_finished(packrun):
    quick, endless = {**JOB, "name": "quick"}, {**JOB, "name": "endless", "steps": 10**9}
    arguments = ["run", packrun.manifest([quick, endless]), "--output", "out"]
    arguments += ["--policy", "fixed:2"]
    journal = packrun.folder / "out" / "journal"
    with subprocess.Popen(
        [packrun.program, *arguments], cwd=packrun.folder, env=packrun.env
    ) as run:
        try:
            deadline = time.monotonic() + TIME_LIMIT_SECONDS
            while not (journal.exists() and b'"type":"end"}\n' in journal.read_bytes()):
                assert run.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            assert "another packrun is running" in packrun(*arguments, status=2).stderr
        finally:
            run.kill()
    finished, unfinished = rows(packrun, "out")
    assert finished["state"] == "done"
    assert unfinished["state"] in ("pending", "running")

    resumed = packrun.run([quick]).job
    assert (resumed.attempts, resumed.seconds) == (1, finished["seconds"])


def test_the_journal_is_as_documented(study):
    page = (SOURCE_DIR / "docs/reference/formats.md").read_text(encoding="utf-8")
    header, *lines = (study.directory / "journal").read_bytes().splitlines()
    assert header.decode() in page
    for line in lines:
        checksum, text = line.split(b" ", 1)
        assert int(checksum, 16) == zlib.crc32(text)
        assert f"| `{json.loads(text)['type']}` |" in page


def test_the_default_table_shows_what_varies_and_the_errors(packrun):
    heading, *lines = packrun("results", SAMPLE).stdout.splitlines()
    assert heading.split() == [
        *("name", "state", "task", "batch_size", "optimizer.lr", "seed", "train_loss", "test_loss")
    ]
    assert {len(line) for line in lines[:4]} == {len(heading)}
    assert lines[4:] == ["", "Error in score (c):", "  out of memory"]


def test_odd_values_are_harmless_in_json_and_csv(packrun):
    diverged = rows(packrun, SAMPLE)[1]
    assert (diverged["name"], diverged["train_loss"], diverged["test_loss"]) == ("=1+1", None, None)
    text = packrun("results", SAMPLE, "--format", "csv").stdout
    assert list(csv.DictReader(io.StringIO(text)))[1]["name"] == "'=1+1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "there is no file or directory missing"),
        (["."], "is not a run directory"),
        ([SAMPLE / "journal"], "cannot read results from"),
        ([SAMPLE, "--sort", "test_los"], "did you mean 'test_loss'?"),
        ([SAMPLE, "--pivot", "lr,name"], "did you mean 'optimizer.lr'?"),
        ([SAMPLE, "--pivot", "name"], "--pivot takes two columns"),
        ([SAMPLE, "--metric", "name"], "does not hold numbers"),
        ([SAMPLE, "--group-by", "lr"], "did you mean 'optimizer.lr'?"),
        ([SAMPLE, "--best", "seed", "--group-by", "name"], "write max:seed or min:seed"),
        ([SAMPLE, "--where", "test_loss"], "is not a condition"),
        ([SAMPLE, "--where", "seed=two"], "'seed' holds numbers"),
        ([SAMPLE, "--pivot", "name,seed", "--best", "test_loss"], "--pivot goes with neither"),
        ([SAMPLE, "--json", "--format", "csv"], "contradicts"),
        ([SAMPLE, "--format", "xml"], "xml"),
    ],
)
def test_bad_arguments_are_refused(packrun, arguments, message):
    refusal = packrun("results", *arguments, status=2)
    assert message in refusal.stderr
    assert refusal.stdout == ""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.attrs.modify("format_version", 2), "needs a newer packrun"),
        (lambda file: file.attrs.pop("format"), "not one of packrun's"),
        (lambda file: file["jobs"].pop("state"), "'state' is missing"),
        (lambda file: file["jobs"].create_dataset("short", data=[1]), "'short' has 1 rows"),
        (lambda file: file["jobs"].create_dataset("huge", (10**12,), "f8"), "'huge' is not a list"),
    ],
)
def test_a_file_that_is_not_as_promised_is_refused(packrun, tmp_path, spoil, message):
    with h5py.File(shutil.copy(SAMPLE / "results.h5", tmp_path), "r+") as file:
        spoil(file)
    assert message in packrun("results", "results.h5", status=2).stderr
