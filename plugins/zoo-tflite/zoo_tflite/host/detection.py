"""Non-maximum suppression, and SSD's post-processing. Boxes are rows of y1, x1, y2, x2. Zeros pad the results."""

from functools import lru_cache
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

import zoo
from zoo_tflite.host.kernel import Kernel, require_room
from zoo_tflite.model import Options


def _post_process(options: Options, offsets: np.ndarray, scores: np.ndarray, anchors: np.ndarray) -> list[np.ndarray]:
    """Gives boxes, classes, scores and their count."""
    settings = _settings(options["Custom"])
    if len(offsets) != 1 or scores.shape[:2] != offsets.shape[:2] or anchors.shape != (offsets.shape[1], 4):
        raise zoo.Error(f"it takes one image, with a row for each anchor, not {offsets.shape} and {scores.shape}")
    background = scores.shape[2] - settings["num_classes"]
    if background not in (0, 1):
        raise zoo.Error(f"it has {scores.shape[2]} scores for {settings['num_classes']} classes")
    places = settings["max_detections"] * settings["max_classes_per_detection"]
    require_room([places, 6])

    boxes, scores = _decoded(offsets[0], anchors, settings), scores[0, :, background:]
    select = _best_of_each_class if settings["use_regular_nms"] else _best_of_all_classes
    rows, classes, positions, count = select(boxes, scores, settings)
    results = [np.zeros((1, places, *shape), np.float32) for shape in [(4,), (), ()]]
    for result, values in zip(results, (boxes[rows], classes, scores[rows, classes]), strict=True):
        result[0, positions] = values
    return [*results, np.array([count])]


@lru_cache(16)
def _settings(custom_options: bytes) -> dict[str, Any]:
    return {"use_regular_nms": False, "detections_per_class": 100, **flexbuffers.Loads(custom_options)}


def _decoded(offsets: np.ndarray, anchors: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """Anchors and offsets are rows of centre y, centre x, height and width. Keypoints may follow an offset's."""
    steps = offsets[:, :4] / np.array([settings[f"{field}_scale"] for field in "yxhw"])
    centre = steps[:, :2] * anchors[:, 2:] + anchors[:, :2]
    half = np.exp(steps[:, 2:]) * anchors[:, 2:] / 2
    return np.hstack([centre - half, centre + half]).astype(np.float32)


Selection = tuple[np.ndarray, np.ndarray, np.ndarray, int]  # each result's anchor, class and place; the count to report


def _best_of_all_classes(boxes: np.ndarray, scores: np.ndarray, settings: dict[str, Any]) -> Selection:
    """LiteRT's fast way: a box competes once, with its best score, and is then listed for its best few classes."""
    kept = _survivors(boxes, scores.max(1), settings, settings["max_detections"])
    pitch = settings["max_classes_per_detection"]
    classes = np.argsort(-scores[kept], kind="stable")[:, :pitch]
    box, rank = np.indices(classes.shape).reshape(2, -1)
    return kept[box], classes.ravel(), box * pitch + rank, len(kept)


def _best_of_each_class(boxes: np.ndarray, scores: np.ndarray, settings: dict[str, Any]) -> Selection:
    most = min(settings["detections_per_class"], settings["max_detections"])
    rows, classes = np.empty((2, 0), int)
    floor = -np.inf  # once the list is full, a later class must beat its last score
    for index, column in enumerate(scores.T):
        kept = _survivors(boxes, np.where(column > floor, column, -np.inf), settings, most)
        rows, classes = np.append(rows, kept), np.append(classes, np.full(len(kept), index))
        best = np.argsort(-scores[rows, classes], kind="stable")[: settings["max_detections"]]
        rows, classes = rows[best], classes[best]
        if len(rows) == settings["max_detections"] > 0:
            floor = scores[rows[-1], classes[-1]]
    return rows, classes, np.arange(len(rows)), len(rows)


def _survivors(boxes: np.ndarray, scores: np.ndarray, settings: dict[str, Any], most: int) -> np.ndarray:
    threshold = np.nextafter(np.float32(settings["nms_iou_threshold"]), np.float32(2))  # here, equal overlap is allowed
    return _suppress(boxes, scores, scores >= np.float32(settings["nms_score_threshold"]), threshold, most)


def _suppress(boxes: np.ndarray, scores: np.ndarray, eligible: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """The rows that greedy suppression keeps, best first. An IoU of `overlap` or more drops the weaker box."""
    rows = np.flatnonzero(eligible)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    kept: list[int] = []
    while len(rows) and len(kept) < most:
        best, rows = rows[0], rows[1:]
        kept.append(best)
        others = boxes[rows]
        shared = _area(np.maximum(others[:, :2], boxes[best, :2]), np.minimum(others[:, 2:], boxes[best, 2:]))
        union = _area(others[:, :2], others[:, 2:]) + _area(boxes[best, :2], boxes[best, 2:]) - shared
        rows = rows[np.divide(shared, union, out=np.zeros_like(union), where=union > 0) < overlap]
    return np.array(kept, int)


def _area(near: np.ndarray, far: np.ndarray) -> np.ndarray:
    sides = np.maximum(far - near, 0)
    return sides[..., 0] * sides[..., 1]


def _nms_v4(
    options: Options, boxes: np.ndarray, scores: np.ndarray, most: np.ndarray, overlap: np.ndarray, least: np.ndarray
) -> list[np.ndarray]:
    """Gives the rows that are kept, and their count."""
    require_room([most.item()])
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)  # either diagonal may be given
    kept = _suppress(corners, scores, scores > least, overlap.item(), most.item())
    return [np.pad(kept, (0, most.item() - len(kept))), np.array(len(kept))]


def _nms_v5(options: Options, boxes: np.ndarray, scores: np.ndarray, *settings: np.ndarray) -> list[np.ndarray]:
    """Gives the rows that are kept, their scores, and their count."""
    *thresholds, sigma = settings
    if sigma:
        raise zoo.Error("it is soft suppression")
    rows, count = _nms_v4(options, boxes, scores, *thresholds)
    return [rows, np.pad(scores[rows[:count]], (0, len(rows) - count)), count]


KERNELS = {
    "NON_MAX_SUPPRESSION_V4": Kernel(_nms_v4, sized_by=(2,)),
    "NON_MAX_SUPPRESSION_V5": Kernel(_nms_v5, sized_by=(2,)),
    "TFLite_Detection_PostProcess": Kernel(_post_process),
}
