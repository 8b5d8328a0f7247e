"""The table of converters, and how one is called.

A converter's parameters have the names that ONNX gives its inputs and attributes, so one signature serves the opsets
before and after an attribute became an input. Their annotations say what each input may be: a `Value`, a `Quantized`,
a `HostValue` or a `Constant`. Under any other annotation it must be a constant, and the converter gets its values.
A converter may also name `operator`, `opset`, `node_name` and `outputs`, which is their number.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, get_args

from zoo.formats.onnx.constants import Constant
from zoo.formats.onnx.files import Node
from zoo.formats.onnx.hosting import Computed, HostValue, Known, Quantized
from zoo.formats.onnx.value import Value

Function = TypeVar("Function", bound=Callable[..., Any])

_KINDS = (Value, Quantized, HostValue, Constant)
_CONTEXT = frozenset({"operator", "opset", "node_name", "outputs"})


class Unsupported(Exception):
    """The node may be valid, but our operators cannot compute it. The host is asked next."""


def support(condition: object, problem: str) -> None:
    if not condition:
        raise Unsupported(problem)


class _Input(NamedTuple):
    name: str
    kinds: tuple[type, ...]  # empty for one that takes a constant's values


class Converter:
    """selects: each value of its results is one of its inputs', so it serves quantized tensors too.
    folds: it also serves where every input is a constant.
    """

    def __init__(self, operator: str, function: Callable[..., Any], selects: bool, folds: bool) -> None:
        self.function, self.selects, self.folds = function, selects, folds
        # Only then can the onnx package take over. ONNX Runtime puts one operator of its own in ONNX's domain.
        self.is_standard = "." not in operator and operator != "SimplifiedLayerNormalization"

    def unknown_attributes(self, node: Node) -> set[str]:
        _, keywords, _ = self._signature
        return set() if keywords is None else node.attributes.keys() - keywords

    def convert(self, node: Node, operands: Sequence[Known]) -> list[Known]:
        inputs, _, context = self._signature
        support(self.folds or any(isinstance(x, Computed) for x in operands), "its inputs are all constants")
        if unknown := self.unknown_attributes(node):
            raise Unsupported(f"the attribute {min(unknown)!r} is not supported")
        if self.selects and isinstance(first := operands[0], Quantized):
            return self._convert_quantized(node, first, operands)
        last = len(inputs) - 1  # it may stand for any number
        arguments = [_argument(x, inputs[min(place, last)]) for place, x in enumerate(operands)]
        given = {"operator": node.operator, "opset": node.opset, "node_name": node.name, "outputs": len(node.outputs)}
        results = self.function(*arguments, **node.attributes, **{name: given[name] for name in context})
        return results if isinstance(results, list) else [results]

    def _convert_quantized(self, node: Node, first: Quantized, operands: Sequence[Known]) -> list[Known]:
        parts = operands if node.operator == "Concat" else operands[:1]
        real = [x.real for x in parts if isinstance(x, Quantized) and x.steps == first.steps]
        support(len(real) == len(parts), "its inputs have different scales")
        averages = node.operator == "AveragePool" or node.attributes.get("mode") in ("linear", "bilinear", "cubic")
        support(not averages, "it averages integers")
        results: list[Any] = self.convert(node, [*real, *operands[len(real) :]])
        return [replace(first, real=result) for result in results]

    @cached_property
    def _signature(self) -> tuple[list[_Input], frozenset[str] | None, frozenset[str]]:
        """Its inputs, its attributes (None if it passes any on), and what it asks of the context."""
        parameters = inspect.signature(self.function).parameters
        inputs = []
        for name, parameter in parameters.items():
            if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                members = get_args(parameter.annotation) or (parameter.annotation,)
                inputs.append(_Input(name, tuple(kind for kind in _KINDS if kind in members)))
        keywords = None if "attributes" in parameters else frozenset(parameters) - _CONTEXT
        return inputs, keywords, _CONTEXT.intersection(parameters)


CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, selects: bool = False, folds: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update({operator: Converter(operator, function, selects, folds) for operator in operators})
        return function

    return register


def _argument(x: Known, wanted: _Input) -> Any:
    if x is None or isinstance(x, wanted.kinds):
        return x
    if not wanted.kinds and isinstance(x, Constant):
        return x.values
    if isinstance(x, Constant):
        raise Unsupported(f"its input {wanted.name!r} must not be a constant")
    must_be = "floats of a known shape" if Value in wanted.kinds else "a constant"
    raise Unsupported(f"its input {wanted.name!r} must be {must_be}")
