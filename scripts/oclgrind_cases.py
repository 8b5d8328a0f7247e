"""What oclgrind.sh runs: the `quick` conformance cases in f32, f16 and int8, or a `few` that reach every kernel.

Each tensor gets a buffer of exactly its size in place of a share of the arena, so that overruns and stale reads show.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np

import zoo.testing
from zoo.backend import Settings
from zoo.graph import decode
from zoo.testing.case import compiled
from zoo_opencl import OpenCL, executable
from zoo_opencl.choosing import choose_device
from zoo_opencl.device import Device
from zoo_opencl.launch import FILES

FEW = (
    "pointwise-5x3",
    "conv-7x6",
    "grouped-5x6x30",
    "depthwise-7x9",
    "fusion-winograd",
    "block-inverted",
    "block-split",
    "pool-average",
    "reduce-mean",
    "softmax",
    "norm",
    "attention",
    "product",
    "copy-pad",
    "binary-add",
)

device = choose_device("oclgrind")

kept = []  # Oclgrind gives a new buffer what it knew of a freed one, so none is freed


def keeping(make: Callable[..., object]) -> Callable[..., object]:
    def made(*arguments: object) -> object:
        kept.append(make(*arguments))
        return kept[-1]

    return made


@cache
def own_buffer(region: executable.Region, batch: int, memory: executable.Memory) -> tuple[object, int]:
    return None if memory in region._ports else device.allocate(batch * memory.nbytes), 0


Device.allocate, Device.upload = keeping(Device.allocate), keeping(Device.upload)
executable.Region._locate = own_buffer
executable.MemoryPool = lambda _: SimpleNamespace(allocate=device.allocate, stop_holding=lambda: None)

selected = [case for case in zoo.testing.cases(dtypes=["f32", "f16", "int8"], quick=True) if not case.per_tensor]
if sys.argv[1] == "few":
    selected = [replace(case, batch=1) for case in selected if case.id.startswith(FEW)]
kernels = set()
for case in selected:
    graph = case.graph()
    inputs = case.inputs(graph)
    region = OpenCL(Settings(options={"device": "oclgrind"})).compile(graph)
    expected = compiled(graph, "reference", Settings()).run(inputs)
    for x, ours, theirs in zip(graph.outputs, region.run(inputs), expected, strict=True):
        step = x.type.quantization.scale if x.type.quantization else 0
        np.testing.assert_allclose(decode(ours, x.type), decode(theirs, x.type), 0.02, 0.02 + 2 * step, err_msg=case.id)
    kernels |= {command.launch.kernel for command in region._schedules[case.batch].commands}

if missed := FILES.keys() - kernels:
    sys.exit(f"No case reached {', '.join(sorted(missed))}.")
print(f"{len(selected)} cases ran {len(kernels)} kernels on {device.units} compute units.")
