"""A zoo graph as a PyTorch function, for a peer that does the same arithmetic on the same weights."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from zoo.graph import Graph, Tensor, ops

Function = Callable[..., torch.Tensor]

BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul}


def to_pytorch(graph: Graph, layout: torch.memory_format) -> Function:
    """For an f32 graph with one input and one output. Maps are NCHW to PyTorch, and lie in memory as `layout` says."""
    slots = {tensor: index for index, tensor in enumerate(graph.tensors)}
    constants = [_constant(x, layout) if isinstance(x.op, ops.Constant) else None for x in graph.tensors]
    steps = []
    for node in graph.nodes:
        spent = [slots[x] for x in node.inputs if graph.readers[x][-1] is node]
        steps.append((slots[node], _function(node), [slots[x] for x in node.inputs], spent))
    output = slots[graph.outputs[0]]

    def run(x: torch.Tensor) -> torch.Tensor:
        values = [x, *constants[1:]]
        for slot, function, sources, spent in steps:
            values[slot] = function(*[values[source] for source in sources])
            for source in spent:
                values[source] = None
        return values[output]

    return run


def _constant(tensor: Tensor, layout: torch.memory_format) -> torch.Tensor:
    values = torch.tensor(tensor.read(), device="cuda")
    return values.contiguous(memory_format=layout) if values.ndim == 4 else values


def _function(node: Tensor) -> Function:
    is_map = len(node.inputs[0].shape) == 4

    def axis(index: int) -> int:
        return (0, 2, 3, 1)[index] if is_map else index

    match node.op:
        case ops.Conv(stride, ((top, bottom), (left, right)), dilation, groups) if (top, left) == (bottom, right):
            return partial(functional.conv2d, stride=stride, padding=(top, left), dilation=dilation, groups=groups)
        case ops.MatMul():
            return functional.linear
        case ops.Unary("clip", low, high):
            return torch.relu if (low, high) == (0, math.inf) else partial(torch.clamp, min=low, max=high)
        case ops.Unary("leaky_relu", slope):
            return partial(functional.leaky_relu, negative_slope=slope)
        case ops.Unary("sigmoid" | "exp" as name):
            return getattr(torch, name)
        case ops.Binary(name) if name in BINARY:
            return BINARY[name]
        case ops.Pool("max", size, stride, ((top, bottom), (left, right)), (0, 0)) if (top, left) == (bottom, right):
            return partial(functional.max_pool2d, kernel_size=size, stride=stride, padding=(top, left))
        case ops.Reduce("mean", axes):
            return partial(torch.mean, dim=tuple(map(axis, axes)), keepdim=True)
        case ops.Resize(size, "nearest"):
            return partial(functional.interpolate, size=size)
        case ops.Concat(index):
            along = axis(index)
            return lambda *parts: torch.cat(parts, along)
        case ops.Slice(index, indices) if indices.step == 1:
            return partial(torch.narrow, dim=axis(index), start=indices.start, length=len(indices))
        case ops.Reshape(sizes) if len(sizes) != 3:
            return lambda x: (x.permute(0, 2, 3, 1) if is_map else x).reshape(-1, *sizes)
    raise NotImplementedError(f"{node} has no PyTorch form here")
