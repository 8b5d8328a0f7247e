"""Whether a file with an open batch treats its items alike and apart, so that they may be run one by one."""

from collections.abc import Sequence

import zoo
from zoo.graph import Shape
from zoo_tflite.host.indexing import strided_index
from zoo_tflite.layer import Layer
from zoo_tflite.model import Operator, Slot
from zoo_tflite.reading import Reading
from zoo_tflite.values import Value

_TRIAL_BATCH = 3
_ANY_BATCH = 2**30  # converters write "to the end" as the largest int32
_REORDERING = frozenset({"CUMSUM", "GATHER", "GATHER_ND", "REVERSE_V2", "SCATTER_ND"})  # maybe along axis 0


def mixes_items(single: Reading, shapes: Sequence[Shape]) -> bool:
    """Compares the reading of one item with that of several. In doubt it says yes, which is slower and still right."""
    model = single.model
    batched = [
        (_TRIAL_BATCH, *shape[1:]) if 0 in slot.open_axes else shape
        for slot, shape in zip(model.inputs, shapes, strict=True)
    ]
    try:
        several = Reading(model, batched)
    except zoo.Error:
        return False  # the file itself takes only one item, so a batch can mean nothing else
    if any(isinstance(single.known.get(slot, slot), Slot) for slot in model.outputs):
        return True  # a constant is given once for the whole batch
    return not all(
        _stays_apart(operator, slot, single, several) for operator in model.operators for slot in operator.outputs
    )


def _stays_apart(operator: Operator, slot: Slot, single: Reading, several: Reading) -> bool:
    one, many = single.known[slot], several.known[slot]
    if isinstance(one, Slot) and isinstance(many, Slot):  # sizes may follow the batch, but not values to compute with
        return not one.is_real or one.digest() == many.digest()
    if not isinstance(one, Value) or not isinstance(many, Value) or len(one.shape) < 2:
        return False
    if many.shape != (_TRIAL_BATCH * one.shape[0], *one.shape[1:]):
        return False
    if operator.kind in _REORDERING or _picks_items(operator, single, several):
        return False
    sources = [single.known.get(source) for source in operator.inputs if source]
    first_axes = {x.shape[0] for x in sources if isinstance(x, Value)}
    return first_axes == {one.shape[0]} or operator.kind in ("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")


def _picks_items(operator: Operator, single: Reading, several: Reading) -> bool:
    """Whether a slice reverses the batch, or has a fixed bound, such as [:8], that only a larger batch would show."""
    if operator.kind != "STRIDED_SLICE":
        return False
    one, many = (_first_index(Layer(operator, reading.known)) for reading in (single, several))
    if not isinstance(many, slice):
        return False
    follows_batch = one != many
    items = range(_TRIAL_BATCH if follows_batch else _ANY_BATCH)
    return items[many] != items


def _first_index(layer: Layer) -> object:
    return strided_index(layer.options, *map(layer.integers, (1, 2, 3)))[0]
