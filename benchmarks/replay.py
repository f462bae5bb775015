"""CUDA graphs for the peers, and a bound on how far the host runs ahead of the GPU."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

Output = TypeVar("Output")


@functools.cache
def capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class Graphed(Generic[Output]):
    """A function of one tensor of a fixed shape. Each call overwrites the last one's output.

    Making it calls the function once. On the CPU, only the capture is left out.
    """

    def __init__(self, function: Callable[[Tensor], Output], example: Tensor) -> None:
        self.function = function
        self.input = example.clone()
        self.graph = torch.cuda.CUDAGraph() if example.is_cuda else None
        if self.graph is None:
            self.output = function(self.input)
            return
        # Libraries set themselves up, for each stream, in a first call that cannot be captured.
        torch.cuda.synchronize()
        with torch.cuda.stream(capture_stream()):
            function(self.input)
        torch.cuda.synchronize()
        with torch.cuda.graph(self.graph, stream=capture_stream()):
            self.output = function(self.input)

    def __call__(self, tensor: Tensor) -> Output:
        self.input.copy_(tensor)
        if self.graph is None:
            self.output = self.function(self.input)
        else:
            self.graph.replay()
        return self.output


class WarmedUp(Generic[Output]):
    """A function that has met the shape of each example, and with `graphs` replays it."""

    def __init__(
        self, function: Callable[[Tensor], Output], examples: list[Tensor], graphs: bool
    ) -> None:
        self.by_length: dict[int, Callable[[Tensor], Output]] = {}
        for example in examples:
            if len(example) in self.by_length:
                continue
            if not graphs:
                function(example)
            self.by_length[len(example)] = Graphed(function, example) if graphs else function

    def __call__(self, tensor: Tensor) -> Output:
        return self.by_length[len(tensor)](tensor)


class Throttle:
    """Keeps the GPU fed, but with so little queued that work stops soon after a deadline."""

    DEPTH = 3

    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.events: deque[torch.cuda.Event] = deque()

    def mark(self) -> None:
        if self.on_gpu:
            self.events.append(torch.cuda.current_stream().record_event())
            if len(self.events) > self.DEPTH:
                self.events.popleft().synchronize()


class Lane:
    """Steps that are replayed on a stream of their own, beside those of other lanes.

    Making it takes one step. On the CPU, or with no `graph`, the steps are simply run.
    """

    def __init__(self, train: Callable[[int], None], steps: int, device: str, graph: bool) -> None:
        self.train = functools.partial(train, steps)
        self.device = device
        self.is_captured = graph and device == "cuda"
        if not self.is_captured:
            train(1)
            return
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.throttle = Throttle(device)
        # Captured on one stream, the lanes would share cuBLAS's workspace.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            train(1)
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.train()

    def replay(self) -> None:
        if not self.is_captured:
            self.train()
            return
        with torch.cuda.stream(self.stream):
            self.graph.replay()
            self.throttle.mark()


def finish(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()
