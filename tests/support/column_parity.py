"""Compiles a small table model with batch norm for a GPU, as the worker does.

Prints as JSON, for each batch size, how far it is from float64 and how many kernels hold whole
columns.
"""

import copy
import json

import torch
from packrun._worker.compiling import _backend
from torch import nn
from torch.profiler import ProfilerActivity, profile


def results_of(call, model, x):
    output = call(x)
    gradients = torch.autograd.grad(output.sin().sum(), list(model.parameters()))
    return [output, *gradients, model[1].running_mean, model[1].running_var]


def compare(rows):
    layers = nn.Linear(20, 44, bias=False), nn.BatchNorm1d(44), nn.Tanh(), nn.Linear(44, 5)
    model = nn.Sequential(*layers).cuda()
    exact, x = copy.deepcopy(model).double(), torch.randn(rows, 20, device="cuda")
    compiled = torch.compile(model, backend=_backend, fullgraph=True, dynamic=False)
    for _ in range(2):
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            found = results_of(compiled, model, x)
            torch.cuda.synchronize()
        wanted = results_of(exact, exact, x.double())
    pairs = zip(found, wanted, strict=True)
    return {
        "error": max(((a - b).norm() / b.norm()).nan_to_num(1).item() for a, b in pairs),
        "whole": sum(event.name.startswith("stackable_triton_unk") for event in trace.events()),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    print(json.dumps({rows: compare(rows) for rows in (100, 500, 600)}))
