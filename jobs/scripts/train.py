"""An ordinary training script. Its one line for packrun is the call of packrun.log."""

import argparse
from pathlib import Path

import packrun
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path())
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
x = torch.randn(2500, 8).to(device)
y = x.sin().sum(1, keepdim=True)
torch.manual_seed(options.seed)
model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.to(device).parameters(), lr=options.lr)
for epoch in range(1, 11):
    for batch in torch.randperm(2000).split(50):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x[batch]), y[batch]).backward()
        optimizer.step()
    packrun.log(epoch=epoch, val_loss=torch.nn.functional.mse_loss(model(x[2000:]), y[2000:]))
torch.save(model.state_dict(), options.out / "model.pt")
