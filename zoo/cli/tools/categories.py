"""Which of a data set's categories each class of a detector stands for."""

import re
from collections.abc import Mapping

from zoo.errors import Error
from zoo.model import Model

# Darknet's coco.names keeps these from Pascal VOC. Its other differences, such as "diningtable", are only spaces.
_SYNONYMS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def match_categories(model: Model, categories: Mapping[int | str, str]) -> tuple[dict[int, int], bool]:
    """Each class's place in `categories`, if it has one, and whether the names told that or only the order did."""
    assert model.recipe
    labels = [_plain(label) for label in model.labels or ()] if model.recipe.labels else []
    places = {_plain(name): place for place, name in enumerate(categories.values())}
    named = {id: places[label] for id, label in enumerate(labels) if label in places}
    covers_either = len(named) == len(labels) or len(set(named.values())) == len(categories)
    if named and covers_either and len(places) == len(categories):
        return named, True
    if model.recipe.output == "ssd":  # TensorFlow's label maps count from 1, and keep COCO's gaps
        in_order = {id - 1: place for place, id in enumerate(categories) if isinstance(id, int)}
    elif model.labels is None or len(model.labels) == len(categories):
        in_order = {place: place for place in range(len(categories))}
    else:
        raise Error(
            f"The model has {len(model.labels)} classes and the annotations have {len(categories)} categories. "
            "Give labels that are spelt as the categories are."
        )
    if len(places) == len(categories) and any(in_order.get(id) != place for id, place in named.items()):
        stray = next(label for id, label in enumerate(model.labels or ()) if id not in named)
        raise Error(
            f"No category is named {stray!r}, and the other labels are not in the order of the categories' ids. "
            "Give labels that are spelt as the categories are."
        )
    return in_order, False


def _plain(name: str) -> str:
    letters = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(letters, letters)
