"""A classifier's accuracy on a list of photos and their classes."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zoo.cli.tools.datasets import Sample, locator, predictions, require_task, select
from zoo.errors import Error, Notice
from zoo.host.text import read_lines
from zoo.model import Model

_FEWEST_FOR_A_HINT = 5


@dataclass(frozen=True)
class Accuracy:
    photos: int
    top1_right: int
    top5_right: int
    top1: float
    top5: float


def read_samples(path: Path, photos: str | None = None, selection: str | None = None) -> list[Sample]:
    """Each line is a photo's name, which may have spaces, and then its class. Blank lines do not count."""
    samples, locate = [], locator(photos, path)
    for number, line in enumerate(read_lines(path), 1):
        where = f"Line {number} of {str(path)!r}"
        match line.rsplit(maxsplit=1):
            case []:
                pass
            case [name, truth] if re.fullmatch(r"[0-9]{1,9}", truth):
                samples.append(Sample(where, locate(name), int(truth)))
            case _:
                raise Error(f"{where} is {line[:100]!r}. Write a photo's name, a space and its class number, from 0.")
    return select(samples, selection, path)


def evaluate(model: Model, samples: Sequence[Sample]) -> Accuracy:
    require_task(model, "classify", "Validate a detector against COCO's instances .json.")
    classes = len(model.labels or ())
    if stray := next((sample for sample in samples if sample.truth >= classes), None):
        raise Error(f"{stray.where} has class {stray.truth}, but the model's are 0 to {classes - 1}. Count from 0.")
    top1 = top5 = 0
    for sample, result in predictions(model, samples, top=5):
        top1 += int(result.ids[0] == sample.truth)
        top5 += sample.truth in result.ids
    count = len(samples)
    if count >= _FEWEST_FOR_A_HINT and top1 / count <= min(1.2 / classes + 0.02, 0.6):
        warnings.warn(
            "Top-1 is near chance. Check the label offset (a background class, or classes counted from 1), the order "
            "of the classes, and the preprocessing.",
            Notice,
            stacklevel=2,
        )
    return Accuracy(count, top1, top5, top1 / count, top5 / count)
