"""Greedy non-maximum suppression (NMS), for every detector, in time near linear in the number of boxes.

Boxes go best first. The first half is settled, its survivors strike out what they overlap in the second half, and what
is left of that is settled in turn. Striking out halves the boxes by position, so that distant ones never meet.
"""

from dataclasses import dataclass

import numpy as np

_BLOCK = 128  # so few boxes are quicker to compare all with all
_FAR = 1e9  # a width is an exponential, whose area could overflow


def suppress(
    boxes: np.ndarray, ids: np.ndarray, scores: np.ndarray, iou: float, beta: float | None = None
) -> np.ndarray:
    """The indices of the boxes that stay, best first. A box is dropped for a better one of its own class.

    beta: if given, overlap is IoU less (d / c) ** beta. d is the squared distance between the centres, and c is the
    squared diagonal of the box that encloses both.
    """
    edges = np.ascontiguousarray(np.clip(boxes, -_FAR, _FAR).T)
    survivors = _Suppression(edges, ids, iou, beta).survivors(np.lexsort((-scores, ids)))
    return survivors[np.argsort(-scores[survivors], kind="stable")]


@dataclass(frozen=True)
class _Suppression:
    """Its methods take and give arrays of indices."""

    edges: np.ndarray  # (4, boxes)
    ids: np.ndarray
    iou: float
    beta: float | None

    def survivors(self, order: np.ndarray) -> np.ndarray:
        """`order` goes by class, and best first within each."""
        if len(order) <= _BLOCK:
            return self._survivors_of_few(order)
        winners, rest = self.survivors(order[: len(order) // 2]), order[len(order) // 2 :]
        shared_class = self.ids[rest[0]]  # only this one can lie in both halves
        rivals = self.ids[rest] == shared_class
        beaten = np.zeros(len(rest), bool)
        beaten[rivals] = self._beaten(winners[self.ids[winners] == shared_class], rest[rivals])
        return np.concatenate([winners, self.survivors(rest[~beaten])])

    def _survivors_of_few(self, order: np.ndarray) -> np.ndarray:
        beats = np.triu(self._overlap(order, order) & (self.ids[order, None] == self.ids[order]), 1)
        beaten = np.zeros(len(order), bool)
        for position in np.flatnonzero(beats.any(axis=1)).tolist():
            if not beaten[position]:
                beaten |= beats[position]
        return order[~beaten]

    def _beaten(self, winners: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """For each rival, whether any winner overlaps it."""
        edges = self.edges.take(rivals, axis=1)
        winners = winners[self._may_overlap(self.edges.take(winners, axis=1), edges)]
        if len(winners) * len(rivals) <= _BLOCK**2 or len(rivals) == 1:
            return np.logical_or.reduce(self._overlap(winners, rivals))
        most_spread = edges[np.ptp(edges, axis=1).argmax()]
        beaten = np.empty(len(rivals), bool)
        middle = len(rivals) // 2
        by_position = np.argpartition(most_spread, middle)
        for half in by_position[:middle], by_position[middle:]:
            beaten[half] = self._beaten(winners, rivals[half])
        return beaten

    def _may_overlap(self, boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From the most that each box could share with any of `others`. A union is no smaller than the box."""
        within_hull = np.minimum(boxes[2:], others[2:].max(axis=1, keepdims=True))
        within_hull -= np.maximum(boxes[:2], others[:2].min(axis=1, keepdims=True))
        longest_sides = (others[2:] - others[:2]).max(axis=1, keepdims=True)
        shared = np.maximum(np.minimum(within_hull, longest_sides), 0).prod(axis=0)
        return shared > self.iou * (boxes[2:] - boxes[:2]).prod(axis=0)

    def _overlap(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair, whether their overlap is above `iou`."""
        ax1, ay1, ax2, ay2 = self.edges.take(first, axis=1)[..., None]
        bx1, by1, bx2, by2 = self.edges.take(second, axis=1)
        width, height = np.minimum(ax2, bx2) - np.maximum(ax1, bx1), np.minimum(ay2, by2) - np.maximum(ay1, by1)
        touching = (width > 0) & (height > 0)
        if not touching.any():
            return touching
        shared = width * height
        union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
        limit = self.iou
        if self.beta is not None:
            distance = ((ax1 + ax2 - bx1 - bx2) ** 2 + (ay1 + ay2 - by1 - by2) ** 2) / 4
            width, height = np.maximum(ax2, bx2) - np.minimum(ax1, bx1), np.maximum(ay2, by2) - np.minimum(ay1, by1)
            limit = limit + (distance / np.maximum(width**2 + height**2, 1e-30)) ** self.beta
        return touching & (shared > limit * union)
