"""Everyday kinds of model, in any size, for the cost model's measurements. All have ten classes."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

CLASSES = 10


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = x + super().forward(x)
        return total


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v)
        output: Tensor = self.out(attended.transpose(1, 2).flatten(2))
        return output


class Swap(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)


class Mean(nn.Module):
    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(self.axes)


class Recurrent(nn.Module):
    def __init__(self, cell: str, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.cells = getattr(nn, cell)(inputs, width, depth, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.cells(x)[0][:, -1])
        return logits


def _mlp(width: int, hidden: int) -> list[nn.Module]:
    return [nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)]


def _on_tokens(inputs: int, width: int, blocks: list[nn.Module]) -> nn.Module:
    head = nn.LayerNorm(width), Mean(1), nn.Linear(width, CLASSES)
    return nn.Sequential(nn.Linear(inputs, width), *blocks, *head)


def transformer(inputs: int, width: int, heads: int, depth: int) -> nn.Module:
    blocks: list[nn.Module] = []
    for _ in range(depth):
        blocks.append(Residual(nn.LayerNorm(width), Attention(width, heads)))
        blocks.append(Residual(nn.LayerNorm(width), *_mlp(width, 4 * width)))
    return _on_tokens(inputs, width, blocks)


def encoder(inputs: int, width: int, heads: int, depth: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True)
    return _on_tokens(inputs, width, [nn.TransformerEncoder(layer, depth)])


def mixer(inputs: int, tokens: int, width: int, depth: int) -> nn.Module:
    blocks: list[nn.Module] = []
    for _ in range(depth):
        blocks.append(Residual(nn.LayerNorm(width), Swap(), *_mlp(tokens, width // 2), Swap()))
        blocks.append(Residual(nn.LayerNorm(width), *_mlp(width, 4 * width)))
    return _on_tokens(inputs, width, blocks)


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def convolutional(block: str, widths: list[int]) -> nn.Module:
    """Each width after the first halves the image."""
    layers = [_unit(3, widths[0], 3)]
    for before, width in pairwise(widths):
        layers.append(_unit(before, width, 3, stride=2))
        if block == "plain":
            layers.append(_unit(width, width, 3))
        elif block == "residual":
            layers += [Residual(_unit(width, width, 3), _unit(width, width, 3)) for _ in range(2)]
        else:
            wide = 4 * width
            middle = _unit(wide, wide, 3, groups=wide)
            layers.append(Residual(_unit(width, wide, 1), middle, _unit(wide, width, 1)))
    return nn.Sequential(*layers, Mean(2, 3), nn.Linear(widths[-1], CLASSES))


def temporal(inputs: int, width: int, depth: int) -> nn.Module:
    blocks = (
        Residual(nn.Conv1d(width, width, 3, padding=2**at, dilation=2**at), nn.GELU())
        for at in range(depth)
    )
    return nn.Sequential(nn.Conv1d(inputs, width, 1), *blocks, Mean(2), nn.Linear(width, CLASSES))


def dense(widths: list[int], skips: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for before, width in pairwise(widths):
        layer = nn.Linear(before, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1)
        layers += [Residual(*layer)] if skips and before == width else layer
    return nn.Sequential(*layers, nn.Linear(widths[-1], CLASSES))
