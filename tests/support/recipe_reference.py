"""A job's recipe, trained by PyTorch and timm, and scored by scikit-learn."""

import copy
import fnmatch
import itertools
import math
import warnings

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from timm.data import Mixup
from timm.utils import ModelEmaV3
from torch.nn import functional

TOLERANCE = 1e-5

torch.set_num_threads(1)  # as in packrun, and these tensors are too small for more


def mix(key, value):
    bits = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def mixup_share(alpha, seed, batch):
    """packrun's draw for a batch. A unit test checks its distribution."""
    key = mix(mix(seed, 3), batch)
    uniform = (((mix(key, count) >> 41) + 0.5) / 2**23 for count in itertools.count())

    def gamma():
        mode = alpha + 2 / 3
        while True:
            x, y = 2 * next(uniform) - 1, 2 * next(uniform) - 1
            if (square := x * x + y * y) >= 1:
                continue
            x *= math.sqrt(-2 * math.log(square) / square)
            cube = (1 + x / math.sqrt(9 * mode)) ** 3
            bound = x * x / 2 + mode * (1 - cube + math.log(cube)) if cube > 0 else None
            if bound is not None and math.log(next(uniform)) < bound:
                return mode * cube * next(uniform) ** (1 / alpha)

    own = gamma()
    return own / (own + gamma())


def scores_of(logits, labels, ignored=-100):
    """Every metric of classes. `logits` are [N, C, ...]."""
    classes = logits.shape[1]
    kept = labels.flatten() != ignored
    chances = logits.movedim(1, -1).reshape(-1, classes)[kept].double().softmax(1).numpy()
    truth, guesses = labels.flatten()[kept].numpy(), chances.argmax(1)
    present = np.unique(truth)
    each = [(truth == index, chances[:, index]) for index in ([1] if classes == 2 else present)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            "accuracy": metrics.accuracy_score(truth, guesses),
            "f1": metrics.f1_score(truth, guesses) if classes == 2 else None,
            "f1_macro": metrics.f1_score(truth, guesses, average="macro"),
            "dice": metrics.f1_score(truth, guesses, average="macro"),
            "miou": metrics.jaccard_score(truth, guesses, average="macro"),
            "auroc": np.mean([metrics.roc_auc_score(*pair) for pair in each]),
            "average_precision": np.mean([metrics.average_precision_score(*pair) for pair in each]),
            "perplexity": math.exp(metrics.log_loss(truth, chances, labels=range(classes))),
            "top5": ((chances > chances[np.arange(len(truth)), truth, None]).sum(1) < 5).mean(),
        }


class Problem:
    """A model's first weights and its data, on disk. `splits` maps each to its x and y."""

    def __init__(self, folder, name, model, entry, splits, **data_keys):
        self.model, self.splits = model, splits
        dataset = {"plugin": "npy", **data_keys}
        for split, (x, y) in splits.items():
            np.savez(folder / f"{name}-{split}.npz", x=x.numpy(), y=y.numpy())
            dataset[split] = {"path": f"{name}-{split}.npz", "x": "x", "y": "y"}
        save_file(model.state_dict(), folder / f"{name}.safetensors")
        self.keys = {"model": entry, "dataset": dataset, "weights": f"{name}.safetensors"}

    def job(self, name, **settings):
        return {
            "name": name,
            **self.keys,
            "batch_size": 8,
            "shuffle": False,
            "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.5},
            "save": {"weights": "last"},
            **({} if "steps" in settings else {"epochs": 4}),
            **settings,
        }

    def criterion(self, job):
        if job.get("loss") in ("mse", "bce"):
            loss = {"mse": functional.mse_loss, "bce": functional.binary_cross_entropy_with_logits}
            return lambda output, y: loss[job["loss"]](output.view_as(y), y.float())
        weights, ignored = job.get("class_weights"), job.get("ignore_index", -100)
        if weights == "balanced":
            labels = self.splits["train"][1]
            labels = labels[labels != ignored].numpy()
            weights = compute_class_weight("balanced", classes=np.unique(labels), y=labels)
        return torch.nn.CrossEntropyLoss(
            None if weights is None else torch.tensor(weights).float(),
            ignore_index=ignored,
            label_smoothing=job.get("label_smoothing", 0),
        )

    @staticmethod
    def optimizer(model, job):
        arguments = dict(job["optimizer"])
        kind = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}[arguments.pop("name")]
        left, groups = dict(model.named_parameters()), []
        for group in [*arguments.pop("groups", []), {"match": ["*"]}]:
            names = {name for each in group["match"] for name in fnmatch.filter(left, each)}
            groups.append(group | {"params": [left.pop(name) for name in names]})
        return getattr(torch.optim, kind)(groups, **arguments)

    def train(self, job):
        """Returns the model that is scored, and each validation's step and loss."""
        model = copy.deepcopy(self.model).train()
        criterion, optimizer = self.criterion(job), self.optimizer(model, job)
        average = ModelEmaV3(model, decay=job["ema"]) if "ema" in job else None
        scored = average.module if average else model
        size, count = job["batch_size"], job.get("accumulate", 1)
        batches = list(zip(*(part.split(size) for part in self.splits["train"]), strict=True))
        if job.get("drop_last"):
            batches = [batch for batch in batches if len(batch[0]) == size]
        epoch = [batches[first : first + count] for first in range(0, len(batches), count)]
        steps = job.get("steps") or job["epochs"] * len(epoch)
        every = job.get("validate_every", len(epoch))

        schedule = dict(job.get("schedule", {"name": "constant"}))
        name, warmup = schedule.pop("name"), schedule.pop("warmup_steps", 0)
        schedulers = torch.optim.lr_scheduler
        plateau = schedulers.ReduceLROnPlateau(optimizer, **schedule) if name == "plateau" else None
        linear = None
        if name == "linear":
            linear = schedulers.LambdaLR(
                optimizer,
                lambda step: (
                    (step + 1) / warmup if step < warmup else (steps - step) / (steps - warmup)
                ),
            )
        mixup, numbers, history = Mixup(), itertools.count(), []
        for step, parts in enumerate(itertools.islice(itertools.cycle(epoch), steps), 1):
            optimizer.zero_grad()
            for x, y in parts:
                share, x = 1, x.clone()
                if alpha := job.get("augment", {}).get("mixup"):
                    share = mixup_share(alpha, job.get("seed", 0), next(numbers))
                    mixup._params_per_batch = lambda share=share: (share, False)
                    mixup._mix_batch(x)
                output = model.train()(x)
                if y.is_floating_point():
                    loss = criterion(output, share * y + (1 - share) * y.flip(0))
                else:
                    loss = share * criterion(output, y) + (1 - share) * criterion(output, y.flip(0))
                (loss / len(parts)).backward()
            if "clip_grad_norm" in job:
                torch.nn.utils.clip_grad_norm_(model.parameters(), job["clip_grad_norm"])
            optimizer.step()
            if linear:
                linear.step()
            if average:
                average.update(model)
            if "val" in self.splits and (step % every == 0 or step == steps):
                x, y = self.splits["val"]
                history.append((step, criterion(scored.eval()(x), y).item()))
                if plateau:
                    plateau.step(history[-1][1])
        assert not plateau or optimizer.param_groups[-1]["lr"] < job["optimizer"]["lr"]
        return scored.eval(), history

    def check(self, run, job):
        model, history = self.train(job)
        row = run.jobs.set_index("name").loc[job["name"]]
        torch.testing.assert_close(
            run.weights(row.id),
            dict(model.state_dict()),
            rtol=TOLERANCE,
            atol=TOLERANCE,
            msg=lambda text: f"{job['name']}: {text}",
        )
        if history:
            points = run.table("history")
            points = points[(points.job == row.id) & points.val_loss.notna()]
            np.testing.assert_allclose(
                points[["step", "val_loss"]], history, rtol=TOLERANCE, err_msg=job["name"]
            )
            assert row.steps_done == history[-1][0]
        if "test" in self.splits:
            x, y = self.splits["test"]
            output = model(x).detach()
            wanted = {"loss": self.criterion(job)(output, y).item()}
            if "loss" not in job:
                scores = scores_of(output, y, job.get("ignore_index", -100))
                wanted |= {name: scores[name] for name in ["accuracy", *job.get("metrics", [])]}
            found = {name: row[f"test_{name}"] for name in wanted}
            assert found == pytest.approx(wanted, rel=TOLERANCE, abs=TOLERANCE), job["name"]
