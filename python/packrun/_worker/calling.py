"""How a batch becomes the arguments of forward(), and what comes back."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from packrun._worker.batches import TARGET_NAMES, split_target
from packrun._worker.tensors import Tensors, leaves

Call = Callable[[torch.nn.Module, Any], Any]


def _parameters_of(model: torch.nn.Module) -> Mapping[str, inspect.Parameter]:
    # A wrapper of peft passes on what it does not name.
    inner: Any = model
    if hasattr(inner, "peft_config") and hasattr(inner, "get_base_model"):
        inner = inner.get_base_model()
    try:
        return inspect.signature(inner.forward).parameters
    except (TypeError, ValueError):
        return {}


def _target_parameter(model: torch.nn.Module, example: Any, wants_own_loss: bool) -> str | None:
    parameters = _parameters_of(model)
    inputs, target = split_target(example)
    if target is None or not isinstance(example, list | tuple | Mapping):
        return None
    required = [
        name
        for name, each in parameters.items()
        if each.default is each.empty
        and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    name = next(
        (each for each in TARGET_NAMES if each in parameters and each not in _names_of(inputs)),
        None,
    )
    if name is None:
        return required[-1] if len(required) == len(inputs) + 1 > 1 else None
    if name in required:
        return name
    # A causal model of transformers shifts its labels, so it must not get ones that are shifted.
    first = leaves(inputs)[0]
    is_shifted = (
        name == "labels"
        and all(isinstance(each, torch.Tensor) and each.dim() == 2 for each in (first, target))
        and first.shape == target.shape
        and not isinstance(example, Mapping)
        and torch.equal(first[:, 1:], target[:, :-1])
    )
    return name if wants_own_loss and not is_shifted else None


def is_optional(model: torch.nn.Module, name: str) -> bool:
    return _parameters_of(model)[name].default is not inspect.Parameter.empty


def _names_of(inputs: Any) -> list[str]:
    return list(inputs) if isinstance(inputs, Mapping) else []


def ways_to_call(
    model: torch.nn.Module, example: Any, wants_own_loss: bool
) -> tuple[list[Call], str | None]:
    """The likeliest first, and the argument as which they pass the target, if they do."""
    target_name = _target_parameter(model, example, wants_own_loss)

    def way(arrange: Callable[[Any], tuple[list[Any], dict[str, Any]]]) -> Call:
        def call(model: torch.nn.Module, batch: Any) -> Any:
            inputs, target = split_target(batch)
            positional, keywords = arrange(inputs)
            if target_name is not None and target is not None:
                keywords[target_name] = target
            return model(*positional, **keywords)

        return call

    inputs = split_target(example)[0]
    if not isinstance(inputs, Mapping):
        ways = [way(lambda inputs: (inputs, {}))]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            ways.insert(0, way(lambda inputs: ([], dict(inputs[0]))))
        return ways, target_name
    ways = [way(lambda inputs: ([], dict(inputs)))]
    if len(inputs) == 1 or "x" in inputs:
        first = "x" if "x" in inputs else next(iter(inputs))
        ways.append(
            way(lambda inputs: ([inputs[first]], {k: v for k, v in inputs.items() if k != first}))
        )
    return [*ways, lambda model, batch: model(batch)], target_name


def named_outputs(output: Any) -> Tensors:
    """Those that are tensors, with the prediction first. The names are as in an export."""
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if isinstance(output, Mapping):
        items = sorted(output.items(), key=lambda item: item[0] != "logits")
    elif isinstance(output, list | tuple):
        items = [(f"output.{number}", each) for number, each in enumerate(output)]
    else:
        items = [("output", output)]
    return Tensors((str(name), each) for name, each in items if isinstance(each, torch.Tensor))


def loss_name(outputs: Tensors, knows_target: bool) -> str | None:
    """A lone number beside a prediction may be only a penalty, unless the model knew the target."""
    if "loss" in outputs:
        return "loss"
    numbers = [
        name for name, each in outputs.items() if each.dim() == 0 and each.is_floating_point()
    ]
    return numbers[0] if len(numbers) == 1 and (knows_target or len(outputs) == 1) else None
