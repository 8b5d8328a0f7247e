"""Reads a Darknet `.cfg`, with the `.weights` beside it unless `weights=` gives others."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from zoo.catalogue.network import Network
from zoo.errors import Error
from zoo.formats.darknet.cfg import read_sections
from zoo.formats.darknet.layers import Layers
from zoo.graph import Graph, input, ops
from zoo.models.blocks import Size, image
from zoo.models.boxes import DARKNET, decode
from zoo.weights.checkpoints import read_darknet
from zoo.weights.stored import Misfit, Stored, count_values


def read(path: Path, size: Size | None = None) -> Network:
    """`size` overrides the cfg's own."""
    sections = read_sections(path)
    if len(sections) < 2 or (net := sections.pop(0)).kind not in ("net", "network"):
        raise Error(f"{str(path)!r} is no Darknet cfg, which is [net] followed by layers. Check the file.")
    sides = (net.integer("height"), net.integer("width")) if size is None else image(size).shape[1:3]
    layers = Layers(input((*sides, net.integer("channels"))))
    for section in sections:
        layers.add(section)

    recipe = replace(DARKNET, fit="letterbox") if net.flag("letter_box") else DARKNET
    if layers.heads:
        output = decode(layers.heads)
        recipe = replace(recipe, nms_beta=layers.nms_beta)
    else:
        output = layers.previous(sections[-1])
        recipe = replace(recipe, output="probabilities" if isinstance(output.op, ops.Softmax) else "features")
        if output.type.size == output.shape[-1]:  # one vector for the photo: Darknet's classifiers see its centre
            recipe = replace(recipe, fit="crop")
    checkpoint = partial(_read_weights, layers)
    beside = path.with_suffix(".weights")
    graph = Graph(layers.pixels, output)
    return Network(graph, partial(checkpoint, beside), recipe, checkpoint=checkpoint, weights_file=beside)


def _read_weights(layers: Layers, path: Path, _: Graph) -> dict[str, Stored]:
    """The file holds every layer in the cfg's order, even one that no output needs."""
    whole = Graph(layers.pixels, [x for x in layers.outputs if x])
    try:
        return read_darknet(path, whole)
    except Misfit as misfit:
        convs = [head for head in layers.heads if isinstance(head.raw.op, ops.Conv)]
        # A class takes one filter and one bias for each anchor of each head.
        per_class = sum((head.raw.inputs[1].type.size + head.raw.shape[3]) // (5 + head.classes) for head in convs)
        if convs and (classes := misfit.suits(count_values(whole), convs[0].classes, per_class)):
            raise Error(f"{misfit} These weights would suit {classes} classes.") from None
        raise
