"""Lightning code as its users would write it: with no hint for packrun."""

from typing import Any

import lightning
import numpy as np
import torch
from manifests import CLASSES
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

Batch = tuple[Tensor, Tensor]
FEATURES = 784


class Classifier(lightning.LightningModule):
    layers: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.layers(x)
        return logits

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        x, y = batch
        loss = functional.cross_entropy(self(x), y)
        self.log("train_loss", loss)
        return loss

    def evaluate(self, batch: Batch, stage: str) -> None:
        x, y = batch
        logits = self(x)
        self.log(f"{stage}_loss", functional.cross_entropy(logits, y))
        self.log(f"{stage}_accuracy", (logits.argmax(1) == y).float().mean())

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluate(batch, "val")

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluate(batch, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams["lr"])


class Mlp(Classifier):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(
            *(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Dropout(0.1)),
            *(nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.1)),
            nn.Linear(128, CLASSES),
        )


class ConvNet(Classifier):
    def __init__(self, width: int = 16, activation: str = "ReLU", lr: float = 1e-3) -> None:
        super().__init__()
        self.save_hyperparameters()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
            layers += [getattr(nn, activation)(), nn.MaxPool2d(2)]
        head = nn.Flatten(), nn.Dropout(0.2), nn.Linear(4 * width * 4 * 4, CLASSES)
        self.layers = nn.Sequential(*layers, *head)


class Blobs(lightning.LightningDataModule):
    """Noise around a point for each class. An eleventh as many samples again are for validation."""

    def __init__(self, samples: int, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        generator = torch.Generator().manual_seed(0)
        centres = 0.15 * torch.randn(CLASSES, FEATURES, generator=generator)

        def draw(count: int) -> TensorDataset:
            y = torch.randint(CLASSES, (count,), generator=generator)
            return TensorDataset(centres[y] + torch.randn(count, FEATURES, generator=generator), y)

        self.train_set, self.val_set = draw(samples), draw(samples // 11)

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.val_set, self.batch_size)


class Photos(Dataset[tuple[Tensor, int]]):
    """Each image goes through PIL and a transform, as in torchvision's CIFAR10."""

    def __init__(self, x: str, y: str) -> None:
        self.images = np.load(x).transpose(0, 2, 3, 1).copy()
        self.labels = np.load(y).tolist()
        steps = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]
