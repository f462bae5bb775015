"""Makes the files that a workload reads.

Usage: inputs.py export|matrix|checkpoints|EVERYDAY_WORKLOAD FOLDER
"""

import itertools
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from contenders import SOURCE_DIR
from everyday_models import first_model
from manifests import Model
from networks import build
from torch import Tensor, nn
from torch.nn import functional

Samples = tuple[Tensor, Tensor]

STEPS_BETWEEN_CHECKPOINTS = 5
MODELS = {"lenet": Model("convnet", padding="none"), "resnet": Model("resnet")}
NOISE_BY_FILE = (50, 70, 90, 120, 160)
# Of the everyday models whose data is `synthetic`.
SAMPLE_SHAPES = {"tabular": (100,), "residual-mlp": (100,), "own-lenet": (1, 28, 28)}


def export_tiny(folder: Path) -> None:
    model = nn.Sequential(nn.Linear(256, 512), nn.Tanh(), nn.Linear(512, 10))
    dynamic = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(model, (torch.randn(25, 256),), dynamic_shapes=dynamic)
    torch.export.save(program, folder / "tiny.pt2")


def save_everyday(name: str, folder: Path) -> None:
    """Exports the model. For `probe`, which is the built-in ResNet, it saves the weights."""
    model = first_model(name)
    if name == "probe":
        torch.save(model.state_dict(), folder / f"{name}.pt")
        return
    if name in SAMPLE_SHAPES:
        example = torch.randn(3, *SAMPLE_SHAPES[name])
    else:
        example = torch.tensor(np.load(folder / "x.npy", mmap_mode="r")[:3])
    export = runpy.run_path(str(SOURCE_DIR / "python" / "packrun_export.py"))["export"]
    export(model, example, folder / f"{name}.pt2")


def write_test_sets(folder: Path, device: str, images: int) -> Callable[[int], Samples]:
    """Of rising noise. Returns what draws more images like the first set's."""
    patterns = functional.interpolate(torch.randn(10, 3, 4, 4, device=device), size=32) * 8 + 128

    def draw(count: int, noise: float = NOISE_BY_FILE[0]) -> Samples:
        labels = torch.randint(10, (count,), device=device)
        pixels = patterns[labels] + noise * torch.randn(count, 3, 32, 32, device=device)
        return pixels.clamp(0, 255).byte(), labels

    for index, noise in enumerate(NOISE_BY_FILE):
        for name, array in zip("xy", draw(images, noise), strict=True):
            np.save(folder / f"{name}{index}.npy", array.cpu().numpy())
    return draw


def make_checkpoints(
    folder: Path, device: str = "cuda", checkpoints: int = 5, images: int = 10_000
) -> None:
    """Test sets, and that many of Lightning's checkpoints from along each of four short runs."""
    from lightning.pytorch.callbacks import ModelCheckpoint  # which takes seconds
    from lightning_models import ConvNet
    from lightning_peer import quiet_trainer

    draw = write_test_sets(folder, device, images)
    drawn = (draw(min(images, 256)) for _ in range(checkpoints * STEPS_BETWEEN_CHECKPOINTS))
    batches = [((x / 255 - 0.5) / 0.25, y) for x, y in drawn]
    for width, activation in itertools.product((16, 32), ("ReLU", "GELU")):
        name = f"{width}-{activation}-{{step}}"
        saver = ModelCheckpoint(
            folder, name, save_top_k=-1, every_n_train_steps=STEPS_BETWEEN_CHECKPOINTS
        )
        trainer = quiet_trainer(device, saves=True, max_epochs=1, callbacks=[saver])
        trainer.fit(ConvNet(width, activation), iter(batches))


def make_matrix(
    folder: Path, device: str = "cuda", checkpoints: int = 20, images: int = 10_000
) -> None:
    """Test sets, and checkpoints from along a short training run."""
    draw = write_test_sets(folder, device, images)
    for name, description in MODELS.items():
        model = build(description, (3, 32, 32), device)
        optimizer = torch.optim.Adam(model.parameters())
        for checkpoint in range(checkpoints):
            for _ in range(STEPS_BETWEEN_CHECKPOINTS):
                batch, labels = draw(min(images, 256))
                optimizer.zero_grad()
                torch.autograd.backward(functional.cross_entropy(model(batch / 255), labels))
                optimizer.step()
            torch.save(model.state_dict(), folder / f"{name}-{checkpoint}.pt")


if __name__ == "__main__":
    # The same files every time, so that accuracies from separate runs can be compared.
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    torch.set_num_threads(1)  # the peers compile meanwhile
    name, folder = sys.argv[1], Path(sys.argv[2])
    if name == "export":
        export_tiny(folder)
    elif name == "matrix":
        make_matrix(folder)
    elif name == "checkpoints":
        make_checkpoints(folder)
    else:
        save_everyday(name, folder)
