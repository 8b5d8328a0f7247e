"""From a network's output to the best classes and boxes."""

import numpy as np

_BLOCK = 128  # boxes that are compared with the rest at once, which bounds the memory of the comparison


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest scores. Of equal ones, the lower index comes first."""
    cut = max(0, len(scores) - count)
    contenders = np.flatnonzero(scores >= np.partition(scores, cut)[cut])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


def candidates(rows: np.ndarray, threshold: float, offset: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The box, best class and score of each row (corners, objectness, classes) that scores over the threshold.

    The first `offset` classes are left out. NaN passes, for the caller to report.
    """
    rows = rows[~(rows[:, 4] <= threshold)]  # no score is above its objectness, and this leaves few rows
    classes = rows[:, 5 + offset :]
    ids = classes.argmax(axis=1)
    scores = rows[:, 4] * classes[np.arange(len(rows)), ids]
    passed = ~(scores <= threshold)
    return rows[passed, :4], ids[passed], scores[passed]


def suppress(
    boxes: np.ndarray, ids: np.ndarray, scores: np.ndarray, iou: float, beta: float | None = None
) -> np.ndarray:
    """Greedy non-maximum suppression within each class. Gives the indices of the boxes that stay, best first."""
    boxes = np.clip(boxes, -1e9, 1e9)  # a width is an exponential, whose area could overflow
    waiting = np.lexsort((-scores, ids))
    kept = []
    while len(waiting):
        block = waiting[:_BLOCK]
        rivals = waiting[: np.searchsorted(ids[waiting], ids[block[-1]], side="right")]
        beats = _overlap(boxes[block], boxes[rivals], iou, beta) & (ids[block, None] == ids[rivals])
        beaten = np.zeros(len(rivals), bool)
        for position, index in enumerate(block.tolist()):
            if not beaten[position]:
                kept.append(index)
                beaten |= beats[position]
        waiting = np.concatenate([rivals[_BLOCK:][~beaten[_BLOCK:]], waiting[len(rivals) :]])
    survivors = np.array(kept, np.intp)
    return survivors[np.argsort(-scores[survivors], kind="stable")]


def _overlap(first: np.ndarray, second: np.ndarray, iou: float, beta: float | None) -> np.ndarray:
    """For each pair, whether its intersection over its union is above `iou`."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.T[..., None], np.ascontiguousarray(second.T)
    width, height = np.minimum(ax2, bx2) - np.maximum(ax1, bx1), np.minimum(ay2, by2) - np.maximum(ay1, by1)
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    if beta is not None:
        centres = ((ax1 + ax2 - bx1 - bx2) ** 2 + (ay1 + ay2 - by1 - by2) ** 2) / 4
        diagonal = (np.maximum(ax2, bx2) - np.minimum(ax1, bx1)) ** 2
        diagonal += (np.maximum(ay2, by2) - np.minimum(ay1, by1)) ** 2
        iou = iou + (centres / np.maximum(diagonal, 1e-30)) ** beta
    return shared > iou * ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)
