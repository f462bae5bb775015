"""Convolutions on whole numbers so small that bfloat16 holds every result."""

import torch
from torch import nn
from torch.nn import functional

# Channels, window, stride, padding, dilation and groups.
SHAPES = [
    (3, (7, 7), (2,), (3,), (1,), 1),
    (3, (3, 3), (2,), (1,), (1,), 1),
    (3, (4, 4), (4,), (0,), (1,), 1),
    (3, (5, 5), (5,), (0,), (1,), 1),
    (1, (5, 2), (3, 1), (0, 4), (1,), 1),
    (6, (1, 2), (2, 3), (1, 0), (1,), 1),
    (3, (3, 3), (2,), (1,), (2,), 1),
    (16, (1, 1), (2, 3), (0,), (1,), 1),
    (16, (1, 1), (2,), (1,), (1,), 1),
    (16, (3, 3), (2,), (1,), (1,), 1),
    (16, (5, 5), (2,), (2,), (1,), 16),
]


class Net(nn.Module):
    """It counts wrong numbers, and notes the stride with which each ran, or 0 for another way."""

    def __init__(self, is_first):
        super().__init__()
        self.is_first = is_first
        self.filters = nn.ParameterList(
            torch.randint(-1, 2, (32, shape[0] // shape[-1], *shape[1])).float() for shape in SHAPES
        )
        self.norm, self.head = nn.BatchNorm2d(32), nn.Linear(32, 3)
        self.register_buffer("errors", torch.zeros(len(SHAPES)))
        self.register_buffer("strides", torch.zeros(len(SHAPES)))
        self.register_buffer("normalizes_by_cudnn", torch.zeros(()))

    def forward(self, x):
        planes = [x.roll(shift, 2).sign() for shift in range(6)]
        x = torch.cat(planes, 1)[:, :, 1:].contiguous(memory_format=torch.channels_last)
        x.requires_grad_(not self.is_first)
        for at, (channels, _, *moves, groups) in enumerate(SHAPES):
            inputs = x[:, :channels], self.filters[at]
            found = functional.conv2d(*inputs, None, *moves, groups)
            if found.requires_grad:
                self.strides[at].fill_(max(getattr(found.grad_fn, "_saved_stride", [0])))
                exact = [each.double().contiguous() for each in inputs]
                wanted = torch.convolution(*exact, None, *moves, False, (0, 0), groups)
                self.errors[at] += _wrong_numbers(found, wanted, inputs[self.is_first :])
        x = self.norm(found.detach())
        self.normalizes_by_cudnn.fill_("Cudnn" in type(x.grad_fn).__name__)
        return self.head(x.mean((2, 3)))


def _wrong_numbers(found, wanted, inputs):
    places = torch.arange(wanted.numel(), device=wanted.device).view(wanted.shape)
    slope = wanted.detach().sign() * (places % 23 == 0)
    results = (
        [each.detach(), *torch.autograd.grad(each, inputs, slope.to(each.dtype))]
        for each in (found, wanted)
    )
    return sum(((one - other).abs() > 0.1).sum() for one, other in zip(*results, strict=True))
