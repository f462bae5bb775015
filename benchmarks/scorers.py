"""Evaluation as the peers do it: the data on the device, and each checkpoint read once."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from manifests import EvalSet, Job
from networks import Stack, build
from replay import WarmedUp
from torch import Tensor


@functools.cache
def load(test_set: EvalSet, device: str) -> tuple[Tensor, Tensor]:
    x, y = (torch.from_numpy(np.load(path)).to(device) for path in (test_set.x, test_set.y))
    # A tensor, because on a GPU PyTorch multiplies by the reciprocal of a plain number.
    return x / torch.tensor(255.0, device=device), y


class Scorer:
    """Scores one checkpoint at a time, or if it is made with several, that many through vmap."""

    def __init__(self, jobs: Sequence[Job], device: str, graphs: bool) -> None:
        self.kind = jobs[0].kind
        self.data = {each.name: load(each, device) for each in self.kind.test_sets}
        batches = [batch for x, _ in self.data.values() for batch in x.split(self.kind.batch_size)]
        self.network = build(self.kind.model, tuple(batches[0].shape[1:]), device).eval()
        self.stack = Stack(self.network, len(jobs)) if len(jobs) > 1 else None
        self.guess = WarmedUp(self.forward, batches, graphs)
        self.graphs = graphs
        self.paths = [job.weights for job in jobs if job.weights]
        self.counts: dict[str, Tensor] = {}

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.stack(x) if self.stack else self.network(x).unsqueeze(0)
        return logits.argmax(-1)

    def start(self, jobs: Sequence[Job]) -> None:
        self.paths = [job.weights for job in jobs if job.weights]

    def run(self, deadline: float) -> int:
        """A checkpoint is one step, which no deadline cuts."""
        for index, path in enumerate(self.paths):
            state = torch.load(path, map_location="cpu", mmap=True)
            if self.stack:
                self.stack.load(index, state)
            else:
                self.network.load_state_dict(state)
        for name, (x, y) in self.data.items():
            outputs = map(self.guess, x.split(self.kind.batch_size))
            guesses = [output.clone() if self.graphs else output for output in outputs]
            self.counts[name] = (torch.cat(guesses, dim=1) == y).sum(1)
        return 1

    def scores(self) -> dict[str, float]:
        return {
            f"{path.name} {name}": count / len(self.data[name][1])
            for name, counts in self.counts.items()
            for path, count in zip(self.paths, counts.tolist(), strict=True)
        }
