"""Runs the full batches of a job's main phase through torch.compile."""

import contextlib
import functools
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.compile_fx
from torch import nn
from torch._inductor.runtime import cache_dir_utils
from torch.nn import functional

from packrun._worker import libraries
from packrun._worker.building import is_lightning
from packrun._worker.request import Request

# As torch.compile has it, but for each job by itself.
_MOST_GRAPHS = 8
# Jobs share Dynamo's cache, and what one has left there must not change how another runs.
_DYNAMO = {
    "recompile_limit": sys.maxsize,
    "accumulated_recompile_limit": sys.maxsize,
    "skip_nnmodule_hook_guards": False,
    "trace_numpy": False,  # it would replace NumPy's generator with torch's
}
_AUTOGRAD = {
    "force_non_lazy_backward_lowering": True,  # so that a failure comes before anything has run
    "backward_pass_autocast": "off",
    "donated_buffer": False,  # a step may retain its graph
}

# The key of the worker's OperatorScope, for which operators such as torch.cond have no kernel.
_SCOPE: Any = torch._C._parse_dispatch_key("TESTING_ONLY_GenericWrapper")

_failures: dict[str, str] = {}  # by kind of region, so that each job need not find out
_last_graph = 0
_shared_types: tuple[type[torch.Tensor], ...] = ()  # of the running region


def _keep_code_in(cache: str) -> None:
    """Unless the user has chosen a place. Inductor's own is in /tmp, which nodes do not share."""
    if (
        os.access(cache, os.W_OK)
        and cache_dir_utils.cache_dir() == cache_dir_utils.default_cache_dir()
    ):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(cache, "compiled")


@contextlib.contextmanager
def _allocating_by_operator() -> Iterator[None]:
    """Or the worker's OperatorTrace would take the graph's temporaries for state."""
    guards: Any = torch._C._dynamo.guards
    quick = guards._empty_strided_cuda
    guards._empty_strided_cuda = lambda size, stride, dtype: torch.empty_strided(
        size, stride, dtype=dtype, device="cuda"
    )
    try:
        yield
    finally:
        guards._empty_strided_cuda = quick


def _hidden_from_scope(is_hidden: bool) -> Any:
    return torch._C._SetExcludeDispatchKeyGuard(_SCOPE, is_hidden)


def _has_bf16(gpu: torch.device) -> bool:
    return torch.cuda.get_device_capability(gpu) >= (8, 0)


@functools.cache
def _kernels_version() -> str:
    """Cached code holds their backward passes and the worker's convolutions. Its key would not."""
    files = sorted(Path(__file__).with_name("kernels").glob("*.py"))
    files += map(Path, libraries.of_worker)
    return str(zlib.crc32(b"".join(each.read_bytes() for each in files)))


def _written_inputs(graph: torch.fx.GraphModule) -> list[int]:
    """The places of those without gradients that the graph may change."""
    examples = {
        node: example
        for node in graph.graph.nodes
        if torch.is_tensor(example := node.meta.get("example_value"))
        and torch._C._has_storage(example)
    }
    written = [example for example in examples.values() if example._version > 0]
    for node in graph.graph.nodes:
        # These leave the versions of their statistics as they were.
        if any(name in str(node.target) for name in ("batch_norm", "instance_norm")):
            first = 1 if node.target in (functional.batch_norm, functional.instance_norm) else 3
            named = map(node.kwargs.get, ("running_mean", "running_var"))
            statistics = *node.args[first : first + 2], *named
            written += [examples[each] for each in examples if each in statistics]
    storages = {example.untyped_storage()._cdata for example in written}
    return [
        at
        for at, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if node in examples
        and not examples[node].requires_grad
        and examples[node].untyped_storage()._cdata in storages
    ]


def _backend(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    number = zlib.crc32(graph.print_readable(print_output=False).encode())
    written = _written_inputs(graph)
    options: dict[str, Any] = {"deterministic": torch.are_deterministic_algorithms_enabled()}
    for_gpu = contextlib.ExitStack()
    if any(each.is_cuda and _has_bf16(each.device) for each in filter(torch.is_tensor, examples)):
        # Only a torch for GPUs has Triton.
        from packrun._worker.kernels import column_sums, rewriting, stacking, sums

        inputs = enumerate(zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True))
        frozen = {
            node
            for at, (node, each) in inputs
            if isinstance(each, _shared_types) and not each.requires_grad and at not in written
        }
        rewriting.rewrite(graph, frozen)
        options["post_grad_custom_pre_pass"] = sums.Merging()
        for_gpu.enter_context(stacking.in_inductors_kernels())
        for_gpu.enter_context(column_sums.in_few_blocks())
    with (
        for_gpu,
        torch._functorch.config.patch(_AUTOGRAD),
        torch.compiler.config.patch(cache_key_tag=_kernels_version()),  # type: ignore[attr-defined]
        _allocating_by_operator(),
    ):
        compiled: Any = torch._inductor.compile_fx.compile_fx(
            graph, examples, config_patches=options
        )

    def run(*inputs: Any) -> Any:
        global _last_graph
        _last_graph = number
        # The worker cannot see Triton's kernels. These launch none, and show it which graph runs on
        # which tensors, and which of those the job can no longer share with others.
        with torch.no_grad(), _hidden_from_scope(False):
            torch.atleast_1d([torch.empty(0, number), *filter(torch.is_tensor, inputs)])
            for at in written:
                inputs[at].data.as_strided([0], [1]).zero_()
        return compiled(*inputs)

    return run


@torch.compile(backend=_backend, fullgraph=True, dynamic=False)
def _call_compiled(module: nn.Module, args: Any, keywords: Any, shares: bool) -> Any:
    assert shares in (False, True)  # so that Dynamo keeps the code of each way apart
    return module(*args, **keywords)


class _Region:
    """Stands where nn.Module.compile() puts its function, which a copy of the module leaves out."""

    def __init__(self, compiler: "Compiler", name: str, module: nn.Module, kind: str) -> None:
        self._compiler = compiler
        self._name = name
        self._module = module
        self._kind = kind + name

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._compiler.would_compile(self._name):
            graphs = self._compiler.progress.graphs.setdefault(self._name, set())
            reason = None if graphs else _failures.get(self._kind)
            try:
                if reason is None:
                    return self._run_compiled(graphs, args, keywords)
            except torch._dynamo.exc.TorchDynamoException as error:
                reason = str(error).strip().partition("\n\nSet TORCHDYNAMO_VERBOSE")[0]
                if not graphs:
                    _failures[self._kind] = reason
            self._compiler.give_up(self._name, reason)
        return self._module._call_impl(*args, **keywords)

    def _run_compiled(self, graphs: set[int], args: Any, keywords: Any) -> Any:
        global _last_graph, _shared_types
        _last_graph, _shared_types = 0, self._compiler.shared_types
        with torch._dynamo.config.patch(_DYNAMO), _hidden_from_scope(True):
            output = _call_compiled(self._module, args, keywords, bool(_shared_types))
        graphs.add(_last_graph)
        if len(graphs) == _MOST_GRAPHS:
            self._compiler.give_up(self._name, f"it has changed {_MOST_GRAPHS} times")
        return output


def _parts_of(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """The outermost that have layers of their own, and can be called."""
    for own_name, part in module.named_children():
        if isinstance(part, nn.ModuleList | nn.ModuleDict):
            yield from _parts_of(part, f"{name}.{own_name}")
        elif next(part.children(), None) is not None and next(part.parameters(), None) is not None:
            yield f"{name}.{own_name}", part


class Compiler:
    """Keeps in `progress`, which checkpoints hold, what each region has done so far."""

    def __init__(self, module: nn.Module, request: Request, progress: Any) -> None:
        _keep_code_in(request.cache)
        self.is_active = False
        self.progress = progress
        # Frozen tensors of these types may be shared by jobs, and only the graph writes them
        # between the two passes. An export's are all plain tensors.
        self.shared_types: tuple[type[torch.Tensor], ...] = ()
        has_code_between_passes = is_lightning(module) or "loss" in request.specs
        if request.settings["fuse"] != "never" and not has_code_between_passes:
            self.shared_types = (nn.Parameter if list(module.parameters()) else torch.Tensor,)
        progress.graphs, progress.uncompiled = {}, set()
        self._regions = {"model": module}
        if is_lightning(module):  # its steps log, and may call its parts directly
            self._regions |= _parts_of(module, "model")
        kind = json.dumps([request.kind, request.fields])
        for name, part in self._regions.items():
            part._compiled_call_impl = _Region(self, name, part, kind)

    def would_compile(self, name: str) -> bool:
        return self.is_active and name not in self.progress.uncompiled

    def give_up(self, name: str, reason: str) -> None:
        self.progress.uncompiled.add(name)
        print(f"`{name}` runs without torch.compile: {reason}", file=sys.stderr)

    def was_used(self) -> bool:
        return any(self.progress.graphs.values())

    def close(self) -> None:
        for part in self._regions.values():
            part._compiled_call_impl = None
