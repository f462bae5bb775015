"""The walk-through of docs/reference/exported.md, run as it is written."""

import io
import re
import shlex
import sys
import types

import numpy as np
import pandas as pd
import pytest
import torch
from harness import SOURCE_DIR
from torch import nn

CHECKPOINTS = 12
DATASETS = ["clean", "fog"]


def blocks(language):
    page = (SOURCE_DIR / "docs/reference/exported.md").read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


def make_net():
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 3))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """What the page says its reader has. Returns the table that a Python loop gives."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "my_project", types.SimpleNamespace(Net=make_net))
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "data").mkdir()
    torch.manual_seed(0)
    data = {name: (torch.randn(30, 3, 32, 32), torch.arange(30) % 3) for name in DATASETS}
    for name, (x, y) in data.items():
        np.savez(f"data/{name}.npz", x=x.numpy(), y=y.numpy())
    table = {}
    for epoch in range(1, CHECKPOINTS + 1):
        net, path = make_net().eval(), f"checkpoints/epoch{epoch}.pt"
        torch.save({"epoch": epoch, "model": net.state_dict()}, path)
        table[path] = {
            n: (net(x).argmax(1) == y).double().mean().item() for n, (x, y) in data.items()
        }
    return pd.DataFrame(table).T


def test_the_walk_through_gives_the_table_of_a_python_loop(packrun, project):
    exec("".join(blocks("python")), {})
    [scores] = blocks("yaml")
    (packrun.folder / "scores.yaml").write_text(scores)
    run, results = (shlex.split(line)[1:] for line in blocks("sh")[0].splitlines())
    assert "warning" not in packrun(*run).stderr

    table = pd.read_csv(io.StringIO(packrun(*results, "--format", "csv").stdout), index_col=0)
    pd.testing.assert_frame_equal(table[DATASETS], project, check_names=False, atol=1e-5)

    dataset = "{plugin: npy, train: {path: data/fog.npz, x: x, y: y}, val_fraction: 0.2}"
    model = "{plugin: exported, path: net.pt2}"
    trained = packrun.run(f"jobs:\n  - model: {model}\n    dataset: {dataset}\n")
    assert trained.job.state == "done"
    assert "warning" not in trained.process.stderr
