"""Models that packrun's own kernels take, and others that only look like them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

FEATURES = 5


def chain(*middle, bias=True):
    return nn.Sequential(nn.Linear(FEATURES, 9, bias=bias), *middle, nn.Linear(9, 3, bias=bias))


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = chain()

    def forward(self, x):
        return self.last(F.dropout(self.first(x).tanh(), 0.4, self.training))


class WithoutGradients(nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            x = self[0](x).relu()
        return self[1](x)


class StillNorm(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


CHAINS = {
    "tabular": lambda: chain(
        nn.BatchNorm1d(9, eps=0.01, momentum=0.3),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(9, 9),
        nn.BatchNorm1d(9),
        nn.Dropout(0.1),
        nn.ReLU(),
    ),
    "layer-norm": lambda: chain(nn.LayerNorm(9, 0.1), nn.GELU(), nn.Linear(9, 9), nn.LayerNorm(9)),
    "unbiased": lambda: chain(nn.Tanh(), bias=False),
}
NEARLY_CHAINS = {
    "late-norm": lambda: chain(nn.ReLU(), nn.BatchNorm1d(9)),
    "early-dropout": lambda: chain(nn.Dropout(), nn.Tanh()),
    "two-dropouts": lambda: chain(nn.Dropout(), nn.Dropout()),
    "input-dropout": lambda: nn.Sequential(nn.Dropout(), *chain()),
    "output-norm": lambda: nn.Sequential(*chain(), nn.LayerNorm(3)),
    "bare-norm": lambda: chain(nn.BatchNorm1d(9, affine=False)),
    "no-grad": lambda: WithoutGradients(*chain()),
}


def head(features):
    return nn.Flatten(), nn.Linear(features, 3)


def stage(*rest, features=48, **options):
    rest = rest or (nn.ReLU(), nn.MaxPool2d(2))
    return nn.Sequential(nn.Conv2d(2, 3, 3, **options), *rest, *head(features))


class Written(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 3, 5, padding="same"), nn.Conv2d(3, 4, 3, padding=1)
        self.last = nn.Linear(16, 3)

    def forward(self, x):
        x = F.max_pool2d(self.first(x), (2, 2)).relu()
        x = torch.max_pool2d(F.relu(self.second(x), inplace=True), 2, 2)
        return self.last(x.view(x.size(0), -1))


class Reused(nn.Sequential):
    def forward(self, x):
        x = self[1](self[0](x))
        return self[4](self[3](self[2](x))) + x.mean((2, 3))


class Within(nn.Module):
    """It cannot be traced, and also calls its convolution by itself."""

    def __init__(self):
        super().__init__()
        self.body = stage()

    def forward(self, x):
        return self.body(x) + 2 * self.body[0](x).mean((2, 3)) if x.dim() == 4 else x


class Changing(Within):
    """It makes its body take another path than the one that was traced."""

    class Body(nn.Sequential):
        scale = None

        def forward(self, x):
            x = self[0](x)
            if self.scale is not None:
                x = self.scale * x - x.mean()
            return self[4](self[3](self[2](self[1](x))))

    def __init__(self):
        super().__init__()
        self.body = self.Body(*stage())

    def forward(self, x):
        self.body.scale = 2
        output = self.body(x)
        self.body.scale = None
        return output if x.dim() == 4 else x


class Recomputed(Within):
    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=False) if x.dim() == 4 else x


class Penalised(Within):
    """It differentiates its body twice."""

    def forward(self, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            output = self.body(x)
            (slopes,) = torch.autograd.grad(output.square().sum(), x, create_graph=True)
        return output + slopes.flatten(1)[:, 50:53]


def hooked():
    model = stage()
    model[1].register_forward_hook(lambda _, given, output: output + given[0])
    return model


STAGES = {
    "sequential": stage,
    "written": Written,
    "within": Within,
}
NEARLY_STAGES = {
    "reused": lambda: Reused(*stage()),
    "overlapping": lambda: stage(nn.ReLU(), nn.MaxPool2d(2, 1), features=168),
    "ceiling": lambda: stage(nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), features=60),
    "dilated": lambda: stage(dilation=2, features=27),
    "lopsided": lambda: stage(padding=(1, 0), features=60),
}
# For Python alone.
MORE_STAGES = {"penalised": Penalised}
MORE_NEARLY_STAGES = {
    "hooked": hooked,
    "changing": Changing,
    "recomputed": Recomputed,
}


MORE_CHAINS = {"functional": Functional, "still-norm": lambda: StillNorm(*chain(nn.BatchNorm1d(9)))}


def make(name):
    chains = CHAINS | NEARLY_CHAINS | MORE_CHAINS
    return (chains | STAGES | NEARLY_STAGES | MORE_STAGES | MORE_NEARLY_STAGES)[name]()
