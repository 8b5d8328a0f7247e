"""Objects' masks: kept small until they are wanted, and written in COCO's run-length encoding."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.vision.maps import Overlay, Samples
from zoo.vision.placement import Pair


@dataclass(frozen=True, eq=False)
class Mask:
    """An object's logits around its box, at the network's resolution. The mask is where they are above 0."""

    logits: np.ndarray
    samples: Samples
    corner: Pair  # of the box, in the photo
    photo: Pair

    @classmethod
    def of(cls, coefficients: np.ndarray, prototypes: np.ndarray, box: list[float], overlay: Overlay) -> "Mask":
        width, height = overlay.placement.photo
        columns, rows = _pixels_within(box[0], box[2], width), _pixels_within(box[1], box[3], height)
        window, inside = overlay.samples(rows, columns).window()
        logits = np.einsum("k,kyx->yx", coefficients, prototypes[:, *window])
        return cls(logits, inside, (columns.start, rows.start), (width, height))

    def patch(self) -> np.ndarray:
        """The part within the box."""
        return self.samples.bilinear(self.logits) > 0

    def write(self, out: np.ndarray) -> np.ndarray:
        """Into a blank array of the photo's size."""
        patch, (left, top) = self.patch(), self.corner
        out[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return out

    def to_json(self) -> dict[str, Any]:
        return run_lengths(self.patch(), self.corner, self.photo)


def run_lengths(patch: np.ndarray, corner: Pair, photo: Pair) -> dict[str, Any]:
    """A mask that is blank outside `patch`, as pycocotools encodes it: runs of 0 and 1 in turn, down each column."""
    (left, top), (width, height) = corner, photo
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    changes, repeats = np.unique((left + columns) * height + top + rows, return_counts=True)
    changes = changes[(repeats == 1) & (changes < width * height)]  # a run may go on into the next column
    return {"size": [height, width], "counts": _as_text(np.diff(changes, prepend=0, append=width * height))}


def _as_text(runs: np.ndarray) -> str:
    """From the fourth on, each run is less the one two before. A letter has five bits of it, and one for "more"."""
    letters = bytearray()
    for value in np.concatenate([runs[:3], runs[3:] - runs[1:-2]]).tolist():
        while not -16 <= value < 16:
            letters.append(ord("0") + 32 + value % 32)
            value >>= 5
        letters.append(ord("0") + value % 32)
    return letters.decode()


def _pixels_within(start: float, stop: float, side: int) -> range:
    """Those whose centres are, and at least one."""
    first = min(math.ceil(start - 0.5), side - 1)
    return range(first, max(math.ceil(stop - 0.5), first + 1))
