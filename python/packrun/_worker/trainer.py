"""What a LightningModule finds in place of its Trainer and its batch's index."""

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from packrun._worker.tensors import map_leaves

if TYPE_CHECKING:
    from packrun._worker.lightning_job import LightningJob


class BatchIndex:
    """Tells when it is used. A subclass of int would not: C reads that without a call."""

    def __init__(self, read: Callable[[], int]) -> None:
        self.read = read

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        self.read()
        return int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.read(), name)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = map_leaves((args, kwargs or {}), _plain)
        return function(*args, **kwargs)


def _plain(value: Any) -> Any:
    return value.read() if type(value) is BatchIndex else value


def _give_operators() -> None:
    def give(name: str, function: Callable[..., Any]) -> None:
        setattr(BatchIndex, f"__{name}__", lambda *args: function(*map(_plain, args)))

    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]:
        function = getattr(operator, f"__{name}__")
        give(name, function)
        give(f"r{name}", lambda one, other, function=function: function(other, one))
    for name in ["lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "index"]:
        give(name, getattr(operator, name))
    for function in (bool, int, float, str, repr, hash, format, round, divmod):
        give(function.__name__, function)


_give_operators()


class Trainer:
    is_global_zero = True
    global_rank = local_rank = node_rank = 0
    world_size = num_devices = num_nodes = check_val_every_n_epoch = 1
    sanity_checking = fast_dev_run = predicting = barebones = False
    progress_bar_callback = checkpoint_callback = early_stopping_callback = None
    gradient_clip_algorithm = min_epochs = None
    callbacks = ()
    _job: "LightningJob"

    def __init__(self, job: "LightningJob") -> None:
        vars(self)["_job"] = job

    def __deepcopy__(self, _: Any) -> "Trainer":
        return self

    def __getattr__(self, name: str) -> Any:
        job = self._job
        request = job.request
        per_pass = request.batches_per_pass
        stage = job.stage
        facts: dict[str, Callable[[], Any]] = {
            "current_epoch": job.read_epoch,
            "global_step": job.read_global_step,
            "is_last_batch": lambda: job.read_batch_index() + 1 == per_pass["training"],
            "callback_metrics": job.read_callback_metrics,
            "logged_metrics": job.read_callback_metrics,
            "max_epochs": lambda: request.settings.get("epochs", -1),
            "max_steps": lambda: request.settings.get("steps", -1),
            "estimated_stepping_batches": lambda: request.steps_in(request.batches),
            "num_training_batches": lambda: per_pass["training"],
            "num_val_batches": lambda: [per_pass["validation"]] if "validation" in per_pass else [],
            "num_test_batches": lambda: [per_pass["scoring"]] if "scoring" in per_pass else [],
            "accumulate_grad_batches": lambda: request.accumulate,
            "gradient_clip_val": lambda: request.settings.get("clip_grad_norm"),
            "precision": lambda: "bf16-mixed" if job.uses_bf16 else "32-true",
            "training": lambda: stage == "train",
            "validating": lambda: stage == "validation",
            "testing": lambda: stage == "test",
            "evaluating": lambda: stage in ("validation", "test"),
            "should_stop": lambda: False,
            "optimizers": lambda: list(job.updater.optimizers if job.updater else ()),
            "lr_scheduler_configs": lambda: job.updater.schedules if job.updater else [],
            "lightning_module": lambda: job.module,
            "model": lambda: job.module,
            "datamodule": lambda: (data := job.read_data()) and data.module,
            "train_dataloader": lambda: (data := job.read_data()) and data.splits["train"].given,
            "logger": self._absent_logger,
            "loggers": lambda: [],
        }
        if name not in facts:
            raise AttributeError(f"packrun's Trainer has no `{name}`")
        return facts[name]()

    def __setattr__(self, name: str, value: Any) -> None:
        advice = ": use `early_stop`" if name == "should_stop" else ""
        raise AttributeError(f"packrun's Trainer does not let `{name}` be set{advice}")

    def _absent_logger(self) -> Any:
        base = next(
            each for each in type(self._job.module).__mro__ if each.__name__ == "LightningModule"
        )
        return sys.modules[base.__module__.partition(".core")[0] + ".loggers.logger"].DummyLogger()
