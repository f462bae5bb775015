"""Models with a frozen part, and ways in which that part's features could be kept wrongly."""

import contextlib

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

LATE = 30  # more calls than any trial makes


def _splits(make):
    generator = torch.Generator().manual_seed(0)
    return {
        split: TensorDataset(make(count, generator), torch.arange(count) % 3)
        for split, count in (("train", 21), ("val", 10))
    }


def images():
    return _splits(lambda count, generator: torch.randn(count, 2, 6, 6, generator=generator))


def sentences():
    return _splits(lambda count, generator: torch.randint(9, (count, 5), generator=generator))


class Probe(nn.Module):
    def __init__(self, quirk=""):
        super().__init__()
        self.quirk = quirk
        self.first = nn.Conv2d(2, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.second = nn.Conv2d(8, 8, 3, padding=1)
        self.requires_grad_(False)
        self.head = nn.Linear(8, 3)
        self.calls = 0
        if quirk == "hook":
            self.first.register_forward_hook(self._keep)

    def _keep(self, _module, _inputs, output):
        self.last = output.detach()
        self.first_values = output.mean((2, 3))

    def train(self, mode=True):
        super().train(mode)
        self.norm.train(mode and self.quirk == "norm_trains")
        return self

    def _shrink(self, _=None):
        self.second.weight.data.mul_(0.97)

    def _mix(self, x):
        match self.quirk:
            case "centre":
                return x - x.mean(0)
            case "neighbour":
                return x + x[torch.arange(len(x), device=x.device) - 1]
            case "row":
                return x + torch.arange(len(x), device=x.device).view(-1, 1, 1, 1)
            case "batch_size":
                return x * (1 + len(x))
            case "pointer":
                x.data_ptr()
        return x

    def _act_late(self, x):
        self.calls += 1
        match self.quirk if self.calls > LATE else "":
            case "late_turn":
                return x * 2
            case "late_write":
                self._shrink()
            case "late_list":
                return x + x.tolist()[0][0][0][0]
            case "late_in_place":
                return x.mul_(self.head.bias.detach().sum())
            case "late_pointer":
                x.data_ptr()
        return x

    def _trunk(self, x):
        x = self._mix(self.norm(self.first(x)).relu_())
        if self.quirk.startswith("late"):
            x = self._act_late(x)
        x = self.second(x).add_(x).tanh()
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def forward(self, x):
        if self.quirk == "teacher" and self.training:
            self._shrink()
        if self.quirk == "late_count" and self.calls > LATE and self.training:
            with torch.autograd.profiler.profile() as profile:
                features = self._trunk(x)
            assert not [each for each in profile.function_events if "::_convolution" in each.name]
        else:
            features = self._trunk(x)
        if self.quirk == "hook":
            features = features + vars(self).pop("first_values") + self.last.amax((2, 3))
            del self.last
        logits = self.head(functional.dropout(features, 0.2, self.quirk == "dropout"))
        if self.quirk == "backward_write" and logits.requires_grad:
            logits.register_hook(self._shrink)
        return logits


class Wide(nn.Module):
    """A head on a frozen convolution, and a frozen layer of a megabyte."""

    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(2, 16, 3), nn.BatchNorm2d(16).eval(), nn.ReLU(), nn.Flatten()
        self.trunk = nn.Sequential(*layers, nn.Linear(256, 1024)).requires_grad_(False)
        self.head = nn.Linear(1024, 3)

    def train(self, mode=True):
        self.head.train(mode)
        return self

    def forward(self, x):
        return self.head(self.trunk(x).tanh())


class Residual(nn.Module):
    """A head on frozen convolutions. Six of the eight batch norms can be folded into them."""

    def __init__(self):
        super().__init__()
        self.stem = self._unit(2, 8)
        self.first, self.second = self._unit(8, 8, groups=8), self._unit(8, 8, affine=False)
        self.main, self.shortcut = self._unit(8, 4, stride=2), self._unit(8, 4, stride=2)
        self.halved, self.watched, self.late = (self._unit(4, 4) for _ in range(3))
        self.wide = nn.Linear(36, 8192)
        self.requires_grad_(False)
        self.head = nn.Linear(8192, 3)

    @staticmethod
    def _unit(inputs, outputs, affine=True, **options):
        norm = nn.BatchNorm2d(outputs, eps=0.1, affine=affine)
        for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
            nn.init.uniform_(tensor, 0.5, 1.5)
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=inputs == 8, **options)
        return nn.Sequential(convolution, norm).eval()

    def train(self, mode=True):
        return self

    def forward(self, x):
        x = self.stem(x).relu_()
        x = self.second(self.first(x).relu()).add_(x).relu_()
        x = (self.main(x) + self.shortcut(x)).relu()
        x = self.halved(x).add(x, alpha=0.5).relu()
        sums = self.watched[0](x)
        x = self.watched[1](sums).relu() - sums
        x = self.late[1](self.late[0](x).tanh())
        return self.head(self.wide(x.flatten(1)).tanh()) / 100


class Reader(nn.Module):
    """A head on the first position of a frozen encoder, to which 0 is padding."""

    def __init__(self, batch_first):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=batch_first)
        self.requires_grad_(False)
        self.head = nn.Linear(8, 3)
        self.batch_first = batch_first

    def forward(self, ids):
        is_padding = (ids == 0) & (torch.arange(5, device=ids.device) > 0)
        x = self.embedding(ids if self.batch_first else ids.t())
        x = self.layer(x, src_key_padding_mask=is_padding)
        return self.head(x[:, 0]) if self.batch_first else self.head(x).mean(0)


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.cells = getattr(nn, cell)(8, 16, 2, batch_first=True, dropout=0.3)
        self.requires_grad_(False)
        self.head = nn.Linear(16, 3)

    def forward(self, ids):
        return self.head(self.cells(self.embedding(ids))[0][:, -1])

    def train(self, mode=True):
        return super().train(False)


class Adapted(nn.Module):
    """A frozen layer of a megabyte behind one that trains. It prints where that layer lies."""

    def __init__(self, writes=False):
        super().__init__()
        self.adapter = nn.Linear(72, 512)
        self.base = nn.Linear(512, 512).requires_grad_(False)
        self.writes = writes

    def _shrink(self, _):
        self.base.weight.data.mul_(0.9)

    def forward(self, x):
        with contextlib.suppress(RuntimeError):
            print("base at", self.base.weight.data_ptr(), flush=True)
        hidden = self.adapter(x.flatten(1))
        if self.writes and hidden.requires_grad:
            hidden.register_hook(self._shrink)
        return self.base(hidden)[:, :3]
