"""A result belongs to its job's settings and to the contents of its inputs."""

import json
import os
import shutil

import numpy as np
import pytest
from harness import pretend_gpus, pretend_jobs
from linear_data import accuracy, fit, save_blobs, save_classifier, score
from live_run import LiveRun

CHILD = {"name": "child", "task": "eval", "split": "val", "from": "fit"}


def rows(packrun, *arguments):
    return json.loads(packrun("results", *arguments, "--json").stdout)


def test_a_changed_file_reruns_its_job_and_the_old_result_comes_back(packrun, tmp_path):
    x, y = save_blobs(tmp_path / "d.npz")
    wrong = save_classifier(tmp_path / "w.safetensors", shift=1)
    jobs = [score(**{"save.predictions": True})]
    first = packrun.run(jobs).job
    assert first.test_accuracy == pytest.approx(accuracy(wrong, x, y))

    right = save_classifier(tmp_path / "w.safetensors")
    for command in ("validate", "plan"):
        said = packrun(command, "manifest.yaml", "--output", "out").stderr
        assert "w.safetensors has changed, so 1 finished job will run again" in said
    run = packrun.run(jobs)
    assert "w.safetensors has changed, so 1 finished job will run again" in run.process.stderr
    assert run.job.test_accuracy == pytest.approx(accuracy(right, x, y))
    old = run.table("superseded").iloc[0]
    assert (old.id, old.test_accuracy, old.current) == (first.id, first.test_accuracy, False)
    np.testing.assert_allclose(run.predictions(old.stored_as), x @ wrong.T, atol=1e-6)
    np.testing.assert_allclose(run.predictions(), x @ right.T, atol=1e-6)
    assert [len(rows(packrun, "out", *more)) for more in ([], ["--all"])] == [1, 2]
    packrun("merge", "out", "out/results.h5", "--output", "all.h5")
    assert len(rows(packrun, "all.h5", "--all")) == 2

    save_classifier(tmp_path / "w.safetensors", shift=1)
    run = packrun.run(jobs)
    assert "0 done, 1 finished earlier" in run.process.stderr
    assert (run.job.test_accuracy, run.job.end_time) == (first.test_accuracy, first.end_time)
    np.testing.assert_allclose(run.predictions(), x @ wrong.T, atol=1e-6)
    assert len(run.table("superseded")) == 1


def test_another_folder_in_a_variable_reruns_descendants_and_loses_no_weights(packrun, tmp_path):
    save_blobs(tmp_path / "a" / "d.npz", noise=0.1)
    save_blobs(tmp_path / "b" / "d.npz", noise=3)
    jobs = [fit("${DATA}/d.npz"), CHILD]
    weights = {}
    for folder in "aba":
        packrun.env["DATA"] = str(tmp_path / folder)
        run = packrun.run(jobs)
        parent, child = run.jobs.itertuples()
        assert child.val_loss == pytest.approx(parent.val_loss)
        saved = (run.directory / "weights" / f"{parent.id}.safetensors").read_bytes()
        assert weights.setdefault(folder, saved) == saved
    assert "2 finished jobs will get an earlier result back" in run.process.stderr
    assert weights["a"] != weights["b"]
    old = run.table("superseded").set_index("name").loc["fit"]
    kept = run.directory / "superseded" / "weights" / f"{old.stored_as}.safetensors"
    assert kept.read_bytes() == weights["b"]
    files = run.table("provenance/inputs")
    assert list(files.path[files.inputs == old.inputs]) == [str(tmp_path / "b" / "d.npz")]


def test_the_winner_is_chosen_among_results_of_the_present_data(packrun, tmp_path):
    final = {"name": "final", "task": "eval", "split": "val"}
    final["from"] = {"job": "fit", "best": "val_loss"}
    save_blobs(tmp_path / "d.npz", noise=0.1)
    packrun.run([fit(sweep={"grid": {"seed": [0]}}), final])
    save_blobs(tmp_path / "d.npz", noise=3)
    jobs = [fit(sweep={"grid": {"seed": [0, 1]}}), final]
    grown = packrun.run(jobs).jobs
    fresh = packrun.run(jobs, output="fresh").jobs
    assert list(grown.val_loss[grown.current]) == list(fresh.val_loss)


def test_every_byte_counts_but_no_time_and_no_build_of_packrun(packrun, tmp_path):
    x, y = np.zeros((3, 1 << 19), "f4"), np.arange(3)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    job = fit(dataset={"plugin": "npy", "train": {"x": "x.npy", "y": "y.npy"}})
    first = packrun.run([job]).job

    other = tmp_path / "other"
    for part in ("bin", "lib"):
        shutil.copytree(packrun.build_dir / part, other / part)
    with open(other / "lib" / "packrun" / "mlp.so", "ab") as plugin:
        plugin.write(b"another build")
    packrun.program = other / "bin" / "packrun"
    (tmp_path / "x.npy").touch()
    assert packrun.run([job]).job.end_time == first.end_time

    before = os.stat(tmp_path / "x.npy")
    with open(tmp_path / "x.npy", "r+b") as file:
        file.seek(50_003)
        file.write(b"\x3f")
    os.utime(tmp_path / "x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert packrun.run([job]).job.inputs != first.inputs


def test_large_inputs_are_checked_again_only_once_they_are_touched(packrun, tmp_path):
    x = np.zeros((4, 1 << 22), "f4")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", np.arange(4) % 2)
    manifest = packrun.manifest(
        [fit(dataset={"plugin": "npy", "train": {"x": "x.npy", "y": "y.npy"}})]
    )
    packrun("validate", manifest)
    (kept,) = (tmp_path / ".cache" / "inspections").iterdir()
    written = kept.stat().st_mtime_ns
    packrun("validate", manifest)
    assert kept.stat().st_mtime_ns == written
    x[3, 5] = np.nan
    np.save(tmp_path / "x.npy", x)
    assert "holds nan" in packrun.refusal(manifest)


def test_a_users_plugin_is_an_input(packrun, tmp_path):
    shutil.copy(packrun.build_dir / "lib" / "packrun" / "mlp.so", tmp_path / "mine.so")
    save_blobs(tmp_path / "d.npz")
    jobs = [fit(model="./mine.so")]
    packrun.run(jobs)
    with open(tmp_path / "mine.so", "ab") as plugin:
        plugin.write(b"another build")
    assert "mine.so has changed, so 1 finished job" in packrun.run(jobs).process.stderr


def test_a_file_has_one_version_in_a_run(packrun, tmp_path):
    pretend_gpus(packrun, 1)
    for name in ("touched", "replaced"):
        (tmp_path / name).write_text("old")
    jobs = [
        pretend_jobs("signal", 1, ms=1),
        pretend_jobs("gate", 1, ms=1500),
        pretend_jobs("touched", 1, ms=2) | {"weights": "touched", "after": "gate"},
        pretend_jobs("replaced", 3, ms=2) | {"weights": "replaced", "after": "gate"},
    ]
    with LiveRun(packrun, jobs) as run:
        run.await_words("running 6 jobs")
        (tmp_path / "touched").write_text("old")
        (tmp_path / "replaced").write_text("new")
        run.await_status(1)
    assert list(run.jobs.state) == ["done"] * 3 + ["failed"] * 3
    assert "replaced changed during the run" in run.said
    assert set(packrun.run(jobs).jobs.state) == {"done"}


def test_jobs_that_left_the_manifest_enter_no_ranking_or_mean(packrun, tmp_path):
    save_blobs(tmp_path / "leaky.npz", noise=0)
    save_blobs(tmp_path / "d.npz", noise=3)
    packrun.run([fit("leaky.npz", epochs=9)])
    run = packrun.run([fit()])
    new, old = run.jobs.itertuples()
    assert (new.current, old.current) == (True, False)
    assert old.val_accuracy > new.val_accuracy
    left_out = "Left out: 1 job no longer in the manifest"
    assert left_out in run.process.stderr
    assert old.id not in run.process.stderr + packrun("status", "out").stdout

    assert [row["id"] for row in rows(packrun, "out", "--best", "val_accuracy")] == [new.id]
    assert rows(packrun, "out", "--best", "val_accuracy", "--all")[0]["id"] == old.id
    (group,) = rows(packrun, "out", "--group-by", "name")
    assert (group["count"], group["val_accuracy_mean"]) == (1, new.val_accuracy)
    pivot = packrun("results", "out", "--pivot", "name,seed", "--metric", "val_accuracy").stdout
    assert f"{new.val_accuracy:.4f}" in pivot
    assert left_out in pivot
    assert "current" in packrun("results", "out").stdout
    assert left_out in packrun("report", "out").stderr
    assert old.id not in (tmp_path / "report.html").read_text()


def test_two_manifests_of_one_name_do_not_share_a_directory(packrun, tmp_path):
    project = packrun.folder = tmp_path / "project"
    project.mkdir()
    for name in ("cats", "dogs"):
        save_blobs(project / name / "d.npz")
        packrun.manifest([fit()]).rename(project / name / "study.yaml")
    packrun("run", "cats/study.yaml")
    for move in (lambda source, _: source, shutil.copytree, shutil.move):
        packrun.folder = move(packrun.folder, tmp_path / f"{packrun.folder.name}-again")
        for command in (["run"], ["submit", "--print"]):
            said = packrun(*command, "dogs/study.yaml", status=2).stderr
            assert "another manifest, cats/study.yaml" in said
            assert "--output" in said
        assert "1 finished earlier" in packrun("run", "cats/study.yaml").stderr
    (packrun.folder / "cats").rename(packrun.folder / "felines")
    assert "1 finished earlier" in packrun("run", "felines/study.yaml").stderr
