"""A model whose branches lie on different GPUs."""

import torch
from torch import nn


class Towers(nn.Module):
    """Kernels are queued and not waited for, so the towers run at once, forward and backward."""

    def __init__(self, inputs: int = 32, classes: int = 10, width: int = 512, towers: int = 2):
        super().__init__()
        gpus = torch.cuda.device_count()
        self.towers = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, classes)).to(
                f"cuda:{index % gpus}" if gpus else "cpu"
            )
            for index in range(towers)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # All copies come first, since one waits for the work that is queued before it.
        copies = [x.to(next(tower.parameters()).device) for tower in self.towers]
        outputs = [tower(copy) for tower, copy in zip(self.towers, copies, strict=True)]
        return torch.stack([output.to(x.device) for output in outputs]).sum(0)
