"""A model that predicts the next position must not see it."""

import re

import numpy as np
import torch
from torch import nn

LENGTH, TOKENS = 8, 5


class Mixer(nn.Module):
    """Each position averages those up to `ahead` after it. Its head starts at zero."""

    def __init__(self, ahead):
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, 4)
        self.head = nn.Linear(4, TOKENS)
        nn.init.zeros_(self.head.weight)
        self.register_buffer("mask", torch.ones(LENGTH, LENGTH).tril(ahead))

    def forward(self, x):
        return self.head(self.mask @ self.tokens(x))


def test_a_model_that_sees_its_answers_is_refused(packrun):
    ids = np.random.default_rng(0).integers(0, TOKENS, (40, LENGTH + 1))
    np.savez(packrun.folder / "d.npz", x=ids[:, :-1], next=ids[:, 1:], tags=ids[:, -2::-1])
    for ahead in (0, 1):
        torch.jit.script(Mixer(ahead)).save(packrun.folder / f"{ahead}.pt")

    def job(model, y="next"):
        train = {"path": "d.npz", "x": "x", "y": y}
        return {"model": model, "dataset": {"plugin": "npy", "train": train, "target": "classes"}}

    leaky = {"plugin": "torchscript", "path": "1.pt"}
    said = packrun.refusal([job("transformer"), job(leaky) | {"bidirectional": True}])
    assert len(re.findall("error: .*sees its answers", said)) == 2
    assert said.count("`model.causal: true`") == 1

    sound = [
        job({"plugin": "transformer", "causal": True, "dropout": 0.5}),
        job({"plugin": "torchscript", "path": "0.pt"}),
        job("transformer", "tags"),
    ]
    packrun("validate", packrun.manifest(sound))
