"""Cases of several nodes, where a backend fuses steps, shares memory and keeps layouts of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from zoo import graph
from zoo.graph import Tensor, concat, conv, depthwise_conv, hints, leaky_relu, relu, relu6
from zoo.testing.case import Case

leaky = partial(leaky_relu, slope=0.1)


def _same(x: Tensor, name: str, outputs: int | None = None, size: int = 1, **arguments: Any) -> Tensor:
    return conv(x, name, outputs or x.shape[3], size, padding=size // 2, **arguments)


def _winograd(x: Tensor) -> Tensor:
    with hints(method="winograd"):
        return _same(x, "head", size=3)


_HEADS: dict[str, Callable[[Tensor], Tensor]] = {
    "pointwise": lambda x: _same(x, "head"),
    "direct": lambda x: _same(x, "head", size=5),
    "winograd": _winograd,
    "grouped": lambda x: _same(x, "head", size=3, groups=x.shape[3] // 4),
    "depthwise": lambda x: depthwise_conv(x, "head", 3, padding=1),
}
_TAILS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda y, x: relu(y),
    "relu6": lambda y, x: relu6(y),
    "leaky": lambda y, x: leaky(y),
    "hard_swish": lambda y, x: graph.hard_swish(y),
    "swish": lambda y, x: graph.swish(y),
    "sigmoid": lambda y, x: graph.sigmoid(y),
    "add": lambda y, x: x + y,
    "add-relu": lambda y, x: relu(y + x),
    "leaky-add": lambda y, x: x + leaky(y),
    "relu6-add-leaky": lambda y, x: leaky(relu6(y) + x),
}


def _fused(x: Tensor, head: str, tail: str) -> Tensor:
    return _TAILS[tail](_HEADS[head](x), x)


def _two_readers(x: Tensor) -> list[Tensor]:
    y = _same(x, "head")
    return [relu(y), y + x]


def _every_step_is_an_output(x: Tensor) -> list[Tensor]:
    y = _same(x, "head")
    return [relu(total := y + x), y, total]


def _shortcut_is_read_later(x: Tensor) -> Tensor:
    """The sum must not be stored over the shortcut."""
    shortcut = relu(_same(x, "first"))
    return concat([relu(_same(shortcut, "second") + shortcut), shortcut])


def fusions() -> Iterator[Case]:
    for head, tails, shapes in [
        ("pointwise", list(_TAILS), [(5, 7, 19), (6, 6, 64), (3, 11, 130)]),
        ("direct", ["relu", "leaky-add"], [(6, 7, 9), (5, 9, 32)]),
        ("winograd", ["relu", "leaky", "leaky-add", "add-relu"], [(7, 6, 17), (9, 13, 64)]),
        ("grouped", ["relu", "add-relu"], [(5, 6, 32), (7, 9, 20)]),
        ("depthwise", ["relu6", "leaky", "hard_swish", "add"], [(7, 6, 19), (9, 13, 48)]),
    ]:
        for index, tail in enumerate(tails):
            quick = f"{head}-{tail}" in ("pointwise-add-relu", "winograd-leaky-add", "depthwise-relu6")
            shape = shapes[0 if quick else index % len(shapes)]
            yield Case(f"{head}-{tail}", partial(_fused, head=head, tail=tail), [shape], quick=quick)
    yield Case("matmul-relu", lambda x: relu(graph.fully_connected(x, "head", 35)), [(50,)])
    yield Case("deconv-relu", lambda x: relu(graph.deconv(x, "head", 17, 2, stride=2)), [(3, 4, 16)])
    yield Case("add-relu", lambda x, y: relu(x + y), [(4, 5, 19)] * 2)
    yield Case("two-convs-meet", lambda x: relu(_same(x, "left", 40) + _same(x, "right", 40)), [(5, 6, 24)])
    yield Case("broadcast-is-no-residual", lambda x, y: _same(x, "head") + y, [(5, 6, 24), (1, 1, 24)])
    yield Case("added-to-itself", lambda x: (y := _same(x, "head")) + y, [(5, 6, 24)])
    yield Case("two-readers", _two_readers, [(5, 6, 24)])
    yield Case("every-step-is-an-output", _every_step_is_an_output, [(5, 6, 24)])
    yield Case("shortcut-is-read-later", _shortcut_is_read_later, [(5, 6, 32)])


def _inverted_residual(x: Tensor, outputs: int, name: str = "block", stride: int = 1, size: int = 3) -> Tensor:
    y = relu6(_same(x, f"{name}/expand", 6 * x.shape[3]))
    y = relu6(depthwise_conv(y, f"{name}/depthwise", size, stride=stride, padding=size // 2))
    y = _same(y, f"{name}/project", outputs)
    return x + y if x.shape == y.shape else y


def _exposed_inverted_residual(x: Tensor) -> list[Tensor]:
    """What a backend would like to keep to itself is also asked for."""
    wide = relu6(_same(x, "expand", 48))
    filtered = relu6(depthwise_conv(wide, "depthwise", 3, padding=1))
    return [_same(filtered, "project", 8), wide, filtered]


def _separable(x: Tensor, stride: int) -> Tensor:
    return relu6(_same(relu6(depthwise_conv(x, "depthwise", 3, stride=stride, padding="same")), "pointwise", 64))


def _bottleneck(x: Tensor, outputs: int, name: str = "block", stride: int = 1, groups: int = 8) -> Tensor:
    y = relu(_same(x, f"{name}/reduce", outputs // 2))
    y = _same(relu(_same(y, f"{name}/grouped", size=3, stride=stride, groups=groups)), f"{name}/expand", outputs)
    return relu(y + (x if x.shape == y.shape else _same(x, f"{name}/shortcut", outputs, stride=stride)))


def _branches(x: Tensor, widths: tuple[int, int]) -> Tensor:
    left, right = relu(_same(x, "left", widths[0])), relu(_same(x, "right", widths[1], 3))
    return _same(concat([left, right, graph.max_pool(x, 3, stride=1, padding=1)]), "after", 24)


def _dense_block(x: Tensor) -> list[Tensor]:
    """Concats of concats, whose parts have other readers."""
    first = concat([x, grown := relu(_same(x, "first", 12))])
    return [concat([first, relu(_same(first, "second", 16))]), concat([grown, x])]


def _growing(x: Tensor) -> Tensor:
    """Each layer reads a concat of all those before it."""
    parts = [relu(_same(x, "first", 16))]
    for index in range(3):
        parts.append(relu(_same(concat(parts), f"layer{index}", 16, 3)))
    return _same(concat(parts), "after", 8)


def _split_and_joined(x: Tensor) -> Tensor:
    """As in YOLOv8: both halves are kept, beside what is made of the second."""
    first, second = graph.split(relu(_same(x, "both", 32)), 2)
    return _same(concat([first, second, second + _same(second, "more", size=3)]), "after", 8)


def _pyramid(coarse: Tensor, fine: Tensor, name: str = "pyramid") -> Tensor:
    enlarged = graph.resize(leaky(_same(coarse, f"{name}/lateral", 16)), scale=2)
    return leaky(_same(concat([enlarged, fine]), f"{name}/merge", 35))


def _squeeze_excite(x: Tensor) -> Tensor:
    return x * graph.sigmoid(_same(relu(_same(graph.average_pool(x), "squeeze", 8)), "excite", x.shape[3]))


def _shuffle_unit(x: Tensor) -> Tensor:
    kept, changed = graph.split(x, 2)
    return graph.channel_shuffle(concat([kept, relu(_same(changed, "branch"))]), 2)


def _views(x: Tensor) -> list[Tensor]:
    """A reshape may share its input's memory, which must then live as long as either is needed."""
    flat = graph.reshape(relu(_same(x, "first")), (-1,))
    return [_same(_same(x, "second"), "third"), relu6(flat), flat]


def blocks() -> Iterator[Case]:
    for shape, outputs, stride, size in [
        ((7, 6, 8), 8, 1, 3),
        ((30, 29, 16), 24, 2, 3),
        ((28, 28, 24), 24, 1, 3),
        ((57, 56, 16), 16, 1, 3),
        ((3, 17, 5), 7, 2, 3),
        ((1, 1, 16), 16, 1, 3),
        ((12, 11, 16), 16, 1, 5),
    ]:
        build = partial(_inverted_residual, outputs=outputs, stride=stride, size=size)
        name = f"inverted-residual-{'x'.join(map(str, shape))}-size{size}-stride{stride}"
        yield Case(name, build, [shape], quick=shape == (7, 6, 8))
    yield Case("inverted-residual-exposed", _exposed_inverted_residual, [(20, 21, 8)])
    for stride in (1, 2):
        yield Case(f"separable-stride{stride}", partial(_separable, stride=stride), [(30, 28, 32)], batch=3)
        yield Case(f"bottleneck-stride{stride}", partial(_bottleneck, outputs=128, stride=stride), [(9, 8, 128)])
    yield Case("branches-whole-vectors", partial(_branches, widths=(32, 16)), [(6, 7, 16)])
    yield Case("branches-odd-widths", partial(_branches, widths=(5, 19)), [(4, 5, 7)], quick=True)
    yield Case("dense-block", _dense_block, [(5, 6, 16)])
    yield Case("growing", _growing, [(5, 6, 16)])
    yield Case("split-and-joined", _split_and_joined, [(5, 6, 16)], quick=True)
    yield Case("upsample-concat-pointwise", _pyramid, [(3, 2, 24), (6, 4, 19)], quick=True)
    yield Case("upsample-concat-pointwise-large", _pyramid, [(13, 13, 32), (26, 26, 64)], batch=3)
    yield Case("squeeze-excite", _squeeze_excite, [(7, 6, 40)], batch=3)
    yield Case("shuffle-unit", _shuffle_unit, [(5, 6, 36)])
    yield Case("views", _views, [(5, 6, 16)])


def _resnext(x: Tensor) -> Tensor:
    x = graph.max_pool(relu(_same(x, "stem", 32, 7, stride=2)), 3, stride=2, padding=1)
    for index, (outputs, stride) in enumerate([(64, 1), (64, 1), (128, 2)]):
        x = _bottleneck(x, outputs, f"block{index}", stride)
    return graph.fully_connected(graph.average_pool(x), "logits", 10)


def _mobilenet(x: Tensor) -> list[Tensor]:
    x = relu6(_same(x, "stem", 8, 3, stride=2))
    for index, (outputs, stride) in enumerate([(16, 2), (16, 1), (24, 2)]):
        x = _inverted_residual(x, outputs, f"block{index}", stride)
    logits = graph.flatten(_same(graph.average_pool(x), "logits", 11))
    return [logits, graph.softmax(logits * 0.25)]


def _detector(x: Tensor) -> Tensor:
    fine = leaky(_same(graph.max_pool(leaky(_same(x, "stem", 16, 3)), 2), "fine", 32, 3, stride=2))
    fine = fine + leaky(_same(leaky(_same(fine, "residual/reduce", 16)), "residual/expand", 32, 3))
    coarse = leaky(_same(fine, "coarse", 64, 3, stride=2))
    rows = []
    for index, features in enumerate([coarse, _pyramid(coarse, fine)]):
        centres, sizes, scores = graph.split(graph.reshape(_same(features, f"head{index}", 21), (-1, 7)), (2, 2, 3))
        rows.append(concat([graph.sigmoid(centres), graph.exp(sizes * 0.125), graph.sigmoid(scores * 0.25)]))
    return concat(rows, axis=1)


def models() -> Iterator[Case]:
    yield Case("resnext", _resnext, [(32, 32, 3)], batch=3, typing="model")
    yield Case("mobilenet", _mobilenet, [(32, 32, 3)], batch=9, typing="model")
    yield Case("detector", _detector, [(32, 24, 3)], typing="model")
