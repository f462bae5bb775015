"""The model of demo-python.yaml: plain PyTorch, which knows nothing of packrun."""

import torch
from torch import nn


class GatedNet(nn.Module):
    def __init__(self, inputs: int, classes: int, width: int = 32) -> None:
        super().__init__()
        self.value = nn.Linear(inputs, width)
        self.gate = nn.Linear(inputs, width)
        self.head = nn.Linear(width, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.value(x) * self.gate(x).sigmoid())
        return logits
