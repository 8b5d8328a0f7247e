"""Small files in ONNX's own text format."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

from tests.formats.onnx import oracle

MAP = 1, 4, 6, 8


def build(body, opset=17, shape=MAP, *, takes="float", gives="float[] y", **constants):
    """A model from x to y. A constant that is a tuple is the shape of random weights."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "vendor": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({takes}[{', '.join(map(str, shape))}] x) => ({gives}) {{ {body} }}")
    for seed, (name, value) in enumerate(constants.items()):
        if isinstance(value, tuple):
            value = oracle.noise(*value, seed=seed)
        elif not isinstance(value, np.ndarray | np.generic):
            value = np.array(value, np.float32 if np.array(value).dtype.kind == "f" else np.int64)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model
