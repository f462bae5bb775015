"""A training step as the everyday peers take it: of one job, or of a stack of jobs through vmap.

Jobs are tensors that one module is called with. So they share its compiled code and frozen weights.
"""

import copy
import functools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numpy as np
import torch
from manifests import Job, Kind
from optimizers import FusedOptimizer, StackedAdam
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from trainers import SCORED_SAMPLES, synthetic

Tensors = dict[str, Tensor]
Function = TypeVar("Function", bound=Callable[..., Any])


class Task:
    """What all of a workload's jobs share. A `trunk` is frozen, and comes before `network`."""

    def __init__(
        self, kind: Kind, network: nn.Module, trunk: nn.Module, device: str, compiled: bool
    ) -> None:
        self.kind = kind
        self.device = device
        self.compiled = compiled
        if kind.files:
            arrays = (np.load(os.path.expandvars(path)) for path in kind.files)
            self.x, self.y = (torch.from_numpy(array).to(device) for array in arrays)
        else:
            self.x, self.y = synthetic(kind.shape, kind.samples, device)
        self.has_images = self.x.dim() == 4
        if self.has_images:
            self.x = self.x.movedim(1, -1).contiguous()
        self.network, self.trunk = (
            module.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for module in (network.train(), trunk.eval())
        )
        self.step_loss = self.compile(self.loss)
        self.stacked_loss = self.compile(self.summed_losses)

    def compile(self, function: Function) -> Function:
        if not self.compiled:
            return function
        return cast(Function, torch.compile(function, dynamic=False, fullgraph=True))

    def autocast(self) -> AbstractContextManager[object]:
        is_on = self.kind.precision == "bf16"
        return torch.autocast(self.device, torch.bfloat16, is_on, cache_enabled=False)

    def samples(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Images come out channels-last."""
        x, y = (
            field.index_select(0, indices.flatten()).unflatten(0, indices.shape)
            for field in (self.x, self.y)
        )
        return x.movedim(-1, -3) if self.has_images else x, y

    def own_tensors(self) -> Tensors:
        """First values of those that each job needs for itself."""
        trained = {name: p for name, p in self.network.named_parameters() if p.requires_grad}
        state = self.network.state_dict()
        return trained | {name: b for name, b in self.network.named_buffers() if name in state}

    def logits(self, tensors: Tensors, x: Tensor) -> Tensor:
        logits: Tensor = torch.func.functional_call(self.network, tensors, (x,))
        return logits

    def loss(self, tensors: Tensors, x: Tensor, y: Tensor) -> Tensor:
        logits = self.logits(tensors, x).float()
        return functional.cross_entropy(logits.flatten(0, -2), y.flatten())

    def summed_losses(self, tensors: Tensors, x: Tensor, y: Tensor, axis: int | None) -> Tensor:
        """With no axis of jobs in x and y, they all see one batch."""
        each = torch.vmap(self.loss, (0, axis, axis), randomness="different")
        losses: Tensor = each(tensors, self.trunk(x), y)
        return losses.sum()

    @functools.cached_property
    def scored(self) -> tuple[Tensor, Tensor]:
        """The first training samples, as `network` takes them."""
        batches = math.ceil(SCORED_SAMPLES / self.kind.batch_size)
        indices = torch.arange(len(self.x), device=self.device).split(self.kind.batch_size)
        x, y = zip(*map(self.samples, indices[:batches]), strict=True)
        with self.autocast():
            return torch.cat([self.trunk(batch) for batch in x]), torch.cat(y)

    @torch.no_grad()
    def accuracy(self, tensors: Tensors) -> float:
        x, y = self.scored
        self.network.eval()
        with self.autocast():
            guesses = torch.cat([self.logits(tensors, b) for b in x.split(self.kind.batch_size)])
        self.network.train()
        return float((guesses.argmax(-1) == y).float().mean())


class Learner(ABC):
    """Jobs that take their steps as one."""

    def __init__(self, task: Task, jobs: Sequence[Job], own: Callable[[Tensor], Tensor]) -> None:
        self.task = task
        self.jobs = jobs
        self.tensors = {
            name: own(tensor.detach()).requires_grad_(tensor.requires_grad)
            for name, tensor in task.own_tensors().items()
        }
        self.parameters = [tensor for tensor in self.tensors.values() if tensor.requires_grad]
        self.batch_shape: tuple[int, ...] = (task.kind.batch_size,)

    @abstractmethod
    def step(self, x: Tensor, y: Tensor) -> None: ...

    @abstractmethod
    def tensors_of(self, index: int) -> Tensors: ...

    def train(self, steps: int) -> None:
        """Batches are drawn with replacement, which a graph can do by itself."""
        task = self.task
        for indices in torch.randint(len(task.x), (steps, *self.batch_shape), device=task.device):
            self.step(*task.samples(indices))

    def scores(self) -> dict[str, float]:
        return {job.name: self.task.accuracy(self.tensors_of(i)) for i, job in enumerate(self.jobs)}


class Single(Learner):
    def __init__(self, task: Task, job: Job) -> None:
        super().__init__(task, [job], torch.clone)
        self.optimizer = FusedOptimizer(task.kind, self.parameters)
        self.optimizer.reset(job.lr)

    def step(self, x: Tensor, y: Tensor) -> None:
        with self.task.autocast():
            loss = self.task.step_loss(self.tensors, x, y)
        self.optimizer.step(torch.autograd.grad(loss, self.parameters))

    def tensors_of(self, index: int) -> Tensors:
        return self.tensors


class Plain(Learner):
    """The loop that most people write, on a module of its own."""

    def __init__(self, task: Task, job: Job) -> None:
        super().__init__(task, [job], Tensor.detach)
        self.network = copy.deepcopy(task.network)
        method = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[task.kind.optimizer]
        self.optimizer = method(self.network.parameters(), job.lr, fused=True)

    def step(self, x: Tensor, y: Tensor) -> None:
        with self.task.autocast():
            loss = functional.cross_entropy(self.network(x), y)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def tensors_of(self, index: int) -> Tensors:
        return dict(self.network.state_dict())


class Recurrent(Learner):
    """On a module of its own, since a recurrent layer moves the tensors that it is lent."""

    def __init__(self, task: Task, job: Job) -> None:
        super().__init__(task, [job], Tensor.detach)
        self.network = copy.deepcopy(task.network).to(task.device)  # which joins its weights
        self.parameters = list(self.network.parameters())
        self.optimizer = FusedOptimizer(task.kind, self.parameters)
        self.optimizer.reset(job.lr)

    def step(self, x: Tensor, y: Tensor) -> None:
        with self.task.autocast():
            loss = functional.cross_entropy(self.network(x), y)
        self.optimizer.step(torch.autograd.grad(loss, self.parameters))

    def tensors_of(self, index: int) -> Tensors:
        return {name: each.clone() for name, each in self.network.state_dict().items()}


class Stacked(Learner):
    def __init__(self, task: Task, jobs: Sequence[Job], share_batches: bool) -> None:
        super().__init__(task, jobs, lambda tensor: torch.stack([tensor] * len(jobs)))
        self.axis = None if share_batches else 0
        if not share_batches:
            self.batch_shape = (len(jobs), *self.batch_shape)
        optimizer = StackedAdam(task.kind, self.parameters, [job.lr for job in jobs])
        self.update = task.compile(optimizer.step)

    def step(self, x: Tensor, y: Tensor) -> None:
        # vmap would loop over the jobs for the other attention kernels' gradients.
        with self.task.autocast(), sdpa_kernel(SDPBackend.MATH):
            loss = self.task.stacked_loss(self.tensors, x, y, self.axis)
        self.update(torch.autograd.grad(loss, self.parameters))

    def tensors_of(self, index: int) -> Tensors:
        return {name: tensor[index] for name, tensor in self.tensors.items()}
