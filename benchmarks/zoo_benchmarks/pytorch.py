"""A zoo graph as a PyTorch function, for a peer that does the same arithmetic on the same weights.

Tensors keep zoo's order of axes. `permute` makes only a view, so how maps lie in memory is a separate choice.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from zoo.graph import Graph, Tensor, ops

Function = Callable[..., torch.Tensor]

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
torch.set_grad_enabled(False)


class Replay:
    """Records a CUDA graph at its first call, when cuDNN has the card to itself to time its algorithms.

    Later calls replay that on the first call's input, which spares the peer a copy.
    """

    def __init__(self, graph: Graph, layout: torch.memory_format, dtype: torch.dtype, compiles: bool) -> None:
        self.layout, self.function = layout, to_pytorch(graph, layout, dtype, "cuda")
        if compiles:  # left to itself, the compiler turns everything channels-last, which can be the slower in f32
            options = {"layout_optimization": False}
            self.function = torch.compile(self.function, fullgraph=True, dynamic=False, options=options)
        self.recording: torch.cuda.CUDAGraph | None = None

    def __call__(self, x: torch.Tensor) -> Sequence[torch.Tensor]:
        if not self.recording:
            is_nhwc = x.shape[-1] <= 4
            self.x = _on_maps(partial(torch.Tensor.contiguous, memory_format=self.layout))(x) if is_nhwc else x
            self.function(self.x)
            torch.cuda.synchronize()
            self.recording = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.recording):
                self.outputs = self.function(self.x)
        self.recording.replay()
        torch.cuda.synchronize()
        return self.outputs


def to_pytorch(
    graph: Graph, layout: torch.memory_format, dtype: torch.dtype, device: str
) -> Callable[[torch.Tensor], Sequence[torch.Tensor]]:
    """For an f32 graph with one input."""
    slots = {tensor: index for index, tensor in enumerate(graph.tensors)}
    constants: list[Any] = [
        torch.tensor(x.read(), dtype=dtype, device=device) if isinstance(x.op, ops.Constant) else None
        for x in graph.tensors
    ]
    steps = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv):
            constants[slots[node.inputs[1]]] = constants[slots[node.inputs[1]]].contiguous(memory_format=layout)
        spent = [slots[x] for x in node.inputs if graph.readers[x][-1] is node and not graph.is_output(x)]
        steps.append((slots[node], _function(node), [slots[x] for x in node.inputs], spent))
    outputs = [slots[y] for y in graph.outputs]

    def run(x: torch.Tensor) -> Sequence[torch.Tensor]:
        values = [x, *constants[1:]]
        for slot, function, sources, spent in steps:
            values[slot] = function(*[values[source] for source in sources])
            for source in spent:
                values[source] = None
        return [values[output] for output in outputs]

    return run


def _on_maps(function: Function) -> Function:
    """For a function whose first argument and result are NCHW."""
    return lambda x, *others: function(x.permute(TO_NCHW), *others).permute(TO_NHWC)


def _function(node: Tensor) -> Function:
    shape = node.inputs[0].shape
    match node.op:
        case ops.Conv(stride, ((top, bottom), (left, right)), dilation, groups) if (top, left) == (bottom, right):
            options = {"stride": stride, "padding": (top, left), "dilation": dilation, "groups": groups}
            return _on_maps(partial(functional.conv2d, **options))
        case ops.MatMul():
            return functional.linear
        case ops.BatchMatMul():
            return torch.matmul
        case ops.Attention(heads, scale) if len(node.inputs) == 3:
            return partial(_attention, heads, scale)
        case ops.Normalize(axis, 1, epsilon) if axis == len(shape) - 1:
            return lambda x, scale, shift: functional.layer_norm(x, shape[-1:], scale, shift, epsilon)
        case ops.Unary("clip", low, high):
            return torch.relu if (low, high) == (0, math.inf) else partial(torch.clamp, min=low, max=high)
        case ops.Unary("leaky_relu", slope):
            return partial(functional.leaky_relu, negative_slope=slope)
        case ops.Unary("linear", factor, offset):
            return lambda x: x * factor + offset
        case ops.Unary("swish", 1):
            return functional.silu
        case ops.Unary("gelu"):
            return functional.gelu
        case ops.Unary("hard_swish"):
            return functional.hardswish
        case ops.Unary("sigmoid" | "exp" as name):
            return getattr(torch, name)
        case ops.Binary(name) if name in BINARY:
            return BINARY[name]
        case ops.Softmax(1):
            return partial(torch.softmax, dim=-1)
        case ops.Pool("max", size, stride, ((top, bottom), (left, right)), (0, 0)) if (top, left) == (bottom, right):
            return _on_maps(partial(functional.max_pool2d, kernel_size=size, stride=stride, padding=(top, left)))
        case ops.Reduce("mean", axes):
            return partial(torch.mean, dim=axes, keepdim=True)
        case ops.Resize(size, "nearest"):
            return _on_maps(partial(functional.interpolate, size=size))
        case ops.Concat(3) if len(shape) == 4:
            return lambda *parts: torch.cat([x.permute(TO_NCHW) for x in parts], 1).permute(TO_NHWC)
        case ops.Concat(axis):
            return partial(_concat, axis)
        case ops.Slice(axis, indices) if indices.step == 1:
            return partial(torch.narrow, dim=axis, start=indices.start, length=len(indices))
        case ops.Reshape(sizes):
            return lambda x: x.reshape(-1, *sizes)
        case ops.Transpose(order):
            return lambda x: x.permute(order)
    raise NotImplementedError(f"{node} has no PyTorch form here")


def _attention(heads: int, scale: float, *inputs: torch.Tensor) -> torch.Tensor:
    queries, keys, values = (x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in inputs)
    return functional.scaled_dot_product_attention(queries, keys, values, scale=scale).transpose(-2, -3).flatten(-2)


def _concat(axis: int, *parts: torch.Tensor) -> torch.Tensor:
    batch = max(x.shape[0] for x in parts)  # a constant has none of its own
    return torch.cat([x.expand(batch, *x.shape[1:]) for x in parts], axis)
