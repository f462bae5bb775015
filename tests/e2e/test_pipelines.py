"""`from` and `after`."""

import json

import pytest
import torch
from harness import mpirun, pretend_gpus, pretend_jobs

DATA = {"plugin": "synthetic", "train": 100, "val": 40, "test": 40, "shape": [6], "classes": 3}
FIT = {
    "name": "fit",
    "model": {"plugin": "mlp", "hidden": [8]},
    "dataset": DATA,
    "epochs": 2,
    "sweep": {"grid": {"seed": [0, 1]}},
}
SCORE = {"name": "score", "task": "eval", "from": "fit"}


def named(run, name):
    jobs = run.jobs
    return jobs[jobs.name == name]


def test_a_child_starts_from_its_own_parents_weights(packrun_anywhere):
    tune = {"name": "tune", "from": "fit", "seed": 5}
    run = packrun_anywhere.run([SCORE, tune | {"save": {"weights": "last"}}, FIT])
    assert set(run.jobs.state) == {"done"}
    parents, scores, tuned = (named(run, name) for name in ("fit", "score", "tune"))
    assert list(scores.parent) == list(tuned.parent) == list(parents.id)
    assert list(scores["parent.seed"]) == [0, 1]
    assert list(scores.test_loss) == pytest.approx(list(parents.test_loss), rel=1e-5)

    weights = run.directory / "weights" / f"{parents.id.iloc[1]}.safetensors"
    by_hand = {"model": FIT["model"], "dataset": DATA, "seed": 5, "weights": str(weights)}
    alone = packrun_anywhere.run([by_hand], "save.weights=last", output="alone")
    torch.testing.assert_close(run.weights(tuned.id.iloc[1]), alone.weights(), rtol=0, atol=0)


def test_a_child_added_later_reruns_its_parent_once_and_survives_a_move(packrun):
    before = packrun.run([FIT]).jobs
    run = packrun.run([FIT, SCORE])
    assert "running 4 jobs" in run.process.stderr
    assert list(named(run, "fit").test_loss) == list(before.test_loss)

    run.directory.rename(packrun.folder / "moved")
    run = packrun.run([FIT, SCORE, SCORE | {"name": "val", "split": "val"}], output="moved")
    assert "running 2 jobs" in run.process.stderr
    assert list(named(run, "val").val_loss) == pytest.approx(list(before.val_loss), rel=1e-5)


def test_children_of_a_job_that_failed_or_diverged_are_skipped(packrun):
    fit = FIT | {
        "model": "mischief",
        "optimizer": "sgd",
        "sweep": {
            "zip": {"model.does": ["nothing", "throw", "nothing"], "optimizer.lr": [0.1, 0.1, 1e38]}
        },
    }
    last = {"name": "last", "after": "score", "model": "mlp", "dataset": DATA}
    run = packrun.run([fit, SCORE, last], status=1)
    assert list(named(run, "fit").state) == ["done", "failed", "diverged"]
    scores = named(run, "score")
    assert list(scores.state) == ["done", "skipped", "skipped"]
    assert [error.split()[-1] for error in scores.error[1:]] == ["failed", "diverged"]
    assert list(scores.attempts) == [1, 0, 0]
    assert list(named(run, "last").state) == ["skipped"]

    # Without the failure nothing holds `last` up, but a wanted job has still not run.
    fit["sweep"]["exclude"] = [{"model.does": "throw"}]
    jobs = packrun.run([fit, SCORE, last], status=1).jobs.set_index("id")
    assert jobs.state[named(run, "last").id.item()] == "done"
    assert jobs.state[scores.id.iloc[2]] == "skipped"


def test_a_job_that_never_ran_gives_status_1_unless_it_is_not_wanted(packrun):
    wild = FIT | {"optimizer": {"name": "sgd", "lr": 1e38}}
    best = {"name": "best", "from": {"job": "fit", "best": "val_loss", "mean_over": "seed"}}
    for _ in range(2):
        run = packrun.run([wild, best], status=1)
        assert list(run.jobs.state) == ["diverged", "diverged", "skipped"]

    fit = FIT | {"sweep": {"grid": {"seed": [0, 1], "optimizer.lr": [0, 0.01]}}}
    best["sweep"] = {"grid": {"epochs": [1, 2]}, "exclude": {"epochs": 2, "optimizer.lr": 0.01}}
    run = packrun.run([fit, best, SCORE | {"from": "best"}], output="excluded")
    assert list(run.jobs.state[4:]) == ["done", "skipped", "done", "skipped"]


def test_validation_finds_weights_that_will_not_fit(packrun):
    said = packrun.refusal([FIT, SCORE | {"dataset": DATA | {"classes": 4}}])
    assert "the weights of `fit` will not fit" in said
    assert "`layers.1.bias` is [3] there and [4] here" in said


def test_jobs_wait_across_ranks(packrun):
    pretend_gpus(packrun, 4)
    entries = [
        pretend_jobs("first", 12, ms=20),
        {"name": "second", "from": "first", "model": {"ms": 1}},
        pretend_jobs("third", 3, ms=2) | {"after": "second"},
    ]
    run = packrun.run(entries, launcher=mpirun(2))
    assert list(run.jobs.state) == ["done"] * 27
    assert set(run.jobs["rank"]) == {0, 1}
    lines = (run.directory / "journal").read_text().splitlines()[1:]
    events = [json.loads(line[line.index("{") :]) for line in lines]
    place = {(event.get("type"), event.get("job")): index for index, event in enumerate(events)}
    seconds = named(run, "second")
    for child, parent in zip(seconds.id, seconds.parent, strict=True):
        assert place["end", parent] < place["start", child]
    for job in named(run, "third").id:
        assert max(place["end", other] for other in seconds.id) < place["start", job]


def test_a_pipeline_is_planned_and_profiled_before_any_weights_exist(packrun):
    manifest = packrun.manifest([FIT, SCORE])
    assert json.loads(packrun("plan", manifest, "--json").stdout)["jobs"] == 4
    assert "score" in packrun("profile", manifest).stdout
