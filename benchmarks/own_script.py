"""A script as users write them, for command jobs. It knows nothing of packrun but a file's name."""

import argparse
import json
import os

import torch
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("seed", "steps", "width", "batch"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(options.seed)
    width = options.width
    x = torch.randn(8, options.batch, width, device=device)
    y = x[..., :10].argmax(-1)
    model = nn.Sequential(
        nn.Linear(width, width, device=device), nn.ReLU(), nn.Linear(width, 10, device=device)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    with open(os.environ.get("PACKRUN_METRICS", os.devnull), "a", buffering=1) as metrics:
        for step in range(1, options.steps + 1):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[step % 8]), y[step % 8])
            loss.backward()
            optimizer.step()
            if step % 250 == 0 or step == options.steps:
                print(json.dumps({"step": step, "train_loss": loss.item()}), file=metrics)


if __name__ == "__main__":
    main()
