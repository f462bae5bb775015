"""Dropout by a hash of the place and of two keys, which is a tenth of the work of Philox."""

import torch
import triton.language as tl
from torch import Tensor

DRAWN_BITS = 24


def draw(place: tl.tensor, first_key: tl.tensor, second_key: tl.tensor) -> tl.tensor:
    """A number of DRAWN_BITS bits. All are of 32 bits and wrap around, in torch and in Triton."""
    bits = (place ^ first_key) * -1640531527
    bits = ((bits ^ ((bits >> 16) & 0xFFFF)) + second_key) * -1084733587
    bits = (bits ^ ((bits >> 15) & 0x1FFFF)) * -1798288965
    return (bits >> 8) & 0xFFFFFF


def threshold_for(share: float) -> int:
    """A value is dropped if it draws less."""
    return round(share * (1 << DRAWN_BITS))


def _empty_keys(count: int, device: torch.device) -> Tensor:
    return torch.empty(count, 4, dtype=torch.int32, device=device)  # each row is then aligned


@torch.library.custom_op(
    "packrun::dropout_keys", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded]
)
def keys(count: int, device: torch.device) -> Tensor:
    """A row for each dropout of a graph, from the device's generator."""
    return _empty_keys(count, device).random_()


keys.register_fake(_empty_keys)
