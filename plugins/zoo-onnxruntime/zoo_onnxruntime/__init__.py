"""The `onnxruntime` backend: each region is exported as ONNX, and becomes one ONNX Runtime session."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

import zoo
from zoo.backend import Backend, Executable, Settings, Step
from zoo.graph import Graph, Tensor, apply, clip, ops

SUFFIX = "ExecutionProvider"
LONGEST_UNCUT_SUM = 128
LONGEST_ACCURATE_SUM = 4096
OPERATORS = {
    ops.Attention, ops.BatchMatMul, ops.Binary, ops.Concat, ops.Conv, ops.Deconv, ops.MatMul, ops.Normalize, ops.Pad,
    ops.Pool, ops.Reduce, ops.Reshape, ops.Resize, ops.Slice, ops.Softmax, ops.Transpose, ops.Unary,
}  # fmt: skip


def import_runtime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    try:
        import onnxruntime
    except ImportError as error:
        remedy = "Install onnxruntime, or the build for your hardware, such as onnxruntime-gpu."
        raise zoo.Error(f"ONNX Runtime cannot be imported ({error}). {remedy}") from None
    return onnxruntime


def keep_nonfinite(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """The runtime's maxima and minima pass over a NaN. Its averages do not, so add one of zeros that keeps them."""
    if not isinstance(node.op, ops.Pool | ops.Reduce) or node.op.function not in ("max", "min"):
        return None
    (x,) = inputs
    if isinstance(node.op, ops.Reduce):
        return replace(node, inputs=inputs) + apply(ops.Reduce("sum", node.op.axes), clip(x, 0, 0))
    # Its pools start from the lowest finite number. No half of a value is as low, and twice it is minus infinity.
    return replace(node, inputs=(x * 0.5,)) * 2 + apply(replace(node.op, function="average"), clip(x, 0, 0))


def sum_by_axes(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """The runtime keeps one running sum, which drifts over a large map."""
    if not isinstance(node.op, ops.Reduce) or node.op.function not in ("sum", "mean"):
        return None
    (x,) = inputs
    if x.type.size // node.type.size <= LONGEST_ACCURATE_SUM:
        return None
    for axis in reversed(node.op.axes):
        x = apply(ops.Reduce(node.op.function, (axis,)), x)
    return replace(x, name=node.name)


def longest_running_sum(node: Tensor) -> int:
    match node.op:
        case ops.Reduce("sum" | "mean", axes):
            return max(node.inputs[0].shape[axis] for axis in axes)
        case ops.Pool("average" | "l2", (height, width)):
            return height * width
        case ops.Softmax():
            return node.shape[-1]
    return 0


def sums_follow_threads(node: Tensor) -> bool:
    """The CPU provider's blocked convolution takes channels in fours. Others cut a long sum by each thread's share."""
    if not isinstance(node.op, ops.Conv):
        return False
    weights = node.inputs[1]
    channels, terms = weights.shape[1], weights.type.size // weights.shape[0]
    return channels > 4 and channels % 4 != 0 and terms > LONGEST_UNCUT_SUM


class OnnxRuntime(Backend):
    name = "onnxruntime"
    api_version = 1
    options = frozenset({"provider", "provider_options"})

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.runtime = import_runtime()
        available = {name.removesuffix(SUFFIX).lower(): name for name in self.runtime.get_available_providers()}
        wanted = str(settings.options.get("provider", "cpu"))
        if (provider := available.get(wanted.removesuffix(SUFFIX).lower())) is None:
            remedy = f"Choose from: {', '.join(available)}; or install the build that has it."
            raise zoo.Error(f"This build of ONNX Runtime has no provider {wanted!r}. {remedy}")
        self.provider = provider

    def describe(self) -> str:
        return f"ONNX Runtime {self.runtime.__version__}, {self.provider}"

    def diagnose(self) -> list[str]:
        return [self.describe(), f"providers: {', '.join(self.runtime.get_available_providers())}"]

    def decline(self, node: Tensor) -> str | None:
        if type(node.op) not in OPERATORS:
            return f"it has no ONNX form for {node.op.kind}"
        if self.settings.fast_math:
            return None
        if isinstance(node.op, ops.Resize) and node.op.mode == "bilinear":
            return "its bilinear resize spreads a NaN to pixels of no weight, which only fast_math allows"
        if longest_running_sum(node) > LONGEST_ACCURATE_SUM:
            return "so long a sum would drift, which only fast_math allows"
        if self.provider == f"CPU{SUFFIX}" and sums_follow_threads(node):
            return "the last bits would depend on the thread count, which only fast_math allows"
        return None

    def compile(self, region: Graph) -> Executable:
        from zoo.onnx import export

        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next region may need the cores
        providers = [(self.provider, dict(self.settings.options.get("provider_options", {})))]
        graph = region if self.settings.fast_math else region.rewrite(sum_by_axes).rewrite(keep_nonfinite)
        model = export(graph, batch=1).SerializeToString()
        try:
            session = self.runtime.InferenceSession(model, options, providers, enable_fallback=False)
        except Exception as error:  # the runtime's own errors share no base class
            raise zoo.Error(f"{self.provider} cannot start: {error}. Check provider and provider_options.") from None
        if self.provider not in session.get_providers():
            raise zoo.Error(f"{self.provider} cannot start. Install the libraries that its log names.")
        return Session(session, region, self.runtime.OrtValue.ortvalue_from_shape_and_type)


class Session(Executable):
    max_batch = 1  # NPUs need fixed shapes, and a result must not depend on its neighbours in a batch

    def __init__(self, session: Any, region: Graph, allocate: Callable[..., Any]) -> None:
        self.session = session
        # The runtime's own buffers, since the order of its sums follows an array's alignment.
        self.inputs = {info.name: allocate(info.shape, np.float32) for info in session.get_inputs()}
        self.steps = [Step(region.nodes, "session")]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for buffer, values in zip(self.inputs.values(), inputs, strict=True):
            buffer.update_inplace(values)
        return self.session.run(None, self.inputs)

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        start = time.perf_counter()
        self.run(inputs)
        return [time.perf_counter() - start]

    def close(self) -> None:
        self.session = None


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [OnnxRuntime]
