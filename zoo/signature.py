"""The arrays that callers hand to a model and get back, checked here because kernels check no bounds."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from zoo.errors import Error
from zoo.graph import Graph, Quantization, Shape, Tensor, ops

Layout = Literal["nhwc", "nchw"]

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Port:
    """One input or output of a graph, as callers see it.

    In `shape`, axis 0 is the smallest batch, and each of `open_axes` has a typical size.
    """

    def __init__(
        self, tensor: Tensor, graph: Graph, layout: Layout, native: bool, fixed_batch: bool, open_axes: Shape = ()
    ) -> None:
        self.name = tensor.name
        self.dtype = tensor.dtype.storage
        self.layout = layout
        self.steps = _input_steps(tensor, graph)
        self.fixed_batch = fixed_batch
        self.graph_shape = tensor.shape[1:] if fixed_batch else tensor.shape
        self.transposed = not native and layout == "nchw" and len(self.graph_shape) == 4
        self.shape = self.as_seen(self.graph_shape)
        self.open_axes = tuple(map(TO_NCHW.index, open_axes)) if self.transposed else open_axes

    def as_seen(self, graph_shape: Shape) -> Shape:
        return _permute(graph_shape, TO_NCHW) if self.transposed else graph_shape

    def checked(self, x: Any, on_device: bool) -> Any:
        """`x` as an array of this port's number type."""
        if not on_device:
            return self._as_numpy(x)
        if x.dtype != self.dtype or self.transposed:
            raise Error(f"On a device, input {self.name!r} must be a {self.dtype} array for a model in layout 'nhwc'.")
        return x

    def graph_shape_for(self, found: Shape) -> Shape:
        """That of the input of a graph that takes arrays of the shape `found`."""
        if not self._fits(found):
            raise self._wrong_shape(found)
        shape = tuple(found[axis] if axis in self.open_axes else size for axis, size in enumerate(self.shape))
        return _permute(shape, TO_NHWC) if self.transposed else shape

    def to_graph(self, x: Any, on_device: bool) -> Any:
        x = self.checked(x, on_device)
        if len(x.shape) != len(self.shape) or x.shape[1:] != self.shape[1:]:
            raise self._wrong_shape(x.shape)
        if self.fixed_batch:
            runs, left_over = divmod(x.shape[0], self.shape[0]) if self.shape else (1, 0)
            if left_over:
                raise self._wrong_shape(x.shape)
            return x.reshape((runs, *self.shape))
        return x.transpose(TO_NHWC) if self.transposed else x

    def from_graph(self, y: Any) -> Any:
        if self.dtype == object:  # its shape depends on the data, so the items of a batch cannot be stacked
            items = [list(map(np.array, item)) if isinstance(item, list) else np.array(item) for item in y]
            return items[0] if len(items) == 1 else items
        if self.fixed_batch:
            runs = y.shape[0]
            if self.shape:
                return y.reshape((runs * self.shape[0], *self.shape[1:]))
            return y.reshape(()) if runs == 1 else y
        return np.ascontiguousarray(y.transpose(TO_NCHW)) if self.transposed else y

    def _as_numpy(self, x: Any) -> np.ndarray:
        if type(x) is np.ndarray and x.dtype == self.dtype:
            return x
        wanted = f"Input {self.name!r} takes a {self.dtype} array"
        try:
            array = np.asarray(x)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"{wanted}, and this {type(x).__name__} cannot become one: {error}") from None
        if array.dtype == self.dtype or array.dtype.kind == self.dtype.kind == "f":
            return array.astype(self.dtype, copy=False)
        found = array.dtype if array.dtype.kind in "biufc" else type(x).__name__
        raise Error(f"{wanted}, not {found}. {self._how_to_convert(array.dtype)}")

    def _how_to_convert(self, found: np.dtype) -> str:
        """Never a plain cast, since pixels from 0 to 255 would then run and give nonsense."""
        if self.dtype.kind != "f":
            return f"Its values must be stored as {self.dtype}."
        photos = "Give photos to model.predict or model.preprocess."
        if self.steps and found in (np.uint8, np.int8):
            zero = self.steps.offset - (128 if found == np.int8 else 0)
            real = f"(x {'-' if zero >= 0 else '+'} {abs(zero)}.0) * {self.steps.scale:.9g}"
            return f"{photos} If these are the model's own 8-bit steps, pass the values that they stand for: {real}"
        return f"{photos} Other values must be floats on the scale that the model was trained on."

    def _fits(self, found: Shape) -> bool:
        fixed_axes = [axis for axis in range(1, len(self.shape)) if axis not in self.open_axes]
        return len(found) == len(self.shape) and all(found[axis] == self.shape[axis] for axis in fixed_axes)

    def _wrong_shape(self, found: Shape) -> Error:
        sizes = ["any" if axis in self.open_axes else str(size) for axis, size in enumerate(self.shape)]
        if sizes:
            sizes[0] = "N" if sizes[0] in ("1", "any") else f"{sizes[0]} x N"
        problem = f"Input {self.name!r} takes the shape ({', '.join(sizes)}), not {found}."
        if self._fits((1, *found)):
            return Error(f"{problem} Add the batch axis: x[None].")
        other, order = ("nchw", TO_NHWC) if self.layout == "nhwc" else ("nhwc", TO_NCHW)
        if len(found) == 4 and self._fits(_permute(found, order)):
            layouts = f"The model's layout is {self.layout.upper()}, and this array looks like {other.upper()}."
            return Error(f"{problem} {layouts} Pass x.transpose{order}.")
        return Error(problem if self.open_axes else f"{problem} Resize it, or load the model at that size.")


class Signature:
    """Turns a call's arguments into a program's inputs, and the program's outputs into the call's result.

    native: the graph itself takes and gives arrays in `layout`, as a file's does. Other graphs are NHWC.
    fixed_batch, open_axes: see `Network`.
    """

    def __init__(
        self,
        graph: Graph,
        layout: Layout,
        native: bool,
        fixed_batch: bool,
        open_axes: Sequence[Shape] = (),
        device_arrays: tuple[type, ...] = (),
    ) -> None:
        self.layout = layout
        inputs = zip(graph.inputs, open_axes or [()] * len(graph.inputs), strict=True)
        self.inputs = [Port(x, graph, layout, native, fixed_batch, axes) for x, axes in inputs]
        self.outputs = [Port(tensor, graph, layout, native, fixed_batch) for tensor in graph.outputs]
        self.device_arrays = device_arrays

    def checked(self, arrays: Sequence[Any]) -> list[Any]:
        self._require_each(arrays)
        return [port.checked(x, isinstance(x, self.device_arrays)) for port, x in zip(self.inputs, arrays, strict=True)]

    def graph_shapes_for(self, arrays: Sequence[Any]) -> tuple[Shape, ...]:
        """Those of the inputs of a graph that takes these checked arrays."""
        return tuple(port.graph_shape_for(x.shape) for port, x in zip(self.inputs, arrays, strict=True))

    def to_graph(self, arrays: Sequence[Any]) -> list[Any]:
        self._require_each(arrays)
        if len(arrays) == 1:
            return [self.inputs[0].to_graph(arrays[0], isinstance(arrays[0], self.device_arrays))]
        on_device = [isinstance(x, self.device_arrays) for x in arrays]
        if any(on_device) and not all(on_device):
            raise Error("Some inputs are on the device and some are not. Put them all in one place.")
        inputs = list(map(Port.to_graph, self.inputs, arrays, on_device))
        if len({x.shape[0] for x in inputs}) > 1:
            batches = ", ".join(f"{port.name!r} has {x.shape[0]}" for port, x in zip(self.inputs, inputs, strict=True))
            raise Error(f"The inputs need one batch size, but {batches}.")
        return inputs

    def from_graph(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) == 1:
            return self.outputs[0].from_graph(outputs[0])
        return tuple(map(Port.from_graph, self.outputs, outputs))

    def _require_each(self, arrays: Sequence[Any]) -> None:
        if len(arrays) != len(self.inputs):
            names = ", ".join(repr(port.name) for port in self.inputs)
            raise Error(f"The model takes one array for each of its inputs ({names}), and was given {len(arrays)}.")


def _input_steps(tensor: Tensor, graph: Graph) -> Quantization | None:
    """The scale and offset to which a quantized file rounds this input."""
    reader = graph.only_reader(tensor) if tensor in graph.inputs else None
    return reader.type.quantization if reader and isinstance(reader.op, ops.Quantize) else None


def _permute(shape: Shape, order: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in order)
