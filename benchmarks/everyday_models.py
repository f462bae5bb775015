"""The everyday workloads' models, as their users would write them: with no hint for packrun."""

from collections.abc import Callable
from typing import Any, cast

import torch
from manifests import CLASSES
from torch import Tensor, nn
from torch.nn import functional


def tabular() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs in (100, 256, 256):
        layers += [nn.Linear(inputs, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Linear(256, CLASSES))


class ResidualMlp(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.stem = nn.Linear(100, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *(nn.BatchNorm1d(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Dropout(0.1)),
                nn.Linear(2 * width, width),
            )
            for _ in range(3)
        )
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, CLASSES))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        logits: Tensor = self.head(x)
        return logits


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, width // self.heads).transpose(1, 2)
            for part in self.qkv(self.norm1(x)).split(width, dim=2)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.projection(attended.transpose(1, 2).reshape(batch, length, width))
        output: Tensor = x + self.mlp(self.norm2(x))
        return output


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, 128)
        self.positions = nn.Embedding(128, 128)
        self.blocks = nn.Sequential(*(Block(128, heads=4, causal=True) for _ in range(4)))
        self.norm = nn.LayerNorm(128)
        self.head = nn.Linear(128, 256)

    def forward(self, x: Tensor) -> Tensor:
        x = self.tokens(x) + self.positions(torch.arange(x.shape[1], device=x.device))
        logits: Tensor = self.head(self.norm(self.blocks(x)))
        return logits


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 192, 4, stride=4)
        self.positions = nn.Parameter(0.02 * torch.randn(1, 64, 192))
        self.blocks = nn.Sequential(*(Block(192, heads=3, causal=False) for _ in range(6)))
        self.norm = nn.LayerNorm(192)
        self.head = nn.Linear(192, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2) + self.positions
        logits: Tensor = self.head(self.norm(self.blocks(x)).mean(1))
        return logits


def resnet() -> nn.Module:
    from torchvision.models import resnet18  # which takes seconds

    network: nn.Module = resnet18(num_classes=CLASSES)
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    return network


def mobilenet() -> nn.Module:
    from torchvision.models import mobilenet_v2

    network: nn.Module = mobilenet_v2(num_classes=CLASSES)
    return network


def convnext() -> nn.Module:
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    stages = [CNBlockConfig(48, 96, 2), CNBlockConfig(96, 192, 2), CNBlockConfig(192, None, 4)]
    network: nn.Module = ConvNeXt(stages, num_classes=CLASSES)
    return network


class Lstm(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.cells = nn.LSTM(64, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        frames = x.unflatten(2, (-1, 8)).transpose(1, 2).flatten(2)
        logits: Tensor = self.head(self.cells(frames)[0].mean(1))
        return logits


class Gru(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.frames = nn.Conv1d(8, 64, 16, stride=16)
        self.cells = nn.GRU(64, width, 3, batch_first=True, dropout=0.2, bidirectional=True)
        self.head = nn.Linear(2 * width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        _, last = self.cells(self.frames(x).relu().transpose(1, 2))
        logits: Tensor = self.head(torch.cat([last[-2], last[-1]], dim=1))
        return logits


class Tcn(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.stem = nn.Conv1d(8, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation),
                *(nn.GroupNorm(8, width), nn.GELU(), nn.Dropout(0.1), nn.Conv1d(width, width, 1)),
            )
            for dilation in (1, 2, 4, 8, 16, 32)
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        logits: Tensor = self.head(x.mean(-1))
        return logits


class MixerBlock(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.across, self.within = (
            nn.Sequential(nn.Linear(size, hidden), nn.GELU(), nn.Linear(hidden, size))
            for size, hidden in ((tokens, width // 2), (width, 4 * width))
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.across(self.norm1(x).transpose(1, 2)).transpose(1, 2)
        output: Tensor = x + self.within(self.norm2(x))
        return output


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 256, 4, stride=4)
        self.blocks = nn.Sequential(*(MixerBlock(64, 256) for _ in range(6)))
        self.norm = nn.LayerNorm(256)
        self.head = nn.Linear(256, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.patches(x).flatten(2).transpose(1, 2))
        logits: Tensor = self.head(self.norm(x).mean(1))
        return logits


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, CLASSES)),
    )


def probe() -> nn.Module:
    """A trunk that was never trained stands in for ImageNet's."""
    from torchvision.models import resnet50

    network = resnet50(num_classes=CLASSES).requires_grad_(False)
    for name, module in network.named_modules():
        if name.endswith("bn3"):
            module.weight.fill_(0.2)  # at 1, sixteen random blocks scramble their input
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    blobs = functional.interpolate(torch.randn(16, 3, 4, 4) + 2 * torch.randn(16, 3, 1, 1), size=64)
    network(blobs + torch.randn_like(blobs))  # gives batch norm its statistics
    network.fc.requires_grad_(True)
    frozen: nn.Module = network.eval()
    return frozen


def bert() -> nn.Module:
    """Of MiniLM's size. One that was never trained stands in for one that was."""
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = BertConfig.from_dict(sizes | {"num_labels": CLASSES})
    model: nn.Module = BertForSequenceClassification(config)
    return model


def lora() -> nn.Module:
    from peft import LoraConfig, get_peft_model

    adapters = LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["query", "value"])
    model: nn.Module = get_peft_model(cast(Any, bert()), adapters)
    return model


class TokensToLogits(nn.Module):
    """What the export and the peers need around a Hugging Face model."""

    def __init__(self, bert: nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.bert(input_ids=x, attention_mask=x != 0).logits
        return logits


MODELS: dict[str, Callable[[], nn.Module]] = {
    "tabular": tabular,
    "residual-mlp": ResidualMlp,
    "gpt": Gpt,
    "vit": Vit,
    "resnet": resnet,
    "mobilenet": mobilenet,
    "convnext": convnext,
    "lstm": Lstm,
    "gru": Gru,
    "tcn": Tcn,
    "mixer": Mixer,
    "own-lenet": lenet,
    "probe": probe,
    "lora": lambda: TokensToLogits(lora()),
    "bert": lambda: TokensToLogits(bert()),
}


def first_model(name: str) -> nn.Module:
    """Every job of every contender starts from these weights."""
    torch.manual_seed(0)
    return MODELS[name]()
