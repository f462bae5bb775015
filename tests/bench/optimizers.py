"""The kernels of torch.optim's fused SGD and Adam.

torch.optim itself imports the compiler, which would add seconds to each peer's start.
"""

from collections.abc import Sequence

import torch
from manifests import Kind
from torch import Tensor


class FusedOptimizer:
    """Its learning rate and step count are on the device, so one graph serves every job."""

    def __init__(self, kind: Kind, parameters: Sequence[Tensor]) -> None:
        self.momentum = kind.momentum
        self.parameters = [parameter.detach() for parameter in parameters]
        self.update, moments = {"sgd": (self.sgd, 1), "adam": (self.adam, 2)}[kind.optimizer]
        self.moments = [list(map(torch.zeros_like, self.parameters)) for _ in range(moments)]
        self.lr = self.parameters[0].new_zeros(())
        self.count = self.parameters[0].new_zeros(())

    def reset(self, lr: float) -> None:
        self.lr.fill_(lr)
        self.count.zero_()
        for moment in self.moments:
            torch._foreach_zero_(moment)

    def step(self, gradients: Sequence[Tensor]) -> None:
        self.update([gradient.contiguous() for gradient in gradients])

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
        torch._fused_adam_(
            self.parameters,
            gradients,
            self.moments[0],
            self.moments[1],
            [],
            [self.count] * len(gradients),
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
