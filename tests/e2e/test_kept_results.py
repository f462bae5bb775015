"""Nothing that has finished is overwritten, and damage is never shown as a number."""

import json
import shutil
import signal

import h5py
import numpy as np
import pytest
from harness import pretend_gpus, pretend_jobs
from linear_data import fit, save_blobs, score
from live_run import LiveRun

SAVING = {"save": {"weights": "last", "predictions": True}}


@pytest.fixture
def run(packrun, tmp_path):
    save_blobs(tmp_path / "d.npz")
    return packrun.run([fit(**SAVING)])


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 8
    path.write_bytes(content)


def test_an_attempt_that_fails_replaces_no_result(packrun, tmp_path):
    save_blobs(tmp_path / "d.npz")
    jobs = [fit(steps=2000, fuse="never", **SAVING)]
    run = packrun.run(jobs)
    first, weights = run.job, run.weights()
    packrun.run(jobs, "--rerun", "timeout=0.001", status=1)
    assert (run.job.state, run.job.val_loss) == ("done", first.val_loss)
    assert run.weights()["layers.0.weight"].equal(weights["layers.0.weight"])
    assert "its earlier result stays" in packrun("explain", "out", first.id).stdout
    assert not (run.directory / "superseded").exists()


def test_a_rerun_supersedes_only_what_it_does_not_repeat(packrun, run):
    first = run.job
    assert packrun.run([fit(**SAVING)], "--rerun").table("superseded").empty
    assert not (run.directory / "superseded").exists()
    old = packrun.run([fit(**SAVING)], "save.weights=best").table("superseded").iloc[0]
    assert (old.val_loss, old["save.weights"]) == (first.val_loss, "last")
    assert (run.directory / "superseded" / "weights" / f"{old.stored_as}.safetensors").exists()


def test_descendants_run_again_only_if_their_parent_gets_other_weights(packrun, tmp_path):
    save_blobs(tmp_path / "d.npz")
    parent = fit(model={"plugin": "mlp", "hidden": [64]}, epochs=5)
    jobs = [parent, {"name": "child", "from": "fit"}, {"name": "grandchild", "from": "child"}]
    first = packrun.run(jobs).jobs
    parent["save.predictions"] = True
    run = packrun.run(jobs)
    assert list(run.jobs.end_time == first.end_time) == [False, True, True]

    # Unfused steps round otherwise, as another machine's would.
    (run.directory / "predictions" / f"{first.id[0]}.safetensors").unlink()
    parent["fuse"] = "never"
    run = packrun.run(jobs)
    assert list(run.table("superseded").name) == ["fit", "child", "grandchild"]
    assert list(run.jobs.val_loss) == list(packrun.run(jobs, output="fresh").jobs.val_loss)


def test_damaged_weights_are_made_again_before_a_child_uses_them(packrun, run):
    file = run.directory / "weights" / f"{run.job.id}.safetensors"
    sound = file.read_bytes()
    flip_bit(file, -1)
    save_blobs(packrun.folder / "new.npz", noise=0.7)
    elsewhere = packrun.run([score(str(file), "new.npz")], output="other", status=1).job
    assert (elsewhere.failure, "it is damaged" in elsewhere.error) == ("error", True)
    child = {"name": "child", "task": "eval", "split": "val", "from": "fit"}
    parent, child = packrun.run([fit(**SAVING), child]).jobs.itertuples()
    assert file.read_bytes() == sound
    assert child.val_loss == pytest.approx(parent.val_loss)


@pytest.mark.parametrize("loss", ["deleted", "damaged"])
def test_results_keep_predictions_whose_file_is_lost(packrun, run, loss):
    job, predictions = run.job.id, run.predictions()
    if loss == "deleted":
        shutil.rmtree(run.directory / "predictions")
    else:
        flip_bit(run.directory / "predictions" / f"{job}.safetensors", -1)
    np.testing.assert_array_equal(packrun.run([fit(seed=1)]).predictions(job), predictions)


def test_a_flipped_bit_in_results_is_found(packrun, run):
    job, sound = run.job, (run.directory / "results.h5").read_bytes()
    with h5py.File(run.directory / "results.h5") as file:
        number = file["jobs/val_accuracy"].id.get_offset() + 6
        prediction = file["predictions"][job.id].id.get_chunk_info(0).byte_offset
    for offset in (number, sound.index(b"d.npz"), prediction):
        (run.directory / "results.h5").write_bytes(sound)
        flip_bit(run.directory / "results.h5", offset)
        (row,) = json.loads(packrun("results", "out", "--json").stdout)
        assert (row["val_accuracy"], row["dataset.train.path"]) == (job.val_accuracy, "d.npz")
        if offset != prediction:
            assert "is damaged" in packrun("results", "out/results.h5", status=2).stderr
    with pytest.raises(OSError, match="filter"):
        run.predictions(job.id)


def test_a_journal_that_was_cut_short_costs_no_result(packrun):
    pretend_gpus(packrun, 1)
    run = packrun.run([pretend_jobs("a", 4)])
    journal, results = (run.directory / "journal"), (run.directory / "results.h5").read_bytes()
    whole = journal.read_bytes()
    end_of_line = whole.index(b'"end"}\n') + 7
    for size in (0, end_of_line - 3):
        journal.write_bytes(whole[:size])
        shown = json.loads(packrun("results", "out", "--json").stdout)
        assert [row["state"] for row in shown] == ["done"] * 4
        assert "has been cut short" in packrun.run([pretend_jobs("b", 1)], status=2).process.stderr
        assert (run.directory / "results.h5").read_bytes() == results
    journal.write_bytes(whole[:end_of_line])
    packrun.run([pretend_jobs("b", 1, ms=3)])
    assert [file.read_bytes() for file in run.directory.glob("superseded/*.h5")] == [results]


def test_progress_curves_and_time_cover_every_launch(packrun, tmp_path):
    save_blobs(tmp_path / "d.npz")
    jobs = [fit(steps=10**9, validate_every="100 steps", fuse="never", checkpoint_every=0.2)]
    steps = points = 0
    for launch in (1, 2):
        with LiveRun(packrun, jobs) as run:
            run.await_words("running 1 job")
            before = [file.stat().st_mtime_ns for file in run.checkpoints]
            run.wait_until(
                lambda before=before: [f.stat().st_mtime_ns for f in run.checkpoints] != before
            )
            run.process.send_signal(signal.SIGTERM)
            run.await_status(75)
        job, history = run.job, run.table("history")
        assert (job.state, job.attempts) == ("pending", 1)
        assert job.steps_done > steps
        assert len(history) > points
        assert list(history.step) == sorted(set(history.step))
        assert 0 <= job.steps_done - history.step.max() <= 100
        steps, points = job.steps_done, len(history)
        status = json.loads(packrun("status", "out", "--json").stdout)
        seconds = run.table("provenance/launches").seconds
        assert (status["paused"], len(seconds)) == (1, launch)
        assert status["seconds"] == pytest.approx(seconds.sum())
        assert job.seconds <= seconds.sum()
    assert job.seconds > seconds.iloc[-1]
    assert "in all, over 2 launches" in run.said


def test_warnings_are_kept_with_the_run(packrun):
    pretend_gpus(packrun, 1)
    job = pretend_jobs("a", 1)
    job["sweep"]["exclude"] = [{"seed": 5}]
    run = packrun.run([job])
    assert "matches no job" in run.table("provenance/launches").warnings[0]
    assert "matches no job" in packrun("status", "out").stdout
