"""Data-parallel training under torchrun. Any number of processes takes the same steps."""

import os

import packrun
import torch
from torch import distributed, nn

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
distributed.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
rank, processes = distributed.get_rank(), distributed.get_world_size()

torch.manual_seed(0)
x = torch.randn(2560, 8).to(device)
y = x.sin().sum(1, keepdim=True)
net = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(1, 4):
    for batch in torch.randperm(2048).split(128):
        own = batch[rank::processes]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[own]), y[own]).backward()
        optimizer.step()
    loss = nn.functional.mse_loss(net(x[2048:]), y[2048:])
    packrun.log(epoch=epoch, val_loss=loss, processes=processes)
distributed.destroy_process_group()
