"""Turns a graph's parameters into constants that are read and checked only when a backend asks for them."""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from zoo.errors import Error
from zoo.graph import Graph, Tensor, digest_of, encode, lazy_constant, ops
from zoo.weights.stored import Reader, Stored, gather, refuse_unused


def bind(graph: Graph, weights: Reader | Mapping[str, ArrayLike] | None) -> Graph:
    return substitute(graph, constants_for(graph, weights))


def constants_for(graph: Graph, weights: Reader | Mapping[str, ArrayLike] | None) -> dict[str, Tensor]:
    """One for each parameter, by name."""
    found = find_weights(graph, weights)
    return {name: _constant(found[name], x) for name, x in graph.parameters.items()}


def find_weights(graph: Graph, weights: Reader | Mapping[str, ArrayLike] | None) -> Mapping[str, Stored]:
    if not graph.parameters:
        return {}
    if weights is None:
        raise Error(
            "This model has no published weights. Give weights= a folder of .npy files, a checkpoint or a mapping of "
            'arrays, or "random" to time it.'
        )
    return read_mapping(weights, graph) if isinstance(weights, Mapping) else weights(graph)


def substitute(graph: Graph, constants: Mapping[str, Tensor]) -> Graph:
    if not graph.parameters:
        return graph
    return graph.rewrite(lambda tensor, _: constants[tensor.name] if isinstance(tensor.op, ops.Parameter) else None)


def read_mapping(arrays: Mapping[str, ArrayLike], graph: Graph) -> dict[str, Stored]:
    def find(parameter: Tensor) -> Stored:
        if parameter.name not in arrays:
            raise Error(f"{parameter.name!r} is missing")
        try:
            array = np.asarray(arrays[parameter.name])
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"{parameter.name!r} is no array ({error})") from None
        if array.dtype.hasobject:
            raise Error(f"{parameter.name!r} is no array of numbers")
        source = digest_of(array)
        read = partial(_unchanged_copy, array, source, parameter.name)
        return Stored(array.shape, array.dtype, read, repr(parameter.name), source)

    remedy = "Give an array for each of the graph's parameters, and no others."
    found = gather(graph, find, "the mapping of weights", remedy)
    refuse_unused([str(name) for name in arrays if name not in found], "The mapping of weights", remedy)
    return found


def reader(stored: Stored, parameter: Tensor) -> Callable[[], np.ndarray]:
    """Reads `stored` as `parameter` declares it. Vectors are kept: they are small, and folding reads each often."""
    read = partial(_read_checked, stored, parameter)
    return cache(read) if len(parameter.shape) <= 1 else read


def _constant(stored: Stored, parameter: Tensor) -> Tensor:
    """The parameter's role is part of the digest because it decides what is checked."""
    digest = partial(digest_of, stored.source, stored.part, stored.dtype.str, stored.shape, parameter.op)
    return lazy_constant(reader(stored, parameter), parameter.type, parameter.name, digest if stored.source else None)


def _unchanged_copy(array: np.ndarray, digest: bytes, name: str) -> np.ndarray:
    """The caller's array is not copied until it is needed, so that the weights are held once."""
    copy = array.copy()
    if digest_of(copy) != digest:
        raise Error(f"The array {name!r} has changed since it was given as a weight. Load the model again.")
    return copy


def _read_checked(stored: Stored, parameter: Tensor) -> np.ndarray:
    values = stored.read().reshape(parameter.shape)
    if parameter.type.quantization:
        return np.asarray(values, parameter.dtype.storage, order="C")
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(values, np.float32, order="C")
    if not np.isfinite(values).all():
        fault = "NaN or infinity"
    elif parameter.op == ops.Parameter("variance") and values.min() < 0:
        fault = "a negative variance"
    else:
        return encode(values, parameter.type)
    raise Error(f"The weight {stored.label} holds {fault}. It is damaged or its training diverged: use a good copy.")
