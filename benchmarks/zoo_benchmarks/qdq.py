"""The peers' int8 model."""

import logging
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static


def quantize(plain: Path, items: np.ndarray, path: Path) -> None:
    """As ONNX Runtime's static per-channel QDQ model. What follows the last multiplies stays in float."""
    model, tail = onnx.load(plain), []
    feeding: set[str] = set()
    for index, node in reversed(list(enumerate(model.graph.node))):
        node.name = f"node{index}"
        if node.op_type in ("Conv", "Gemm", "MatMul") or feeding.intersection(node.output):
            feeding.update(node.input)
        else:
            tail.append(node.name)
    feeds = ({model.graph.input[0].name: item[None]} for item in items)

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    logging.getLogger().setLevel(logging.ERROR)
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    quantize_static(model, path, Reader(), per_channel=True, nodes_to_exclude=tail, **types)
