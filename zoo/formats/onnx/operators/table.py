"""The table of converters, and how one is called.

A converter's parameters have the names that ONNX gives its inputs and attributes, so one signature serves the opsets
before and after an attribute became an input. An input may be computed only if its annotation names `Value`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from zoo.errors import Error
from zoo.formats.onnx.value import Value
from zoo.graph.ops import require

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register


def convert(operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any], **context: Any) -> list[Any]:
    """The node's outputs. Its converter is also given whatever it names of `context` and `operator`."""
    signature = inspect.signature(CONVERTERS[operator])
    if unknown := sorted(attributes.keys() - signature.parameters.keys()):
        raise Error(f"the attribute {unknown[0]!r} is not supported")
    wanted = {name: value for name, value in (context | {"operator": operator}).items() if name in signature.parameters}
    call = signature.bind(*inputs, **attributes, **wanted)
    for name, argument in call.arguments.items():
        annotation = signature.parameters[name].annotation
        allowed = Value in (annotation, *get_args(annotation))
        require(allowed or not isinstance(argument, Value), f"its input {name!r} must be a constant")
        require(annotation is not Value or isinstance(argument, Value), f"its input {name!r} must not be a constant")
    outputs = CONVERTERS[operator](*call.args, **call.kwargs)
    return outputs if isinstance(outputs, list) else [outputs]
