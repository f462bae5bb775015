"""The graph of a module's code, where that is all that the code does."""

from typing import Any

import torch
import torch.fx
from torch import nn


def has_hooks(model: nn.Module) -> bool:
    """Or a function that stands in for a part's `forward`. No graph shows either."""
    holders = [vars(torch.nn.modules.module), *map(vars, model.modules())]
    return any(
        value for each in holders for name, value in each.items() if name.endswith("_hooks")
    ) or any("forward" in vars(each) for each in model.modules() if each is not model)


class Tracer(torch.fx.Tracer):
    """Refuses `no_grad`, `autocast` and a replaced `forward`, which a graph would leave out."""

    def trace(self, root: Any, concrete_args: Any = None) -> torch.fx.Graph:
        if "forward" in vars(root):
            raise torch.fx.proxy.TraceError("the module has another forward than its class")
        with torch.enable_grad():
            return super().trace(root, concrete_args)

    def create_node(self, *args: Any, **kwargs: Any) -> torch.fx.Node:
        if not torch.is_grad_enabled() or any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
            raise torch.fx.proxy.TraceError("the code changes a mode of PyTorch")
        return super().create_node(*args, **kwargs)
