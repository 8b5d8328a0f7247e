"""ONNX Runtime as the judge. The root conftest has turned its telemetry off."""

import numpy as np
import onnxruntime

onnxruntime.set_default_logger_severity(4)


def run(source, *arrays, optimized=True):
    """`source` is a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:  # its fused 8-bit kernels saturate on some CPUs
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = source.SerializeToString() if hasattr(source, "SerializeToString") else source
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return session.run(None, {info.name: x for info, x in zip(session.get_inputs(), arrays, strict=True)})


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_agree(results, expected, share=1e-4):
    """Within a share of each output's range."""
    for got, want in zip(listed(results), listed(expected), strict=True):
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, strict=True)
            continue
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=share * np.ptp(want[np.isfinite(want)]), strict=True)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
