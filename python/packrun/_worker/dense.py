"""Recognises a model that is nothing but dense layers, which the worker can fuse."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from packrun._worker.tracing import Tracer, has_hooks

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
_DROPOUTS = (nn.Dropout, functional.dropout)
_NORMS = {nn.BatchNorm1d: "batch", nn.LayerNorm: "layer"}


@dataclasses.dataclass
class Layer:
    """As DenseLayer in the plugins' basic_model.h."""

    linear: nn.Linear
    norm: nn.BatchNorm1d | nn.LayerNorm | None = None
    activation: str = ""
    dropout: float = 0

    def options(self) -> dict[str, Any]:
        return {
            "activation": self.activation,
            "dropout": self.dropout,
            "norm": "" if self.norm is None else _NORMS[type(self.norm)],
            "eps": float(getattr(self.norm, "eps", 0)),
            "momentum": float(getattr(self.norm, "momentum", 0)),
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        found = self.linear.state_dict(keep_vars=True)
        if self.norm is not None:
            found |= self.norm.state_dict(prefix="norm.", keep_vars=True)
        return found


def _add(layer: Layer, kind: Any, part: Any, options: Mapping[str, Any], trains: bool) -> bool:
    """Whether the layer can take what follows it: a norm, an activation and dropout, in turn."""
    if kind in _NORMS:
        is_first = layer == Layer(layer.linear)
        layer.norm = part
        return is_first and (
            kind is nn.LayerNorm
            or (part.training == trains and part.momentum is not None and part.track_running_stats)
        )
    if kind in _ACTIVATIONS and not layer.activation:
        layer.activation = _ACTIVATIONS[kind]
        # ReLU gives the same before and after dropout.
        is_in_turn = not layer.dropout or layer.activation == "relu"
        return is_in_turn and options.get("approximate", "none") == "none"
    if kind in _DROPOUTS and not layer.dropout:
        layer.dropout = float(options["p"])
        return True
    return False


def _chain_of(model: nn.Module, trains: bool) -> list[Layer]:
    layers: list[Layer] = []
    nodes = iter(Tracer().trace(model.train(trains)).nodes)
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
        if type(part) is nn.Linear:
            layers.append(Layer(part))
        elif not (
            node.op == "output"
            or kind is nn.Identity
            or (kind in _DROPOUTS and (options["p"] == 0 or not options["training"]))
            or (kind in _RESHAPING and not layers)
            or (layers and _add(layers[-1], kind, part, options, trains))
        ):
            return []
    return layers


def may_be_dense(model: nn.Module) -> bool:
    return not has_hooks(model) and all(
        type(part) in (nn.Linear, *_NORMS) or next(part.parameters(recurse=False), None) is None
        for part in model.modules()
    )


def dense_layers(model: nn.Module) -> list[Layer]:
    """The same in both modes but for dropout, or else none. It runs the model's code, and leaves
    it in evaluation mode."""
    whole = nn.Sequential(model) if type(model) is nn.Linear else model
    try:
        trained, scored = _chain_of(whole, True), _chain_of(whole, False)
    except Exception:  # whatever cannot be traced is no plain chain
        return []
    return trained if [dataclasses.replace(each, dropout=0) for each in trained] == scored else []
