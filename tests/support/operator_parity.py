"""Usage: operator_parity.py WORKER_LIBRARY

Runs operators on a GPU before and after the worker's library takes them over. Prints as JSON how
far each run is from float64, and whether packrun's kernels ran and repeat.
"""

import json
import sys

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

BF16 = torch.bfloat16
HEADS = (128, 64), (128, 32), (65, 40), (64, 64), (33, 8), (17, 56), (5, 16)  # positions, width


def drawn(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda").to(dtype)


def attention(queries, keys, width, mask=None, **options):
    def attend(q, kv):
        given = mask if mask is None or mask.dtype == torch.bool else mask.to(q.dtype)
        k, v = kv.permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(q.transpose(1, 2), k, v, given, **options)

    return attend, drawn(5, queries, 3, width, dtype=BF16), drawn(5, keys, 2, 3, width, dtype=BF16)


def self_attention(x):
    return functional.scaled_dot_product_attention(x, x, x)


def with_a_changing_mask(x):
    sees = torch.ones(20, 20, dtype=torch.bool, device="cuda").tril()
    output = functional.scaled_dot_product_attention(x, x, x, sees)
    sees[:, 0] = False
    return output


def by_the_math_kernel(x):
    with sdpa_kernel(SDPBackend.MATH):
        return self_attention(x)


def norm(*shape, axes=1, given=("weight", "bias")):
    def normalize(x, *tensors):
        return functional.layer_norm(x, shape[-axes:], **dict(zip(given, tensors, strict=True)))

    return normalize, 3 + drawn(*shape), *(drawn(*shape[-axes:]) for _ in given)


def penalty(x, weight):
    output = functional.layer_norm(x, weight.shape, weight)
    return torch.autograd.grad(output.sin().sum(), x, create_graph=True)[0]


def cases():
    """Those whose names start with `not` are for PyTorch's kernels."""
    torch.manual_seed(0)
    sees = drawn(5, 1, 40, 50) > 0
    sees[0, 0, 3] = False
    images = drawn(8, 24, 9, 9, dtype=BF16).to(memory_format=torch.channels_last)
    fixed = drawn(300, 64)
    return {
        **{
            f"attention {sizes} {is_causal}": attention(sizes[0], *sizes, is_causal=is_causal)
            for sizes in HEADS
            for is_causal in (False, True)
        },
        "attention of one query": attention(1, 100, 24, scale=0.5),
        "attention to few keys": attention(120, 3, 64),
        "attention, causal to more keys": attention(20, 70, 32, is_causal=True),
        "attention with a mask": attention(40, 50, 32, sees),
        "attention with a bias": attention(40, 50, 32, drawn(40, 50, dtype=BF16)),
        "attention with padding": attention(40, 50, 32, sees[:, :, :1]),
        "attention, recomputed": (
            lambda x: checkpoint(self_attention, x, use_reentrant=False),
            drawn(2, 3, 20, 16, dtype=BF16),
        ),
        "attention, then another mask": (with_a_changing_mask, drawn(2, 3, 20, 16, dtype=BF16)),
        "not long attention": attention(129, 129, 32),
        "not odd heads": attention(20, 20, 12),
        **{f"norm of {width}": norm(3, 901, width) for width in (4, 128, 132, 384, 500, 768, 1024)},
        "norm of two axes": norm(300, 6, 10, axes=2),
        **{
            f"norm with {given}": norm(257, 64, given=given) for given in [(), ["weight"], ["bias"]]
        },
        "norm of a constant": (lambda w: functional.layer_norm(fixed.to(w), (64,), w), drawn(64)),
        "norm, transposed": (lambda x: functional.layer_norm(x.t(), (64,)), drawn(64, 300)),
        "norm, twice back": (penalty, drawn(300, 64), drawn(64)),
        "not a wide norm": norm(256, 1028, given=()),
        "sum": (lambda x: x.sum(0), drawn(8193, 200, dtype=BF16)),
        "sum of floats": (lambda x: x.sum((0, 1), keepdim=True), drawn(30, 11, 4, 5)),
        "sum of wide rows": (lambda x: x.sum(-2), drawn(256, 20_000)),
        "sum of channels": (lambda x: x.sum((0, 2, 3)), images),
        "sum out of line": (lambda x: x[1:].view(300, 16).sum(0), drawn(4801)),
        "not a sum of rows": (lambda x: x.sum(1), drawn(256, 256)),
        "not a sum of planes": (lambda x: x.sum((0, 2, 3)), images.contiguous()),
        "cast": (lambda x: x.float(), images),
        "not an odd cast": (lambda x: x.float(), drawn(7, dtype=BF16)),
    }


def results_of(function, *inputs, dtype=None):
    """The output, and the gradients for a fixed one of its own."""
    inputs = [each.detach().to(dtype or each.dtype).requires_grad_() for each in inputs]
    output = function(*inputs)
    places = torch.arange(output.numel(), device="cuda").view(output.shape)
    slope = (places * 7919 % 61 - 30).to(output.dtype)
    return [output.detach(), *torch.autograd.grad(output, inputs, slope)]


def error_of(found, wanted):
    pairs = zip(found, wanted, strict=True)
    return max(((a.double() - b).norm() / b.double().norm()).nan_to_num(1).item() for a, b in pairs)


def with_own_kernels(function, *inputs):
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        results = results_of(function, *inputs)
        torch.cuda.synchronize()
    return results, any("packrun::" in event.name for event in trace.events())


def dropout():
    """With unit vectors for values, the output is the weights that were kept."""
    q, k = drawn(16, 4, 64, 64, dtype=BF16), drawn(16, 4, 64, 64, dtype=BF16)
    v = torch.eye(64, device="cuda", dtype=BF16).repeat(16, 4, 1, 1)

    def attend(seed):
        torch.manual_seed(seed)
        return results_of(
            lambda *each: functional.scaled_dot_product_attention(*each, dropout_p=0.25), q, k, v
        )

    found = attend(1)
    kept = found[0] != 0
    wanted = results_of(
        lambda q, k, v: ((q @ k.mT / 8).softmax(-1) * kept / 0.75) @ v, q, k, v, dtype=torch.float64
    )
    others = kept.roll(1, 0), kept.roll(1, 1), kept.roll(1, 2), kept.roll(1, 3), attend(2)[0] != 0
    return {
        "error": error_of(found, wanted),
        "kept": kept.float().mean().item(),
        "kept_by_both": [(kept & other).float().mean().item() for other in others],
        "repeats": all(map(torch.equal, found, attend(1))),
    }


def main():
    torch.use_deterministic_algorithms(True)
    all_cases = cases()
    plain = {name: results_of(*case) for name, case in all_cases.items()}
    exact = {name: results_of(*case, dtype=torch.float64) for name, case in all_cases.items()}
    torch.ops.load_library(sys.argv[1])
    report = {}
    for name, case in all_cases.items():
        found, is_own = with_own_kernels(*case)
        report[name] = {
            "error": error_of(found, exact[name]),
            "plain_error": error_of(plain[name], exact[name]),
            "is_own": is_own,
            "repeats": all(map(torch.equal, found, results_of(*case))),
            "is_alike": [(each.shape, each.dtype) for each in found]
            == [(each.shape, each.dtype) for each in plain[name]]
            and all(
                size == 1 or own == usual
                for size, own, usual in zip(
                    found[0].shape, found[0].stride(), plain[name][0].stride(), strict=True
                )
            ),
        }
    report["dropout"] = dropout()
    x = drawn(2, 2, 16, 16, dtype=BF16).requires_grad_()
    (slope,) = torch.autograd.grad(by_the_math_kernel(x).square().sum(), x, create_graph=True)
    report["second_derivative"] = torch.autograd.grad(slope.square().sum(), x)[0].norm().item()
    x = drawn(2, 2, 16, 17, dtype=BF16)[..., 1:]
    report["takes_any_address"] = self_attention(x).equal(self_attention(x.clone()))
    x[0, 0, 0, 0] = torch.nan
    report["has_nan"] = self_attention(x).isnan().flatten(2).all(2).tolist()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
