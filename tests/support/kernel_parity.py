"""Usage: kernel_parity.py cpu|cuda

Compares models that have packrun's Triton kernels with their float64 selves, and prints the number
of each operator and the relative errors as JSON. On the CPU, Triton's interpreter runs the kernels,
and in float32, since it has no bfloat16. Either way, each kernel runs in a stack of two jobs.
"""

import collections
import copy
import json
import os
import sys

DEVICE = sys.argv[1]
os.environ["TRITON_INTERPRET"] = str(int(DEVICE == "cpu"))

import torch  # noqa: E402
from functorch.compile import make_boxed_func  # noqa: E402
from packrun._worker.kernels import attention, products, rewriting, sums  # noqa: E402
from torch import nn  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch._inductor.decomposition import select_decomp_table  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402
from triton.runtime import KernelInterface, interpreter  # noqa: E402


class Attending(nn.Module):
    def __init__(self, keys=None, mask=None, **options):
        super().__init__()
        self.qkv, self.keys, self.options = nn.Linear(24, 3 * 40), keys, options
        self.register_buffer("mask", mask)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 20)).permute(2, 0, 3, 1, 4)
        k, v = k[:, :, : self.keys], v[:, :, : self.keys]
        return functional.scaled_dot_product_attention(q, k, v, self.mask, **self.options)


class Reusing(nn.Module):
    """Its activation's input is needed again, and its weight is changed on the way."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(24, 24), nn.Linear(24, 24)

    def forward(self, x):
        with torch.no_grad():
            self.second.weight.clamp_(-0.05, 0.05)
        hidden = self.first(x)
        return self.second(functional.gelu(hidden)) + hidden


class Overwriting(nn.Module):
    """It changes the input of a frozen weight, and a weight whose input has no gradient."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(24, 24), nn.Linear(24, 24)
        self.second.weight.requires_grad_(False)

    def forward(self, x):
        hidden = self.first(x.detach()) + x
        with torch.no_grad():
            self.first.weight.clamp_(-1, 1)
        hidden += self.second(hidden)
        return hidden


class Tangent(nn.Linear):
    def forward(self, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(super().forward(forward_ad.make_dual(x, x.cos()))).tangent


class PreNorm(nn.Module):
    """Two branches on one stream, and a head that leaves the last sum unused."""

    def __init__(self, width=24, **norm):
        super().__init__()
        self.widen = nn.Linear(24, width)
        self.first, self.head = nn.Linear(width, width, bias=False), nn.Linear(width, 10)
        self.second = nn.Sequential(nn.Linear(width, 72), nn.GELU(), nn.Linear(72, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width, **norm) for _ in range(2))
        self.register_buffer("offsets", 5 + torch.randn(90, width))
        for each in self.norms.parameters():
            nn.init.normal_(each)

    def forward(self, x):
        x = self.widen(x) + self.offsets
        x = x + self.first(x)
        x = self.second(self.norms[0](x)) + x
        return self.head(self.norms[1](x))


class Adapted(nn.Module):
    """Low-rank adapters on two frozen layers, all of one input, and a sum of those sums."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.ModuleList(nn.Linear(24, 40) for _ in range(4)).requires_grad_(False)
        self.down = nn.ModuleList(nn.Linear(24, rank, bias=False) for rank in (8, 3))
        self.up = nn.ModuleList(nn.Linear(rank, 40, bias=False) for rank in (8, 3))
        self.after = nn.ModuleList(nn.Linear(40, 40, bias=has_one) for has_one in (False, True))

    def forward(self, x):
        q = self.frozen[0](x) + self.up[0](self.down[0](x)) * 2.5
        v = -3 * self.up[1](self.down[1](x)) + self.frozen[1](x) + self.frozen[2](x)
        reused = self.frozen[3](x)
        return (self.after[0](q) + self.after[1](v + reused)) * reused


def chain(activation, width=72):
    last = nn.Linear(width, 10, bias=False)
    return nn.Sequential(nn.Linear(24, width), activation, nn.Dropout(0), last)


def models():
    visible = torch.rand(3, 1, 90, 90) < 0.7
    visible[0, 0, 5] = False
    frozen = chain(nn.GELU(), 256)
    frozen[0].requires_grad_(False)
    partly = PreNorm(100, bias=False)
    partly.second.requires_grad_(False)
    return {
        "norms": PreNorm(),
        "norms_partly_frozen": partly,
        "norms_without_parameters": PreNorm(128, elementwise_affine=False, eps=0.5),
        "gelu": chain(nn.GELU()),
        "gelu_tanh": chain(nn.GELU("tanh")),
        "relu": chain(nn.ReLU(inplace=True)),
        "silu": chain(nn.SiLU()),
        "frozen": frozen,
        "reusing": Reusing(),
        "adapted": Adapted(),
        "causal": Attending(is_causal=True),
        "masked": Attending(mask=visible, scale=0.5),
        "biased": Attending(keys=33, mask=torch.randn(90, 33)),
    }


def launch_in_a_stack(kernel, grid):
    """The tensors are the second job's. The first has the same shapes, all zeros."""
    kept = []

    def row_for(tensor):
        row = torch.zeros(4, dtype=torch.int64, device=DEVICE)
        start, size = tensor.data_ptr() % 16, tensor.untyped_storage().nbytes()
        kept.append(torch.zeros(size + 16, dtype=torch.uint8, device=DEVICE))
        places = kept[-1].data_ptr(), tensor.data_ptr() - start
        row[:2] = torch.tensor([(place - row.data_ptr()) // 16 for place in places])
        return row.view(torch.uint8)[start:].view(tensor.dtype)

    return lambda *arguments, **options: kernel.run(
        *tree_map_only(torch.Tensor, row_for, arguments),
        **options | {"grid": (grid[0], (*grid, 1)[1], 2), "warmup": False},
    )


def results_of(model, forward, x, rounds=False):
    x = x.clone().requires_grad_()
    with torch.autocast("cuda", torch.bfloat16, enabled=rounds and x.is_cuda):
        output = forward(x)
    weights = torch.linspace(-1, 2, output.numel(), device=DEVICE).view(output.shape).sin()
    trained = [each for each in model.parameters() if each.requires_grad]
    return output, *torch.autograd.grad((output * weights).sum(), [x, *trained])


def error_of(found, wanted):
    pairs = zip(found, wanted, strict=True)
    return torch.stack([(one - other).norm() / other.norm() for one, other in pairs]).max().item()


def backend_counting(operators):
    def merge(graph, _):
        sums.merge(graph.graph)
        graph.recompile()
        for node in graph.graph.nodes:
            if node.target is torch.ops.packrun.sum_of_products.default:
                operators["merged"] += len(node.args[0])
        return make_boxed_func(graph.forward)

    def backend(graph, examples):
        inputs = zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True)
        frozen = {
            node
            for node, each in inputs
            if isinstance(each, nn.Parameter) and not each.requires_grad
        }
        rewriting.rewrite(graph, frozen)
        operators.update(str(node.target).removesuffix(".default") for node in graph.graph.nodes)
        return aot_autograd(fw_compiler=merge, decompositions=select_decomp_table())(
            graph, examples
        )

    return backend


def compare(model, rounds=True, samples=3):
    if DEVICE == "cpu":
        products.ROUNDED = torch.float32 if rounds else torch.bfloat16
    operators = collections.Counter()
    backend = backend_counting(operators)
    x, exact = 3 * torch.randn(samples, 90, 24, device=DEVICE), copy.deepcopy(model).double()
    torch._dynamo.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
    found, wanted = results_of(model, compiled, x, rounds), results_of(exact, exact, x.double())
    return {
        "linear": operators["packrun.linear"],
        "across_norm": operators["packrun.across_norm"],
        "attend": operators["packrun.attend"],
        "merged": operators["merged"],
        "activations": sum(count for name, count in operators.items() if "lu" in name[-25:]),
        "error": error_of(found, wanted),
        "plain_error": error_of(results_of(model, model, x, rounds), wanted),
        "repeats": all(map(torch.equal, found, results_of(model, compiled, x, rounds))),
    }


def dropout_in_a_graph():
    """Shares of the values that each of two dropouts keeps, alone and together."""
    operators = collections.Counter()

    @torch.compile(backend=backend_counting(operators), fullgraph=True)
    def drop_twice(x):
        return functional.dropout(x, 0.25), functional.dropout(x, 0.25)

    x = torch.ones(512, 512, device=DEVICE, requires_grad=True)
    (first, second), (later, _) = drop_twice(x), drop_twice(x)
    others = first, second, later, first.roll(1, 0), first.roll(1, 1), first.T
    return {
        "draws": operators["packrun.dropout_keys"],
        "values": first.unique().tolist(),
        "has_same_mask_backward": torch.autograd.grad(first.sum(), x)[0].equal(first),
        "kept": [(first * other != 0).float().mean().item() for other in others],
    }


def dropout():
    """With the identity for values, the output shows the mask."""
    q, k = (torch.randn(2, 3, 32, 32, device=DEVICE).to(products.ROUNDED) for _ in range(2))
    v = torch.eye(32).expand_as(q).contiguous().to(q)
    inputs, seed = (
        [each.requires_grad_() for each in (q, k, v)],
        torch.tensor([7, 9], device=DEVICE).int(),
    )
    output = attention.attend(*inputs, None, seed, 0.25, 0.2, False, q.stride())
    kept, gradient = output != 0, torch.randn_like(output)
    exact = [each.double() for each in inputs]
    wanted = ((0.2 * exact[0] @ exact[1].mT).softmax(-1) * kept / 0.75) @ exact[2]
    found = output, *torch.autograd.grad(output, inputs, gradient)
    other = attention.attend(*inputs, None, seed + 1, 0.25, 0.2, False, q.stride())
    return {
        "error": error_of(found, (wanted, *torch.autograd.grad(wanted, exact, gradient.double()))),
        "kept": kept.float().mean().item(),
        "kept_by_two_heads": (kept[0] & kept[1]).float().mean().item(),
        "kept_by_two_seeds": (kept & (other != 0)).float().mean().item(),
    }


if DEVICE == "cpu":
    rewriting.DEVICE = "cpu"
    # It calls int() on a loop's bound, an array of one number, which NumPy 2.4 refuses.
    patch_tensor = interpreter._patch_lang_tensor
    interpreter._patch_lang_tensor = lambda tensor, scope: (
        patch_tensor(tensor, scope),
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item()),
    )
torch.library.define("packrun::rounded_frozen", "(Tensor tensor) -> Tensor")  # as the worker does
torch.library.impl("packrun::rounded_frozen", "cuda", lambda tensor: tensor.bfloat16())
torch.manual_seed(0)
KernelInterface.__getitem__ = launch_in_a_stack
report = {
    "float32": compare(chain(nn.GELU()).to(DEVICE), rounds=False, samples=1),
    "float32_in_pieces": compare(chain(nn.SiLU(), 100).to(DEVICE), rounds=False, samples=7),
    "float32_overwriting": compare(Overwriting().to(DEVICE), rounds=False, samples=1),
    "float32_tangent": compare(Tangent(24, 8, bias=False).to(DEVICE), rounds=False, samples=1),
    "few_rows": compare(chain(nn.SiLU()).to(DEVICE), samples=1),
    "in_pieces": compare(chain(nn.SiLU()).to(DEVICE), samples=13),
}
report |= {name: compare(model.to(DEVICE)) for name, model in models().items()}
print(json.dumps(report | {"dropout": dropout(), "in_a_graph": dropout_in_a_graph()}))
