"""Runs the nodes that no backend is asked about: the long tail of a file's operators."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo import limits
from zoo.backend.interface import API_VERSION, Backend, Executable, Settings, Step
from zoo.errors import Error, Notice
from zoo.graph import DType, Graph, Tensor, ops

_LARGE_SHARE = 0.25  # of a call's time
_NOTICEABLE_SECONDS = 0.002


class Host(Backend):
    name = "host"
    api_version = API_VERSION
    dtypes = frozenset(DType)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.seconds: dict[Tensor, float] = {}  # what each node took in the call under way
        self._has_warned = False

    def describe(self) -> str:
        return "NumPy"

    def decline(self, node: Tensor) -> str | None:
        return None if isinstance(node.op, ops.Host) else "it runs only host nodes"

    def compile(self, region: Graph) -> Executable:
        return _Region(region, self.seconds)

    def end_call(self, call_seconds: float) -> None:
        """Names a node that holds the model back, once."""
        node, seconds = max(self.seconds.items(), key=lambda entry: entry[1])
        self.seconds.clear()
        if not self._has_warned and seconds > max(_NOTICEABLE_SECONDS, _LARGE_SHARE * call_seconds):
            self._has_warned = True
            share = f"runs on the host, and takes {seconds / call_seconds:.0%} of the time"
            remedy = "If you need only what comes before it, cut the model there with outputs=."
            warnings.warn(f"Layer {node.name!r} ({node.op.kind}) {share}. {remedy}", Notice, stacklevel=5)


class _Region(Executable):
    def __init__(self, region: Graph, seconds: dict[Tensor, float]) -> None:
        self.region = region
        self.steps = [Step((node,), "numpy") for node in region.nodes]
        self._constants = {x: x.read() for x in region.tensors if isinstance(x.op, ops.Constant)}
        self._seconds = seconds

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        batch = len(inputs[0])
        values = dict(zip(self.region.inputs, inputs, strict=True))
        for node in self.region.nodes:
            start, processor_start = time.perf_counter(), time.thread_time()
            values[node] = np.empty((batch, *node.shape[1:]), node.dtype.storage)
            for item in range(batch):
                operands = [_item(values[x], item) if x.batched else self._constants[x] for x in node.inputs]
                values[node][item] = _compute(node, operands)
            for x in set(node.inputs):
                if x.batched and self.region.readers[x][-1] is node and not self.region.is_output(x):
                    del values[x]
            # The clock alone would count the waits of a busy machine, and on Windows the thread's time is coarse.
            self._seconds[node] = min(time.perf_counter() - start, time.thread_time() - processor_start)
        return [values[x] for x in self.region.outputs]

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        self.run(inputs)
        return [self._seconds[node] for node in self.region.nodes]


def _item(batch: np.ndarray, index: int) -> Any:
    return batch[index] if batch.dtype == object else batch[index, ...]  # the latter keeps a scalar an array


def _compute(node: Tensor, operands: list[Any]) -> Any:
    assert isinstance(node.op, ops.Host)
    layer = f"Layer {node.name!r} ({node.op.kind})"
    try:
        with np.errstate(all="ignore"):
            result = node.op.compute(*operands)
    except Exception as error:  # an index out of range, say, in code that is not ours
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise Error(f"{layer} failed on this input ({cause}). Check the input and the model.") from error
    if node.dtype != DType.OPAQUE:
        if np.shape(result) != node.shape[1:]:
            raise Error(f"{layer} gave the shape {np.shape(result)}, where {node.shape[1:]} is declared.")
    elif isinstance(result, np.ndarray):
        limits.enforce(layer, result.nbytes, limits.TENSOR_BYTES, "bytes")
    return result
