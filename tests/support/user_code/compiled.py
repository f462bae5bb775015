"""Models to compile. Each call that is compiled adds 1 to the buffer `compiled`."""

import contextlib
import os
import time
from pathlib import Path

import lit
import nets
import torch
from torch import nn

if "PACKRUN_WORKER" in os.environ:
    import no_inductor  # noqa: F401


class Normed(nn.Module):
    def __init__(self, scale=1.0, dropout=0.0):
        super().__init__()
        self.scale = scale
        self.layers = nn.Sequential(
            nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(dropout), nn.Linear(8, 3)
        )
        self.register_buffer("compiled", torch.zeros(()))

    def forward(self, x):
        if torch.compiler.is_compiling():
            self.compiled += 1
        # A tensor on the host, of which only a fake exists while it is traced.
        return self.layers(x) * torch.ones(()).mul(self.scale)


class Skipping(nn.Module):
    """Small, and not a chain of layers."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 32), nn.Linear(32, 3)
        self.branch = nn.Sequential(
            nn.BatchNorm1d(32), nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 32), nn.Dropout(0.2)
        )

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.branch(x).tanh())


class Wide(nn.Module):
    """Its activations are many, and mostly of no use."""

    def __init__(self, copies):
        super().__init__()
        self.copies = copies
        self.layer = nn.Linear(6, 3)

    def forward(self, x):
        return self.layer(x.repeat(1, self.copies)[:, :6])


class Counter(nets.Counter):
    pass


class Branches(nets.Mlp):
    def forward(self, x):
        return super().forward(x if torch.compiler.is_compiling() and x.sum() > 0 else x * 1)


class Cooled(lit.Classifier):
    def __init__(self):
        super().__init__()
        self.net = Normed()

    def on_train_epoch_start(self):
        self.net.scale = 1 + self.current_epoch // 2


class Penalised(lit.Classifier):
    def training_step(self, batch, batch_idx):
        x = batch[0].requires_grad_()
        (slope,) = torch.autograd.grad(self(x).sum(), x, create_graph=True)
        return slope.square().mean()


@torch.compiler.assume_constant_result
def _wait_for_leave():
    """Each process that compiles leaves a file, and stands still until the test allows."""
    Path(f"compiling-{os.getpid()}").touch()
    while not Path("go-on").exists():
        time.sleep(0.01)
    return 0


class Slow(nets.Mlp):
    def forward(self, x):
        return super().forward(x) + (_wait_for_leave() if torch.compiler.is_compiling() else 0)


class _Halved(torch.autograd.Function):
    """Dynamo makes an operator of it that the worker cannot watch."""

    @staticmethod
    def forward(_, x):
        return x / 2

    @staticmethod
    def backward(_, gradient):
        return gradient / 2


class Banked(nn.Module):
    """It multiplies by a frozen bank, and then overwrites that."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 16)
        self.bank = nn.Parameter(torch.randn(3, 16) / 4, requires_grad=False)

    def forward(self, x):
        scores = nn.functional.linear(self.first(x), self.bank)
        if self.training:
            self.bank.data.copy_(self.bank.roll(1, 0))
        return scores


class Adapted(nn.Module):
    """A frozen layer of a megabyte behind one that trains. Validation prints where it lies."""

    def __init__(self, writes=False):
        super().__init__()
        self.adapter = nn.Linear(6, 512)
        self.base = nn.Linear(512, 512).requires_grad_(False)
        self.norm = nn.BatchNorm1d(512).requires_grad_(False)
        self.writes = writes

    def train(self, mode=True):
        super().train(mode).norm.eval()
        return self

    def forward(self, x):
        if not self.training:
            with contextlib.suppress(RuntimeError):
                places = self.base.weight.data_ptr(), self.norm.weight.data_ptr()
                print("base at", *places, flush=True)
        elif self.writes and torch.compiler.is_compiling():  # so that no trial sees it
            self.base.weight.data.mul_(0.9)
        return self.norm(self.base(_Halved.apply(self.adapter(x))))[:, :3]
