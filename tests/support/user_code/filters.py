"""A model with more filters than one kernel casts, and in every kind of shape."""

import compiled  # noqa: F401
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, twist, minds_layout):
        super().__init__()
        self.twist, self.minds_layout = twist, minds_layout
        self.stem = nn.Conv2d(3, 24, 7, stride=4, padding=2, bias=False)
        shapes = [(3, 1), (1, 1), (3, 24), (7, 1), ((1, 5), 2), (17, 3)] + [(1, 1)] * 28
        self.shortcut = nn.Conv2d(24, 24, 1, stride=2, bias=False)
        self.blocks = nn.ModuleList(
            nn.Conv2d(24, 24, window, padding="same", groups=groups, bias=False)
            for window, groups in shapes
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(24) for _ in range(8))
        self.unused = nn.Conv2d(24, 24, 3, bias=False)
        self.head = nn.Linear(24 * 64, 3)
        self.register_buffer("is_channels_last", torch.zeros(()))

    def forward(self, x):
        x = self.stem(x)
        self.is_channels_last.fill_(x.stride(1) == 1)
        self.unused(x)
        if self.twist == "func":
            x = x + torch.func.vjp(self.blocks[0], x)[1](x)[0]
        elif self.twist == "penalty" and torch.is_grad_enabled():
            x = x + torch.autograd.grad(self.blocks[0](x), x, x, create_graph=True)[0]
        y = x + sum(block(x) for block in self.blocks) + self.blocks[0](x.tanh())
        y = y + self.shortcut(x).repeat(1, 1, 2, 2)
        y = sum(norm(y) for norm in self.norms) / 64
        return self.head((y.view if self.minds_layout else y.reshape)(len(y), -1))
