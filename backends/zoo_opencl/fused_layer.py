"""A fused group with its operands placed in memory, and what kernels are told of those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from zoo.backend import Group, ceil_div
from zoo.graph import DType, Quantization, Tensor, TensorType, decode, encode, ops
from zoo_opencl.device import Device
from zoo_opencl.launch import Launcher, Memory, Place, Values

FLOATS = TensorType(())


@dataclass(frozen=True)
class Operand:
    place: Place
    type: TensorType
    stored: DType  # f32 for a narrower type whose conversion is left to the kernel that reads or writes it
    pitch: int = 0  # if it lies among another's channels: how many those are, and which is its first
    first: int = 0

    @classmethod
    def new(cls, type: TensorType, stored: DType | None = None) -> "Operand":
        stored = stored or type.dtype
        return cls(Memory(type.size * stored.storage.itemsize), type, stored)

    def part(self, type: TensorType, first: int) -> "Operand":
        """Some of its channels."""
        return replace(self, type=type, pitch=self.pitch or self.type.shape[-1], first=self.first + first)

    def describe(self, name: str, aligned: bool) -> Values:
        """What TENSOR() needs. `aligned` promises that the kernel's quads are whole, and start at multiples of 4."""
        traits: dict[str, int | str] = {"stored": self.stored, "aligned": aligned, "nested": bool(self.pitch)}
        return number(name, self.type) | Values(
            traits={f"{name}_{key}": value for key, value in traits.items()},
            passed={f"{name}_{key}": value for key, value in self._nesting().items()},
        )

    def _nesting(self) -> dict[str, int]:
        """As numbers.cl has it. The magic number is Granlund and Montgomery's, for dividing a 31-bit index."""
        if not self.pitch:
            return {"skip": 0, "gap": 0, "magic": 0, "shift": 0}
        channels = self.type.shape[-1]
        bits = (channels - 1).bit_length()
        magic = ceil_div(1 << (31 + bits), channels) - 2**32  # as a signed word
        return {"skip": self.first, "gap": self.pitch - channels, "magic": magic, "shift": bits - 1}


@dataclass(frozen=True)
class Method:
    """One way to do a layer. Its arithmetic is the same at every batch size."""

    name: str
    launchers: Callable[[], Sequence[Launcher]]  # packs and uploads the constants
    detail: str = ""


@dataclass(frozen=True)
class FusedLayer:
    device: Device
    group: Group
    operands: Mapping[Tensor, Operand]  # of the group's batched inputs
    y: Operand
    is_view: bool = False  # its result is in place already

    @property
    def node(self) -> Tensor:
        return self.group.head

    @property
    def x(self) -> Operand:
        return self.operand(self.node.inputs[0])

    def operand(self, tensor: Tensor) -> Operand:
        if tensor.batched:
            return self.operands[tensor]
        values = decode(tensor.read(), tensor.type)
        return Operand(self.device.upload(values), TensorType(tensor.shape), DType.F32)

    @property
    def results(self) -> dict[str, Place]:
        """The last two buffers of a kernel that ends in store_result()."""
        return {"residual": self._residual.place, "y": self.y.place}

    def epilogue(self, aligned: bool) -> Values:
        """What store_result() needs. A lone activation is a copy with that as its epilogue."""
        group = self.group
        before = group.head if isinstance(group.head.op, ops.Unary) else group.before
        functions = {node.op.function for node in (before, group.after) if node and isinstance(node.op, ops.Unary)}
        return (
            Values({"curves": bool(functions - {"clip", "leaky_relu"})}, {"adds": bool(group.add)})
            | activation("before", before)
            | number("summand", (group.before or group.head).type if group.add else FLOATS)
            | self._residual.describe("residual", aligned)
            | activation("after", group.after)
            | self.y.describe("y", aligned)
        )

    @property
    def _residual(self) -> Operand:
        return self.operands[self.group.residual] if self.group.residual else Operand(None, FLOATS, DType.F32)


def number(name: str, type: TensorType) -> Values:
    """What NUMBER() needs."""
    quantization = type.quantization or Quantization(1.0)
    scale = np.asarray(quantization.scale, np.float32).item()
    inverse = (np.float32(1) / np.float32(scale)).item()
    passed = {f"{name}_offset": int(quantization.offset), f"{name}_scale": scale, f"{name}_inverse": inverse}
    return Values(traits={f"{name}_type": type.dtype}, passed=passed)


def to_float32(value: float) -> float:
    """The nearest float32, which is infinity for a value too large."""
    with np.errstate(over="ignore"):
        return np.float32(value).item()


def activation(name: str, node: Tensor | None) -> Values:
    op = node.op if node and isinstance(node.op, ops.Unary) and not _clips_nothing(node, node.op) else None
    passed = {f"{name}_a": to_float32(op.a if op else 0), f"{name}_b": to_float32(op.b if op else 0)}
    function = Values(traits={f"{name}_function": op.function if op else "none"}, passed=passed)
    return function | number(name, node.inputs[0].type if node else FLOATS)


def _clips_nothing(node: Tensor, op: ops.Unary) -> bool:
    """As after calibration, where a ReLU's bounds become the ends of the 256 steps."""
    same_steps = node.type.quantization and node.type.quantization == node.inputs[0].type.quantization
    return bool(same_steps) and op.function == "clip" and encode(np.array([op.a, op.b]), node.type).tolist() == [0, 255]
