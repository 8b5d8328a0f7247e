"""A detector's mean average precision, as pycocotools computes it."""

import io
import json
import math
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.cli.tools.categories import match_categories
from zoo.cli.tools.datasets import Sample, locator, predictions, require_task, select
from zoo.errors import Error
from zoo.host.text import read_lines, shortened
from zoo.model import Model

THRESHOLD = 0.005  # Darknet's own for validation: weak detections add to recall, and cost nothing where they rank last

_FEWEST_TO_JUDGE = 20  # annotated boxes, below which a low score may be chance
_SUSPECT_SHARE = 0.2  # of the mAP that ignores classes

Entry = dict[str, Any]
Id = int | str


@dataclass(frozen=True)
class Dataset:
    """Images, categories and boxes are numbered afresh, since pycocotools mishandles ids that are text or 0."""

    samples: list[Sample]
    sizes: dict[int, tuple[float, float]]  # the width and height that each image is annotated at, if it says
    categories: dict[Id, str]  # by the file's ids, in their order. Ours are their places here.
    truth: Any  # a pycocotools.coco.COCO


@dataclass(frozen=True)
class Precision:
    photos: int
    map: float
    map50: float
    map75: float


def read_dataset(path: Path, photos: str | None = None, selection: str | None = None) -> Dataset:
    try:
        from pycocotools.coco import COCO
    except ImportError:
        raise Error("mAP needs pycocotools. Install it with: pip install 'cnn-zoo[coco]'") from None

    locate = locator(photos, path)
    try:
        contents = json.loads("\n".join(read_lines(path)))
        images, categories = _by_id(contents["images"], "images"), _by_id(contents["categories"], "categories")
        names = {id: str(categories[id]["name"]) for id in _in_order(categories)}
        image_numbers, category_numbers = ({id: n for n, id in enumerate(_in_order(x))} for x in (images, names))
        samples = [
            Sample(f"Image {id} of {str(path)!r}", locate(image["file_name"]), image_numbers[id])
            for id, image in images.items()
        ]
        sizes = {image_numbers[id]: size for id, image in images.items() if (size := _stated_size(image))}
        boxes = [
            _annotation(number, box, image_numbers, category_numbers)
            for number, box in enumerate(contents["annotations"], 1)
        ]
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        needed = "It needs images, annotations and categories, as in COCO's instances files"
        raise Error(f"{str(path)!r} is not COCO's JSON ({cause}). {needed}.") from None
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in image_numbers.values()],
        "categories": [{"id": number} for number in category_numbers.values()],
        "annotations": boxes,
    }
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
    return Dataset(select(samples, selection, path), sizes, names, truth)


def _id(value: object) -> Id:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"{_shown(value)} is no id")
    text = str(value).strip()
    whole = text.removesuffix(".0")
    return int(whole) if whole.removeprefix("-").isdecimal() else text


def _in_order(ids: Any) -> list[Id]:
    return sorted(ids, key=lambda id: (isinstance(id, str), id))


def _by_id(entries: Sequence[Entry], kind: str) -> dict[Id, Entry]:
    found: dict[Id, Entry] = {}
    for entry in entries:
        if found.setdefault(_id(entry["id"]), entry) != entry:
            raise ValueError(f"two {kind} have the id {_shown(entry['id'])}")
    return found


def _number(value: Any, what: str) -> float:
    """Some tools write numbers as text."""
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{what} is {_shown(value)}, which is no number")


def _stated_size(image: Entry) -> tuple[float, float] | None:
    width, height = (_number(image.get(side) or 0, f"image {image['id']}'s {side}") for side in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def _annotation(number: int, box: Entry, images: dict[Id, int], categories: dict[Id, int]) -> Entry:
    name = f"annotation {box.get('id', number)}"
    if not isinstance(box["bbox"], list) or len(box["bbox"]) != 4:
        raise ValueError(f"the bbox of {name} is {_shown(box['bbox'])}, not x, y, width and height")
    x, y, width, height = (_number(value, f"a part of the bbox of {name}") for value in box["bbox"])
    for key, known in ("image_id", images), ("category_id", categories):
        if _id(box[key]) not in known:
            raise ValueError(f"the {key} of {name}, {_shown(box[key])}, is not listed")
    crowd = box.get("iscrowd") or 0
    crowd = {"true": 1, "false": 0}.get(str(crowd).lower(), crowd)
    return {
        "id": number,
        "image_id": images[_id(box["image_id"])],
        "category_id": categories[_id(box["category_id"])],
        "bbox": [x, y, width, height],
        "area": max(0, _number(box.get("area") or width * height, f"the area of {name}")),
        "iscrowd": int(_number(crowd, f"iscrowd in {name}") != 0),
    }


def _shown(value: object) -> str:
    return shortened(json.dumps(value), 40)


def evaluate(model: Model, dataset: Dataset, threshold: float | None = None) -> Precision:
    require_task(model, "detect", "Validate a classifier against a list of photos and their classes.")
    category_of, by_name = match_categories(model, dataset.categories)
    found = []
    for sample, result in predictions(model, dataset.samples, threshold=THRESHOLD if threshold is None else threshold):
        boxes = result.boxes * (_to_stated_size(sample, result.size, dataset.sizes.get(sample.truth)) * 2)
        boxes[:, 2:] -= boxes[:, :2]
        for box, id, score in zip(boxes.tolist(), result.ids.tolist(), result.scores.tolist(), strict=True):
            if id in category_of:
                found.append({"image_id": sample.truth, "category_id": category_of[id], "bbox": box, "score": score})
    box_count = sum(len(dataset.truth.imgToAnns[sample.truth]) for sample in dataset.samples)
    scores = _score(dataset, found) if found else [0.0, 0.0, 0.0]
    if scores[0] < 0 or not box_count:
        raise Error("These photos have no annotated boxes, so there is no mAP. Choose others.")
    if found and not by_name and box_count >= _FEWEST_TO_JUDGE and scores[1] < _SUSPECT_SHARE:
        _require_right_order(scores[1], _score(dataset, found, with_classes=False)[1])
    return Precision(len(dataset.samples), *scores)


def _to_stated_size(sample: Sample, size: tuple[int, int], stated: tuple[float, float] | None) -> tuple[float, float]:
    """The scale from a photo that has been resized, to its annotations."""
    if stated is None:
        return 1.0, 1.0
    across, down = stated[0] / size[0], stated[1] / size[1]
    if abs(across / down - 1) > 1 / size[0] + 1 / size[1]:  # more than a pixel's rounding
        raise Error(
            f"{sample.where} is annotated at {stated[0]:g}x{stated[1]:g}, but its photo is {size[0]}x{size[1]}, "
            "which is another shape. Use the photo that was annotated, and check its EXIF orientation."
        )
    return across, down


def _score(dataset: Dataset, found: list[Entry], with_classes: bool = True) -> list[float]:
    from pycocotools.cocoeval import COCOeval

    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(dataset.truth, dataset.truth.loadRes(found), "bbox")
        scorer.params.imgIds = [sample.truth for sample in dataset.samples]
        scorer.params.useCats = int(with_classes)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[:3].tolist()


def _require_right_order(map50: float, without_classes: float) -> None:
    if without_classes > 0.05 and map50 < _SUSPECT_SHARE * without_classes:
        raise Error(
            f"The model finds the objects (AP {without_classes:.2f} at IoU 0.5) but not their classes ({map50:.2f}), "
            "so those are not in the order of the categories' ids. Name them as the categories are, with labels=."
        )
