"""The kernels of torch.optim's fused SGD, Adam and AdamW, and Adam for a stack of jobs.

torch.optim itself imports the compiler, which would add seconds to each peer's start.
"""

from collections.abc import Sequence

import torch
from manifests import Kind
from torch import Tensor

BETAS, EPSILON = (0.9, 0.999), 1e-8
WEIGHT_DECAY = {"adam": 0.0, "adamw": 0.01}


def laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    is_alike = gradient.stride() == parameter.stride()
    return gradient if is_alike else torch.empty_like(parameter).copy_(gradient)


class FusedOptimizer:
    """Its learning rate and step count are on the device, so one graph serves every job."""

    def __init__(self, kind: Kind, parameters: Sequence[Tensor]) -> None:
        self.name = kind.optimizer
        self.momentum = kind.momentum
        self.parameters = [parameter.detach() for parameter in parameters]
        self.update, moments = (self.sgd, 1) if self.name == "sgd" else (self.adam, 2)
        self.moments = [list(map(torch.zeros_like, self.parameters)) for _ in range(moments)]
        self.lr = self.parameters[0].new_zeros(())
        self.count = self.parameters[0].new_zeros(())

    def reset(self, lr: float) -> None:
        self.lr.fill_(lr)
        self.count.zero_()
        for moment in self.moments:
            torch._foreach_zero_(moment)

    def step(self, gradients: Sequence[Tensor]) -> None:
        self.update(list(map(laid_out_as, self.parameters, gradients)))

    def sgd(self, gradients: list[Tensor]) -> None:
        torch._fused_sgd_(
            self.parameters,
            gradients,
            self.moments[0] if self.momentum else [],
            weight_decay=0.0,
            momentum=self.momentum,
            lr=self.lr,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,  # without dampening, zeroed momentum comes to the same
        )

    def adam(self, gradients: list[Tensor]) -> None:
        self.count.add_(1)
        kernel = torch._fused_adamw_ if self.name == "adamw" else torch._fused_adam_
        kernel(
            self.parameters,
            gradients,
            self.moments[0],
            self.moments[1],
            [],
            [self.count] * len(gradients),
            lr=self.lr,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=WEIGHT_DECAY[self.name],
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )


class StackedAdam:
    """Adam or AdamW with a rate for each job along the first axis, which no fused kernel takes.

    Compiled, it is one kernel for each parameter.
    """

    def __init__(self, kind: Kind, parameters: Sequence[Tensor], rates: list[float]) -> None:
        self.weight_decay = WEIGHT_DECAY[kind.optimizer]
        self.parameters = [parameter.detach() for parameter in parameters]
        self.moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in self.parameters]
        self.rates = self.parameters[0].new_tensor(rates)
        self.count = self.parameters[0].new_zeros(())

    def step(self, gradients: Sequence[Tensor]) -> None:
        self.count.add_(1)
        mean_scale, square_scale = (1 - beta**self.count for beta in BETAS)
        for parameter, (mean, square), gradient in zip(
            self.parameters, self.moments, gradients, strict=True
        ):
            mean.copy_(BETAS[0] * mean + (1 - BETAS[0]) * gradient)
            square.copy_(BETAS[1] * square + (1 - BETAS[1]) * gradient.square())
            direction = mean / mean_scale / ((square / square_scale).sqrt() + EPSILON)
            rates = self.rates.view(-1, *[1] * (parameter.dim() - 1))
            parameter.sub_(rates * (direction + self.weight_decay * parameter))
