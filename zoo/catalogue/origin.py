"""A model as it was given: what tells it from any other, whatever a release then makes of it."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from zoo.graph import Graph, digest_of, ops
from zoo.host.files import new_sha256
from zoo.quantization.ranges import Calibration
from zoo.vision.recipe import Recipe
from zoo.weights.stored import Stored


@dataclass(frozen=True)
class Origin:
    model: str | bytes | tuple[bytes, ...] | Graph  # a name in the catalogue, its files' digests, or the graph
    choices: Mapping[str, Any] = field(default_factory=dict)  # what the caller asked for that is not the default
    weights: bytes | None = None  # their `contents`
    ranges: bytes | None = None  # the digest of a quantized folder's manifest

    def same_contents(self, other: "Origin") -> bool:
        """Whether the files and arrays behind both held the same. A graph cannot change."""
        same_model = isinstance(self.model, Graph) or self.model == other.model
        return same_model and (self.weights, self.ranges) == (other.weights, other.ranges)

    def digest(self, *others: object) -> str:
        """Users' job files hold this, so it must be the same in every release."""
        model = _structure(self.model) if isinstance(self.model, Graph) else self.model
        choices = {name: value for name, value in self.choices.items() if value is not None}
        facts = _plain([model, choices, self.weights, self.ranges, *others])
        return new_sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def contents(weights: Mapping[str, Stored]) -> bytes | None:
    """A checkpoint is known by its bytes alone, since the names in a Darknet file are of our making."""
    sources = {name: stored.source or digest_of(stored.read()) for name, stored in weights.items()}
    distinct = set(sources.values())
    return digest_of(sorted(sources.items())) if len(distinct) > 1 else next(iter(distinct), None)


def not_defaults(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {key: value for key, value in options.items() if _plain(value) != _plain(parameters[key].default)}


def recipe_choices(own: Recipe | None, final: Recipe | None) -> dict[str, Any]:
    """The caller's part in the recipe. What the model brings itself is left out, as an importer may improve on it."""
    if final is None:
        return {}
    steps = replace(final, labels=None)
    return {
        "recipe": None if own and steps == replace(own, labels=None) else steps,
        "labels": None if own and final.labels == own.labels else final.labels,
    }


def _structure(graph: Graph) -> list[object]:
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors)}
    parts: list[object] = [[numbers[x] for x in graph.outputs]]
    for x in graph.tensors:
        settings: object = x.op
        if isinstance(x.op, ops.Constant):
            settings = digest_of(x.read())
        elif isinstance(x.op, ops.Host):
            settings = None
        parts.append([x.op.kind, settings, [numbers[source] for source in x.inputs], x.type])
    return parts


def _plain(value: Any) -> Any:
    """As JSON can hold it. A dataclass's fields are left out where they have their default, so a new one is too."""
    if isinstance(value, Calibration) and value.inputs:  # its ranges vary with the release and the machine
        return value.inputs.hex()
    if is_dataclass(value):
        found = {}
        for member in fields(value):
            default = member.default if member.default_factory is MISSING else member.default_factory()
            given = _plain(getattr(value, member.name))
            if default is MISSING or given != _plain(default):
                found[member.name] = given
        return found
    match value:
        case None | str() | int() | float():
            return value
        case bytes():
            return value.hex()
        case np.ndarray() | np.generic():
            return value.tolist()
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case Set():
            return sorted(map(_plain, value), key=str)
        case Sequence():
            return list(map(_plain, value))
    return str(value)
