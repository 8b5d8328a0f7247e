"""Arithmetic, comparisons and reductions. Results are converted to their tensor's type afterwards."""

from collections.abc import Callable

import numpy as np

from zoo_tflite.host.kernel import Kernel, require_room
from zoo_tflite.layer import fused_bounds
from zoo_tflite.model import Options

Function = Callable[..., np.ndarray]


def _elementwise(function: Function) -> Kernel:
    def compute(options: Options, *arrays: np.ndarray) -> np.ndarray:
        require_room(np.broadcast_shapes(*(x.shape for x in arrays)))
        result = function(*arrays)
        return np.clip(result, *fused_bounds(options)) if options["FusedActivationFunction"] else result

    return Kernel(compute)


def _reduction(function: Function) -> Kernel:
    def compute(options: Options, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
        distinct = {axis + x.ndim if axis < 0 else axis for axis in axes.ravel().tolist()}
        return function(x, tuple(distinct), keepdims=bool(options["KeepDims"]))

    return Kernel(compute, sized_by=(1,))


def _select(options: Options, condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Unlike SELECT_V2, a vector picks along the first axis."""
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


def _log_softmax(x: np.ndarray) -> np.ndarray:
    x = x - x.max(-1, keepdims=True, initial=-np.inf)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def _cumulative_sum(options: Options, x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    direction = -1 if options["Reverse"] else 1
    terms = np.moveaxis(x, axis.item(), 0)[::direction]
    sums = np.cumsum(terms, 0)
    if options["Exclusive"]:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::direction], 0, axis.item())


def _matmul(options: Options, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = x.mT if options["AdjX"] else x, y.mT if options["AdjY"] else y
    require_room((*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]))
    return x @ y


def _top_k(options: Options, x: np.ndarray, count: np.ndarray) -> list[np.ndarray]:
    indices = np.argsort(-x.astype(np.float64), kind="stable")[..., : count.item()]
    return [np.take_along_axis(x, indices, -1), indices]


_ELEMENTWISE: dict[str, Function] = {
    "ABS": np.abs,
    "ADD": np.add,
    "ATAN2": np.arctan2,
    "CEIL": np.ceil,
    "COS": np.cos,
    "DEQUANTIZE": np.asarray,
    "DIV": np.divide,
    "EQUAL": np.equal,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "LOG": np.log,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_NOT": np.logical_not,
    "LOGICAL_OR": np.logical_or,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "LOG_SOFTMAX": _log_softmax,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "NOT_EQUAL": np.not_equal,
    "POW": np.power,
    "QUANTIZE": np.asarray,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "ROUND": np.rint,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SELECT_V2": np.where,
    "SIGN": np.sign,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "SQUARED_DIFFERENCE": lambda x, y: np.square(x - y),
    "SUB": np.subtract,
    "TANH": np.tanh,
    "ZEROS_LIKE": np.zeros_like,
}
_REDUCTIONS: dict[str, Function] = {
    "MEAN": np.mean,
    "REDUCE_ALL": np.all,
    "REDUCE_ANY": np.any,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_PROD": np.prod,
    "SUM": np.sum,
}

KERNELS = {
    **{kind: _elementwise(function) for kind, function in _ELEMENTWISE.items()},
    **{kind: _reduction(function) for kind, function in _REDUCTIONS.items()},
    "ARG_MAX": Kernel(lambda _, x, axis: x.argmax(axis.item()), sized_by=(1,), only_compares=True),
    "ARG_MIN": Kernel(lambda _, x, axis: x.argmin(axis.item()), sized_by=(1,), only_compares=True),
    "BATCH_MATMUL": Kernel(_matmul),
    "CAST": Kernel(lambda _, x: x, on_stored=True),
    "CUMSUM": Kernel(_cumulative_sum),
    "SELECT": Kernel(_select),
    "SOFTMAX": Kernel(lambda options, x: np.exp(_log_softmax(x * options["Beta"]))),
    "TOPK_V2": Kernel(_top_k, sized_by=(1,)),
}
