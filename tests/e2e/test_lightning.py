"""A LightningModule gives what Trainer.fit() and Trainer.test() do."""

import pytest
from python_reference import (
    assert_same_weights,
    build,
    fit,
    row_of,
    seeded,
    trainer,
    with_user_code,
)

POINTS = {"python": "lit:Points"}
COLUMNS = {
    "acc": "val_acc",
    "val/worst": "val_worst",
    "d_loss": "train_d_loss",
    "g_loss": "train_g_loss",
}
# Each is captured, or else has the words that say why not.
CASES = {
    "plain": ({"python": "lit:Classifier"}, {}, None),
    "cycle": ({"python": "lit:Classifier", "schedule": "cycle"}, {"clip_grad_norm": 0.5}, None),
    "plateau": ({"python": "lit:Classifier", "schedule": "plateau"}, {}, None),
    "accumulated": ({"python": "lit:Classifier", "schedule": "epochs"}, {"accumulate": 4}, None),
    "annealed": ({"python": "lit:Annealed"}, {}, None),
    "hook": ({"python": "lit:SetByHook"}, {}, None),
    "once": ({"python": "lit:Classifier"}, {"epochs": 1}, None),
    "penalised": ({"python": "lit:Penalised"}, {"metrics": ["auroc"]}, None),
    "lazy": ({"python": "lit:Lazy"}, {"epochs": 2}, None),
    "thawed": ({"python": "lit:Thawed"}, {}, None),
    "gan": ({"python": "lit:Gan", "draws_noise": False}, {}, None),
    "left": ({"python": "lit:LeavesGradients"}, {}, None),
    "slopes": ({"python": "lit:Slopes"}, {}, None),
    "centred": ({"python": "lit:Centred"}, {"dataset": POINTS | {"count": 8 * 16}}, None),
    "sends": ({"python": "lit:SendsItsEpoch"}, {}, None),
    "perturbs": ({"python": "lit:Perturbs"}, {}, "gradients of the step before (lit.py:"),
    "manually": ({"python": "lit:PerturbsManually"}, {}, None),
    "halves": ({"python": "lit:HalvesGradients"}, {}, None),
    "freezes": ({"python": "lit:Freezes"}, {"accumulate": 2}, None),
    "clamps": ({"python": "lit:Clamps"}, {"accumulate": 2}, "a hook where they are zeroed"),
    "adversarial": ({"python": "lit:Adversarial"}, {"accumulate": 2}, "calls backward()"),
    "extrapolates": ({"python": "lit:Extrapolates"}, {}, "changes `"),
    "counts": ({"python": "lit:CountsOnTheHost"}, {}, "changes `self.count`"),
    "whole": (
        {"python": "lit:LeavesGradients"},
        {"dataset": POINTS | {"count": 8}, "epochs": 12},
        None,
    ),
    "hidden": (
        {"python": "lit:HidesAKernel"},
        {"dataset": POINTS | {"count": 8 * 16}},
        "changes `self.mean`",
    ),
    **{
        f"flipped{width}": (
            {"python": "lit:Classifier", "width": width},
            {"dataset": {"python": "lit:FlippedPoints"}},
            "draws random numbers from `datamodule.rng`",
        )
        for width in (4, 5)
    },
    "asks": (
        {"python": "lit:AsksItsScheduler", "schedule": "cycle"},
        {},
        "count of steps (lit.py:",
    ),
    "late": (
        {"python": "lit:LateMixup"},
        {},
        "draws random numbers from torch's CPU generator (lit.py:",
    ),
    "collects": ({"python": "lit:Collects"}, {}, "validation step changes `self.seen` (lit.py:"),
    "step": ({"python": "lit:WarmedUp"}, {}, "reads `global_step` (lit.py:"),
    "index": ({"python": "lit:ByIndex"}, {}, "reads the batch's index (lit.py:"),
}
EAGER = {"step", "index", "perturbs", "clamps", "adversarial", "extrapolates", "counts"}
EAGER |= {"flipped4", "flipped5", "asks"}
# A GPU draws other numbers.
ON_THE_CPU = {
    "dropout": ({"python": "lit:Classifier", "dropout": 0.2}, {"seed": 3}, None),
    "noise": ({"python": "lit:Gan"}, {}, None),
}


def job_of(name):
    model, keys, _ = (CASES | ON_THE_CPU)[name]
    return {
        "name": name,
        "model": model,
        "dataset": POINTS,
        "epochs": 5,
        "save": {"weights": "last"},
    } | keys


@pytest.fixture(scope="module")
def fitted():
    return {name: fit(job_of(name)) for name in CASES | ON_THE_CPU}


@pytest.mark.parametrize("device", ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_modules_train_as_under_the_trainer(build_dir, tmp_path, fitted, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    cases = CASES | ON_THE_CPU if device == "cpu" else CASES
    halves = [
        job_of("thawed") | {"name": "half", "epochs": 2},
        {"name": "rest", "from": {"job": "half", "resume": True}, "epochs": 5},
    ]
    run = packrun.run([*map(job_of, cases), *halves])
    tolerance = 1e-5 if device == "cpu" else 1e-4
    for name, (_, _, obstacle) in cases.items():
        row, (logged, model) = row_of(run, name), fitted[name]
        assert {key: row[COLUMNS.get(key, key)] for key in logged} == pytest.approx(
            logged, abs=tolerance
        ), name
        assert_same_weights(run, row, model, tolerance)
        if device != "cpu":
            log = packrun("logs", "out", row.id).stdout
            assert (
                obstacle in log + run.process.stderr if obstacle else "not captured" not in log
            ), name
            assert row.captured == (name not in EAGER), name
    assert row_of(run, "rest").val_loss == row_of(run, "thawed").val_loss
    assert "optimizer.lr" not in run.jobs
    tested = trainer().test(fitted["plain"][1], datamodule=build(POINTS), verbose=False)[0]
    assert row_of(run, "plain").test_loss == pytest.approx(tested["test_loss"], abs=tolerance)


def test_hooks_come_in_the_trainers_order_and_find_what_it_shows_them(build_dir, tmp_path, capsys):
    packrun = with_user_code(build_dir, tmp_path, "cpu")
    base = {"model": {"python": "lit:Narrated"}, "dataset": POINTS, "epochs": 2}
    run = packrun.run([base | {"name": f"by{each}", "accumulate": each} for each in (1, 4)])
    for each in (1, 4):
        model = seeded(base["model"], 0)
        fitting = trainer(max_epochs=2, accumulate_grad_batches=each)
        fitting.fit(model, build(POINTS))
        fitting.test(model, build(POINTS), verbose=False)
        expected = capsys.readouterr().out.splitlines()
        assert expected[0].startswith("on_fit_start")
        assert packrun("logs", "out", row_of(run, f"by{each}").id).stdout.splitlines() == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_checkpoints_are_scored_with_their_own_hyper_parameters(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    expected = {}
    for number, (width, activation) in enumerate([(8, "ReLU"), (8, "Tanh"), (5, "ReLU")]):
        model = seeded(
            {"python": "lit:Classifier", "width": width, "activation": activation}, number
        )
        for seed in (0, 7):
            testing = trainer()
            expected[f"{number}.ckpt", seed] = testing.test(
                model, datamodule=build(POINTS | {"seed": seed}), verbose=False
            )[0]["test_loss"]
        testing.save_checkpoint(tmp_path / f"{number}.ckpt")
    grid = {"weights": {"glob": "*.ckpt"}, "dataset": [POINTS | {"seed": 0}, POINTS | {"seed": 7}]}
    model = {"python": "lit:Classifier"}
    run = packrun.run(
        [
            {"name": "score", "task": "eval", "model": model, "sweep": {"grid": grid}},
            {
                "name": "tune",
                "model": model | {"lr": 0},
                "weights": "1.ckpt",
                "dataset": POINTS,
                "epochs": 2,
                "save": {"weights": "best"},
                "early_stop": {"metric": "max:val_acc"},
            },
            {
                "name": "child",
                "task": "eval",
                "from": "tune",
                "metrics": ["auroc"],
                "save": {"predictions": True},
            },
        ]
    )
    scored = run.jobs.query("name == 'score'")
    found = {(row.weights, row["dataset.seed"]): row.test_loss for _, row in scored.iterrows()}
    assert found == pytest.approx(expected, abs=1e-6)
    child = row_of(run, "child")
    assert child.test_loss == pytest.approx(expected["1.ckpt", 0], abs=1e-6)
    assert run.predictions(child.id).shape == (12, 3)
    assert row_of(run, "tune").val_best_step == 6


def test_what_packrun_would_not_run_is_refused_by_name(build_dir, tmp_path):
    base = {"model": {"python": "lit:Classifier"}, "dataset": POINTS, "epochs": 1}
    refusal = with_user_code(build_dir, tmp_path, "cpu").refusal(
        [
            base | {"name": "a", "model": {"python": "lit:OldHook"}},
            base | {"name": "b", "model": {"python": "lit:AsksForMore"}},
            base | {"name": "e", "model": {"python": "lit:Curriculum"}},
            base | {"name": "c", "optimizer": {"lr": 0.5}},
            base
            | {
                "name": "d",
                "early_stop": {"method": "patience", "patience": 1, "metric": "max:val_ac"},
            },
        ]
    )
    for words in (
        "does not run `validation_epoch_end`",
        "Trainer has no `strategy`",
        "`optimizer.lr` would have no effect",
        "`on_train_epoch_start` changes the data module or a data set",
        "no metric `val_ac`",
        "val_f1",
    ):
        assert words in refusal


@pytest.mark.parametrize("where", ["best", "search", "early_stop"])
def test_a_name_as_it_was_logged_is_answered_with_its_column(build_dir, tmp_path, where):
    packrun = with_user_code(build_dir, tmp_path, "cpu")
    job = {"name": "fit", "model": {"python": "lit:Classifier"}, "dataset": POINTS}
    goal = "min:val/worst"
    search = {"samples": 2, "metric": goal, "seed": {"choice": [0, 1]}}
    jobs = {
        "best": [job, {"name": "refit", "from": {"job": "fit", "best": goal}}],
        "search": [job | {"sweep": {"search": search}}],
        "early_stop": [job | {"early_stop": {"method": "patience", "metric": goal}}],
    }
    assert "val_worst" in packrun("validate", packrun.manifest(jobs[where]), status=2).stderr
