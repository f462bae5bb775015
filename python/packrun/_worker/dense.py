"""Recognises a model that is nothing but dense layers, which the worker can fuse."""

from typing import Any

import torch
import torch.fx
from torch import nn
from torch.nn import functional

Layer = tuple[nn.Linear, str]

_ACTIVATIONS: dict[Any, str] = {
    key: name
    for name, keys in {
        "relu": (nn.ReLU, torch.relu, functional.relu, "relu"),
        "tanh": (nn.Tanh, torch.tanh, functional.tanh, "tanh"),
        "sigmoid": (nn.Sigmoid, torch.sigmoid, functional.sigmoid, "sigmoid"),
        "gelu": (nn.GELU, functional.gelu),
        "silu": (nn.SiLU, functional.silu),
    }.items()
    for key in keys
}
# Before the first layer. The worker compares the layers with forward(), which settles the shapes.
_RESHAPING = (nn.Flatten, torch.flatten, torch.reshape, "flatten", "view", "reshape")


def _chain_of(model: nn.Module) -> list[Layer]:
    layers: list[Layer] = []
    nodes = iter(torch.fx.Tracer().trace(model).nodes)
    value = next(nodes)
    for node in nodes:
        part = model.get_submodule(node.target) if node.op == "call_module" else None
        kind = node.target if part is None else type(part)
        if kind in ("size", getattr) or (
            node.all_input_nodes and node.all_input_nodes[0].target in ("size", getattr)
        ):
            continue
        if node.op == "placeholder" or node.args[:1] != (value,):
            return []
        value = node
        options = node.kwargs if part is None else vars(part)
        if isinstance(part, nn.Linear) and kind is nn.Linear and part.bias is not None:
            layers.append((part, ""))
        elif kind in _ACTIVATIONS and options.get("approximate", "none") == "none":
            if not layers or layers[-1][1]:
                return []
            layers[-1] = layers[-1][0], _ACTIVATIONS[kind]
        elif not (
            node.op == "output"
            or kind is nn.Identity
            or (kind is nn.Dropout and options["p"] == 0)
            or (kind in _RESHAPING and not layers)
        ):
            return []
    return layers


def may_be_dense(model: nn.Module) -> bool:
    return type(model) is nn.Linear or all(
        (type(part) is nn.Linear or next(part.parameters(recurse=False), None) is None)
        and not any(value for name, value in vars(part).items() if name.endswith("hooks"))
        for part in model.modules()
    )


def dense_layers(model: nn.Module) -> list[Layer]:
    """The same in both modes, or else none. It runs the model's code, and changes its mode."""
    whole = nn.Sequential(model) if type(model) is nn.Linear else model
    try:
        trained, scored = _chain_of(whole.train()), _chain_of(whole.eval())
    except Exception:  # whatever cannot be traced is no plain chain
        return []
    return trained if trained == scored else []
