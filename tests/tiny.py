"""Models and photos small enough to use freely."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

import zoo
from zoo import graph as g

RECIPE = zoo.Recipe("logits", "crop", "bicubic", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop=0.875)


def classifier_graph(size=16, classes=10):
    x = g.input((size, size, 3))
    y = g.relu(g.conv(x, "conv", 8, 3, stride=2, padding=1))
    return g.Graph(x, g.fully_connected(y, "logits", classes))


def classifier(target="reference", size=16, **options):
    return zoo.load(classifier_graph(size), target, **{"weights": "random", "recipe": RECIPE} | options)


def answering(answer, size=(8, 8), **recipe):
    """A model that gives `answer` for any photo. `size` is its input's width and height."""
    x = g.input((size[1], size[0], 3))
    y = g.constant(np.asarray(answer)[None])
    return zoo.load(g.Graph(x, y), "reference", recipe=replace(RECIPE, **recipe))


def pixels(seed=0, width=40, height=30):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def write_photos(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:04}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        Image.fromarray(pixels(number, 30 + number % 7)).save(path)
    return paths
