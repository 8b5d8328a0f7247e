"""One model at many input sizes: a program for each size as it comes, over the same packed weights."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zoo.catalogue.network import Network
from zoo.compiler.program import Program
from zoo.errors import Error
from zoo.graph import Shape
from zoo.signature import Signature

SIZES_KEPT = 8
_STRIDES = (2, 4, 8, 16, 32, 64, 128, 256)  # by which networks scale their maps down and up again

Shapes = tuple[Shape, ...]  # one for each input, as `Network.resized` takes them


class Sized(NamedTuple):
    signature: Signature
    program: Program


class Sizes:
    """Keeps the programs of the latest few sizes, and `first`. It is used by one thread at a time."""

    def __init__(self, network: Network, first: Sized, compile: Callable[[Network], Sized]) -> None:
        assert network.resized
        self._resized, self._open_axes = network.resized, network.open_axes
        self._first, self._compile = first, compile
        self._first_shapes = tuple(port.graph_shape for port in first.signature.inputs)
        self._recent: OrderedDict[Shapes, Sized] = OrderedDict()

    def __getitem__(self, shapes: Shapes) -> Sized:
        if shapes == self._first_shapes:
            return self._first
        if shapes not in self._recent:
            self._recent[shapes] = self._compile(self._network(shapes))
            if len(self._recent) > SIZES_KEPT:
                self._recent.popitem(last=False)[1].program.close()
        self._recent.move_to_end(shapes)
        return self._recent[shapes]

    def close(self) -> None:
        while self._recent:
            self._recent.popitem()[1].program.close()

    def _network(self, shapes: Shapes) -> Network:
        try:
            return self._resized(shapes)
        except Error as error:
            raise Error(f"The model cannot take {self._text(shapes)}. {self._advice(shapes)} Cause: {error}") from None

    def _advice(self, shapes: Shapes) -> str:
        """Found by trial, since a graph does not state its rule."""
        for stride in _STRIDES:
            nearest = self._rounded_up(shapes, stride)
            if nearest == shapes or not self._takes(nearest):
                continue
            if self._takes(self._rounded_up(shapes, stride, further=1)):
                if self._takes(self._rounded_up(nearest, 1, further=1)):
                    return f"That is too small: it takes {self._text(nearest)}."
                return f"It takes sizes that are multiples of {stride}, such as {self._text(nearest)}."
        return f"One size that it takes is {self._text(self._first_shapes)}."

    def _rounded_up(self, shapes: Shapes, stride: int, further: int = 0) -> Shapes:
        """With each open size at the next multiple of `stride`, or so many `further`. The batch stays."""
        rounded = []
        for shape, axes in zip(shapes, self._open_axes, strict=True):
            sizes = list(shape)
            for axis in set(axes) - {0}:
                sizes[axis] += -sizes[axis] % stride + further * stride
            rounded.append(tuple(sizes))
        return tuple(rounded)

    def _takes(self, shapes: Shapes) -> bool:
        try:
            self._resized(shapes)
        except Error:
            return False
        return True

    def _text(self, shapes: Sequence[Shape]) -> str:
        ports = zip(self._first.signature.inputs, shapes, strict=True)
        return " and ".join(str(port.as_seen(shape)) for port, shape in ports)
