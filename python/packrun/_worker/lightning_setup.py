"""Reads what a LightningModule declares, and refuses what packrun would not run."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer, lr_scheduler

from packrun._worker.datasets import overrides
from packrun._worker.objects import SettingError
from packrun._worker.request import Request
from packrun._worker.updating import Schedule

_NOT_RUN = {
    "transfer_batch_to_device": "give the batch a method `to`",
    "on_before_batch_transfer": "use a `collate_fn`, or `on_after_batch_transfer`",
    "configure_sharded_model": "use `configure_model`",
    "log": "log under another name, and call self.log() from there",
    **{
        f"{stage}_step_end": "Lightning 2 has dropped it too"
        for stage in ("training", "validation", "test")
    },
    **{
        f"{stage}_epoch_end": "Lightning 2 has dropped it too"
        for stage in ("training", "validation", "test")
    },
}
_OF_THE_LOSS = ("loss", "label_smoothing", "class_weights", "augment.mixup")


def refuse_unsupported(module: Any, request: Request) -> None:
    def refuse_keys(keys: tuple[str, ...], reason: str) -> None:
        for key in (*request.stated, *(f"{group}.python" for group in request.specs)):
            if key in keys or key.partition(".")[0] in keys:
                raise SettingError(key, f"`{key}` would have no effect: {reason}")

    for hook, advice in _NOT_RUN.items():
        if overrides(module, hook):
            raise SettingError("model", f"packrun does not run `{hook}`: {advice}")
    if overrides(module, "configure_callbacks") and module.configure_callbacks():
        raise SettingError(
            "model",
            "packrun does not run the callbacks of `configure_callbacks`; "
            "`early_stop`, `save` and `ema` do what most of them do",
        )
    refuse_keys(_OF_THE_LOSS, "a LightningModule's steps compute their own loss")
    if not request.trains:
        return
    if not overrides(module, "training_step"):
        raise SettingError("model", "it has no training_step()")
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        raise SettingError(
            "model", "packrun does not run a training_step() that takes `dataloader_iter`"
        )
    if overrides(module, "on_save_checkpoint") and request.settings["save.weights"] != "none":
        raise SettingError(
            "save.weights",
            "packrun does not run `on_save_checkpoint`, so what that adds would be lost",
        )
    if overrides(module, "configure_optimizers"):
        refuse_keys(
            ("optimizer", "schedule"),
            "the module's configure_optimizers() decides that. Set an argument of `model` instead",
        )
    if not module.automatic_optimization:
        refuse_keys(("accumulate", "clip_grad_norm", "ema"), "the module optimizes manually")


def _schedule_of(given: Any, monitor: str | None, is_automatic: bool) -> Schedule:
    config = given if isinstance(given, Mapping) else {"scheduler": given}
    scheduler = config["scheduler"]
    is_per_step = config.get("interval", "epoch") == "step"
    if (
        config.get("reduce_on_plateau", isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
        and is_automatic
    ):
        monitor = config.get("monitor", monitor)
        if monitor is None:
            raise SettingError(
                "model", "configure_optimizers() gives a ReduceLROnPlateau no `monitor`"
            )
        if is_per_step:
            raise SettingError(
                "model", "packrun does not run a ReduceLROnPlateau with `interval: step`"
            )
    else:
        monitor = None
    return Schedule(
        scheduler, is_per_step, config.get("frequency", 1), monitor, config.get("strict", True)
    )


def read_optimizers(module: Any) -> tuple[list[Optimizer], list[Schedule]]:
    """In any of the forms that configure_optimizers() may return."""
    given = module.configure_optimizers()
    is_pair = isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], list)
    parts: list[Mapping[str, Any]]
    if is_pair:
        schedulers = given[1] if isinstance(given[1], list) else [given[1]]
        parts = [{"optimizer": each} for each in given[0]]
        parts += [{"lr_scheduler": each} for each in schedulers]
    else:
        items = given if isinstance(given, list | tuple) else [given]
        parts = [each if isinstance(each, Mapping) else {"optimizer": each} for each in items]
    optimizers = [each["optimizer"] for each in parts if "optimizer" in each]
    if not optimizers or not all(hasattr(each, "param_groups") for each in optimizers):
        raise SettingError(
            "model", f"configure_optimizers() returned {given!r}, and must return optimizers"
        )
    is_automatic = module.automatic_optimization
    if is_automatic and len(optimizers) > 1:
        raise SettingError("model", "several optimizers need `self.automatic_optimization = False`")
    return optimizers, [
        _schedule_of(each["lr_scheduler"], each.get("monitor"), is_automatic)
        for each in parts
        if each.get("lr_scheduler") is not None
    ]
