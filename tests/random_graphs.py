"""Operators in arrangements that nobody thought of. Few shapes are drawn, since each new one compiles kernels."""

import math
from random import Random

import numpy as np

from zoo import graph
from zoo.graph import concat, constant, conv, crop, ops, relu, reshape
from zoo.testing import Case

MOST_VALUES = 20_000


def _join(x, earlier, random):
    """Parts may repeat, be constant, or be joins and slices themselves."""
    axis = random.choice([len(x.shape) - 1, random.randrange(1, len(x.shape))])
    fitting = [y for y in earlier if (y.shape[:axis], y.shape[axis + 1 :]) == (x.shape[:axis], x.shape[axis + 1 :])]
    fitting = [y for y in fitting if len(y.shape) == len(x.shape)]
    parts = [x, *random.choices(fitting, k=random.randint(1, 2))]
    if random.random() < 0.2:
        parts.append(constant(np.linspace(-1, 1, x.type.size).reshape(x.shape)))
    return concat(random.sample(parts, len(parts)), axis=axis)


def _slice(x, earlier, random):
    axis = random.choice([len(x.shape) - 1, random.randrange(1, len(x.shape))])
    first, step = random.randrange(x.shape[axis]), random.choice([1, 1, 1, 2, -1])
    return crop(x, slice(first, random.randint(first + 1, x.shape[axis]) if step > 0 else None, step), axis=axis)


def _whole_quads(x, earlier, random):
    """A slice that a backend with vector loads can leave where it is."""
    first = random.randrange(0, x.shape[-1], 4)
    return crop(x, slice(first, first + 4 * random.randint(1, 4)), axis=len(x.shape) - 1)


def _reshape(x, earlier, random):
    sizes, left = [], x.type.size
    for _ in range(random.randint(0, 3)):
        sizes.append(random.choice([size for size in range(1, 9) if left % size == 0]))
        left //= sizes[-1]
    return reshape(x, [*sizes, left])


def _transpose(x, earlier, random):
    return graph.transpose(x, [0, *random.sample(range(1, len(x.shape)), len(x.shape) - 1)])


def _pad(x, earlier, random):
    widths = [tuple(random.randrange(min(size, 3)) for _ in "ab") for size in x.shape]
    return graph.apply(ops.Pad(tuple(widths), random.choice(["constant", "reflect", "edge"])), x)


def _rectify(x, earlier, random):
    return relu(x)


def _add(x, earlier, random):
    def broadcasts(y):
        return len(y.shape) == len(x.shape) and all(
            size in (1, own) for size, own in zip(y.shape, x.shape, strict=True)
        )

    return x + random.choice(list(filter(broadcasts, earlier)))


def _reduce(x, earlier, random):
    first = random.randrange(1, len(x.shape))
    axes = tuple(range(first, random.randint(first + 1, len(x.shape))))
    return graph.apply(ops.Reduce(random.choice(["mean", "max"]), axes), x)


def _as_map(x):
    return x if len(x.shape) == 4 else reshape(x, (math.prod(x.shape[1:-1]), 1, x.shape[-1]))


def _convolve(x, earlier, random):
    """The padding may exceed the window, and so may the stride."""
    x, size = _as_map(x), random.choice([1, 3])
    padding = max(size // 2, random.choice([0, 0, 4]))
    return conv(x, f"conv{len(earlier)}", 19, size, stride=random.choice([1, 1, 4]), padding=padding)


def _depthwise(x, earlier, random):
    options = random.choice([{"padding": 1}, {"padding": 5, "stride": 4}, {"padding": 2, "dilation": 2}])
    return graph.depthwise_conv(_as_map(x), f"depthwise{len(earlier)}", 3, **options)


def _pool(x, earlier, random):
    pool, size = random.choice([graph.max_pool, graph.average_pool]), random.choice([1, 3, 13])
    return pool(_as_map(x), size, stride=random.choice([1, 2, 5]), padding=size // 2)


def _resize(x, earlier, random):
    return graph.resize(_as_map(x), (random.randint(1, 7), 5), mode=random.choice(["nearest", "bilinear"]))


MOVES = [_join, _join, _join, _slice, _slice, _reshape, _transpose, _pad, _rectify]
CHANNEL_MOVES = [_join, _join, _whole_quads, _whole_quads, _whole_quads, _rectify]
SUMS = [_add, _add, _reduce, _convolve, _convolve, _depthwise, _pool, _resize]


def random_case(seed, steps, shape=None, **options):
    def build(x):
        random, tensors = Random(seed), [x, relu(x)]
        for _ in range(random.randint(2, 10)):
            y = random.choice(steps)(random.choice([tensors[-1], random.choice(tensors)]), tensors, random)
            if y not in tensors and y.type.size <= MOST_VALUES:
                tensors.append(y)
        read = {source for y in tensors for source in y.inputs}
        return [y for y in tensors[1:] if y not in read or random.random() < 0.15]

    shape = shape or Random(seed).choice([(19,), (6, 19), (1, 1, 19), (6, 5, 19), (6, 5, 32), (2, 3, 2, 5)])
    return Case(f"seed{seed}", build, [shape], **options)
