"""The long tail of operators, as nodes that run on the host, and the tensors other than floats that they work on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from zoo.errors import Error
from zoo.formats.onnx.axes import plain
from zoo.formats.onnx.batches import Batch, MixesItems, common
from zoo.formats.onnx.constants import Constant
from zoo.formats.onnx.evaluation import SHAPE_LIKE, Evaluation, Inferred
from zoo.formats.onnx.files import Node
from zoo.formats.onnx.value import Value
from zoo.graph import DType, Shape, Tensor, TensorType, apply, digest_of, host, ops

PLAIN_TYPES = {dtype.storage: dtype for dtype in (DType.F32, DType.U8, DType.I8, DType.I32, DType.I64, DType.BOOL)}
_OPAQUE = TensorType((1,), DType.OPAQUE)

# The operators that keep the items of a batch apart. Any other mixes them, for all that we know.
_ELEMENTWISE = frozenset(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu "  # noqa: SIM905
    "Clip Cos Cosh Div Equal Floor Greater GreaterOrEqual Identity IsInf IsNaN Less LessOrEqual Max Min Mod Mul Neg "
    "Not Or Pow Round Shrink Sign Sin Sinh Sub Tan ThresholdedRelu Where Xor".split()
)
# If one of these works along the batch, its result does not grow with the batch, which shows in the inferred shapes.
_ALONG_AXES = ("ArgM", "Gather", "Reduce", "Squeeze", "TopK", "Transpose", "Unsqueeze")
# For each input that has a batch, the axis at which the operator expects it.
_BATCH_AXES = {
    **{operator: {0: 0} for operator in ("AveragePool", "Conv", "ConvTranspose", "GlobalLpPool", "LpPool")},
    **{operator: {0: 1, 4: 0, 5: 1, 6: 1} for operator in ("GRU", "LSTM", "RNN")},
    "GridSample": {0: 0, 1: 0},
}


@dataclass(frozen=True, eq=False)
class HostValue:
    """A tensor that only host nodes can read: it is not of floats, or is empty, or its shape depends on the data."""

    tensor: Tensor  # one item, in the file's order, or else opaque
    type: Inferred
    batch: Batch | None

    @property
    def shape(self) -> Shape:
        assert self.type.is_static
        return cast(Shape, self.type.shape)


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of 8-bit integers, held as the real values that they stand for, so that backends can work on it."""

    real: Value
    scale: float
    zero_point: int
    dtype: np.dtype

    @property
    def steps(self) -> tuple[float, int, np.dtype]:
        return self.scale, self.zero_point, self.dtype

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def batch(self) -> Batch | None:
        return self.real.batch


Computed = Value | Quantized | HostValue
Known = Computed | Constant | None  # None is an input that is left out


def type_of(x: Computed | Constant) -> Inferred:
    return x.type if isinstance(x, HostValue) else Inferred(x.dtype, x.shape)


def named(x: Known, name: str) -> Known:
    """So that the nodes which are made from it get this name."""
    if isinstance(x, Value):
        return x.named(name)
    return replace(x, real=x.real.named(name)) if isinstance(x, Quantized) else x


def on_host(evaluation: Evaluation, operands: Sequence[Known], wanted: Sequence[int]) -> dict[int, Computed]:
    """The outputs at the places that are `wanted`."""
    node = evaluation.node
    evaluation.check()
    types = evaluation.infer([_for_inference(x, one_item=False) for x in operands])
    batches: list[Batch | None] = [None] * len(types)
    if any(isinstance(x, Computed) and x.batch for x in operands):
        operands = _for_one_item(node, operands)
        try:
            items = evaluation.infer([_for_inference(x, one_item=True) for x in operands])
        except Error:
            raise MixesItems from None
        for place in wanted:
            batches[place] = _batch_between(types[place], items[place], operands)
    tensors = [_whole_item(x) for x in operands if isinstance(x, Computed)]
    call = _Call.of(evaluation, operands, tuple(wanted), all(result.is_static for result in types))
    if len(wanted) == 1:
        return {place: _result(node, call, tensors, types[place], batches[place]) for place in wanted}
    together = host(node.operator, call, *tensors, type=_OPAQUE, name=node.name)
    picks = enumerate(wanted)
    return {place: _result(node, _Pick(pick), [together], types[place], batches[place]) for pick, place in picks}


def cast_on_host(x: Computed, dtype: np.dtype, name: str) -> Computed:
    """`x`, whose shape is known, as the integers or floats of `dtype`."""
    node = Node("Cast", name, (), (), {}, 0)
    return _result(node, _Cast(_Unpack.of(x), dtype), [_whole_item(x)], Inferred(dtype, x.shape), x.batch)


def reshape_item(x: Tensor, sizes: Shape) -> Tensor:
    """Plain integers have no operators, so the host reshapes them."""
    if x.shape[1:] == sizes:
        return x
    if x.type.is_real:
        return apply(ops.Reshape(sizes), x, name=x.name)
    return host("Reshape", _Unpack(sizes), x, type=replace(x.type, shape=(1, *sizes)), name=x.name)


def _result(node: Node, compute: Any, inputs: Sequence[Tensor], type: Inferred, batch: Batch | None) -> Computed:
    shape = cast(Shape, type.shape)
    if not type.is_static or type.dtype not in PLAIN_TYPES or 0 in shape:
        return HostValue(host(node.operator, compute, *inputs, type=_OPAQUE, name=node.name), type, batch)
    item = batch.item(shape) if batch else shape
    item_type = TensorType((1, *item), PLAIN_TYPES[type.dtype])
    tensor = host(node.operator, compute, *inputs, type=item_type, name=node.name)
    if item_type.dtype == DType.F32:
        return Value(tensor, shape, plain(len(shape)), batch, node.name)
    return HostValue(tensor, type, batch)


def _whole_item(x: Computed) -> Tensor:
    """In the file's order."""
    if isinstance(x, HostValue):
        return x.tensor
    real = x.real if isinstance(x, Quantized) else x
    return real.view(plain(real.ndim))


def _item_type(x: Computed) -> Inferred:
    return type_of(x)._replace(shape=x.batch.item(x.shape)) if x.batch else type_of(x)


def _for_inference(x: Known, one_item: bool) -> Inferred | np.ndarray | None:
    if isinstance(x, Constant):
        return x.values if x.size <= SHAPE_LIKE else type_of(x)
    if x is None:
        return None
    return _item_type(x) if one_item else type_of(x)


def _for_one_item(node: Node, operands: Sequence[Known]) -> list[Known]:
    """The operands, with one item's part of each constant that has a batch. Raises if the node may mix items."""
    computed = {place: x for place, x in enumerate(operands) if isinstance(x, Computed)}
    batches = {place: cast(Batch, x.batch) for place, x in computed.items()}
    size = next(iter(batches.values())).size
    if any(x.shape[batches[place].axis] != size for place, x in computed.items()):  # merged with another axis
        raise MixesItems
    if node.operator in _ELEMENTWISE:
        from_end = (batches[place]._replace(axis=batches[place].axis - len(x.shape)) for place, x in computed.items())
        axis = cast(Batch, common(from_end)).axis
        axes = {place: len(x.shape) + axis for place, x in enumerate(operands) if x and len(x.shape) + axis >= 0}
    elif node.operator in _BATCH_AXES and not node.attributes.get("layout"):
        axes = _BATCH_AXES[node.operator]
    elif node.operator.startswith(_ALONG_AXES) and node.operator not in ("GatherElements", "GatherND"):
        axes = {place: batch.axis for place, batch in batches.items() if len(batches) == 1}
    else:
        raise MixesItems
    if any(batch.axis != axes.get(place) for place, batch in batches.items()):
        raise MixesItems
    return [
        Batch(size, axes[place]).cut(x) if isinstance(x, Constant) and place in axes else x
        for place, x in enumerate(operands)
    ]


def _batch_between(whole: Inferred, item: Inferred, operands: Sequence[Known]) -> Batch:
    """Where a result has its batch, from its shapes for all the items and for one."""
    size = next(x.batch.size for x in operands if isinstance(x, Computed) and x.batch)
    if whole.is_static and item.is_static:
        whole_shape, item_shape = cast(Shape, whole.shape), cast(Shape, item.shape)
        for axis, side in enumerate(whole_shape):
            if side == size and Batch(size, axis).item(whole_shape) == item_shape:
                return Batch(size, axis)
    raise MixesItems


# What host nodes call. These compare by value, so that the graphs for two batch sizes can be compared.


@dataclass(frozen=True)
class _Unpack:
    """Turns what the graph passes for an operand into the file's tensor."""

    shape: Shape | None = None
    steps: tuple[float, int, np.dtype] | None = None

    @classmethod
    def of(cls, x: Computed) -> "_Unpack":
        if isinstance(x, Quantized):
            return cls(x.real.item, x.steps)
        return cls(x.item) if isinstance(x, Value) else cls()

    def __call__(self, given: Any) -> Any:
        if self.steps:
            scale, zero_point, dtype = self.steps
            given = (np.rint(given / np.float32(scale)) + zero_point).astype(dtype)
        return given if self.shape is None else given.reshape(self.shape)


@dataclass(frozen=True)
class _Call:
    evaluation: Evaluation
    operands: list[_Unpack | np.ndarray | None] = field(compare=False)
    digest: bytes  # of those
    wanted: tuple[int, ...]
    is_static: bool  # if not, the limits are checked in each call

    @classmethod
    def of(cls, evaluation: Evaluation, given: Sequence[Known], wanted: tuple[int, ...], is_static: bool) -> "_Call":
        operands: list[Any] = [x.values if isinstance(x, Constant) else x and _Unpack.of(x) for x in given]
        return cls(evaluation, operands, digest_of(*operands), wanted, is_static)

    def __call__(self, *computed: Any) -> Any:
        given = iter(computed)
        operands = [x(next(given)) if isinstance(x, _Unpack) else x for x in self.operands]
        results = self.evaluation.run(operands) if self.is_static else self.evaluation.run_checked(operands)
        return results[self.wanted[0]] if len(self.wanted) == 1 else tuple(results[place] for place in self.wanted)


@dataclass(frozen=True)
class _Pick:
    place: int

    def __call__(self, results: tuple[Any, ...]) -> Any:
        return results[self.place]


@dataclass(frozen=True)
class _Cast:
    unpack: _Unpack
    dtype: np.dtype

    def __call__(self, given: np.ndarray) -> np.ndarray:
        return self.unpack(given).astype(self.dtype)
