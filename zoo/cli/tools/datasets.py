"""Photos whose right answers are known. Classifiers and detectors are both scored on these."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.errors import Error
from zoo.host.progress import progress_bar
from zoo.model import Model


@dataclass(frozen=True)
class Sample:
    where: str  # for messages
    photo: Path
    truth: int  # its class or, for a detector, its image id


def locator(photos: str | None, listing: Path) -> Callable[[str], Path]:
    """Gives the path for a name. As in the Compute Library, `photos` may be the start of each path, and no folder."""
    if photos is None or Path(photos).is_dir():
        return (listing.parent if photos is None else Path(photos)).joinpath
    if not any(glob.iglob(f"{glob.escape(photos)}*")):  # noqa: PTH207 - Path.glob takes no absolute pattern
        raise Error(f"There is no folder {photos!r}. Check the path.")
    return lambda name: Path(photos + name)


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


def require_task(model: Model, task: str, remedy: str) -> None:
    model.predict([])  # raises for a model that cannot take photos
    assert model.recipe
    if model.recipe.task != task:
        raise Error(f"This model gives {model.recipe.output}, so it does not {task}. {remedy}")


def predictions(model: Model, samples: Sequence[Sample], **options: Any) -> Iterator[tuple[Sample, Any]]:
    """With a progress bar. A photo that cannot be read is an error, since to skip it would change the score."""
    results = model.predict_each((sample.photo for sample in samples), **options)
    with progress_bar(samples, unit="photo", leave=False, disable=None) as bar:
        for sample, result in zip(bar, results, strict=True):
            if isinstance(result, Error):
                raise Error(f"{sample.where}: {result}")
            yield sample, result
