"""Lets one launch of a kernel serve several jobs, for runner/worker/device/stacked_graph_cuda.cpp.

Such a kernel's name starts with `stackable_`. It has no third axis of its own, and uses each
pointer only through for_this_job(). A job alone runs the same code, and so gets the same bits.
"""

import contextlib
import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

import triton
import triton.language as tl
from torch._inductor.async_compile import AsyncCompile

_MOST_NUMBERS = 1 << 20  # of a kernel of Inductor's; a larger one is left as it is


@triton.jit
def for_this_job(pointer: tl.tensor) -> tl.tensor:
    # In a stack, it leads to each job's distance from it. Steps of 16 bytes keep its alignment.
    address = pointer.to(tl.int64)
    distances = (address & -16).to(tl.pointer_type(tl.int64))
    is_stacked = (tl.num_programs(2) > 1) & (address != 0)
    distance = tl.load(distances + tl.program_id(2), is_stacked, 0)
    return pointer + distance * (16 // ((pointer.dtype.element_ty.primitive_bitwidth + 7) // 8))


def made_stackable(name: str, source: str) -> tuple[str, str]:
    """A kernel that Inductor has written, if it is small and has at most two axes."""
    # One of column_sums.py is small, and Inductor's name for its kind is `unknown`.
    kinds = "unk" if "@triton_heuristics.fixed_config(" in source else "poi|per|red"
    header = re.search(rf"(?m)^def triton_({kinds})_\w+\(.*\):\n", source)
    sizes = re.search(r"(?:size_hints|config)=\{(.*?)\}", source)
    signature = re.search(r"'signature': \{(.*?)\}", source)
    if (
        not (header and sizes and signature)
        or math.prod(map(int, re.findall(r": (\d+)", sizes[1]))) > _MOST_NUMBERS
        or re.search(r"(program_id|num_programs)\(2\)", source)
    ):
        return name, source
    pointers = re.findall(r"'(\w+)': '\*", signature[1])
    lines = "".join(f"    {each} = for_this_job({each})\n" for each in pointers)
    decorator = "\n@triton_heuristics."
    source = source.replace(header[0], header[0] + lines)
    source = source.replace(decorator, f"\n{inspect.getsource(for_this_job.fn)}{decorator}")
    return f"stackable_{name}", source.replace(name, f"stackable_{name}")


@contextlib.contextmanager
def in_inductors_kernels() -> Iterator[None]:
    compiler: Any = AsyncCompile
    usual = compiler.triton
    compiler.triton = lambda self, kernel_name, source_code, **rest: usual(
        self, *made_stackable(kernel_name, source_code), **rest
    )
    try:
        yield
    finally:
        compiler.triton = usual
