"""The benchmark's models in PyTorch, with the tensor names that packrun's plugins use."""

import itertools
import math

import torch
from manifests import CLASSES, Model
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, ...]


class Mlp(nn.Module):
    def __init__(self, shape: Shape, hidden: Shape, activation: str) -> None:
        super().__init__()
        widths = itertools.pairwise([math.prod(shape), *hidden, CLASSES])
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, widths))
        self.activation = getattr(torch, activation)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        x = x.flatten(1)
        for layer in hidden:
            x = self.activation(layer(x))
        logits: Tensor = last(x)
        return logits


class LeNet(Mlp):
    def __init__(self, shape: Shape, padding: str) -> None:
        channels, height, width = shape
        pixels = {"first": 2, "none": 0}[padding]
        sides = (((side + 2 * pixels - 4) // 2 - 4) // 2 for side in (height, width))
        super().__init__((16, *sides), (120, 84), "relu")
        self.convs = nn.ModuleList([nn.Conv2d(channels, 6, 5, padding=pixels), nn.Conv2d(6, 16, 5)])

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = functional.max_pool2d(conv(x), 2).relu()
        return super().forward(x)


class HeConv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = HeConv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = HeConv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(HeConv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    """With the 3x3 stem for small images. Importing torchvision would slow the peers' start."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.conv1 = HeConv2d(shape[0], 64, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu_(self.bn1(self.conv1(x)))
        if x.is_cuda and not self.training:
            # cuDNN would otherwise transpose around each convolution.
            x = x.contiguous(memory_format=torch.channels_last)
        x = self.layer2(self.layer1(x))
        logits: Tensor = self.fc(self.layer4(self.layer3(x)).mean((2, 3)))
        return logits


def build(model: Model, shape: Shape, device: str) -> nn.Module:
    with torch.device(device):
        if model.plugin == "mlp":
            return Mlp(shape, model.hidden, model.activation)
        return LeNet(shape, model.padding) if model.plugin == "convnet" else ResNet18(shape)


def initialise(network: nn.Module) -> None:
    """Draws new first weights in place, so that graphs which read them stay valid."""
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.BatchNorm2d):
            module.reset_parameters()


class Stack:
    """Copies of a network without buffers, which run as one through vmap."""

    def __init__(self, network: nn.Module, count: int) -> None:
        self.network = network
        # Matrices are stored transposed, as their gradients come out, to save a copy in each step.
        self.stored = {
            name: tensor.new_zeros(count, *(tensor.T if tensor.dim() == 2 else tensor).shape)
            for name, tensor in network.named_parameters()
        }

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: each.mT if each.dim() == 3 else each for name, each in self.stored.items()}

    @torch.no_grad()
    def load(self, index: int, state: dict[str, Tensor]) -> None:
        for name, stacked in self.tensors.items():
            stacked[index].copy_(state[name])

    def __call__(self, x: Tensor, copies_axis: int | None = None) -> Tensor:
        """Logits of shape copies x batch x classes. With no axis, all copies read the same x."""

        def forward(tensors: dict[str, Tensor], x: Tensor) -> Tensor:
            logits: Tensor = torch.func.functional_call(self.network, tensors, x)
            return logits

        stacked: Tensor = torch.vmap(forward, in_dims=(0, copies_axis))(self.tensors, x)
        return stacked
