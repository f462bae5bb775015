"""Each study in jobs/ as a plain PyTorch loop. Usage: study_loops.py STUDY FOLDER N

Data stays on the device and optimizers are fused. It runs the study's first job and every Nth of
the others, and prints what it did as JSON.
"""

import functools
import itertools
import json
import math
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import yaml
from contenders import SOURCE_DIR
from manifests import Model, Settings, flatten, points_of
from networks import build
from peer import use_packruns_arithmetic
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Job = Callable[[], float]  # returns the study's metric


def settings_of(study: str, entry: int = 0) -> Iterator[Settings]:
    manifest = yaml.safe_load((SOURCE_DIR / "jobs" / f"{study}.yaml").read_text())
    job = manifest.get("defaults", {}) | manifest["jobs"][entry]
    grid = job.pop("sweep")["grid"]
    return (flatten(job) | point for point in points_of(grid))


def fit(
    model: nn.Module,
    settings: Settings,
    samples: int,
    loss_of: Callable[[Tensor], Tensor],
    score: Callable[[], Tensor],
    mode: bool = True,
) -> float:
    """`loss_of` takes the indices of a batch. Returns the last validation's score."""
    trained = [tensor for tensor in model.parameters() if tensor.requires_grad]
    kind = torch.optim.AdamW if settings.get("optimizer.name") == "adamw" else torch.optim.Adam
    rate = float(settings["optimizer.lr"])
    optimizer = kind(trained, rate, fused=True)
    per_epoch = math.ceil(samples / settings["batch_size"])
    steps = settings.get("steps") or settings["epochs"] * per_epoch
    interval = int(settings.get("validate_every", f"{per_epoch} steps").split()[0])
    warmup = settings.get("schedule.warmup_steps", 0)
    for step in range(steps):
        if step % per_epoch == 0:
            batches = torch.randperm(samples, device=DEVICE).split(settings["batch_size"])
        if settings.get("schedule.name") == "cosine":
            cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
            optimizer.param_groups[0]["lr"] = rate * (
                (step + 1) / warmup if step < warmup else cosine
            )
        optimizer.zero_grad()
        torch.autograd.backward(loss_of(batches[step % per_epoch]))
        if "clip_grad_norm" in settings:
            nn.utils.clip_grad_norm_(trained, settings["clip_grad_norm"])
        optimizer.step()
        if (step + 1) % interval == 0 or step + 1 == steps:
            with torch.no_grad():
                model.eval()
                result = score().item()
                model.train(mode)
    return result


def mlp(widths: list[int], activation: type[nn.Module]) -> nn.Module:
    layers = [(nn.Linear(*pair), activation()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1]).to(DEVICE)


def cross_validation(folder: Path) -> list[Job]:
    import pandas as pd

    table = pd.get_dummies(pd.read_csv(folder / "houses.csv")).sample(frac=1, random_state=0)
    y = torch.tensor(table.pop("price").to_numpy("f"), device=DEVICE)[:, None]
    x = torch.tensor(table.to_numpy("f"), device=DEVICE)

    def job(settings: Settings) -> float:
        is_held = torch.arange(len(x), device=DEVICE) % 5 == settings["dataset.fold"]
        filled = x.where(~x.isnan(), x[~is_held].nanmean(0))
        scaled = (filled - filled[~is_held].mean(0)) / filled[~is_held].std(0)
        deviation, mean = torch.std_mean(y[~is_held])
        inputs, targets = scaled[~is_held], (y[~is_held] - mean) / deviation
        held_inputs, held_targets = scaled[is_held], y[is_held]
        model = mlp([x.shape[1], *settings["model.hidden"], 1], nn.ReLU)
        return fit(
            model,
            settings,
            len(inputs),
            lambda batch: functional.mse_loss(model(inputs[batch]), targets[batch]),
            lambda: functional.mse_loss(model(held_inputs) * deviation + mean, held_targets).sqrt(),
        )

    searches = list(settings_of("cross-validation"))
    return [functools.partial(job, each) for each in [*searches, searches[0]]]  # and the refit


def checkpoint_metrics(folder: Path) -> list[Job]:
    from sklearn import metrics

    network = build(Model("convnet"), (1, 28, 28), DEVICE).eval()

    @torch.no_grad()
    def job(weights: Path, x: Tensor, y: Tensor) -> float:
        network.load_state_dict(torch.load(weights))
        chances = torch.cat([network(batch) for batch in x.split(1024)]).softmax(1).cpu().numpy()
        metrics.roc_auc_score(y, chances, multi_class="ovr")
        metrics.top_k_accuracy_score(y, chances, k=5)
        return float(metrics.f1_score(y, chances.argmax(1), average="macro"))

    files = [np.load(folder / f"{name}.npz") for name in ("clean", "noisy")]
    splits = [(torch.tensor(file["x"], device=DEVICE) / 255, file["y"]) for file in files]
    return [
        functools.partial(job, weights, *split)
        for weights in (folder / "checkpoints").iterdir()
        for split in splits
    ]


def fine_tune(folder: Path) -> list[Job]:
    from torchvision import datasets, models, transforms

    to_bytes = [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    def load(split: str) -> tuple[Tensor, Tensor]:
        photos = datasets.ImageFolder(folder / "photos" / split, transforms.Compose(to_bytes))
        with ThreadPoolExecutor() as threads:
            images = list(threads.map(lambda index: photos[index][0], range(len(photos))))
        x = normalize(torch.stack(images).to(DEVICE) / 255)
        return x, torch.tensor(photos.targets, device=DEVICE)

    (x, y), (held_x, held_y) = load("train"), load("val")
    model = models.resnet18().to(DEVICE).requires_grad_(False).eval()
    model.load_state_dict(torch.load(folder / "resnet18.pt"))

    def loss_of(batch: Tensor) -> Tensor:
        flips = torch.rand(len(batch), 1, 1, 1, device=DEVICE) < 0.5
        images = x[batch]
        return functional.cross_entropy(model(images.flip(3).where(flips, images)), y[batch])

    def accuracy() -> Tensor:
        guesses = torch.cat([model(batch) for batch in held_x.split(32)]).argmax(1)
        return guesses.eq(held_y).float().mean()

    def job(settings: Settings) -> float:
        model.fc = nn.Linear(512, int(y.max()) + 1, device=DEVICE)
        return fit(model, settings, len(x), loss_of, accuracy, mode=False)

    return [functools.partial(job, settings) for settings in settings_of("fine-tune")]


def autoencoder(folder: Path) -> list[Job]:
    sys.path.append(str(SOURCE_DIR / "python"))
    vae = runpy.run_path(str(SOURCE_DIR / "jobs" / "export_vae.py"))["Vae"]
    signals = torch.tensor(np.load(folder / "signals.npy"), device=DEVICE)
    held, x = signals.tensor_split([len(signals) // 10])
    held, x = ((part - x.mean(0)) / x.std(0) for part in (held, x))

    def job(settings: Settings) -> float:
        is_plain = "model.hidden" in settings
        model = mlp([64, *settings["model.hidden"], 64], nn.Tanh) if is_plain else vae().to(DEVICE)

        def loss_of(batch: Tensor) -> Tensor:
            rows = x[batch]
            return functional.mse_loss(model(rows), rows) if is_plain else model(rows)["loss"]

        def r2() -> Tensor:
            rebuilt: Tensor = model(held) if is_plain else model(held)["rebuilt"]
            return (1 - (rebuilt - held).square().mean(0) / held.var(0, correction=0)).mean()

        return fit(model, settings, len(x), loss_of, r2)

    return [
        functools.partial(job, settings)
        for entry in (0, 1)
        for settings in settings_of("autoencoder", entry)
    ]


class NextByte(nn.Module):
    def __init__(self, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.positions = nn.Parameter(torch.randn(context, width))
        layer = nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), False)
        self.head = nn.Linear(width, 256)
        self.mask = nn.Transformer.generate_square_subsequent_mask(context, torch.device(DEVICE))

    def loss(self, windows: Tensor) -> Tensor:
        x = self.encoder(self.tokens(windows[:, :-1]) + self.positions, self.mask, is_causal=True)
        return functional.cross_entropy(self.head(x).flatten(0, 1), windows[:, 1:].flatten())


def language_model(folder: Path) -> list[Job]:
    context = 64
    ids = torch.tensor(np.fromfile(folder / "text.txt", np.uint8), device=DEVICE).long()
    windows = ids.unfold(0, context + 1, context)
    held, x = windows.tensor_split([len(windows) // 20])

    def job(settings: Settings) -> float:
        sizes = (settings[f"model.{name}"] for name in ("width", "heads", "layers"))
        model = NextByte(context, *sizes).to(DEVICE)
        return fit(
            model,
            settings,
            len(x),
            lambda batch: model.loss(x[batch]),
            lambda: model.loss(held).exp(),
        )

    return [functools.partial(job, settings) for settings in settings_of("language-model")]


def main(study: str, folder: Path, stride: int) -> None:
    use_packruns_arithmetic(threads=1)
    loops = [cross_validation, checkpoint_metrics, fine_tune, autoencoder, language_model]
    first, *rest = {loop.__name__.replace("_", "-"): loop for loop in loops}[study](folder)
    scores = [first()]  # which loads the GPU's libraries, and so stands for no other job
    start = time.perf_counter()
    scores += [job() for job in rest[::stride]]
    each = (time.perf_counter() - start) / (len(scores) - 1)
    left_out = 1 + len(rest) - len(scores)
    json.dump({"scores": scores, "left_out": left_out, "seconds_each": each}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
