"""From the same weights and batches, packrun's training is PyTorch's."""

import copy
import math

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

FEATURES, HIDDEN, OUTPUTS = 12, 16, 3
BATCH = 16
SIZES = {"train": 70, "val": 21, "test": 33}  # each ends in a short batch
STEPS_PER_EPOCH = 5


class Mlp(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, outputs)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x).tanh())


class Problem:
    """Data and first weights on disk, and the same training done in PyTorch."""

    def __init__(self, folder, name, target_of, outputs=OUTPUTS, sizes=SIZES, **data_keys):
        torch.manual_seed(0)
        self.model = Mlp(outputs)
        self.x = {split: torch.randn(count, FEATURES) for split, count in sizes.items()}
        self.y = {split: target_of(x) for split, x in self.x.items()}
        self.dataset = {"plugin": "npy", **data_keys}
        for split in sizes:
            self.dataset[split] = {key: f"{name}-{split}-{key}.npy" for key in "xy"}
            np.save(folder / self.dataset[split]["x"], self.x[split].numpy())
            np.save(folder / self.dataset[split]["y"], self.y[split].numpy())
        self.weights = f"{name}.safetensors"
        save_file(self.model.state_dict(), folder / self.weights)

    def job(self, name, **settings):
        return {
            "name": name,
            "model": {"plugin": "mlp", "hidden": [HIDDEN], "activation": "tanh"},
            "dataset": self.dataset,
            "weights": self.weights,
            "batch_size": BATCH,
            "shuffle": False,
            "save": {"weights": "last"},
            **({} if "steps" in settings else {"epochs": 8}),
            **settings,
        }

    def train(self, job, loss_of=functional.cross_entropy, rate_factor=lambda step: 1):
        """Returns the model, and the mean loss over the last epoch."""
        model = copy.deepcopy(self.model)
        arguments = dict(job["optimizer"])
        kind = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}[arguments.pop("name")]
        optimizer = getattr(torch.optim, kind)(model.parameters(), **arguments)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)
        parts = (data["train"].split(job["batch_size"]) for data in (self.x, self.y))
        batches = list(zip(*parts, strict=True))
        for step in range(job.get("steps") or job["epochs"] * len(batches)):
            if step % len(batches) == 0:
                losses = []
            x, y = batches[step % len(batches)]
            optimizer.zero_grad()
            loss = loss_of(model(x), y)
            loss.backward()
            if "clip_grad_norm" in job:
                nn.utils.clip_grad_norm_(model.parameters(), job["clip_grad_norm"])
            optimizer.step()
            schedule.step()
            losses += [loss.item()] * len(x)
        return model, np.mean(losses)

    def check(self, run, job, loss_of=functional.cross_entropy, **how):
        model, train_loss = self.train(job, loss_of, **how)
        row = run.jobs.set_index("name").loc[job["name"]]
        torch.testing.assert_close(
            run.weights(row.id),
            dict(model.state_dict()),
            rtol=1e-4,
            atol=1e-5,
            msg=lambda text: f"{job['name']}: {text}",
        )
        assert row.train_loss == pytest.approx(train_loss, rel=1e-4), job["name"]
        for split in set(self.x) - {"train"}:
            loss = loss_of(model(self.x[split]), self.y[split]).item()
            assert row[f"{split}_loss"] == pytest.approx(loss, rel=1e-4), job["name"]
        return model, row


def labels_of(x):
    return x[:, :OUTPUTS].argmax(1)


@pytest.fixture
def classes(tmp_path):
    return Problem(tmp_path, "classes", labels_of)


@pytest.fixture(params=["auto", "never"])
def fuse(request):
    """Models this small are fused on every device, unless they are told not to be."""
    return request.param


OPTIMIZERS = [
    {"name": "sgd"},
    {"name": "sgd", "lr": 0.1, "weight_decay": 0.01},
    {"name": "sgd", "lr": 0.05, "momentum": 0.9},
    {"name": "sgd", "lr": 0.05, "momentum": 0.9, "dampening": 0.3},
    {"name": "sgd", "lr": 0.05, "momentum": 0.8, "nesterov": True, "weight_decay": 0.01},
    {"name": "sgd", "lr": 0.01, "maximize": True, "weight_decay": 0.1},
    {"name": "adam"},
    {"name": "adam", "lr": 0.01, "betas": [0.8, 0.9], "eps": 1e-4, "weight_decay": 0.1},
    {"name": "adam", "lr": 0.01, "betas": [0.0, 0.5], "amsgrad": True},
    {"name": "adam", "maximize": True},
    {"name": "adamw"},
    {"name": "adamw", "lr": 0.01, "weight_decay": 0.5, "amsgrad": True},
]


def test_optimizers(packrun_anywhere, classes, fuse):
    jobs = [classes.job(f"case{i}", optimizer=each) for i, each in enumerate(OPTIMIZERS)]
    run = packrun_anywhere.run(jobs, f"fuse={fuse}")
    assert set(run.jobs.fused) == {fuse == "auto"}
    for job in jobs:
        model, row = classes.check(run, job)
        for split in ("val", "test"):
            right = model(classes.x[split]).argmax(1) == classes.y[split]
            assert row[f"{split}_accuracy"] == pytest.approx(right.double().mean().item())
        assert row.steps_done == 8 * STEPS_PER_EPOCH


def test_schedules_and_clipping(packrun_anywhere, classes, fuse):
    def warm(step):
        return min(1, (step + 1) / 6)

    def cosine(step, start=0):
        return (1 + math.cos(math.pi * max(0, step - start) / (40 - start))) / 2

    cases = [
        ({"schedule": {"name": "constant", "warmup_steps": 6}}, warm),
        ({"schedule": {"name": "cosine"}}, cosine),
        ({"schedule": {"name": "cosine", "warmup_steps": 6}}, lambda s: warm(s) * cosine(s, 6)),
        ({"schedule": {"name": "step", "every": 3}}, lambda s: 0.1 ** (s // 15)),
        (
            {"schedule": {"name": "step", "every": "7 steps", "gamma": 0.5}},
            lambda s: 0.5 ** (s // 7),
        ),
        ({"steps": 23, "schedule": {"name": "step", "every": 9}}, lambda s: 0.1 ** (s // 9)),
        ({"clip_grad_norm": 0.3}, lambda s: 1),
    ]
    sgd = {"name": "sgd", "lr": 0.2, "momentum": 0.5}
    jobs = [classes.job(f"case{i}", optimizer=sgd, **keys) for i, (keys, _) in enumerate(cases)]
    run = packrun_anywhere.run(jobs, f"fuse={fuse}")
    assert set(run.jobs.fused) == {fuse == "auto"}
    for job, (_, factor) in zip(jobs, cases, strict=True):
        classes.check(run, job, rate_factor=factor)


def test_losses(packrun_anywhere, tmp_path, fuse):
    def flat(loss):
        return lambda output, y: loss(output.view_as(y), y.float())

    bce = functional.binary_cross_entropy_with_logits
    cases = {
        "default": (lambda x: x[:, :3] * 2, 3, {}, functional.mse_loss),
        "column": (lambda x: x[:, :1] * 2, 1, {"loss": "mse"}, functional.mse_loss),
        "mae": (lambda x: x[:, 0] * 2, 1, {"loss": "mae"}, flat(functional.l1_loss)),
        "counts": (
            lambda x: (x[:, 0] * 3).long().abs(),
            1,
            {"loss": "mse"},
            flat(functional.mse_loss),
        ),
        "binary": (lambda x: (x[:, 0] > 0).long(), 1, {"loss": "bce"}, flat(bce)),
        "tags": (lambda x: (x[:, :3] > 0).float(), 3, {"loss": "bce"}, bce),
        "soft": (lambda x: x[:, :3].softmax(1), 3, {"loss": "cross_entropy"}, None),
    }
    problems, jobs = {}, {}
    for name, (target_of, outputs, keys, _) in cases.items():
        problems[name] = Problem(tmp_path, name, target_of, outputs)
        jobs[name] = problems[name].job(name, optimizer={"name": "sgd", "lr": 0.05}, **keys)
    run = packrun_anywhere.run(list(jobs.values()), f"fuse={fuse}")
    assert list(run.jobs.fused) == [fuse == "auto" and name != "soft" for name in jobs]
    for name, problem in problems.items():
        model, row = problem.check(run, jobs[name], cases[name][3] or functional.cross_entropy)
        if name in ("binary", "tags"):
            y = problem.y["test"]
            right = (model(problem.x["test"]).view_as(y) > 0) == (y > 0.5)
            assert row.test_accuracy == pytest.approx(right.double().mean().item())
    assert math.isnan(run.jobs.set_index("name").test_accuracy["mae"])


def test_long_runs_and_large_batches(packrun_anywhere, tmp_path, fuse):
    """On a GPU these reach graphs of many steps, and the loss kernel's many-block form."""
    sgd = {"name": "sgd", "lr": 0.02, "momentum": 0.9}
    sizes = {"train": 2203, "test": 1500}
    few = Problem(tmp_path, "few", labels_of, sizes=sizes)
    many = Problem(tmp_path, "many", lambda x: torch.arange(len(x)) % 100, 100, sizes)
    cases = [
        (few, few.job("long", optimizer=sgd, epochs=4, schedule={"warmup_steps": 300})),
        (few, few.job("large", optimizer=sgd, batch_size=700)),
        (many, many.job("wide", optimizer=sgd, batch_size=100)),
    ]
    run = packrun_anywhere.run([job for _, job in cases], f"fuse={fuse}")
    for problem, job in cases:
        warmup = job.get("schedule", {}).get("warmup_steps", 1)
        problem.check(run, job, rate_factor=lambda step, over=warmup: min(1, (step + 1) / over))


def test_a_parameter_that_misses_steps_is_left_alone_in_them(packrun, classes, tmp_path):
    linear = nn.Linear(FEATURES, OUTPUTS)
    save_file(linear.state_dict(), tmp_path / "linear.safetensors")
    job = classes.job("skip", optimizer={"name": "adam", "lr": 0.05}, epochs=2)
    job |= {"model": {"plugin": "mischief", "does": "skip"}, "weights": "linear.safetensors"}
    run = packrun.run([job])
    optimizer = torch.optim.Adam(linear.parameters(), lr=0.05)
    batches = list(zip(*(d["train"].split(BATCH) for d in (classes.x, classes.y)), strict=True))
    for step, (x, y) in enumerate(batches * 2):
        optimizer.zero_grad()
        logits = functional.linear(x, linear.weight, linear.bias if step % 2 else None)
        functional.cross_entropy(logits, y).backward()
        optimizer.step()
    torch.testing.assert_close(run.weights(), dict(linear.state_dict()))


class RoundedProduct(torch.autograd.Function):
    """x times the transposed weight. Each product, forward or backward, has factors in bf16."""

    @staticmethod
    def forward(context, x, weight):
        context.factors = x, weight = x.bfloat16().float(), weight.bfloat16().float()
        return x @ weight.T

    @staticmethod
    def backward(context, gradient):
        (x, weight), gradient = context.factors, gradient.bfloat16().float()
        return gradient @ weight, gradient.T @ x


def test_a_fused_job_in_bf16_rounds_the_factors_of_its_products(packrun_anywhere, classes):
    job = classes.job("bf16", optimizer={"name": "sgd", "lr": 1}, precision="bf16", steps=2)
    run = packrun_anywhere.run([job])
    assert run.job.fused
    exact = classes.train(job)[0].state_dict()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            nn.Linear, "forward", lambda self, x: RoundedProduct.apply(x, self.weight) + self.bias
        )
        rounded = classes.train(job)[0].state_dict()
    torch.testing.assert_close(run.weights(), dict(rounded), rtol=0, atol=1e-5)
    assert all((exact[name] - rounded[name]).abs().max() > 5e-5 for name in exact)


def test_precisions(packrun_anywhere, classes):
    sgd = {"name": "sgd", "lr": 0.1}
    jobs = [classes.job(each, optimizer=sgd, precision=each) for each in ("fp32", "tf32", "bf16")]
    jobs[2]["fuse"] = "never"
    jobs.append(classes.job("loose", optimizer=sgd, deterministic=False))
    jobs.append(classes.job("threads", optimizer=sgd, threads=2))
    run = packrun_anywhere.run(jobs)
    for job in (jobs[0], jobs[3], jobs[4]):
        classes.check(run, job)

    device = packrun_anywhere.device
    classes.model.to(device)
    classes.x, classes.y = ({"train": d["train"].to(device)} for d in (classes.x, classes.y))
    plain_forward = Mlp.forward
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Mlp, "forward", torch.autocast(device, torch.bfloat16)(plain_forward))
        _, mixed_loss = classes.train(jobs[2], lambda o, y: functional.cross_entropy(o.float(), y))
    losses = run.jobs.set_index("name").train_loss
    assert losses["bf16"] == pytest.approx(mixed_loss, rel=1e-4)
    assert losses["bf16"] != losses["fp32"]
    assert losses["tf32"] == pytest.approx(losses["fp32"], rel=1e-2)


def test_history_and_best_weights(packrun_anywhere, classes, fuse):
    overfit = {"name": "adam", "lr": 0.2}
    job = classes.job("best", optimizer=overfit, steps=33, validate_every="4 steps")
    run = packrun_anywhere.run([job | {"save": {"weights": "best"}, "fuse": fuse}])
    history = run.table("history")
    validated = history.dropna(subset="val_loss")
    assert list(validated.step) == [*range(4, 33, 4), 33]
    assert list(history.step) == sorted({*validated.step, *range(5, 33, 5)})
    assert list(history.epoch) == [(step - 1) // STEPS_PER_EPOCH + 1 for step in history.step]
    for point in history.itertuples():
        loss = classes.train(job | {"steps": point.step})[1]
        assert point.train_loss == pytest.approx(loss, rel=1e-2)

    best_step = validated.step[validated.val_loss.idxmin()]
    assert best_step < 33
    best, _ = classes.train(job | {"steps": best_step})
    torch.testing.assert_close(run.weights(), dict(best.state_dict()), rtol=1e-3, atol=1e-3)
    assert (run.job.val_best_step, run.job.val_best_loss) == (best_step, validated.val_loss.min())
    assert run.job.val_loss == validated.val_loss.min()


def test_evaluation_scores_each_split_and_saves_predictions(packrun_anywhere, classes):
    job = {key: classes.job("score")[key] for key in ("model", "dataset", "weights")}
    job |= {"task": "eval", "save": {"predictions": True}}
    job["sweep"] = {"grid": {"split": list(SIZES), "batch_size": [4, "auto"]}}
    run = packrun_anywhere.run([job])
    assert len(run.jobs) == 6
    for _, row in run.jobs.iterrows():
        logits = classes.model(classes.x[row.split]).detach()
        np.testing.assert_allclose(run.predictions(row.id), logits, atol=1e-5)
        loss = functional.cross_entropy(logits, classes.y[row.split]).item()
        assert row[f"{row.split}_loss"] == pytest.approx(loss, rel=1e-5)


def test_first_weights_are_pytorchs_for_the_seed(packrun_anywhere, classes):
    job = classes.job("still", optimizer={"name": "sgd", "lr": 0.0}, seed=7, epochs=1)
    del job["weights"]
    torch.manual_seed(7)
    expected = dict(Mlp(OUTPUTS).state_dict())
    torch.testing.assert_close(packrun_anywhere.run([job]).weights(), expected, rtol=0, atol=0)


def test_a_loss_that_is_not_finite_is_a_result(packrun_anywhere, tmp_path):
    problem = Problem(tmp_path, "values", lambda x: x[:, :3] * 2)
    run = packrun_anywhere.run([problem.job("wild", optimizer={"name": "sgd", "lr": 1e6})])
    assert run.job.state == "diverged"
    assert not math.isfinite(run.job.train_loss)
    assert run.job.steps_done < 8 * STEPS_PER_EPOCH
