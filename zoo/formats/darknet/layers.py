"""What each section of a Darknet cfg computes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from zoo import graph
from zoo.errors import Error
from zoo.formats.darknet.cfg import CfgError, Section
from zoo.formats.darknet.keys import OTHER_WAY, check_unread
from zoo.graph import Shape, Tensor, ops
from zoo.models.blocks import conv_bn
from zoo.models.boxes import GREEDY_NMS_BETA, Head, head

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


@dataclass
class Layers:
    """A cfg's layers so far, numbered as Darknet numbers them."""

    pixels: Tensor
    outputs: list[Tensor | None] = field(default_factory=list)  # None for [yolo], which no layer may read
    heads: list[Head] = field(default_factory=list)
    nms_beta: float | None = None  # as in a recipe

    def add(self, section: Section) -> None:
        if section.kind not in _SECTIONS:
            raise section.error(f"[{section.kind}] is not supported. These are: {', '.join(_SECTIONS)}. {OTHER_WAY}")
        try:
            self.outputs.append(_SECTIONS[section.kind](self, section, f"layer{len(self.outputs)}"))
        except CfgError:
            raise
        except Error as error:
            raise section.error(str(error)) from None
        check_unread(section)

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


def _strides(section: Section) -> ops.Pair:
    stride = section.integer("stride", 1)
    return section.integer("stride_y", stride), section.integer("stride_x", stride)


def _convolutional(layers: Layers, section: Section, name: str) -> Tensor:
    filters, size, groups = (section.integer(key, 1) for key in ("filters", "size", "groups"))
    stride = _strides(section)
    padding = section.integer("padding", 0, least=0)
    padding = size // 2 if section.flag("pad") else padding
    normalized, across_batches = section.flag("batch_normalize"), section.flag("cbn")
    layer = conv_bn if normalized or across_batches else graph.conv
    x = layer(layers.previous(section), f"{name}/conv", filters, size, stride=stride, padding=padding, groups=groups)
    return _activate(x, section, "logistic")


def _maxpool(layers: Layers, section: Section, name: str) -> Tensor:
    stride = _strides(section)
    size = section.integer("size", section.integer("stride", 1))
    total = section.integer("padding", size - 1, least=0)
    padding = total // 2, total - total // 2
    return graph.max_pool(layers.previous(section), size, f"{name}/pool", stride=stride, padding=padding)


def _shortcut(layers: Layers, section: Section, name: str) -> Tensor:
    x = layers.previous(section)
    for reference in section.integers("from"):
        x = graph.add(x, _fitted(layers.earlier(section, reference, "from"), x, section), f"{name}/add")
    return _activate(x, section, "linear")


def _fitted(y: Tensor, x: Tensor, section: Section) -> Tensor:
    """`y` in the shape of `x`, as Darknet's `shortcut_cpu` lays one over the other. What `y` lacks is zero.

    The first channels line up. A larger map gives every n-th pixel, and a smaller one goes to every n-th.
    """
    if y.shape == x.shape:
        return y
    strides = {have // want for have, want in zip(y.shape[1:3], x.shape[1:3], strict=True)}
    gaps = {want // have for have, want in zip(y.shape[1:3], x.shape[1:3], strict=True)}
    if len(x.shape) != 4 or len(y.shape) != 4 or len(strides) > 1 or len(gaps) > 1:
        problem = f"a shortcut cannot add {y.shape[1:]} to {x.shape[1:]}: height and width must differ by one factor."
        raise section.error(problem, "from")
    (stride,), (gap,) = strides, gaps
    y = graph.crop(y, slice(x.shape[3]))
    if gap > 1:
        _, rows, columns, channels = y.shape
        pixels = graph.reshape(y, (rows, 1, columns, 1, channels))
        blocks = _padded(pixels, (1, rows, gap, columns, gap, channels))
        y = graph.reshape(blocks, (rows * gap, columns * gap, channels))
    elif stride > 0:
        for axis in (1, 2):
            y = graph.crop(y, slice(0, x.shape[axis] * stride, stride), axis=axis)
    return _padded(y, x.shape)


def _padded(x: Tensor, shape: Shape) -> Tensor:
    widths = tuple((0, want - have) for have, want in zip(x.shape, shape, strict=True))
    return x if x.shape == shape else graph.apply(ops.Pad(widths), x)


def _scale_channels(layers: Layers, section: Section, name: str) -> Tensor:
    x = _source(layers, section)
    shape = (*x.shape[:-1], 1) if section.flag("scale_wh") else (1, 1, 1, x.shape[-1])
    return _gated(x, shape, layers, section, name)


def _sam(layers: Layers, section: Section, name: str) -> Tensor:
    x = _source(layers, section)
    return _gated(x, x.shape, layers, section, name)


def _source(layers: Layers, section: Section) -> Tensor:
    return layers.earlier(section, section.integer("from", least=-len(layers.outputs)), "from")


def _gated(x: Tensor, gate_shape: Shape, layers: Layers, section: Section, name: str) -> Tensor:
    """`x` times the previous layer."""
    gate = layers.previous(section)
    if gate.shape != gate_shape:
        raise section.error(f"the layer above must have the shape {gate_shape[1:]}, not {gate.shape[1:]}.")
    return _activate(graph.multiply(x, gate, f"{name}/scale"), section, "linear")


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
    bounded = section.flag("new_coords")
    if layers.heads and layers.heads[0].bounded != bounded:
        raise section.error("an earlier [yolo] has another new_coords. Make them agree.", "new_coords")
    if bounded:  # Darknet leaves the sigmoid to the layer above, and `decode` has its own
        if x.op != ops.Unary("sigmoid"):
            raise section.error("new_coords=1 needs activation=logistic just above.", "new_coords")
        (x,) = x.inputs
    layers.heads.append(head(layers.pixels, x, anchors, section.number("scale_x_y", 1), bounded))
    layers.nms_beta = _nms_beta(section)  # Darknet suppresses all heads' boxes by the last head's rule


def _nms_beta(section: Section) -> float | None:
    betas = {"default": None, "greedynms": GREEDY_NMS_BETA, "diounms": section.number("beta_nms", GREEDY_NMS_BETA)}
    kind = section.text("nms_kind", "default")
    if kind not in betas:
        raise section.error(f"nms_kind is one of {', '.join(betas)}, not {kind!r}.", "nms_kind")
    if kind == "diounms" and section.number("beta_nms", GREEDY_NMS_BETA) <= 0:
        raise section.error("beta_nms must be above 0.", "beta_nms")
    return betas[kind]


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
    "sam": _sam,
    "scale_channels": _scale_channels,
    "shortcut": _shortcut,
    "softmax": lambda layers, section, name: graph.softmax(graph.flatten(layers.previous(section)), f"{name}/softmax"),
    "upsample": _upsample,
    "yolo": _yolo,
}
