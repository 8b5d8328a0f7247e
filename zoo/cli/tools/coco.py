"""A detector's mean average precision, as pycocotools computes it."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.cli.tools.datasets import Sample, class_count, locator, predictions, select
from zoo.errors import Error
from zoo.host.text import read_lines
from zoo.model import Model

THRESHOLD = 0.005  # Darknet's own for validation: weak detections add to recall, and cost nothing where they rank last


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    categories: dict[int, str]  # in the order of their ids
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

    truth, locate = COCO(), locator(photos, path)
    try:
        contents = json.loads("\n".join(read_lines(path)))
        samples = [
            Sample(f"Image {image['id']} of {str(path)!r}", locate(image["file_name"]), image["id"])
            for image in contents["images"]
        ]
        categories = dict(sorted((category["id"], category["name"]) for category in contents["categories"]))
        boxes = [_annotation(number, box) for number, box in enumerate(contents["annotations"], 1)]
        truth.dataset = {"info": {}, **contents, "annotations": boxes}
        with redirect_stdout(io.StringIO()):
            truth.createIndex()
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Error(
            f"{str(path)!r} is not COCO's JSON ({cause}). It needs images, annotations and categories."
        ) from None
    return Dataset(select(samples, selection, path), categories, truth)


def _annotation(number: int, box: dict[str, Any]) -> dict[str, Any]:
    """Numbered afresh, since pycocotools takes a match with annotation 0 for no match."""
    x, y, width, height = map(float, box["bbox"])
    return {"iscrowd": 0, "area": width * height, **box, "id": number, "bbox": [x, y, width, height]}


def evaluate(model: Model, dataset: Dataset, threshold: float | None = None) -> Precision:
    from pycocotools.cocoeval import COCOeval

    category_ids, found = _category_ids(model, dataset), []
    for sample, result in predictions(model, dataset.samples, threshold=THRESHOLD if threshold is None else threshold):
        rows = zip(result.boxes.tolist(), result.ids.tolist(), result.scores.tolist(), strict=True)
        for (left, top, right, bottom), id, score in rows:
            box = [left, top, right - left, bottom - top]
            found.append({"image_id": sample.truth, "category_id": category_ids[id], "bbox": box, "score": score})
    if not found:
        return Precision(len(dataset.samples), 0.0, 0.0, 0.0)
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(dataset.truth, dataset.truth.loadRes(found), "bbox")
        scorer.params.imgIds = [sample.truth for sample in dataset.samples]
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    if scorer.stats[0] < 0:
        raise Error("These photos have no annotated boxes, so there is no mAP. Choose others.")
    return Precision(len(dataset.samples), *scorer.stats[:3].tolist())


def _category_ids(model: Model, dataset: Dataset) -> list[int]:
    """Each class's category: the one of its name if all have one, or else the one in its place."""
    classes = class_count(model, ("boxes",), "Validate a classifier against a list of photos and their classes.")
    by_name = {name: id for id, name in dataset.categories.items()}
    labels = (model.recipe and model.recipe.labels) or ()
    if labels and len(by_name) == len(dataset.categories) and by_name.keys() >= set(labels[-classes:]):
        return [by_name[label] for label in labels[-classes:]]
    if classes != len(dataset.categories):
        raise Error(
            f"The model has {classes} classes and the annotations have {len(dataset.categories)} categories. "
            "Give labels that are spelt as the categories are."
        )
    return list(dataset.categories)
