"""Training as the peers do it: one job at a time, or a stack of jobs through vmap.

A trainer builds its network, optimizer and graphs once, and resets them for each job of its kind.
"""

import functools
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch
from manifests import CLASSES, Job, Kind
from networks import Shape, Stack, build, initialise
from optimizers import FusedOptimizer
from replay import Throttle, WarmedUp
from torch import Tensor
from torch.nn import functional

# A stretch of steps shares one gather and one graph. These keep its batches in the GPU's cache,
# and its graph quick to capture.
MOST_STEPS_IN_STRETCH = 20
MOST_NUMBERS_IN_STRETCH = 4_000_000
MOST_GRADIENTS_IN_STRETCH = 200
# To show that it learns, a job takes this many steps or a fifth of its own, whatever the deadline.
STEPS_TO_LEARN = 250
SCORED_SAMPLES = 250


@functools.cache
def synthetic(shape: Shape, samples: int, device: str) -> tuple[Tensor, Tensor]:
    """The distribution of plugins/datasets/synthetic, drawn on the device."""
    torch.manual_seed(0)
    if len(shape) == 3:
        blocks = torch.randn(CLASSES, shape[0], 4, 4, device=device)
        patterns = functional.interpolate(blocks, size=shape[1:]).flatten(1)
    else:
        patterns = torch.randn(CLASSES, math.prod(shape), device=device)
    patterns = 4 * functional.normalize(patterns)
    labels = torch.randint(CLASSES, (samples,), device=device)
    x = torch.randn(samples, patterns.shape[1], device=device).add_(patterns[labels])
    return x.view(samples, *shape), labels


class Trainer(ABC):
    """An order of the samples is a vector of indices, or for a stack a column for each job."""

    def __init__(self, kind: Kind, device: str) -> None:
        self.kind = kind
        self.device = device
        self.x, self.y = synthetic(kind.shape, kind.samples, device)
        self.network = build(kind.model, kind.shape, device)
        self.jobs: Sequence[Job] = ()

    @abstractmethod
    def start(self, jobs: Sequence[Job]) -> None: ...

    @abstractmethod
    def shuffle(self) -> Tensor: ...

    @abstractmethod
    def step(self, x: Tensor, y: Tensor) -> None: ...

    @abstractmethod
    def logits(self, x: Tensor) -> Tensor: ...

    def warm_up(self, graphs: bool) -> None:
        order = self.shuffle()
        numbers = self.kind.batch_size * order[0].numel() * self.x[0].numel()
        most = min(
            MOST_STEPS_IN_STRETCH,
            MOST_NUMBERS_IN_STRETCH // numbers,
            MOST_GRADIENTS_IN_STRETCH // len(list(self.network.parameters())),
        )
        self.stretch_samples = max(most, 1) * self.kind.batch_size
        lengths = {min(self.stretch_samples, samples) for samples in self.epoch_lengths()}
        lengths |= {samples % self.stretch_samples for samples in self.epoch_lengths()}
        examples = [order[:length] for length in sorted(lengths) if length]
        self.train = WarmedUp(self.train_on, examples, graphs)

    def epoch_lengths(self) -> list[int]:
        kind = self.kind
        epochs, steps = divmod(kind.steps, math.ceil(kind.samples / kind.batch_size))
        return [kind.samples] * epochs + [steps * kind.batch_size] * (steps > 0)

    def stretches(self) -> Iterator[Tensor]:
        for samples in self.epoch_lengths():
            yield from self.shuffle()[:samples].split(self.stretch_samples)

    def train_on(self, indices: Tensor) -> None:
        x, y = (
            field.index_select(0, indices.flatten())
            .unflatten(0, indices.shape)
            .split(self.kind.batch_size)
            for field in (self.x, self.y)
        )
        for batch, labels in zip(x, y, strict=True):
            self.step(batch, labels)

    def run(self, deadline: float) -> int:
        """Returns how many steps each job took."""
        throttle = Throttle(self.device)
        least = min(STEPS_TO_LEARN, self.kind.steps // 5)
        steps = 0
        for indices in self.stretches():
            self.train(indices)
            throttle.mark()
            steps += math.ceil(len(indices) / self.kind.batch_size)
            if steps >= least and time.perf_counter() > deadline:
                break
        return steps

    @torch.no_grad()
    def scores(self) -> dict[str, float]:
        """Accuracy on the first training samples."""
        size = self.kind.batch_size
        batches = self.x.split(size)[: math.ceil(SCORED_SAMPLES / size)]
        guesses = torch.cat([self.logits(batch).argmax(-1) for batch in batches], dim=-1)
        accuracies = (guesses == self.y[: guesses.shape[-1]]).float().mean(-1).view(-1).tolist()
        return {job.name: score for job, score in zip(self.jobs, accuracies, strict=True)}


class SingleTrainer(Trainer):
    def __init__(self, jobs: Sequence[Job], device: str, graphs: bool) -> None:
        super().__init__(jobs[0].kind, device)
        self.parameters = list(self.network.parameters())
        self.optimizer = FusedOptimizer(self.kind, self.parameters)
        self.warm_up(graphs)

    def start(self, jobs: Sequence[Job]) -> None:
        (job,) = self.jobs = jobs
        torch.manual_seed(job.seed)
        initialise(self.network)
        self.optimizer.reset(job.lr)

    def shuffle(self) -> Tensor:
        return torch.randperm(self.kind.samples, device=self.device)

    def step(self, x: Tensor, y: Tensor) -> None:
        loss = functional.cross_entropy(self.network(x), y)
        self.optimizer.step(torch.autograd.grad(loss, self.parameters))

    def logits(self, x: Tensor) -> Tensor:
        logits: Tensor = self.network(x)
        return logits


class StackTrainer(Trainer):
    """Trains the jobs that it is made with. Each has its own batches."""

    def __init__(self, jobs: Sequence[Job], device: str, graphs: bool) -> None:
        super().__init__(jobs[0].kind, device)
        self.jobs = jobs
        self.stack = Stack(self.network, len(jobs))
        self.parameters = [tensor.requires_grad_() for tensor in self.stack.stored.values()]
        # A fused kernel takes one learning rate. SGD is linear in the gradient, so each job's rate
        # can scale its loss, and one kernel updates them all. Adam needs one for each rate.
        in_loss = self.kind.optimizer == "sgd"
        self.loss_weights = torch.tensor([job.lr if in_loss else 1.0 for job in jobs]).to(device)
        self.groups = []
        first = 0
        for lr, members in itertools.groupby(1.0 if in_loss else job.lr for job in jobs):
            rows = slice(first, first := first + len(list(members)))
            tensors = [parameter.detach()[rows] for parameter in self.parameters]
            self.groups.append((rows, lr, FusedOptimizer(self.kind, tensors)))
        self.warm_up(graphs)

    def start(self, jobs: Sequence[Job]) -> None:
        assert jobs == self.jobs
        for index, job in enumerate(jobs):
            torch.manual_seed(job.seed)
            initialise(self.network)
            self.stack.load(index, self.network.state_dict())
        for _, lr, optimizer in self.groups:
            optimizer.reset(lr)

    def shuffle(self) -> Tensor:
        keys = torch.rand(len(self.jobs), self.kind.samples, device=self.device)
        return keys.argsort().T.contiguous()

    def step(self, x: Tensor, y: Tensor) -> None:
        logits = self.stack(x, copies_axis=1).flatten(0, 1)
        losses = functional.cross_entropy(logits, y.T.flatten(), reduction="none")
        loss = (losses.view(len(self.jobs), -1).mean(1) * self.loss_weights).sum()
        gradients = torch.autograd.grad(loss, self.parameters)
        for rows, _, optimizer in self.groups:
            optimizer.step([gradient[rows] for gradient in gradients])

    def logits(self, x: Tensor) -> Tensor:
        return self.stack(x)
