"""The hand-built models of the stored folders. They use only what the release that stored them had."""

import math

from zoo import graph as g
from zoo.graph import ops


def layers():
    """Unnamed layers, a filter with gains, and a case of each rule that format 1's names depended on."""
    x = g.input((8, 8, 3))
    y = g.leaky_relu(g.batch_norm(g.conv(g.pad(x, 1), "stem", 4, 3, bias=False), "norm", gamma=False, beta=False))
    y = g.relu6(g.depthwise_conv(y, "depthwise", 3, padding=1, bias=False))
    y = g.relu(g.concat([y, g.resize(g.max_pool(y, 2), scale=2) * 0.5]) + 1)
    y = g.relu(g.channel_shuffle(g.channel_shuffle(y, 2), 2) - y)
    y = g.average_pool(g.transpose(g.transpose(y, (0, 2, 1, 3)), (0, 2, 3, 1)))
    return g.Graph(x, g.fully_connected(g.transpose(y, (0, 3, 1, 2)), "logits", 3))


def spelt():
    """Swish, hard swish, GELU and layer norm as plain arithmetic, in nodes whose names repeat."""
    x = g.input((6, 6, 3))
    y = g.conv(x, "block/a", 8, 3, bias=False)
    y = g.conv(y * g.sigmoid(y), "block/b", 8, 1, bias=False)
    y = y + y * g.relu6(y + 3) * (1 / 6)
    centred = y - g.apply(ops.Reduce("mean", (3,)), y)
    y = centred / g.sqrt(g.apply(ops.Reduce("mean", (3,)), centred * centred) + 1e-5) * 2 + 1
    y = g.conv(y, "block/c", 8, 1, bias=False)
    y = y * (g.apply(ops.Unary("erf"), y * math.sqrt(0.5)) + 1) * 0.5
    return g.Graph(x, g.fully_connected(g.average_pool(y), "logits", 8, bias=False))
