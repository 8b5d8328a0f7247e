"""A picture of a graph, through Graphviz. Fused layers share a box, and a block that repeats is drawn once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import cycle

from zoo.backend.fusion import fuse
from zoo.cli.tools.summary import describe, operators_of
from zoo.errors import Error
from zoo.graph import Graph, Tensor
from zoo.host.text import printable, shortened

try:
    import graphviz
except ImportError:
    raise Error("Drawing needs the graphviz package. Install it with: pip install 'cnn-zoo[draw]'") from None

FORMATS = (".svg", ".png", ".pdf", ".dot")
FILLS = ("#cfe3f7", "#fbdcb4", "#cdebc9", "#ead1ee", "#f7f0b2", "#f6c9c9")
LONGEST_BLOCK = 12
LONGEST_NAME = 40


@dataclass(frozen=True)
class Box:
    name: str
    text: str
    backend: str | None  # None for an input
    reads: tuple[int, ...]  # how many boxes back each of its sources is


def render(graph: Graph, backends: Mapping[Tensor, str], suffix: str) -> bytes:
    if suffix.lower() not in FORMATS:
        raise Error(f"Cannot draw as {suffix!r}. End the name in one of: {', '.join(FORMATS)}.")
    picture = _picture(_boxes(graph, backends))
    if suffix.lower() == ".dot":
        return picture.source.encode()
    try:
        return picture.pipe(format=suffix[1:].lower(), quiet=True)
    except graphviz.ExecutableNotFound:
        raise Error("Graphviz's dot program is not installed. Install Graphviz, or draw as .dot.") from None
    except graphviz.CalledProcessError as error:
        raise Error(f"Graphviz failed ({error}). Try .svg or .dot.") from None


def _boxes(graph: Graph, backends: Mapping[Tensor, str]) -> list[Box]:
    places = {x: place for place, x in enumerate(graph.inputs)}
    boxes = [Box(x.name, _shape(x), None, ()) for x in graph.inputs]
    runs: list[Sequence[Tensor]] = []
    for group in fuse(graph, lambda node: node.multiplies > 0):
        together = len({backends[node] for node in group.nodes}) == 1
        runs += [group.nodes] if together else [[node] for node in group.nodes]
    for first, *followers in runs:
        nodes, place = [first, *followers], len(boxes)
        sources = dict.fromkeys(x for node in nodes for x in node.inputs if x.batched and x not in nodes)
        operators = ", ".join([describe(first), *(operators_of([node]) for node in followers)])
        text = f"{operators}\n{_shape(nodes[-1])}{' (output)' * (nodes[-1] in graph.outputs)}"
        boxes.append(Box(first.name, text, backends[first], tuple(place - places[x] for x in sources)))
        places[nodes[-1]] = place
    return boxes


def _blocks(boxes: Sequence[Box]) -> Iterator[tuple[int, int, int]]:
    """(start, length, repeats) for all the boxes. A block reads only the box before it, and only its last is read."""
    last_readers = {place - back: place for place, box in enumerate(boxes) for back in box.reads}
    looks = [(box.text, box.backend, box.reads) for box in boxes]

    def repeats(start: int, length: int) -> int:
        if not all(box.reads and max(box.reads) <= step + 1 for step, box in enumerate(boxes[start : start + length])):
            return 1
        count, end = 1, start + length
        while looks[end : end + length] == looks[start : start + length] and all(
            last_readers.get(place, 0) < end + length for place in range(end - length, end + length - 1)
        ):
            count, end = count + 1, end + length
        return count

    start = 0
    while start < len(boxes):
        choices = [(length, repeats(start, length)) for length in range(1, LONGEST_BLOCK + 1)]
        length, count = max(choices, key=lambda choice: choice[0] * (choice[1] - 1))
        yield start, length, count
        start += length * count


def _picture(boxes: Sequence[Box]) -> graphviz.Digraph:
    font = {"fontname": "Helvetica", "fontsize": "10"}
    picture = graphviz.Digraph(
        graph_attr={**font, "ranksep": "0.22", "nodesep": "0.2"},
        node_attr={**font, "shape": "box", "style": "rounded,filled", "color": "#667788", "margin": "0.08,0.04"},
        edge_attr={"color": "#667788", "arrowsize": "0.6"},
    )
    fills = dict(zip(dict.fromkeys(box.backend for box in boxes if box.backend), cycle(FILLS), strict=False))
    with picture.subgraph(name="cluster_key", graph_attr={"label": "backends", "color": "#cccccc"}) as key:
        for index, (backend, fill) in enumerate(fills.items()):
            key.node(f"key{index}", _label(backend), fillcolor=fill, height="0.25")
    drawn_as: dict[int, int] = {}
    for start, length, count in _blocks(boxes):
        frame = {"label": f"{count} times", "labeljust": "l", "style": "dashed,rounded", "color": "#667788"}
        with (
            picture.subgraph(name=f"cluster_{start}", graph_attr=frame) if count > 1 else nullcontext(picture) as parent
        ):
            for place, box in enumerate(boxes[start : start + length], start):
                label = _label(shortened(box.name, LONGEST_NAME), *box.text.split("\n"))
                parent.node(str(place), label, fillcolor=fills.get(box.backend or "", "white"))
                for back in box.reads:
                    picture.edge(str(drawn_as.get(place - back, place - back)), str(place))
        drawn_as[start + length * count - 1] = start + length - 1
    return picture


def _shape(x: Tensor) -> str:
    return " x ".join(map(str, x.shape[1:]))


def _label(*lines: str) -> str:
    """Graphviz reads backslashes, entities and angle brackets in a label as markup."""
    return graphviz.nohtml(r"\n".join(graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines))
