"""Makes up the files that the five studies in jobs/ read."""

import argparse
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

SOURCE_DIR = Path(__file__).resolve().parents[2]
CLASSES = 10


class LeNet(nn.Module):
    """The built-in `convnet` for 28 by 28 pixels, under the same tensor names."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, CLASSES)]
        )
        self.convs = nn.ModuleList([nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)])

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = functional.max_pool2d(conv(x), 2).relu()
        *hidden, last = self.layers
        x = x.flatten(1)
        for layer in hidden:
            x = layer(x).relu()
        logits: Tensor = last(x)
        return logits


def tabular(folder: Path, rows: int) -> None:
    """Prices, with two text columns and some empty cells."""
    random = np.random.default_rng(0)
    district, heating = random.integers(5, size=rows), random.integers(3, size=rows)
    area, age = random.uniform(30, 200, rows), random.uniform(0, 100, rows)
    price = area * (2000 + 500 * district) - 600 * age + 15_000 * heating
    table = pd.DataFrame(
        {
            "area": area.round(1),
            "age": age.round(),
            "rooms": (area / 30 + random.normal(size=rows) / 2).round(),
            "district": np.array(["north", "east", "south", "west", "old town"])[district],
            "heating": np.array(["oil", "gas", "heat pump"])[heating],
            "price": (price + random.normal(0, 10_000, rows)).round(),
        }
    )
    for column in ("age", "rooms", "heating"):
        table.loc[random.random(rows) < 0.05, column] = None
    table.to_csv(folder / "houses.csv", index=False)


def checkpoints(folder: Path, images: int, count: int) -> None:
    """Two test sets of unequal classes, and checkpoints from along a short training run."""
    patterns = functional.interpolate(torch.randn(CLASSES, 1, 4, 4), size=28) * 20 + 60

    def draw(samples: int, noise: float) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.multinomial(1 / torch.arange(2, CLASSES + 2), samples, replacement=True)
        labels[:CLASSES] = torch.arange(CLASSES)
        pixels = patterns[labels] + noise * torch.randn(samples, 1, 28, 28)
        return pixels.clamp(0, 255).byte(), labels

    for name, noise in (("clean", 50), ("noisy", 120)):
        x, y = draw(images, noise)
        np.savez(folder / f"{name}.npz", x=x.numpy(), y=y.numpy())
    network = LeNet()
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    (folder / "checkpoints").mkdir(exist_ok=True)
    for number in range(count):
        for _ in range(200 // count):
            x, y = draw(64, 50)
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(network(x / 255), y))
            optimizer.step()
        torch.save(network.state_dict(), folder / "checkpoints" / f"epoch{number + 1}.pt")


def photos(folder: Path, count: int, side: int) -> None:
    """A tint for each class. A ResNet-18 that was never trained stands in for ImageNet's."""
    from torchvision.models import resnet18  # which takes seconds

    random = np.random.default_rng(0)
    for split, images in (("train", count), ("val", count // 4)):
        for number in range(images):
            label = number % 3
            blobs = random.integers(160, size=(6, 6, 3)) + 60 * np.eye(3)[label]
            size = tuple(random.integers(side, side * 3 // 2, size=2).tolist())
            path = folder / "photos" / split / ("rose", "fern", "iris")[label]
            path.mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(blobs.astype(np.uint8)).resize(size)
            image.save(path / f"{number}.{'jpg' if number % 10 else 'png'}")
    network = resnet18()
    with torch.no_grad():
        for _ in range(10):  # gives batch norm its statistics
            network(functional.interpolate(torch.randn(8, 3, 6, 6), size=64, mode="bilinear"))
    torch.save(network.state_dict(), folder / "resnet18.pt")


def signals(folder: Path, count: int) -> None:
    """64 channels that are mixed from four, and the exported model of the study."""
    mixed = torch.randn(count, 4).matmul(torch.randn(4, 64)).tanh() + torch.randn(count, 64) / 20
    np.save(folder / "signals.npy", mixed.numpy())
    sys.path.append(str(SOURCE_DIR / "python"))
    runpy.run_path(str(SOURCE_DIR / "jobs" / "export_vae.py"))["save"](folder / "vae.pt2")


def text(folder: Path, words: int) -> None:
    """Made-up words, each of which a few others can follow."""
    random = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyzäé")
    vocabulary = ["".join(random.choice(letters, random.integers(2, 9))) for _ in range(200)]
    followers = random.integers(len(vocabulary), size=(len(vocabulary), 4))
    word, chosen = 0, []
    for choice in random.integers(4, size=words):
        word = followers[word, choice]
        chosen.append(vocabulary[word])
    (folder / "text.txt").write_text(" ".join(chosen), encoding="utf-8")


# By study: each takes the folder, and whether the data is to be small.
MAKERS: dict[str, Callable[[Path, bool], None]] = {
    "cross-validation": lambda folder, small: tabular(folder, 300 if small else 5000),
    "checkpoint-metrics": lambda folder, small: checkpoints(
        folder, *((200, 3) if small else (10_000, 40))
    ),
    "fine-tune": lambda folder, small: photos(folder, *((48, 40) if small else (1200, 260))),
    "autoencoder": lambda folder, small: signals(folder, 600 if small else 20_000),
    "language-model": lambda folder, small: text(folder, 4000 if small else 200_000),
}


def make(study: str, folder: Path, small: bool) -> None:
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    # On a busy machine, threads with this little work each would mostly wait for each other.
    torch.set_num_threads(1 if small else threads)
    MAKERS[study](folder, small)
    torch.set_num_threads(threads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="enough to try a study on a CPU")
    parser.add_argument("studies", nargs="*", default=list(MAKERS), metavar="STUDY")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.studies:
        make(name, options.folder.resolve(), options.small)
