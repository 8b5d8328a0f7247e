"""The Compute Library's YOLOv3 output detector, which decodes the three raw heads of a 416x416, 80-class YOLOv3."""

from numpy.typing import ArrayLike

from zoo.catalogue.network import Network
from zoo.graph import Graph, Tensor, concat, input, parameter
from zoo.models.boxes import Head, decode, grid
from zoo.models.yolo import YOLOV3_ANCHORS

# Each head's side, and the files of its cells, stride and anchors.
_HEADS = [
    (13, "Reshape_3", "mul_y", "mul_1"),
    (26, "Reshape_7", "mul_3_y", "mul_4"),
    (52, "Reshape_11", "mul_6_y", "mul_7"),
]


def yolov3_detector() -> Network:
    """Its constants are parameters, so that a folder can replace the values that are computed here."""
    computed: dict[str, ArrayLike] = {}

    def replaceable(name: str, shape: tuple[int, ...], values: ArrayLike) -> Tensor:
        computed[name] = values
        return parameter(name, shape, "scale")

    heads = []
    for index, ((side, *files), anchors) in enumerate(zip(_HEADS, YOLOV3_ANCHORS, strict=True), 1):
        cells, sizes = grid(side, side, anchors)
        heads.append(
            Head(
                input((side, side, 255), f"input_to_detector_{index}"),
                replaceable(f"detector_yolo-v3_{files[0]}", (1, *cells.shape), cells),
                replaceable(f"detector_yolo-v3_{files[1]}", (2,), [416 / side] * 2),
                replaceable(f"detector_yolo-v3_{files[2]}", (1, *sizes.shape), sizes),
            )
        )
    half = concat([replaceable(f"ConstantFolding_truediv{axis}_recip", (1, 1), 0.5) for axis in ("", "_1")])
    return Network(Graph([head.raw for head in heads], decode(heads, half)), computed, layout="nhwc")
