"""Losses that are computed in Python."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from packrun._worker import objects
from packrun._worker.objects import SettingError
from packrun._worker.request import Request

Loss = Callable[[Any, Any], Any]


def build_loss(spec: Mapping[str, Any]) -> Loss:
    """A class or factory is called. A function of a prediction and a target is the loss itself."""
    target = objects.resolve(spec, "loss")
    if inspect.isroutine(target):
        try:
            parameters = inspect.signature(target).parameters.values()
            open_count = sum(
                each.default is each.empty and each.name not in spec
                for each in parameters
                if each.kind <= each.POSITIONAL_OR_KEYWORD
            )
        except ValueError:
            open_count = 2
        spec = {**spec, "_partial_": True} if open_count >= 2 else spec
    loss: Loss = objects.build(spec, "loss")
    if not callable(loss):
        raise SettingError(
            "loss.python", f"it returned a {type(loss).__name__}, which cannot be called"
        )
    if isinstance(loss, torch.nn.Module) and any(each.requires_grad for each in loss.parameters()):
        raise SettingError(
            "loss.python",
            "the loss has parameters, which would be neither trained nor saved: make it a part of "
            "the model, and have that return its loss",
        )
    return loss


def is_torchs(loss: Loss) -> bool:
    """Whether it takes a tensor, and not all that the model returns."""
    inner = loss.func if isinstance(loss, functools.partial) else loss
    return str(getattr(inner, "__module__", "")).startswith(("torch.", "torchvision."))


def are_labels(target: torch.Tensor) -> bool:
    return not target.is_floating_point() and target.dtype != torch.bool


def refuse_label_keys(settings: Mapping[str, Any]) -> None:
    for key in ("label_smoothing", "class_weights"):
        if settings.get(key):
            raise SettingError(
                key, f"`{key}` needs `loss: cross_entropy`, and this job has another"
            )


def built_in_loss(
    request: Request, prediction: torch.Tensor, target: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The job's `loss` and the accuracy, for targets that differ in shape."""
    settings = request.settings
    name = settings.get("loss") or ("cross_entropy" if are_labels(target) else "mse")
    prediction = prediction.float()
    if name != "cross_entropy":
        refuse_label_keys(settings)
        if prediction.squeeze().shape != target.squeeze().shape:
            raise SettingError(
                "model", f"it gives {list(prediction.shape)} for a target of {list(target.shape)}"
            )
        wanted = target.float().reshape(prediction.shape)
        if name == "bce":
            accuracy = ((prediction > 0) == (wanted > 0.5)).double().mean()
            return functional.binary_cross_entropy_with_logits(prediction, wanted), accuracy
        return (functional.mse_loss if name == "mse" else functional.l1_loss)(
            prediction, wanted
        ), None
    if prediction.shape[:-1] == target.shape:
        prediction = prediction.movedim(-1, 1)
    weights = request.class_weights
    if settings.get("class_weights") == "balanced":
        if not are_labels(target):
            raise SettingError(
                "class_weights", "`balanced` counts class labels, and the targets are none"
            )
        weights = weights + [1.0] * (prediction.size(1) - len(weights))
    ignored = settings["ignore_index"]
    loss = functional.cross_entropy(
        prediction,
        target.long() if are_labels(target) else target,
        prediction.new_tensor(weights) if weights else None,
        ignore_index=ignored,
        label_smoothing=settings["label_smoothing"],
    )
    if not are_labels(target):
        return loss, None
    return loss, (prediction.argmax(1) == target).sum() / (target != ignored).sum().clamp_min(
        1
    ).double()
