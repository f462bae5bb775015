"""Small models, each with constructs that a saved graph can get wrong. They take 6 features,
unless they say otherwise."""

import math

import torch
import torchvision
from pytorch_reference import CLASSES
from torch import nn
from torch.nn import functional

FEATURES = 6
VOCABULARY = 11


def with_warm_statistics(model, shape):
    """With batch norm's first statistics, a deep untrained network ignores its input."""
    torch.optim.swa_utils.update_bn([torch.randn(32, *shape)], model)
    return model


def normalised(dropout=0.0):
    return nn.Sequential(
        nn.Linear(FEATURES, 8),
        nn.BatchNorm1d(8),
        nn.ReLU(inplace=True),
        nn.Dropout(dropout),
        nn.BatchNorm1d(8, affine=False),
        nn.Linear(8, CLASSES),
    )


class Encoder(nn.Module):
    """Takes ids, of which 0 is padding."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16, padding_idx=0)
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, tokens):
        hidden = self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0)
        return self.head(hidden.mean(1))


class Recurrent(nn.Module):
    """Takes sequences of features."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, 8, 2, batch_first=True, bidirectional=True, dropout=dropout)
        self.gru = nn.GRU(16, 8, batch_first=True)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, x):
        return self.head(self.gru(self.lstm(x)[0])[1][-1])


class Tied(nn.Module):
    """Takes ids."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 4)
        self.decoder = nn.Linear(4, VOCABULARY)
        self.decoder.weight = self.embedding.weight
        self.frozen = nn.Parameter(torch.rand(4), requires_grad=False)
        self.unused = nn.Parameter(torch.rand(2))

    def forward(self, tokens):
        return self.decoder(self.embedding(tokens).mean(1) * self.frozen)[:, :3]


class Headed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(FEATURES, FEATURES)
        self.head = nn.Linear(FEATURES, CLASSES)


class TestsItsMode(Headed):
    __test__ = False

    def forward(self, x):
        hidden = self.body(x)
        return self.head(hidden.tanh() if self.training else hidden.sin())


class Dropping(Headed):
    def forward(self, x):
        return self.head(functional.dropout(self.body(x), 0.5, self.training))


class StochasticDepth(Headed):
    """Always drops its branch in training, so that no random number changes the result."""

    def forward(self, x):
        return self.head(
            x + torchvision.ops.stochastic_depth(self.body(x), 1, "row", self.training)
        )


class Sizes(Headed):
    def forward(self, x):
        count = x.shape[0]
        hidden = self.body(x).view(count * 2, FEATURES // 2).tanh().view(count, -1)
        scale = count**0.5 / 2 + (-count) // 3 % 4 / 4 + torch.sym_max(count, 5) / 10
        rows = torch.arange(count, device=x.device).flip(0)
        return self.head(hidden[rows] * scale + x.new_ones(count, 1) / (count + 1))


class Constants(Headed):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.rand(FEATURES), persistent=False)
        self.register_buffer("turn", torch.randn(3, dtype=torch.cfloat), persistent=False)
        self.register_buffer("mask", torch.arange(FEATURES) == 2)

    def forward(self, x):
        hidden = self.body(x) * torch.tensor([1.0, 2, 3, 4, 5, 6], device=x.device) + self.offset
        hidden = torch.view_as_real(torch.view_as_complex(hidden.view(-1, 3, 2)) * self.turn)
        weights = hidden.flatten(1).masked_fill(self.mask, -math.inf).softmax(1)
        return self.head(2 - weights[:, [5, 4, 3, 2, 1, 0]] * 3)


class Averaging(Headed):
    """Changes its input and a buffer in place, and keeps part of its work from autograd."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(FEATURES))

    def forward(self, x):
        hidden = self.body(x.mul_(2))
        with torch.no_grad():
            scale = hidden.abs().mean()
            if self.training:
                self.mean.mul_(0.9).add_(hidden.mean(0) * 0.1)
        return self.head(hidden / scale - self.mean)


class Mixed(Headed):
    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            hidden = self.body(x)
        return self.head(hidden.float())


class SeveralOutputs(Headed):
    NAMES = ("logits", "extra.0", "extra.2")

    def forward(self, x):
        first, second = self.body(x).chunk(2, dim=1)
        largest, _ = first.max(dim=1)
        return {
            "logits": self.head(torch.cat([second, first], 1)),
            "extra": (largest, None, second),
        }


class ReadsValues(Headed):
    """Needs values on the host, so no CUDA graph can hold it."""

    capturable = False

    def forward(self, x):
        hidden = self.body(x)
        hidden = torch.cond(x[0, 0] > 0, torch.sin, torch.cos, (hidden,))
        return self.head(hidden * x.max().item() + x[x > 0].mean())


class TwoInputs(Headed):
    """Names its inputs as the dataset `two_inputs` does, in the other order."""

    def forward(self, group, x):
        return self.head(functional.pad(x, (0, 2)))[:, :1] + group[:, None] * 10
