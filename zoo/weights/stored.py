"""Arrays that are known by their headers, and the check that they suit a graph's parameters."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zoo.errors import Error
from zoo.graph import DType, Graph, Shape, Tensor, ops


@dataclass(frozen=True)
class Stored:
    shape: Shape
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    label: str  # how a message names it
    # Together these decide what `read` gives, so that it need not be called: whoever replaces it must change them too.
    source: bytes | None = None  # a digest of the contents of the file or array that holds the values
    part: object = None  # which of them, and how they are read: anything that `digest_of` takes


# Gives an array for each parameter of a graph, having read headers alone, or raises one error that lists every fault.
Reader = Callable[[Graph], Mapping[str, Stored]]
FileReader = Callable[[Path, Graph], Mapping[str, Stored]]


class Misfit(Error):
    """The weights are all there, but hold `values` numbers in shapes that the graph does not declare."""

    def __init__(self, message: str, values: int = 0, *, by_name: bool = True) -> None:
        super().__init__(message)
        self.values = values
        self.by_name = by_name  # False for a file that tells nothing but its size

    def suits(self, values: int, classes: int, per_class: int) -> int | None:
        """Another class count that explains the misfit, for a graph of so many `values` and `classes`."""
        more, rest = divmod(self.values - values, per_class) if per_class else (0, 0)
        return classes + more if more and not rest and classes + more > 0 else None


def count_values(graph: Graph) -> int:
    return sum(parameter.type.size for parameter in graph.parameters.values())


def gather(graph: Graph, find: Callable[[Tensor], Stored], origin: str, remedy: str) -> dict[str, Stored]:
    """What `find` gives for each parameter. It raises an `Error` with a few words on one that it cannot give."""
    found: dict[str, Stored] = {}
    faults = []
    for name, parameter in graph.parameters.items():
        try:
            stored = found[name] = find(parameter)
        except Error as error:
            faults.append(str(error))
            continue
        if not _same_shape(stored.shape, parameter):
            faults.append(f"{stored.label} has shape {stored.shape}, where {parameter.shape} is declared")
        elif not _same_kind(stored.dtype, parameter.dtype):
            faults.append(f"{stored.label} holds {stored.dtype}, where {parameter.dtype} is declared")
    if not faults:
        return found
    message = "\n  ".join([f"Cannot use {origin}:", *faults]) + f"\n{remedy}"
    if len(found) < len(graph.parameters):
        raise Error(message)
    raise Misfit(message, sum(math.prod(stored.shape) for stored in found.values()))


def refuse_unused(names: Collection[str], origin: str, remedy: str) -> None:
    """ResNet101's weights have all that ResNet50 needs, and would give nonsense. PyTorch's counters do no harm."""
    if unused := [name for name in names if "num_batches_tracked" not in name]:
        count = f"{len(unused)} tensors" if len(unused) > 1 else "a tensor"
        raise Error(f"{origin} has {count} that the model lacks, such as {min(unused)!r}. {remedy}")


def _same_shape(found: Shape, parameter: Tensor) -> bool:
    """Allows the Compute Library's spellings, which differ by axes of size 1 and can mean nothing else."""
    declared = parameter.shape
    spellings = [declared]
    if len(declared) == 1:
        spellings.append((*declared, 1, 1))
    elif len(declared) == 4 and parameter.op == ops.Parameter("weights"):
        outputs, inputs, *window = declared
        if inputs == 1:
            spellings.append((outputs, *window))
        if window == [1, 1]:
            spellings.append((outputs, inputs))
    return _without_leading_ones(found) in map(_without_leading_ones, spellings)


def _without_leading_ones(shape: Shape) -> Shape:
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _same_kind(found: np.dtype, declared: DType) -> bool:
    """Narrow integers are some quantized model's, and would be nonsense as real values. Python's own are int64."""
    if declared in (DType.U8, DType.I8, DType.I32):
        return found.newbyteorder("=") == declared.storage
    return found.kind == "f" or found == np.int64
