"""What each section of a Darknet cfg computes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from zoo import graph
from zoo.errors import Error
from zoo.formats.darknet.cfg import CfgError, Section
from zoo.graph import Tensor
from zoo.models.blocks import conv_bn
from zoo.models.boxes import Head, head

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": graph.elu,
    "leaky": lambda x: graph.leaky_relu(x, 0.1),
    "linear": lambda x: x,
    "logistic": graph.sigmoid,
    "mish": lambda x: x * graph.tanh(graph.softplus(x)),
    "relu": graph.relu,
    "relu6": graph.relu6,
    "swish": graph.swish,
    "tanh": graph.tanh,
}
_TRAINING_KEYS = frozenset({
    "beta_nms", "burnin_update", "cls_normalizer", "counters_per_class", "delta_normalizer", "dont_update", "dropblock",
    "dropblock_size_abs", "dropblock_size_rel", "focal_loss", "ignore_thresh", "iou_loss", "iou_normalizer",
    "iou_thresh", "iou_thresh_kind", "jitter", "label_smooth_eps", "learning_rate", "max", "max_delta",
    "obj_normalizer", "objectness_smooth", "probability", "random", "resize", "smooth", "stopbackward",
    "train_only_bn", "truth_thresh",
})  # fmt: skip
# Keys that change inference and are not supported, with the values at which they change nothing.
_NEUTRAL = {
    **dict.fromkeys(("antialiasing", "binary", "flipped", "maxpool_depth", "new_coords", "xnor"), ("0",)),
    **dict.fromkeys(("dilation", "groups", "scale", "temperature"), ("1", "1.0")),
    "nms_kind": ("default", "greedynms"),
}


@dataclass
class Layers:
    """A cfg's layers so far, numbered as Darknet numbers them."""

    pixels: Tensor
    outputs: list[Tensor | None] = field(default_factory=list)  # None for [yolo], which no layer may read
    heads: list[Head] = field(default_factory=list)

    def add(self, section: Section) -> None:
        if section.kind not in _SECTIONS:
            raise section.error(f"[{section.kind}] is not supported. These are: {', '.join(_SECTIONS)}.")
        try:
            self.outputs.append(_SECTIONS[section.kind](self, section, f"layer{len(self.outputs)}"))
        except CfgError:
            raise
        except Error as error:
            raise section.error(str(error)) from None
        for key, value in section.unasked():
            if key not in _TRAINING_KEYS and value not in _NEUTRAL.get(key, ()):
                problem = (
                    f"{key}={value!r} in [{section.kind}] is not supported. If it affects only training, delete it."
                )
                raise section.error(problem, key)

    def previous(self, section: Section) -> Tensor:
        return self.earlier(section, -1) if self.outputs else self.pixels

    def earlier(self, section: Section, reference: int, key: str | None = None) -> Tensor:
        if not -len(self.outputs) <= reference < len(self.outputs):
            raise section.error(f"layer {len(self.outputs)} has no earlier layer {reference}.", key)
        if output := self.outputs[reference]:
            return output
        raise section.error("a [yolo] layer's output cannot be read. Route from the layer before it.", key)


def _activate(x: Tensor, section: Section, default: str) -> Tensor:
    name = section.text("activation", default)
    if name not in _ACTIVATIONS:
        problem = f"the activation {name!r} is not supported. These are: {', '.join(_ACTIVATIONS)}."
        raise section.error(problem, "activation")
    return _ACTIVATIONS[name](x)


def _convolutional(layers: Layers, section: Section, name: str) -> Tensor:
    filters, size, stride, groups = (section.integer(key, 1) for key in ("filters", "size", "stride", "groups"))
    padding = section.integer("padding", 0, least=0)
    padding = size // 2 if section.flag("pad") else padding
    layer = conv_bn if section.flag("batch_normalize") else graph.conv
    x = layer(layers.previous(section), f"{name}/conv", filters, size, stride=stride, padding=padding, groups=groups)
    return _activate(x, section, "logistic")


def _maxpool(layers: Layers, section: Section, name: str) -> Tensor:
    stride = section.integer("stride", 1)
    size = section.integer("size", stride)
    total = section.integer("padding", size - 1, least=0)
    padding = total // 2, total - total // 2
    return graph.max_pool(layers.previous(section), size, f"{name}/pool", stride=stride, padding=padding)


def _shortcut(layers: Layers, section: Section, name: str) -> Tensor:
    reference, *others = section.integers("from")
    x, y = layers.previous(section), layers.earlier(section, reference, "from")
    if others or x.shape != y.shape:
        raise section.error(f"a shortcut must add one layer of shape {x.shape[1:]}.", "from")
    return _activate(graph.add(x, y, f"{name}/add"), section, "linear")


def _route(layers: Layers, section: Section, name: str) -> Tensor:
    parts = [layers.earlier(section, reference, "layers") for reference in section.integers("layers")]
    groups, group = section.integer("groups", 1), section.integer("group_id", 0, least=0)
    if group >= groups or any(x.shape[-1] % groups for x in parts):
        raise section.error("groups must divide each layer's channels, and group_id must be below it.", "groups")
    shares = [(x, x.shape[-1] // groups) for x in parts]
    return graph.concat([graph.crop(x, slice(group * n, (group + 1) * n)) for x, n in shares], f"{name}/route")


def _upsample(layers: Layers, section: Section, name: str) -> Tensor:
    return graph.resize(layers.previous(section), name=f"{name}/upsample", scale=section.integer("stride", 2))


def _yolo(layers: Layers, section: Section, name: str) -> None:
    x, classes, count = layers.previous(section), section.integer("classes", 20), section.integer("num", 1)
    sizes = section.numbers("anchors")
    if len(sizes) != 2 * count or min(sizes) <= 0:
        raise section.error(f"num={count} needs {2 * count} positive numbers as anchors.", "anchors")
    mask = section.integers("mask", ",".join(map(str, range(count))))
    if not all(0 <= index < count for index in mask):
        raise section.error(f"mask must pick from anchors 0 to {count - 1}.", "mask")
    if x.shape[1:] != (*x.shape[1:3], channels := len(mask) * (5 + classes)):
        raise section.error(
            f"{len(mask)} anchors and {classes} classes need filters={channels} just above, not {x.shape[-1]}.",
            "classes",
        )
    if layers.heads and layers.heads[0].classes != classes:
        raise section.error(f"an earlier [yolo] has classes={layers.heads[0].classes}. Make them agree.", "classes")
    anchors = [(sizes[2 * index], sizes[2 * index + 1]) for index in mask]
    layers.heads.append(head(layers.pixels, x, anchors, section.numbers("scale_x_y", "1")[0]))


def _cost(layers: Layers, section: Section, name: str) -> Tensor:
    section.asked.update(section.entries)
    return layers.previous(section)


_SECTIONS: dict[str, Callable[[Layers, Section, str], Tensor | None]] = {
    "avgpool": lambda layers, section, name: graph.average_pool(layers.previous(section), name=f"{name}/pool"),
    "convolutional": _convolutional,
    "cost": _cost,
    "dropout": lambda layers, section, _: layers.previous(section),
    "maxpool": _maxpool,
    "route": _route,
    "shortcut": _shortcut,
    "softmax": lambda layers, section, name: graph.softmax(graph.flatten(layers.previous(section)), f"{name}/softmax"),
    "upsample": _upsample,
    "yolo": _yolo,
}
