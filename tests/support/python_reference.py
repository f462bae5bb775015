"""Runs the code in user_code/ as its authors would, for comparison."""

import importlib
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from harness import Packrun
from torch.utils.data import DataLoader

USER_CODE = Path(__file__).parent / "user_code"


def with_user_code(build_dir, folder, device):
    shutil.copytree(USER_CODE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))
    return Packrun(build_dir, folder, device)


def imported(spec):
    if str(USER_CODE) not in sys.path:
        sys.path.append(str(USER_CODE))
    module, _, name = spec["python"].partition(":")
    found = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def build(spec, *args):
    """What `python:` names."""
    return imported(spec)(
        *args,
        *spec.get("_args_", []),
        **{k: v for k, v in spec.items() if k not in ("python", "_args_", "every", "target")},
    )


def seeded(spec, seed):
    imported(spec)  # a module may draw numbers
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return build(spec)


def usual_loss(model, batch):
    *inputs, target = batch
    return F.cross_entropy(model(*inputs), target)


def plain_loop(job, loss_of=usual_loss):
    """The last epoch's mean losses, and the model. The batches are in order."""
    data = (
        build(job["dataset"])
        if "python" in job["dataset"]
        else {name: build(each) for name, each in job["dataset"].items()}
    )
    model = seeded(job["model"], job.get("seed", 0))
    trained = [each for each in model.parameters() if each.requires_grad]
    rule = job.get("optimizer", {})
    optimizer = build(rule, trained) if "python" in rule else torch.optim.Adam(trained, **rule)
    schedule = build(job["schedule"], optimizer) if "schedule" in job else None

    def mean_loss(split, trains):
        model.train(trains)
        loader = data[split]
        if not isinstance(loader, DataLoader):
            loader = DataLoader(loader, job["batch_size"])
        loader.generator = torch.Generator()  # so that it takes no number from dropout's
        total = count = 0
        for batch in loader:
            loss = loss_of(model, batch)
            if trains:

                def closure(batch=batch, first=loss):
                    optimizer.zero_grad()
                    again = (
                        loss_of(model, batch) if isinstance(optimizer, torch.optim.LBFGS) else first
                    )
                    again.backward()
                    return again

                optimizer.step(closure)
                if schedule and job["schedule"].get("every") != "epoch":
                    schedule.step()
            rows = len(
                batch["labels"]
                if isinstance(batch, dict)
                else batch
                if torch.is_tensor(batch)
                else batch[-1]
            )
            total, count = total + loss.item() * rows, count + rows
        return total / count

    for _ in range(job["epochs"]):
        losses = {"train_loss": mean_loss("train", True)}
        if "val" in data:
            losses["val_loss"] = mean_loss("val", False)
        if schedule and job["schedule"].get("every") == "epoch":
            schedule.step()
    return losses, model


def trainer(**options):
    import lightning

    return lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


def fit(job):
    """Trainer.fit()'s last metrics, and the module."""
    model = seeded(job["model"], job.get("seed", 0))
    fitting = trainer(
        max_epochs=job["epochs"],
        accumulate_grad_batches=job.get("accumulate", 1),
        gradient_clip_val=job.get("clip_grad_norm"),
    )
    fitting.fit(model, datamodule=build(job["dataset"]))
    return {name: float(value) for name, value in fitting.callback_metrics.items()}, model


def row_of(run, name):
    (row,) = (row for _, row in run.jobs.iterrows() if row["name"] == name)
    assert row.state == "done", row.error
    return row


def assert_same_weights(run, row, model, tolerance):
    saved = run.weights(row.id)
    assert saved.keys() == model.state_dict().keys()
    for name, tensor in model.state_dict().items():
        assert saved[name].shape == tensor.shape, name
        assert torch.allclose(saved[name].cdouble(), tensor.cdouble(), 0, tolerance), name
