"""A classifier's accuracy on a list of photos and their classes."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from zoo.errors import Error, Notice
from zoo.model import Model
from zoo.vision.labels import read_lines

_FEWEST_FOR_A_HINT = 5


@dataclass(frozen=True)
class Sample:
    where: str  # for messages
    photo: Path
    truth: int  # its class or, for a detector, its image id


@dataclass(frozen=True)
class Accuracy:
    photos: int
    top1_right: int
    top5_right: int
    top1: float
    top5: float


def read_samples(path: Path, photos: str | None = None, selection: str | None = None) -> list[Sample]:
    """Each line is a photo's name, which may have spaces, and then its class. Blank lines do not count."""
    samples = []
    for number, line in enumerate(read_lines(path), 1):
        where = f"Line {number} of {str(path)!r}"
        match line.rsplit(maxsplit=1):
            case []:
                pass
            case [name, truth] if re.fullmatch(r"[0-9]{1,9}", truth):
                samples.append(Sample(where, locate(name, photos, path), int(truth)))
            case _:
                raise Error(f"{where} is {line[:100]!r}. Write a photo's name, a space and its class number, from 0.")
    return select(samples, selection, path)


def locate(name: str, photos: str | None, listing: Path) -> Path:
    """As in the Compute Library, `photos` may be the start of each file's name in place of a folder."""
    if photos is None:
        return listing.parent / name
    return Path(photos, name) if Path(photos).is_dir() else Path(photos + name)


def select(samples: list[Sample], selection: str | None, listing: Path) -> list[Sample]:
    """The samples from START to END inclusive, all of whose photos exist."""
    if not samples:
        raise Error(f"{str(listing)!r} lists no photos. Check the file.")
    if selection is not None:
        match = re.fullmatch(r" *([0-9]{1,9}) *(?:, *([0-9]{1,9}) *)?", selection)
        start, end = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not start <= end < len(samples):
            raise Error(
                f"The range {selection!r} must be START,END or one number, in order, from 0 to {len(samples) - 1}."
            )
        samples = samples[start : end + 1]
    if missing := [sample for sample in samples if not os.path.isfile(sample.photo)]:  # noqa: PTH113 - Path raises on a long name
        others = f" {len(missing) - 1:,} more are missing too." if missing[1:] else ""
        raise Error(
            f"{missing[0].where}: there is no photo {str(missing[0].photo)!r}.{others} Check the name and the folder."
        )
    return samples


def class_count(model: Model, outputs: Sequence[str], remedy: str) -> int:
    """The number of classes, if the model's recipe has one of these `outputs`."""
    model.predict([])  # raises for a model that cannot take photos
    assert model.recipe
    if model.recipe.output not in outputs:
        raise Error(f"This model gives {model.recipe.output}, not {' or '.join(outputs)}. {remedy}")
    shape = model.signature.outputs[0].shape
    return (shape[-1] - 5 if model.recipe.output == "boxes" else max(shape[1:], default=1)) - model.recipe.label_offset


def predictions(model: Model, samples: Sequence[Sample], **options: Any) -> Iterator[tuple[Sample, Any]]:
    """With a progress bar. A photo that cannot be read is an error, since to skip it would change the score."""
    results = model.predict_each((sample.photo for sample in samples), **options)
    with tqdm(samples, unit="photo", leave=False, disable=None) as bar:
        for sample, result in zip(bar, results, strict=True):
            if isinstance(result, Error):
                raise Error(f"{sample.where}: {result}")
            yield sample, result


def evaluate(model: Model, samples: Sequence[Sample]) -> Accuracy:
    classes = class_count(model, ("logits", "probabilities"), "Validate a detector against COCO's instances .json.")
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
