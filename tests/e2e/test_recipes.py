"""The keys that shape training and scoring match PyTorch, timm and scikit-learn."""

import inspect

import numpy as np
import pytest
import torch
from packrun_export import export
from recipe_reference import TOLERANCE, Problem, scores_of
from sklearn import metrics
from torch import nn
from torch.nn import functional

FEATURES, HIDDEN, CLASSES = 6, 8, 7
SIZES = {"train": 43, "val": 13, "test": 29}  # each ends in a short batch
MLP = {"plugin": "mlp", "hidden": [HIDDEN], "activation": "tanh"}
METRICS = ["f1_macro", "auroc", "top5", "perplexity", "average_precision", "miou", "dice"]
GROUPS = [
    {"match": ["*.bias"], "weight_decay": 0},
    {"match": ["layers.1.*", "layers.0.bias"], "lr": 0.003},
]
ADAMW = {"name": "adamw", "lr": 0.01, "weight_decay": 0.3, "eps": 1e-4, "groups": GROUPS}
ALONE = {
    "smoothing": {"label_smoothing": 0.2},
    "listed": {"class_weights": [1, 2, 0.5, 0, 3, 1, 1]},
    "balanced": {"class_weights": "balanced"},
    "groups": {"optimizer": ADAMW},
    "coupled": {"optimizer": {"name": "sgd", "lr": 0.1, "weight_decay": 0.1, "groups": GROUPS}},
    "accumulate": {"accumulate": 4},
    "steps": {"accumulate": 4, "steps": 7, "validate_every": 3},
    "drop_last": {"drop_last": True},
    "ema": {"ema": 0.9},
    "linear": {"schedule": {"name": "linear", "warmup_steps": 4}},
    "plateau": {"schedule": {"name": "plateau", "patience": 1, "factor": 0.5}, "epochs": 7},
    "mixup": {"augment": {"mixup": 0.4}, "seed": 5},
    "metrics": {"metrics": METRICS},
}
WHOLE = {
    "label_smoothing": 0.1,
    "class_weights": "balanced",
    "optimizer": ADAMW,
    "accumulate": 2,
    "drop_last": True,
    "ema": 0.8,
    "schedule": {"name": "linear", "warmup_steps": 2},
    "augment": {"mixup": 0.8},
    "metrics": METRICS,
}


class Mlp(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, outputs)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x).tanh())


def table(folder, name, target_of, outputs=CLASSES, **data_keys):
    torch.manual_seed(0)
    splits = {split: (torch.randn(n, FEATURES), target_of(n)) for split, n in SIZES.items()}
    return Problem(folder, name, Mlp(outputs), MLP, splits, **data_keys)


def labels(count, classes=CLASSES, ignored=None):
    drawn = torch.cat([torch.arange(classes), torch.randint(classes, [count - classes])])
    if ignored is not None:
        drawn[classes::3] = ignored
    return drawn[torch.randperm(count)]


def scripted(folder, name, model):
    torch.jit.script(model).save(folder / f"{name}.pt")
    return {"plugin": "torchscript", "path": f"{name}.pt"}


@pytest.mark.parametrize("fuse", ["auto", "never"])
def test_each_key_alone_and_all_together(packrun_everywhere, tmp_path, fuse):
    plain = table(tmp_path, "plain", labels, target="classes")
    gaps = table(tmp_path, "gaps", lambda n: labels(n, ignored=-100), target="classes")
    void = table(tmp_path, "void", lambda n: labels(n, ignored=255), target="classes")
    two = table(tmp_path, "two", lambda n: labels(n, 2, -100), 2)
    one = table(tmp_path, "one", lambda n: labels(n, 2), 1)
    values = table(tmp_path, "values", lambda n: torch.randn(n, 2), 2)
    soft = table(tmp_path, "soft", lambda n: torch.randn(n, CLASSES).softmax(1))
    mixup = {"augment": {"mixup": 1.0}}
    weighted = {"loss": "cross_entropy"} | ALONE["listed"] | ALONE["smoothing"]
    fused = [(plain, plain.job(name, **keys)) for name, keys in ALONE.items()] + [
        (gaps, gaps.job("ignored", metrics=METRICS)),
        (plain, plain.job("padding", ignore_index=0, metrics=METRICS)),
        (two, two.job("binary", metrics=["f1", "average_precision", "auroc"])),
        (values, values.job("values", loss="mse", **mixup)),
        (void, void.job("whole", ignore_index=255, **WHOLE)),
        (gaps, gaps.job("clipped", clip_grad_norm=0.2, **WHOLE)),
    ]
    unfused = [
        (one, one.job("bce", loss="bce", **mixup)),
        (
            soft,
            soft.job("soft", **weighted, **mixup),
        ),
    ]
    cases = fused + (unfused if fuse == "never" else unfused[:1])
    run = packrun_everywhere.run([job for _, job in cases], f"fuse={fuse}")
    assert run.jobs.fused.sum() == (len(fused) if fuse == "auto" else 0)
    assert set(run.jobs.captured) == {packrun_everywhere.device != "cpu"}
    for problem, job in cases:
        problem.check(run, job)


def test_a_recipe_for_exported_and_python_models_is_swept_and_continued(packrun_any_gpu, tmp_path):
    """With an optimizer from Python, the keys are applied by other code."""
    void = table(tmp_path, "void", lambda n: labels(n, ignored=255), target="classes")
    export(void.model, torch.zeros(2, FEATURES), tmp_path / "mlp.pt2")
    header = f"from torch import nn\nFEATURES, HIDDEN = {FEATURES}, {HIDDEN}\n"
    (tmp_path / "net.py").write_text(header + inspect.getsource(Mlp))
    in_python = {"model": {"python": "net:Mlp", "outputs": CLASSES}}
    adamw = {key: value for key, value in ADAMW.items() if key != "name"}
    kinds = {
        "exported": {"model": {"plugin": "exported", "path": "mlp.pt2"}},
        "python": in_python,
        "optimizer": in_python | {"optimizer": adamw | {"python": "torch.optim:AdamW"}},
    }
    recipe = WHOLE | {"ignore_index": 255, "fuse": "never"}
    plateau = recipe | {"schedule": {"name": "plateau", "patience": 0, "factor": 0.5}}
    plateau |= {"seed": 1, "validate_every": 1}
    jobs = []
    for kind, keys in kinds.items():
        more = {"job": f"{kind}-part", "resume": True}
        jobs += [
            void.job(kind, **recipe | keys, sweep={"grid": {"ema": [0.5], "accumulate": [3]}}),
            void.job(f"{kind}-part", **plateau | keys, steps=4),
            {"name": f"{kind}-more", "from": more, "steps": 9},
        ]
    run = packrun_any_gpu.run(jobs)
    assert run.jobs.captured.all()
    for kind in kinds:
        void.check(run, void.job(kind, **recipe | {"ema": 0.5, "accumulate": 3}))
        void.check(run, void.job(f"{kind}-more", **plateau, steps=9))


def test_a_whole_recipe_for_segmentation(packrun_everywhere, tmp_path):
    """Batch norm's statistics are averaged too, and several blocks weigh a batch's labels."""
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(2, 4, 1, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 3, 1)
    )
    splits = {}
    for split, count in {"train": 26, "val": 3, "test": 9}.items():
        x = torch.randn(count, 2, 17, 19)
        y = (x.sum(1) + torch.randn(count, 17, 19)).clamp(-1, 1).round().long() + 1
        splits[split] = x, y.masked_fill(torch.rand(y.shape) < 0.2, 255)
    problem = Problem(
        tmp_path, "pixels", layers, scripted(tmp_path, "net", layers), splits, target="classes"
    )
    optimizer = {"name": "sgd", "lr": 0.1, "groups": [{"match": ["3.*"], "lr": 0.3}]}
    recipe = WHOLE | {"optimizer": optimizer, "metrics": ["miou", "dice", "average_precision"]}
    job = problem.job("pixels", ignore_index=255, **recipe)
    packrun_everywhere.env["NVIDIA_TF32_OVERRIDE"] = "0"
    run = packrun_everywhere.run([job])
    assert run.job.captured == (packrun_everywhere.device != "cpu")
    model, history = problem.train(job)
    torch.testing.assert_close(run.weights(), dict(model.state_dict()), rtol=0, atol=TOLERANCE)
    assert run.job.val_loss == pytest.approx(history[-1][1], rel=TOLERANCE)
    scores = scores_of(model(splits["test"][0]).detach(), splits["test"][1], 255)
    for name in ["accuracy", *recipe["metrics"]]:
        # A guess on the edge may fall either way.
        assert run.job[f"test_{name}"] == pytest.approx(scores[name], abs=1e-3), name


def test_mixup_mixes_samples_that_are_already_flipped_and_scaled(packrun_anywhere, tmp_path):
    """Each image is its own mirror image, and one data set is the other after scaling."""
    generator = np.random.default_rng(0)
    x = generator.integers(0, 256, (12, 1, 4, 4), np.uint8)
    x = np.maximum(x, x[..., ::-1])
    np.savez(tmp_path / "bytes.npz", x=x, y=np.arange(12) % 3)
    np.savez(tmp_path / "reals.npz", x=(x / 255 - 0.5).astype("f4") * 4, y=np.arange(12) % 3)

    def job(name, flip, **keys):
        dataset = {"plugin": "npy", "train": {"path": f"{name}.npz", "x": "x", "y": "y"}, **keys}
        augment = {"mixup": 1.0, "flip": flip}
        return {"model": MLP, "dataset": dataset, "augment": augment, "batch_size": 5, "epochs": 3}

    jobs = [job("reals", False), job("bytes", True, normalize={"mean": 0.5, "std": 0.25})]
    jobs += [each | {"fuse": "never", "shuffle": False} for each in jobs]
    losses = packrun_anywhere.run(jobs).jobs.train_loss
    assert list(losses[::2]) == pytest.approx(list(losses[1::2]), rel=TOLERANCE)
    packrun_anywhere.env["PACKRUN_RESIDENT_MB"] = "0"
    assert list(packrun_anywhere.run(jobs, output="streamed").jobs.train_loss) == list(losses)


class Turned(nn.Module):
    def __init__(self, inner, start: int, end: int):
        super().__init__()
        self.inner, self.start, self.end = inner, start, end

    def forward(self, x):
        return self.inner(x).movedim(self.start, self.end).contiguous()


def test_the_axis_of_the_classes_is_found_where_every_axis_is_as_long(packrun, tmp_path):
    torch.manual_seed(0)
    softmax = nn.Sequential(nn.Conv2d(3, 3, 1), nn.LogSoftmax(1))
    cases = {  # a model, the shape of a sample, and the axis
        "image": (nn.Conv2d(3, 3, 1, bias=False), (3, 3, 3), 1),
        "wide": (nn.Conv2d(3, 3, 1), (3, 5, 3), 1),
        "softmax": (softmax, (3, 3, 3), 1),
        "turned": (Turned(nn.Conv2d(3, 3, 3, padding=1), 1, -1), (3, 3, 3), -1),
        "signal": (nn.Conv1d(3, 3, 1), (3, 3), 1),
        "sequence": (nn.Linear(3, 3), (3, 3), -1),
        "transposed": (Turned(nn.Linear(3, 3), -1, 1), (3, 3), 1),
    }
    jobs, losses = [], []
    for name, (model, shape, axis) in cases.items():
        x = torch.randn(10, *shape)
        logits = model(x).detach().movedim(axis, 1)
        targets = {"classes": logits.argmax(1), "values": (3 * logits).softmax(1)}
        for kind in targets if name in ("image", "wide") else ["classes"]:
            np.savez(tmp_path / f"{name}-{kind}.npz", x=x.numpy(), y=targets[kind].numpy())
            test = {"path": f"{name}-{kind}.npz", "x": "x", "y": "y"}
            keys = {"classes": 3} if kind == "classes" else {}
            dataset = {"plugin": "npy", "target": kind, "test": test, **keys}
            model_entry = scripted(tmp_path, name, model.eval())
            jobs.append({"name": name, "model": model_entry, "dataset": dataset})
            losses.append(functional.cross_entropy(logits, targets[kind]).item())
    defaults = {"task": "eval", "loss": "cross_entropy", "metrics": ["miou"]}
    rows = packrun.run({"defaults": defaults, "jobs": jobs}).jobs
    assert list(rows.test_loss) == pytest.approx(losses, rel=TOLERANCE)
    assert set(rows.test_accuracy) == set(rows.test_miou) == {1}


def test_masks_and_tags_are_scored_by_their_positives(packrun, tmp_path):
    torch.manual_seed(0)
    jobs, wanted = [], []
    for name, shape in {"tags": (4,), "mask": (5, 6), "masks": (2, 5, 6)}.items():
        logits = torch.randn(11, *shape).round(decimals=1)
        truth = logits + torch.randn(logits.shape) > 0
        np.savez(tmp_path / f"{name}.npz", x=logits.numpy(), y=truth.float().numpy())
        dataset = {"plugin": "npy", "test": {"path": f"{name}.npz", "x": "x", "y": "y"}}
        jobs.append({"model": scripted(tmp_path, name, nn.Identity()), "dataset": dataset})
        count = 1 if name == "mask" else shape[0]
        y, z = (each.view(11, count, -1).transpose(0, 1).flatten(1) for each in (truth, logits))
        wanted.append(
            [
                metrics.f1_score(y.flatten(), z.flatten() > 0),
                np.mean([*map(metrics.f1_score, y, z > 0)]),
                np.mean([*map(metrics.jaccard_score, y, z > 0)]),
                np.mean([*map(metrics.average_precision_score, y, z)]),
            ]
        )
    names = ["f1", "dice", "miou", "average_precision"]
    defaults = {"task": "eval", "loss": "bce", "batch_size": 4, "metrics": names}
    rows = packrun.run({"defaults": defaults, "jobs": jobs}).jobs
    np.testing.assert_allclose(rows[[f"test_{name}" for name in names]], wanted, atol=1e-9)


def test_a_batch_of_ignored_labels_teaches_nothing(packrun, tmp_path):
    def last_ignored(count):
        return (torch.arange(count) % CLASSES).masked_fill(torch.arange(count) >= 40, -100)

    problem = table(tmp_path, "tail", last_ignored, target="classes")
    sgd = {"name": "sgd", "lr": 0.1}
    jobs = [problem.job(str(drops), drop_last=drops, optimizer=sgd) for drops in (False, True)]
    for fuse in ("auto", "never"):
        rows = packrun.run(jobs, f"fuse={fuse}", output=fuse).jobs
        assert set(rows.state) == {"done"}
        assert rows.train_loss.nunique() == rows.test_loss.nunique() == 1


def test_a_parameter_with_a_gradient_in_only_some_batches_of_a_step(packrun, tmp_path):
    class Skipping(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return functional.linear(x, self.weight, None if self.calls % 2 else self.bias)

    torch.manual_seed(0)
    splits = {"train": (torch.randn(56, FEATURES), labels(56, 3))}
    entry = {"plugin": "mischief", "does": "skip"}
    problem = Problem(tmp_path, "skip", Skipping(FEATURES, 3), entry, splits)
    job = problem.job("skip", accumulate=3, ema=0.5, optimizer={"name": "adam", "lr": 0.01})
    problem.check(packrun.run([job]), job)


def test_what_a_job_cannot_apply_is_refused(packrun, tmp_path):
    plain = table(tmp_path, "plain", labels, target="classes")
    gaps = table(tmp_path, "gaps", lambda n: labels(n, 2, -100), 1)
    void = table(tmp_path, "void", lambda n: labels(n, ignored=255), classes=CLASSES)
    values = table(tmp_path, "values", lambda n: torch.randn(n, 2), 2)
    np.savez(tmp_path / "ids.npz", x=np.arange(40).reshape(10, 4) % 5, y=np.arange(10) % 2)
    ids = {"plugin": "npy", "train": {"path": "ids.npz", "x": "x", "y": "y"}}
    unvalidated = {key: value for key, value in plain.keys["dataset"].items() if key != "val"}
    refused = {
        "`label_smoothing` needs `loss: cross_entropy`": values.job("a", label_smoothing=0.1),
        "`class_weights: balanced` counts": values.job("b", class_weights="balanced"),
        "`class_weights` lists 2, and the model has 7": plain.job("c", class_weights=[1, 2]),
        "`ignore_index` is set": values.job("d", ignore_index=0),
        "ignoring the label -100 needs": gaps.job("e", loss="bce"),
        "`ignore_index` names one": void.job("f"),
        "`f1` is for two classes": plain.job("g", metrics=["f1"]),
        "`drop_last` leaves no batch": plain.job("h", drop_last=True, batch_size=44),
        "follows the job's validations": plain.job("i", schedule="plateau", dataset=unvalidated),
        "`head.*` matches none": plain.job("j", optimizer={"groups": [{"match": "head.*"}]}),
        "`x` holds ids": {"model": "transformer", "dataset": ids, "augment": {"mixup": 1}},
    }
    said = packrun.refusal(list(refused.values()))
    assert [words for words in refused if words not in said] == [], said
    search = plain.job("search", sweep={"grid": {"label_smoothing": [0, 0.1]}})
    best = {"task": "eval", "from": {"job": "search", "best": "val_loss"}}
    assert "differs with `label_smoothing`" in packrun.refusal([search, best])
