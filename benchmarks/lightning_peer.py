"""peer.py for Trainer.fit() and Trainer.test().

It imports Lightning and prints the time. Then, for each line of JSON on its input, which holds
peer.py's arguments and an environment, a fork of it prints the outcome. So one import serves all.
"""

import functools
import json
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import lightning
import peer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning_models import Blobs, ConvNet, Mlp, Photos
from manifests import EvalSet, Job
from torch.utils.data import DataLoader

# A timed part has epochs and validations this much shorter, so that it ends near its deadline.
SHARE_OF_AN_EPOCH = 0.25
WARM_UP_BATCHES = 2
LOADERS_OF_THE_LOOP = 4  # a pool's processes fill the cores already


def quiet_trainer(device: str, saves: bool = False, **options: Any) -> lightning.Trainer:
    return lightning.Trainer(
        accelerator=device,
        devices=1,
        plugins=LightningEnvironment(),  # or it would start MPI to look for other ranks
        logger=False,
        enable_checkpointing=saves,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


class Deadline(lightning.Callback):
    moment = math.inf

    def on_train_epoch_end(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule
    ) -> None:
        trainer.should_stop = time.perf_counter() > self.moment


class Fitter:
    def __init__(self, jobs: Sequence[Job], method: peer.Method) -> None:
        kind = jobs[0].kind
        self.data = Blobs(kind.samples, kind.batch_size)
        self.deadline = Deadline()
        share = 1.0
        if math.isfinite(method.seconds):
            share = SHARE_OF_AN_EPOCH
            quiet_trainer(method.device, fast_dev_run=WARM_UP_BATCHES).fit(Mlp(lr=0), self.data)
        self.new_trainer = functools.partial(
            quiet_trainer,
            method.device,
            max_steps=kind.steps,
            limit_train_batches=share,
            limit_val_batches=share,
        )

    def start(self, jobs: Sequence[Job]) -> None:
        (self.job,) = jobs
        lightning.seed_everything(self.job.seed, verbose=False)
        self.model = Mlp(self.job.lr)
        self.trainer = self.new_trainer(callbacks=[self.deadline])

    def run(self, deadline: float) -> int:
        self.deadline.moment = deadline
        self.trainer.fit(self.model, self.data)
        return self.trainer.global_step

    def scores(self) -> dict[str, float]:
        return {self.job.name: float(self.trainer.callback_metrics["val_accuracy"])}


@functools.cache
def photos(test_set: EvalSet) -> Photos:
    return Photos(str(test_set.x), str(test_set.y))


class Tester:
    """A job is one checkpoint on one dataset, and counts as one step."""

    def __init__(self, jobs: Sequence[Job], method: peer.Method, loaders: int) -> None:
        self.trainer = quiet_trainer(method.device)
        self.loaders = loaders
        if math.isfinite(method.seconds):
            self.start(jobs)
            self.test(quiet_trainer(method.device, fast_dev_run=WARM_UP_BATCHES), loaders=0)

    def start(self, jobs: Sequence[Job]) -> None:
        (self.job,) = jobs
        assert self.job.test_set and self.job.weights
        self.weights, self.dataset = self.job.weights, photos(self.job.test_set)
        self.name = f"{self.weights.name} {self.job.test_set.name}"

    def test(self, trainer: lightning.Trainer, loaders: int) -> None:
        model = ConvNet.load_from_checkpoint(self.weights, map_location="cpu")
        loader = DataLoader(self.dataset, self.job.kind.batch_size, num_workers=loaders)
        (self.logged,) = trainer.test(model, loader, verbose=False)

    def run(self, deadline: float) -> int:
        self.test(self.trainer, self.loaders)
        return 1

    def scores(self) -> dict[str, float]:
        accuracy, loss = self.logged["test_accuracy"], self.logged["test_loss"]
        return {self.name: accuracy, f"{self.name} loss": loss}


def answer(arguments: list[str], environment: dict[str, str]) -> None:
    os.environ.update(environment)
    options = peer.parse_options(arguments)

    def runner_for(unit: peer.Unit, method: peer.Method) -> peer.Runner:
        if unit[0].weights:
            return Tester(unit, method, 0 if options.pool else LOADERS_OF_THE_LOOP)
        return Fitter(unit, method)

    print(json.dumps(peer.outcome_of(options, runner_for)), flush=True)


def main() -> None:
    print(time.monotonic(), flush=True)
    for line in sys.stdin:
        fork = multiprocessing.get_context("fork").Process(target=answer, kwargs=json.loads(line))
        fork.start()
        fork.join()
        if fork.exitcode:
            sys.exit(fork.exitcode)


if __name__ == "__main__":
    main()
