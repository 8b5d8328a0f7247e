"""Turns a `.tflite` file into a network: it settles the inputs' shapes, the outputs, and what a batch means."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import zoo
from zoo.graph import Shape
from zoo_tflite.batching import mixes_items
from zoo_tflite.model import Model, Slot
from zoo_tflite.parsing import parse, pin
from zoo_tflite.reading import Reading

_TYPICAL_SIDE = 256  # for a size that the file leaves open, and stores as 1


def read(path: Path, shapes: Mapping[str, Sequence[int]], outputs: Sequence[str] | None) -> zoo.Network:
    file = pin(path)
    model = parse(file)
    try:
        if not model.inputs:
            raise zoo.Error("It has no inputs. Convert it again.")
        if outputs:
            model = replace(model, outputs=[_named(model, name) for name in outputs])
        return replace(_first_network(_pruned(model), *_input_shapes(model, shapes)), pinned=(file,))
    except zoo.Error as error:
        raise zoo.Error(f"Cannot import {path}. {error}") from None


def _named(model: Model, name: str) -> Slot:
    slots = [*model.inputs, *(slot for operator in model.operators for slot in operator.outputs)]
    found = [slot for slot in slots if slot.name == name]
    if len(found) == 1:
        return found[0]
    similar = difflib.get_close_matches(name, {slot.name for slot in slots} - {name})
    hint = f"Similar names: {', '.join(map(repr, similar))}." if similar else "`zoo info` lists them."
    raise zoo.Error(f"It has {len(found) or 'no'} tensors named {name!r}. {hint}")


def _pruned(model: Model) -> Model:
    """Without the operators that no output needs."""
    needed, kept = set(model.outputs), []
    for operator in reversed(model.operators):
        if not needed.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(filter(None, operator.inputs))
    return replace(model, operators=kept[::-1])


def _input_shapes(model: Model, shapes: Mapping[str, Sequence[int]]) -> tuple[list[Shape], list[Shape]]:
    """Each input's shape and open axes, once `shapes=` has closed some."""
    names = [slot.name for slot in model.inputs]
    if not isinstance(shapes, Mapping) or not shapes.keys() <= set(names):
        raise zoo.Error(f"shapes= takes a shape for each of some inputs, by name. The inputs are {names}.")
    found, open_axes = [], []
    for slot in model.inputs:
        found.append(_checked_shape(slot, shapes[slot.name]) if slot.name in shapes else slot.shape)
        open_axes.append(() if slot.name in shapes else slot.open_axes)
    return found, open_axes


def _checked_shape(slot: Slot, given: Sequence[int]) -> Shape:
    whole = isinstance(given, Sequence) and all(isinstance(size, Integral) and size > 0 for size in given)
    fixed_axes = set(range(len(slot.shape))) - set(slot.open_axes)
    if not whole or len(given) != len(slot.shape) or any(given[axis] != slot.shape[axis] for axis in fixed_axes):
        sizes = ", ".join(str(size) if axis in fixed_axes else "any" for axis, size in enumerate(slot.shape))
        remedy = "Give the batch too, and change only the open sizes" if slot.open_axes else "Convert it at that size"
        raise zoo.Error(f"Its input {slot.name!r} has the shape ({sizes}), not {given!r}. {remedy}.")
    return tuple(map(int, given))


def _first_network(model: Model, stored: list[Shape], open_axes: list[Shape]) -> zoo.Network:
    shapes, reading = _typical_reading(model, stored, open_axes)
    # An open batch whose items stay apart is zoo's own batch. Otherwise it is just another open size.
    has_open_batch = any(0 in axes for axes in open_axes)
    if has_open_batch and not mixes_items(reading, shapes):
        open_axes = [tuple(axis for axis in axes if axis) for axes in open_axes]
    network = _network(reading, shapes)
    if not any(open_axes):
        return network
    return replace(network, open_axes=tuple(open_axes), resized=lambda other: _network(Reading(model, other), other))


def _typical_reading(model: Model, stored: list[Shape], open_axes: list[Shape]) -> tuple[list[Shape], Reading]:
    """An open batch becomes 1. Other open sizes keep what the file stores, unless that is the placeholder 1."""

    def filled(side: int) -> list[Shape]:
        shapes = list(map(list, stored))
        for shape, axes in zip(shapes, open_axes, strict=True):
            for axis in axes:
                if axis == 0 or shape[axis] <= 1:
                    shape[axis] = side if axis else 1
        return list(map(tuple, shapes))

    try:
        return filled(_TYPICAL_SIDE), Reading(model, filled(_TYPICAL_SIDE))
    except zoo.Error as error:
        if filled(1) == filled(_TYPICAL_SIDE):
            raise
        with suppress(zoo.Error):
            return filled(1), Reading(model, filled(1))
        tried = f"Its open sizes were taken as {_TYPICAL_SIDE}: if it needs others, give them in shapes=."
        raise zoo.Error(f"{error} {tried}") from None


def _network(reading: Reading, shapes: Sequence[Shape]) -> zoo.Network:
    if not reading.fixed_batch and not reading.outputs_lead_with_batch:
        reading = Reading(reading.model, shapes, fixed_batch=True)
    first = shapes[0]
    channels_first = len(first) == 4 and first[1] == 3 and first[3] > 4  # as converters from PyTorch leave it
    return zoo.Network(
        reading.graph(),
        layout="nchw" if channels_first else "nhwc",
        fixed_batch=reading.fixed_batch,
        metadata=reading.model.metadata,
    )
