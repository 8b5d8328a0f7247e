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


def import_runtime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    try:
        import onnxruntime
    except ImportError as error:
        remedy = "Install onnxruntime, or the build for your hardware, such as onnxruntime-gpu."
        raise zoo.Error(f"ONNX Runtime cannot be imported ({error}). {remedy}") from None
    return onnxruntime


def keep_nan(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """The runtime's maxima and minima pass over a NaN. Its averages do not, so add one of zeros that keeps them."""
    if not isinstance(node.op, ops.Pool | ops.Reduce) or node.op.function not in ("max", "min"):
        return None
    average = replace(node.op, function="average") if isinstance(node.op, ops.Pool) else ops.Reduce("sum", node.op.axes)
    return replace(node, inputs=inputs) + apply(average, clip(inputs[0], 0, 0))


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
        return None

    def compile(self, region: Graph) -> Executable:
        from zoo.onnx import export

        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next region may need the cores
        providers = [(self.provider, dict(self.settings.options.get("provider_options", {})))]
        model = export(region if self.settings.fast_math else region.rewrite(keep_nan), batch=1).SerializeToString()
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
