"""A node of a graph, which is also the tensor that it computes."""

import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zoo import limits
from zoo.errors import Error
from zoo.graph import ops
from zoo.graph.digests import digest_of
from zoo.graph.hints import Hints, current_hints
from zoo.graph.ops import require
from zoo.graph.types import FLOATS, QUANTIZED, DType, Quantization, Shape, TensorType


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    op: ops.Op
    inputs: tuple["Tensor", ...]
    type: TensorType
    name: str
    hints: Hints = field(default_factory=current_hints)
    batched: bool = field(init=False)  # whether it depends on an input of the graph

    __array_ufunc__ = None  # makes `array * tensor` our multiplication

    def __post_init__(self) -> None:
        """A load makes thousands of tensors, so no message is formatted unless it is needed."""
        type, batched = self.type, isinstance(self.op, ops.Input) or any(source.batched for source in self.inputs)
        object.__setattr__(self, "batched", batched)
        if min(whole_sizes(type.shape, self.name), default=1) <= 0:
            raise Error(f"Layer {self.name!r} would have the empty shape {type.shape}.")
        if type.nbytes > limits.TENSOR_BYTES:
            limits.enforce(f"Layer {self.name!r}", type.nbytes, limits.TENSOR_BYTES, "bytes")
        if type.quantization:
            suits = type.dtype in QUANTIZED
        else:
            suits = type.dtype in FLOATS or isinstance(self.op, ops.Input | ops.Host)
        if not suits:
            raise Error(f"Layer {self.name!r}: integers, and only they, need a scale.")
        if batched and type.quantization and isinstance(type.quantization.scale, tuple):
            raise Error(f"Layer {self.name!r} takes one scale: only weights have one a channel.")

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def is_depthwise(self) -> bool:
        return isinstance(self.op, ops.Conv) and 1 < self.op.groups == self.inputs[0].shape[3]

    @property
    def method_hint(self) -> str | None:
        """The method asked of this node, if it is a convolution."""
        if self.is_depthwise:
            return self.hints.depthwise_method
        return self.hints.method if isinstance(self.op, ops.Conv) else None

    @property
    def multiplies(self) -> int:
        """Multiply-adds for one image, counted as a direct convolution does them."""
        if isinstance(self.op, ops.BatchMatMul):
            return self.type.size * self.inputs[0].shape[-1]
        if isinstance(self.op, ops.Attention):
            queries, keys = self.inputs[:2]
            return (queries.type.size + self.type.size) * keys.shape[-2]
        if not isinstance(self.op, ops.Filter | ops.MatMul):
            return 0
        x, weights, _ = self.inputs
        pixels = x if isinstance(self.op, ops.Deconv) else self
        return pixels.type.size // pixels.shape[-1] * weights.type.size

    def read(self) -> np.ndarray:
        """A constant's values, as its number type stores them. Treat them as read-only."""
        assert isinstance(self.op, ops.Constant), f"{self} is no constant"
        return self.op.read()

    @cached_property
    def digest(self) -> bytes:
        """Constants with equal digests have equal types and values."""
        assert isinstance(self.op, ops.Constant), f"{self} is no constant"
        return digest_of(self.type, self.op.digest_of_values())

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.name!r} {self.type}>"

    def __add__(self, other: "Operand") -> "Tensor":
        return binary("add", self, other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return binary("sub", self, other)

    def __rsub__(self, other: "Operand") -> "Tensor":
        return binary("sub", other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return binary("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return binary("div", self, other)

    def __rtruediv__(self, other: "Operand") -> "Tensor":
        return binary("div", other, self)

    def __neg__(self) -> "Tensor":
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Tensor | ArrayLike


def input(shape: Sequence[int], name: str = "input", dtype: DType = DType.F32) -> Tensor:
    """An input. `shape` is that of one item, without the batch: (height, width, channels) for an image."""
    return Tensor(ops.Input(), (), TensorType((1, *whole_sizes(shape, name)), dtype), name)


def parameter(
    name: str, shape: Shape, role: ops.Role, dtype: DType = DType.F32, quantization: Quantization | None = None
) -> Tensor:
    """A trained array. Its name is also that of its `.npy` file, so each "/" becomes "_"."""
    name = name.replace("/", "_")
    return Tensor(ops.Parameter(role), (), TensorType(whole_sizes(shape, name), dtype, quantization), name)


def constant(
    values: ArrayLike, name: str = "constant", dtype: DType = DType.F32, quantization: Quantization | None = None
) -> Tensor:
    """A fixed array. `values` are the stored ones: for a quantized type, the integers."""
    given = np.asarray(values)
    if given.dtype.kind not in "biuf":
        raise Error(f"A constant holds numbers, not {reprlib.repr(values)}. Give a tensor, a number or an array.")
    stored = np.array(given, dtype.storage, order="C")
    if stored.dtype.kind != "f" and not np.array_equal(stored, given):
        raise Error(f"The constant {name!r} has values that {dtype} cannot store. Convert real ones with `encode`.")
    stored.flags.writeable = False
    return lazy_constant(stored.view, TensorType(stored.shape, dtype, quantization), name)


def lazy_constant(
    read: Callable[[], np.ndarray], type: TensorType, name: str, digest: Callable[[], bytes] | None = None
) -> Tensor:
    """A fixed array that is made only when a backend asks for it.

    digest: gives the `digest_of` all that decides the values, so that a backend which has them packed need not read
        them. Without it, the values are read and hashed.
    """
    return Tensor(ops.Constant(read, digest), (), type, name)


def host(operator: str, compute: Callable[..., Any], *inputs: Tensor, type: TensorType, name: str) -> Tensor:
    """A node that `compute` gives in Python, one item of the batch at a time.

    It is passed each input without the batch axis, or whole if that is a constant, and must not change them. It gives
    an array of `type` without the batch axis or, for the type `TensorType((1,), DType.OPAQUE)`, any object.
    """
    require_tensors(*inputs)
    require(any(x.batched for x in inputs), f"Layer {name!r} depends on no input. Make it a constant.")
    require(type.shape[:1] == (1,), f"Layer {name!r} needs a type whose axis 0 is the batch, not {type}.")
    return Tensor(ops.Host(operator, compute), inputs, type, name)


def apply(
    op: ops.Op,
    *inputs: Tensor,
    name: str | None = None,
    dtype: DType | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    """A new node. It has its first input's number type and quantization; `dtype` is for `Quantize` alone."""
    require_tensors(*inputs)
    require_name(name)
    lead = next((source for source in inputs if source.batched), inputs[0])
    name = name or _default_name(op, lead)
    try:
        shape = tuple(map(int, op.shape(*(source.shape for source in inputs))))
        _check_batch(op, inputs, shape)
        _check_number_types(op, inputs, dtype)
    except Error as error:
        raise Error(f"Layer {name!r} ({op.kind}): {error}.") from None
    dtype = DType.F32 if isinstance(op, ops.Dequantize) else dtype or lead.dtype
    inherited = lead.type.quantization if dtype == lead.dtype else None
    return Tensor(op, inputs, TensorType(shape, dtype, quantization or inherited), name)


def binary(
    function: ops.BinaryFunction,
    x: Operand,
    y: Operand,
    name: str | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    operands = (value if isinstance(value, Tensor) else constant(value) for value in (x, y))
    return apply(ops.Binary(function), *operands, name=name, quantization=quantization)


def whole_sizes(shape: Iterable[int], layer: str) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise Error(f"Layer {layer!r} needs a shape with a whole number for each size, not {shape!r}.") from None


def require_tensors(*inputs: object) -> None:
    for x in inputs:
        if not isinstance(x, Tensor):
            raise Error(f"A layer takes a tensor, from `input`, `constant` or another layer, not a {type(x).__name__}.")


def require_name(name: object) -> None:
    """Other libraries take a stride or an axis in the name's place, and here it would be lost in silence."""
    if not isinstance(name, str | None):
        raise Error(f"A layer's name is text, not {name!r}. Give options such as stride= and axis= by keyword.")


def _default_name(op: ops.Op, lead: Tensor) -> str:
    """An unnamed node joins the scope of the one before it: "stage1/conv1" is followed by "stage1/add"."""
    return f"{lead.name.rpartition('/')[0] or lead.name}/{getattr(op, 'function', op.kind)}"


def _check_batch(op: ops.Op, inputs: Sequence[Tensor], shape: Shape) -> None:
    if isinstance(op, ops.Filter | ops.MatMul):
        require(not any(source.batched for source in inputs[1:]), "weights and bias cannot depend on an input")
    elif isinstance(op, ops.Normalize):
        require(not any(source.batched for source in inputs[1:]), "scale and shift cannot depend on an input")
    elif isinstance(op, ops.Attention):
        require(not any(source.batched for source in inputs[3:]), "the bias cannot depend on an input")
        require(len({source.batched for source in inputs[:3]}) == 1, "only the bias may be a constant")
    elif isinstance(op, ops.BatchMatMul):
        require(inputs[0].batched == inputs[1].batched, "a product with a constant is a MatMul")
    for source in inputs:
        if source.batched:
            aligned = not isinstance(op, ops.Binary) or len(source.shape) == len(shape)
            require(aligned and shape[0] == 1, f"{source.shape} to {shape} would change axis 0, the batch")


def _check_number_types(op: ops.Op, inputs: Sequence[Tensor], dtype: DType | None) -> None:
    dtypes = [source.dtype for source in inputs]
    require(all(source.type.is_real for source in inputs), "only host nodes take plain integers")
    require(isinstance(op, ops.Quantize) == bool(dtype), "quantize, and nothing else, takes a number type")
    if isinstance(op, ops.Quantize):
        require(dtypes == [DType.F32] and dtype in (DType.BF16, DType.F16, DType.U8), "it takes f32 to bf16, f16 or u8")
    elif isinstance(op, ops.Filter | ops.MatMul):
        x, weights, bias = dtypes
        kinds, sums = ((DType.U8, DType.I8), DType.I32) if x == DType.U8 else ((x,), DType.F32)
        require(weights in kinds and bias == sums, f"{x} input needs {' or '.join(kinds)} weights and {sums} bias")
    else:
        flowing = {source.dtype for source in inputs if source.batched}
        require(len(flowing) <= 1, f"its inputs mix {' and '.join(sorted(flowing))}")
