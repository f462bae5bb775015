"""Run directories that packrun 0.1.0 wrote, which knew large inputs only by samples."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import Run

SAMPLES = Path(__file__).parents[1] / "compatibility" / "runs_v1"
BEFORE_THE_RUNS = 1.7e9


def write_inputs(folder):
    """As they were then. large.npy is over 4 MiB."""
    for name, width in (("small", 4), ("large", 1 << 15)):
        x = (np.arange(36 * width).reshape(36, width) * 7919 % 257 / 257).astype("f4")
        np.save(folder / f"{name}.npy", x)
    np.save(folder / "y.npy", np.arange(36) % 3)
    for file in folder.glob("*.npy"):
        os.utime(file, (BEFORE_THE_RUNS, BEFORE_THE_RUNS))


@pytest.fixture(autouse=True)
def project(tmp_path):
    write_inputs(tmp_path)
    shutil.copytree(SAMPLES, tmp_path / "runs")
    for name in ("finished", "interrupted"):
        shutil.copy(SAMPLES / name / "manifest.yaml", tmp_path / f"{name}.yaml")


def go_on(packrun, name):
    """Returns the jobs as they were and as they are, by name."""
    run = Run(packrun.folder / "runs" / name, None)
    before = run.jobs.set_index("name")
    run.process = packrun("run", f"{name}.yaml")
    return before, run.jobs.set_index("name"), run


def rerun(before, after):
    return set(after.index[after.end_time != before.end_time])


def test_a_finished_run_opens_whole_and_reruns_only_what_was_wrong(packrun):
    for source in ("runs/finished", "runs/finished/results.h5"):
        rows = json.loads(packrun("results", source, "--best", "val_loss", "--json").stdout)
        assert {row["name"] for row in rows} == {"small", "child", "large", "best"}
    predictions = Run(packrun.folder / "runs" / "finished", None).predictions
    before, after, run = go_on(packrun, "finished")
    assert rerun(before, after) == {"best"}
    assert list(run.table("superseded").val_loss) == [before.val_loss["best"]]
    assert list(after.val_loss.drop("best")) == list(before.val_loss.drop("best"))
    assert predictions(after.id["small"]).shape == (9, 3)

    assert (
        len(
            json.loads(
                packrun("results", SAMPLES / "finished", run.directory, "--all", "--json").stdout
            )
        )
        == 5
    )

    # From now on the large file is known by all its bytes.
    (packrun.folder / "large.npy").touch()
    assert not rerun(*go_on(packrun, "finished")[:2])


def test_an_edit_that_the_samples_missed_is_noticed(packrun):
    with open(packrun.folder / "large.npy", "r+b") as file:
        file.seek(50_000)
        file.write(b"\1")
    (packrun.folder / "small.npy").touch()
    assert rerun(*go_on(packrun, "finished")[:2]) == {"best", "large"}


def test_its_results_are_superseded_and_come_back_like_any_other(packrun):
    np.save(packrun.folder / "small.npy", np.load(packrun.folder / "small.npy") * 2)
    first, changed, _ = go_on(packrun, "finished")
    assert rerun(first, changed) == {"best", "small", "child"}
    write_inputs(packrun.folder)
    _, restored, run = go_on(packrun, "finished")
    assert rerun(first, restored) == {"best"}
    file = f"weights/{first.id['small']}.safetensors"
    assert (run.directory / file).read_bytes() == (SAMPLES / "finished" / file).read_bytes()


def test_a_result_without_checksums_never_takes_anothers_files(packrun):
    run = Run(packrun.folder / "runs" / "finished", None)
    job = run.jobs.id[0]
    predictions = run.predictions(job)
    np.save(packrun.folder / "small.npy", np.load(packrun.folder / "small.npy") * 2)
    go_on(packrun, "finished")
    shutil.rmtree(run.directory / "superseded")
    write_inputs(packrun.folder)
    go_on(packrun, "finished")
    np.testing.assert_allclose(run.predictions(job), predictions, atol=1e-5)


def test_its_journal_is_refused_if_it_was_cut_short(packrun):
    os.truncate(packrun.folder / "runs" / "finished" / "journal", 5000)
    assert "has been cut short" in packrun("run", "finished.yaml", status=2).stderr


def test_an_interrupted_run_goes_on_from_its_checkpoint(packrun):
    before, after, run = go_on(packrun, "interrupted")
    assert list(before.state) == ["done", "pending"]
    assert list(after.state) == ["done", "done"]
    assert rerun(before, after) == {"long"}
    assert "first step" not in run.process.stderr
    assert "restart" not in set(run.table("decisions").action)
    fresh = packrun.run(Path("interrupted.yaml"), output="fresh").jobs.set_index("name")
    assert after.train_loss["long"] == pytest.approx(fresh.train_loss["long"], rel=1e-3)
