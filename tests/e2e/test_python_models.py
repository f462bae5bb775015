"""Models, data, losses and optimizers from Python give what a plain PyTorch loop does."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import SOURCE_DIR
from python_reference import (
    assert_same_weights,
    build,
    plain_loop,
    row_of,
    seeded,
    usual_loss,
    with_user_code,
)
from sklearn.utils.class_weight import compute_class_weight

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULTS = {"epochs": 2, "batch_size": 8, "shuffle": False, "optimizer": {"lr": 0.01}}
MLP = {"python": "nets:Mlp"}
SPLITS = {"python": "sets:splits"}
VALUES = {"python": "sets:values"}


def own_loss(model, batch):
    return model(batch)["loss"]


def of_values(loss):
    return lambda model, batch: loss(model(batch[0]), batch[1])


def of_tags(**options):
    return lambda model, batch: F.cross_entropy(
        model(batch[0]).transpose(1, 2), batch[1], **options
    )


def of_balanced_tags(model, batch):
    tags = torch.cat([tags for _, tags in build({"python": "sets:tagged"})["train"].dataset])
    weights = compute_class_weight("balanced", classes=tags.unique().numpy(), y=tags.numpy())
    return of_tags(weight=torch.tensor(weights).float())(model, batch)


CASES = {
    "dropout": (
        {
            "model": MLP | {"depth": 2, "dropout": 0.3},
            "dataset": SPLITS,
            "seed": 4,
            "fuse": "never",
        },
        usual_loss,
    ),
    "fused": ({"model": MLP | {"width": 12}, "dataset": SPLITS}, usual_loss),
    "listed": ({"model": {"python": "nets:ListsItsHead"}, "dataset": SPLITS}, usual_loss),
    "buffers": ({"model": {"python": "nets:OddBuffers"}, "dataset": SPLITS}, usual_loss),
    "autoencoder": (
        {
            "model": MLP | {"outputs": 6, "dropout": 0.1},
            "dataset": SPLITS | {"target": "input"},
            "fuse": "never",
        },
        lambda model, batch: F.mse_loss(model(batch[0]), batch[0]),
    ),
    "unet": (
        {
            "model": {"python": "nets:UNet"},
            "dataset": {"python": "sets:masks"},
            "metrics": ["miou"],
        },
        usual_loss,
    ),
    "graphs": (
        {
            "model": {"python": "nets:GraphNet"},
            "dataset": {"python": "sets:graphs"},
            "batch_size": "auto",
            "metrics": ["auroc"],
        },
        usual_loss,
    ),
    "tags": (
        {
            "model": {"python": "nets:Tagger"},
            "dataset": {"python": "sets:tagged"},
            "batch_size": "auto",
        },
        of_tags(),
    ),
    "weighted-tags": (
        {
            "model": {"python": "nets:Tagger"},
            "dataset": {"python": "sets:tagged"},
            "batch_size": "auto",
            "label_smoothing": 0.2,
            "class_weights": [1, 2, 3],
        },
        of_tags(label_smoothing=0.2, weight=torch.tensor([1.0, 2, 3])),
    ),
    "balanced-tags": (
        {
            "model": {"python": "nets:Tagger"},
            "dataset": {"python": "sets:tagged"},
            "batch_size": "auto",
            "class_weights": "balanced",
        },
        of_balanced_tags,
    ),
    "pinn": ({"model": {"python": "nets:Pinn"}, "dataset": {"python": "sets:times"}}, own_loss),
    "lbfgs": (
        {
            "model": {"python": "nets:Pinn"},
            "dataset": {"python": "sets:times"},
            "optimizer": {"python": "torch.optim:LBFGS", "lr": 0.1, "max_iter": 3},
        },
        own_loss,
    ),
    "stream": (
        {"model": MLP, "dataset": {"train": {"python": "sets:Stream"}}, "shuffle": True},
        usual_loss,
    ),
    "objects": (
        {
            "model": MLP,
            "dataset": VALUES,
            "loss": {"python": "torch.nn:HuberLoss", "delta": 0.5},
            "optimizer": {"python": "torch.optim:RMSprop", "lr": 1e-3},
            "schedule": {
                "python": "torch.optim.lr_scheduler:OneCycleLR",
                "max_lr": 0.01,
                "total_steps": 12,
            },
        },
        of_values(torch.nn.HuberLoss(delta=0.5)),
    ),
    "function": (
        {
            "model": MLP,
            "dataset": VALUES,
            "loss": {"python": "nets:squared_error", "power": 3},
            "schedule": {
                "python": "torch.optim.lr_scheduler:ExponentialLR",
                "gamma": 0.5,
                "every": "epoch",
            },
        },
        of_values(lambda output, target: (output - target).abs().pow(3).mean()),
    ),
}
LIBRARY_CASES = {
    "timm": (
        {
            "model": {
                "python": "timm:create_model",
                "model_name": "test_vit",
                "img_size": 32,
                "num_classes": 3,
                "drop_path_rate": 0.2,
            },
            "dataset": {"python": "sets:photos"},
            "optimizer": {"lr": 1e-4},
        },
        usual_loss,
    ),
    "encoder": (
        {
            "model": {
                "python": "transformers:AutoModelForSequenceClassification.from_pretrained",
                "_args_": [ENCODER],
            },
            "dataset": {"python": "sets:sentences"},
            "epochs": 1,
            "optimizer": {"lr": 1e-5},
        },
        lambda model, batch: model(**batch).loss,
    ),
    "lora": (
        {
            "model": {"python": "pretrained:with_lora", "name": ENCODER},
            "dataset": {"python": "sets:sentences"},
            "epochs": 1,
            "optimizer": {"lr": 1e-3},
        },
        lambda model, batch: model(**batch).loss,
    ),
}


def run_cases(packrun, cases):
    return packrun.run(
        [
            DEFAULTS | job | {"name": name, "save": {"weights": "last"}}
            for name, (job, _) in cases.items()
        ]
    )


def assert_agrees(run, name, job, loss_of):
    row = row_of(run, name)
    losses, model = plain_loop(DEFAULTS | job, loss_of)
    assert {name: row[name] for name in losses} == pytest.approx(losses, abs=1e-5)
    return row, model


@pytest.fixture(scope="module")
def packrun(build_dir, tmp_path_factory):
    return with_user_code(build_dir, tmp_path_factory.mktemp("python"), "cpu")


@pytest.fixture(scope="module")
def run(packrun):
    return run_cases(packrun, CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_job_agrees_with_a_plain_loop(run, name):
    row, model = assert_agrees(run, name, *CASES[name])
    assert row.fused == (name in ("fused", "stream"))
    assert_same_weights(run, row, model, 1e-5)


def test_a_models_other_numbers_become_columns(run):
    assert 0 < row_of(run, "pinn").val_residual < row_of(run, "pinn").val_loss
    assert 0 < row_of(run, "graphs").val_auroc <= 1
    assert 0 <= row_of(run, "tags").val_accuracy <= 1


def test_models_of_libraries_agree_with_a_plain_loop(build_dir, tmp_path):
    run = run_cases(with_user_code(build_dir, tmp_path, "cpu"), LIBRARY_CASES)
    for name, case in LIBRARY_CASES.items():
        assert_agrees(run, name, *case)


@pytest.mark.parametrize("device", ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_complex_weights_are_trained_saved_and_loaded(build_dir, tmp_path, device):
    packrun = with_user_code(build_dir, tmp_path, device)
    job = DEFAULTS | {"model": {"python": "nets:Spectral"}, "dataset": SPLITS}
    losses, model = plain_loop(job)
    state = model.state_dict()
    torch.save(state, tmp_path / "own.pt")
    scoring = {"task": "eval", "model": job["model"], "dataset": SPLITS, "weights": "own.pt"}
    complex_output = job | {"model": {"python": "nets:ComplexOutput"}}
    run = packrun.run(
        [
            job | {"name": "fit", "save": {"weights": "last"}},
            {"name": "child", "task": "eval", "from": "fit"},
            scoring | {"name": "own"},
            complex_output
            | {"name": "output", "loss": {"python": "nets:loss_of_magnitudes"}}
            | {"save": {"predictions": True}},
        ]
    )
    row = row_of(run, "fit")
    assert row.val_loss == pytest.approx(losses["val_loss"], abs=1e-4)
    assert_same_weights(run, row, model, 1e-4)
    for name in ("child", "own"):
        assert row_of(run, name).test_loss == pytest.approx(row.test_loss, abs=1e-4)
    assert run.predictions(row_of(run, "output").id).shape == (12, 3, 2)

    torch.save(state | {"head.bias": state["filter"][:3]}, tmp_path / "mixed.pt")
    torch.save(state | {"filter": state["filter"].conj()}, tmp_path / "lazy.pt")
    refusal = packrun.refusal(
        [
            *(scoring | {"name": name, "weights": f"{name}.pt"} for name in ("mixed", "lazy")),
            complex_output | {"name": "loss"},
        ]
    )
    for words in ("'head.bias': it is complex", "resolve_conj()", "its output is complex"):
        assert words in refusal


def test_state_that_weights_would_lose_is_refused(packrun):
    job = DEFAULTS | {"model": {"python": "nets:ExtraState"}, "dataset": SPLITS}
    sparse = job | {"name": "sparse", "model": {"python": "nets:OddBuffers", "persistent": True}}
    refusal = packrun.refusal([each | {"save": {"weights": "last"}} for each in (job, sparse)])
    assert "has get_extra_state()" in refusal
    assert "`links` is sparse" in refusal
    assert set(packrun.run([job, sparse], output="unsaved").jobs.state) == {"done"}


def test_a_layer_that_is_unfrozen_later_is_not_silently_left_untrained(packrun):
    job = DEFAULTS | {"model": {"python": "nets:ThawsItself"}, "dataset": SPLITS}
    meant = job | {"name": "meant", "trainable": ["head.*"], "untrained": True}
    run = packrun.run([job | {"name": "unsaid"}, meant], output="thawed", status=1)
    assert "unfrozen `hidden.0.weight`" in run.jobs.set_index("name").error["unsaid"]
    assert_agrees(run, "meant", job, usual_loss)


def test_a_weight_is_trained_and_saved_though_state_dict_leaves_it_out(packrun):
    job = DEFAULTS | {"model": {"python": "nets:SavesItsHead"}, "dataset": SPLITS}
    run = packrun.run([job | {"name": "fit", "save": {"weights": "last"}}], output="filtered")
    row, model = assert_agrees(run, "fit", job, usual_loss)
    saved = run.weights(row.id)
    assert all(saved[name].allclose(each, atol=1e-5) for name, each in model.named_parameters())


@pytest.mark.gpu
def test_a_step_with_a_sparse_tensor_is_eager(build_dir, tmp_path):
    job = {"name": "sparse", "model": {"python": "nets:OddBuffers"}, "dataset": SPLITS}
    run = with_user_code(build_dir, tmp_path, "cuda").run(
        [DEFAULTS | job | {"deterministic": False}]
    )
    assert not assert_agrees(run, "sparse", job, usual_loss)[0].captured


def test_each_job_starts_from_its_own_draws_though_others_made_them_before(build_dir, tmp_path):
    packrun = with_user_code(build_dir, tmp_path, "emulated")  # where one worker builds them all
    sweep = {"grid": {"model.spread": [1.0, 2.0], "seed": [0, 1], "batch_size": [4, 6, 8]}}
    job = {"model": {"python": "nets:Drawn"}, "dataset": SPLITS, "save": {"weights": "last"}}
    run = packrun.run([DEFAULTS | job | {"sweep": sweep}])
    assert len(run.jobs) == 12
    for _, row in run.jobs.iterrows():
        model = seeded(job["model"] | {"spread": row["model.spread"]}, row.seed)
        saved = run.weights(row.id)
        assert [name for name, table in model.named_buffers() if not saved[name].equal(table)] == []


def test_a_sweep_is_of_fresh_models_that_others_can_start_from(packrun):
    base = DEFAULTS | {"dataset": SPLITS, "fuse": "never"}
    sweep = {"grid": {"model.width": [4, 8], "seed": [0, 1]}}
    run = packrun.run(
        [
            base | {"name": "fit", "model": MLP, "sweep": sweep},
            {"name": "score", "task": "eval", "from": "fit", "save": {"predictions": True}},
            {
                "name": "tune",
                "from": "fit",
                "trainable": ["head.*"],
                "epochs": 1,
                "save": {"weights": "last"},
            },
            base
            | {
                "name": "global",
                "model": {"python": "nets:shared"},
                "sweep": {"grid": {"epochs": [1, 2]}},
            },
            base
            | {
                "name": "native",
                "model": {"plugin": "mlp"},
                "dataset": {"train": {"python": "sets:weighted"}},
                "batch_size": "auto",
                "optimizer": {"python": "torch.optim:Adagrad"},
            },
        ],
        output="sweep",
    )
    jobs = run.jobs.set_index("id")
    for _, row in jobs[jobs.name == "fit"].iterrows():
        job = base | {"model": MLP | {"width": int(row["model.width"])}, "seed": int(row.seed)}
        assert row.val_loss == pytest.approx(plain_loop(job)[0]["val_loss"], abs=1e-5)
    for child, row in jobs[jobs.name == "score"].iterrows():
        assert row.test_loss == pytest.approx(jobs.test_loss[row.parent], abs=1e-6)
        assert run.predictions(child).shape == (12, 3)
    for child, row in jobs[jobs.name == "tune"].iterrows():
        tuned, start = run.weights(child), run.weights(row.parent)
        changed = {name for name in start if not start[name].equal(tuned[name])}
        assert changed == {"head.bias", "head.weight"}
    first_epochs = run.table("history").query("epoch == 1").set_index("job").train_loss
    assert first_epochs[jobs.index[jobs.name == "global"]].nunique() == 1
    assert row_of(run, "native").steps_done == 8


def test_balanced_weights_of_ragged_labels_leave_out_what_is_held_out(packrun):
    job = {
        "model": {"python": "nets:Tagger"},
        "dataset": {"train": {"python": "sets:loose_tags"}, "val_fraction": 0.5},
        "class_weights": "balanced",
    }
    # Of two samples one is trained on, and its labels alone give the weights.
    balanced = packrun.run([job], output="balanced").job
    samples = [tags for _, tags in build(job["dataset"]["train"]).dataset]
    listed = []
    for kept in samples:
        tags = kept[kept >= 0].numpy()
        weights = compute_class_weight("balanced", classes=np.unique(tags), y=tags)
        listed.append([*weights.tolist(), 1])
    run = packrun.run([job | {"sweep": {"grid": {"class_weights": listed}}}], output="listed")
    assert np.isclose(run.jobs.val_loss, balanced.val_loss, rtol=1e-6).sum() == 1


def test_bad_objects_are_refused_with_the_cause(packrun):
    base = DEFAULTS | {"model": MLP, "dataset": SPLITS}
    ragged = DEFAULTS | CASES["tags"][0]
    refusal = packrun.refusal(
        [
            base | {"name": "a", "model": {"python": "sets:points"}},
            base | {"name": "b", "dataset": {"python": "sets:points"}},
            base | {"name": "leak", "model": {"python": "nets:Conditioned"}},
            base | {"name": "c", "model": {"python": "nets:UNet"}},
            base | {"name": "d", "model": {"plugin": "mlp"}, "dataset": {"python": "sets:graphs"}},
            base
            | {
                "name": "e",
                "model": {"python": "nets:Tagger"},
                "dataset": {"python": "sets:tagged"},
            },
            base
            | {"name": "f", "dataset": {"train": {"python": "sets:weighted"}, "val_fraction": 0.2}},
            base | {"name": "g", "optimizer": {"python": "torch.optim:SGD", "lr": -1}},
            ragged | {"name": "h", "loss": {"python": "torch.nn:NLLLoss"}, "label_smoothing": 0.1},
            base | {"name": "loaders", "dataset": {"python": "sets:loaders"}},
            ragged | {"name": "i", "augment": {"mixup": 1}},
        ]
    )
    for words in (
        "must return an nn.Module",
        "could be scored knowing its answers",
        "must return a mapping of `train`",
        "self.down(image)",
        "only a model in Python can take",
        "decides its batches itself",
        "has a sampler",
        "Invalid learning rate",
        "`label_smoothing` needs `loss: cross_entropy`",
        "tensors of one shape",
        'return {"train": train_loader, "val": val_loader}',
    ):
        assert words in refusal


def test_habits_of_scripts_are_refused_with_the_remedy(packrun):
    script = "import argparse\np = argparse.ArgumentParser()\np.add_argument('a')\np.parse_args()"
    (packrun.folder / "unguarded.py").write_text(script)
    pair = "import torch\ndef load(): return torch.zeros(9, 4), torch.ones(9, 4)"
    (packrun.folder / "pair.py").write_text(pair)
    base = DEFAULTS | {"model": MLP, "dataset": SPLITS}
    refusal = packrun.refusal(
        [
            base | {"name": "a", "model": {"python": "unguarded:Net"}},
            base | {"name": "b", "dataset": {"train": {"python": "pair:load"}}},
        ]
    )
    assert 'under `if __name__ == "__main__":`' in refusal
    assert "Return TensorDataset(x, y)" in refusal
    refusal = packrun.refusal([base | {"loss": "huber", "optimizer": "rmsprop"}])
    assert 'loss: {python: "torch.nn:' in refusal
    assert 'optimizer: {python: "torch.optim:' in refusal


def test_the_example_for_several_gpus_runs_on_the_cpu(packrun):
    run = packrun.run(
        SOURCE_DIR / "jobs/several-gpus/towers.yaml", "epochs=1", "--device", "cpu", output="towers"
    )
    assert run.job.test_accuracy > 0.5


def test_code_that_names_a_gpu_validates_without_one(packrun):
    job = DEFAULTS | {"model": {"python": "nets:NamesItsGpu"}, "dataset": SPLITS}
    assert "1 job" in packrun("validate", packrun.manifest([job])).stdout
