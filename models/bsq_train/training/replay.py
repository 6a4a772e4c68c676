"""A step's thousands of small kernels, recorded once as a CUDA graph and launched as one."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Replayed(Generic[T]):
    """`function` must never wait for the device. Each call overwrites what the last one returned."""

    def __init__(self, function: Callable[..., T]) -> None:
        self.function, self.pool = function, torch.cuda.graph_pool_handle()
        self.recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], T]] = {}

    def __call__(self, tensors: list[Tensor], *switches: Hashable) -> T:
        key = (*(tensor.shape for tensor in tensors), *switches)
        if key not in self.recorded:
            inputs, stream = [tensor.clone() for tensor in tensors], torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # libraries and caches set themselves up
                self.function(inputs, *switches)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), self.pool, stream):
                self.recorded[key] = graph, inputs, self.function(inputs, *switches)
        graph, inputs, result = self.recorded[key]
        torch._foreach_copy_(inputs, tensors)
        graph.replay()
        return result
