"""`from: {job, best, mean_over}`."""

import json

import pytest
import torch
from harness import mpirun, pretend_gpus, pretend_jobs
from live_run import LiveRun

DATA = {"plugin": "synthetic", "train": 100, "val": 40, "test": 40, "shape": [6], "classes": 3}
OVER_SEEDS = {"job": "cv", "best": "val_loss", "mean_over": ["seed"]}
REFIT = {"name": "refit", "from": OVER_SEEDS}
SCORE = {"name": "score", "task": "eval", "from": "refit"}


def search(rates, **keys):
    return {
        "name": "cv",
        "model": {"plugin": "mlp", "hidden": [8]},
        "dataset": DATA,
        "optimizer": "sgd",
        "epochs": 2,
        "sweep": {"grid": {"optimizer.lr": rates, "seed": [1, 2]}},
    } | keys


def named(run, name):
    jobs = run.jobs
    return jobs[jobs.name == name]


def only(run, name):
    (row,) = (row for _, row in named(run, name).iterrows())
    return row


def test_a_refit_is_the_job_that_one_would_write_for_the_best_mean(packrun_anywhere):
    cv = search([1e-4, 0.1, 1e38, 1e-2])
    single = {"name": "single", "task": "eval", "from": {"job": "other", "best": "max:val_loss"}}
    other = search([1e-3, 0.2], name="other")
    manifest = {"defaults": {"optimizer.lr": 0.5}, "jobs": [cv, REFIT, SCORE, other, single]}
    run = packrun_anywhere.run(manifest)
    candidates, refit = named(run, "cv"), only(run, "refit")
    means = candidates[candidates.state == "done"].groupby("optimizer.lr").val_loss.mean()
    winners = candidates[candidates["optimizer.lr"] == means.idxmin()]
    assert refit["optimizer.lr"] == means.idxmin() == 0.1
    assert json.loads(refit["winner.jobs"]) == list(winners.id)
    assert refit["winner.score"] == pytest.approx(means.min(), rel=1e-12)
    assert "1 could not win" in run.process.stderr
    assert "For refit, the best of 4 settings is `cv` optimizer.lr=0.1," in run.process.stderr
    assert "Best by" not in run.process.stderr
    assert only(run, "score").parent == refit.id
    assert only(run, "score").test_loss == pytest.approx(refit.test_loss, rel=1e-5)

    others = named(run, "other")
    worst = others.loc[others.val_loss.idxmax()]
    assert only(run, "single").parent == worst.id
    assert only(run, "single").test_loss == pytest.approx(worst.test_loss, rel=1e-5)
    assert {file.stem for file in run.directory.glob("weights/*")} == {refit.id, *others.id}

    by_hand = cv | {"sweep": {"grid": {"optimizer.lr": [0.1]}}}
    alone = packrun_anywhere.run([by_hand], "save.weights=last", output="alone")
    torch.testing.assert_close(run.weights(refit.id), alone.weights(), rtol=0, atol=0)
    said = " ".join(packrun_anywhere("explain", run.directory, "refit").stdout.split())
    assert "the best of 4 settings is `cv` optimizer.lr=0.1" in said


def test_a_refit_over_folds_trains_on_every_sample(packrun):
    cv = search([], dataset=DATA | {"val": 0, "folds": 2}, batch_size=10)
    cv["sweep"]["grid"] = {"optimizer.lr": [1e-4, 0.1], "dataset.fold": [0, 1]}
    cv |= {"early_stop": {"method": "patience", "patience": 5}, "save.weights": "best"}
    refit = REFIT | {"from": OVER_SEEDS | {"mean_over": ["dataset.fold"]}}
    assert "give it its own 'epochs'" in packrun.refusal([cv, refit])
    run = packrun.run([cv, refit | {"epochs": 2}, SCORE])
    assert list(run.jobs.steps_done[:5]) == [10, 10, 10, 10, 20]
    refit = only(run, "refit")
    assert (refit["optimizer.lr"], refit["save.weights"]) == (0.1, "last")
    assert only(run, "score").test_loss == pytest.approx(refit.test_loss, rel=1e-5)


def test_the_refit_follows_the_winner_as_candidates_come_and_go(packrun):
    first = only(packrun.run([search([1e-2]), REFIT, SCORE]), "refit")

    run = packrun.run([search([1e-4, 1e-2]), REFIT, SCORE])
    assert list(run.jobs.name) == ["cv"] * 4 + ["refit", "score"]
    assert list(run.jobs.attempts) == [1] * 6
    assert only(run, "refit").id == first.id

    run = packrun.run([search([1e-4, 1e-2, 0.1]), REFIT, SCORE])
    assert only(run, "refit")["optimizer.lr"] == 0.1
    assert only(run, "score").parent == only(run, "refit").id
    assert only(run, "refit (superseded)").test_loss == first.test_loss
    assert only(run, "score (superseded)").parent == first.id
    assert (run.directory / "weights" / f"{first.id}.safetensors").exists()

    run = packrun.run([search([1e-2]), REFIT, SCORE])
    assert "running" not in run.process.stderr
    assert only(run, "refit").id == first.id
    assert only(run, "refit (superseded)")["optimizer.lr"] == 0.1


def test_a_failed_candidate_wins_once_it_has_been_mended(packrun):
    worse, better = search([1e-4]), search([0.1], epochs=10)
    alone = packrun.run([better | {"timeout": 1e-9}, REFIT, SCORE], status=1)
    assert list(alone.jobs.state) == ["failed", "failed", "skipped", "skipped"]
    assert "no setting of `cv`" in only(alone, "refit").error

    run = packrun.run([worse, better, REFIT], status=1)
    assert only(run, "refit")["optimizer.lr"] == 1e-4
    assert "1 could not win" in run.process.stderr

    run = packrun.run([worse, better, REFIT], "--retry-failed")
    assert only(run, "refit")["optimizer.lr"] == 0.1
    assert only(run, "refit (superseded)").state == "done"


def test_only_the_winner_runs_again_for_its_weights(packrun):
    cv = search([1e-4, 0.1])
    best = packrun.run([cv]).jobs.sort_values("val_loss").iloc[0]
    run = packrun.run([cv, SCORE | {"from": {"job": "cv", "best": "val_loss"}}])
    assert "running 2 jobs" in run.process.stderr
    assert [file.stem for file in run.directory.glob("weights/*")] == [best.id]
    assert only(run, "score").test_loss == pytest.approx(best.test_loss, rel=1e-5)


def test_a_killed_refit_resumes_across_ranks(packrun):
    pretend_gpus(packrun, 4)
    cv = pretend_jobs("cv", 3, ms=2)
    cv["sweep"]["grid"]["model.percent"] = [1, 2, 3]
    refit = {
        "name": "refit",
        "from": OVER_SEEDS | {"best": "max:test_process"},
        "model": {"ms": 400, "fault": "halts"},
        "checkpoint_every": 0.01,
    }
    entries = [cv, refit, pretend_jobs("last", 1, ms=1) | {"after": "refit"}]
    with LiveRun(packrun, entries) as live:
        live.wait_until(lambda: live.checkpoints)
    status = json.loads(packrun("status", live.directory, "--json").stdout)
    assert (status["jobs"], status["counts"]["pending"]) == (11, 2)

    packrun.env["FAKE_CURED"] = "1"
    (checkpoint,) = live.checkpoints
    run = packrun.run(entries, launcher=mpirun(2))
    assert "running 2 jobs" in run.process.stderr
    assert only(run, "refit").id == checkpoint.stem
    assert only(run, "refit").test_first_fraction > 0

    run = packrun.run(entries, "--rerun", launcher=mpirun(2))
    assert set(run.jobs.state) == {"done"}
    assert set(named(run, "cv")["rank"]) == {0, 1}
    assert only(run, "refit").start_time >= named(run, "cv").end_time.max()
    assert only(run, "last").start_time >= only(run, "refit").end_time


def test_validation_knows_what_the_candidates_measure(packrun):
    def ranked(job, metric):
        return {"from": {"job": job, "best": metric}}

    bare = search([0.1], name="bare", dataset=DATA | {"val": 0})
    entries = [search([0.1]), bare, ranked("cv", "test_accuracy"), ranked("cv", "max:val_acuracy")]
    entries += [ranked("cv", "val_rmse"), ranked("bare", "val_loss")]
    entries += [REFIT | {"dataset": DATA | {"val": 0}, "save.weights": "best"}]
    report = json.loads(packrun("validate", packrun.manifest(entries), "--json", status=2).stdout)
    typo, unasked, no_split, refit = report["diagnostics"]
    assert "did you mean `val_accuracy`?" in typo["suggestion"]
    assert unasked["message"] == "a job of `cv` does not measure `val_rmse`"
    assert no_split["message"] == "a job of `bare` has no `val` split to score"
    assert "chosen on validation data" in refit["message"]


def test_a_refit_is_planned_and_profiled_as_one_job(packrun):
    cv = search([0.1])
    cv["sweep"]["grid"]["model.hidden"] = [[4], [8]]
    manifest = packrun.manifest([cv, REFIT | {"batch_size": 10}, SCORE])
    plan = json.loads(packrun("plan", manifest, "--json").stdout)
    assert [group["jobs"] for group in plan["groups"]] == [4, 1, 1]
    assert "refit" in packrun("profile", manifest).stdout
