"""Exports the model of autoencoder.yaml. Usage: PYTHONPATH=python export_vae.py FOLDER/vae.pt2"""

import sys
from pathlib import Path

import torch
from packrun_export import export
from torch import Tensor, nn

FEATURES = 64
CODE = 8


class Vae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Linear(128, 2 * CODE))
        self.decoder = nn.Sequential(nn.Linear(CODE, 128), nn.ReLU(), nn.Linear(128, FEATURES))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        code = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        rebuilt = self.decoder(code)
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        # `loss` is minimised, `kl` becomes the metric val_kl, and `rebuilt` is the prediction.
        return {"loss": (rebuilt - x).square().sum(1).mean() + kl, "kl": kl, "rebuilt": rebuilt}


def save(path: Path) -> None:
    export(Vae(), torch.zeros(2, FEATURES), path)


if __name__ == "__main__":
    save(Path(sys.argv[1]))
