"""The flags that say which model to load and how. They reach a command as one `Request`."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli import compute_library
from zoo.cli.output import say
from zoo.resolving import find_spec, resolve
from zoo.vision.folders import has_photo_suffix, has_video_suffix
from zoo.vision.recipe import NAMED

Command = Callable[..., None]

PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@dataclass(frozen=True)
class Request:
    model: str
    arguments: dict[str, Any]  # of `zoo.load`

    @property
    def spec(self) -> zoo.ModelSpec | None:
        return find_spec(self.model)

    @property
    def targets(self) -> list[str]:
        return self.arguments.get("target", ["neon"])

    def load(self, show_plan: bool = False, for_photos: bool = False) -> zoo.Model:
        """The model, which is closed when the command ends. For photos, a missing recipe is told before it compiles."""
        if weights := self.arguments.get("weights"):
            compute_library.check_data_folder(self.spec, weights)
        arguments = {"recipe": "own"} | self.arguments if for_photos else self.arguments
        model = click.get_current_context().with_resource(zoo.load(self.model, **arguments))
        if show_plan:
            say(model.plan, err=True)
        return model

    def network(self) -> tuple[zoo.Network, dict[str, Any]]:
        """The model as declared, with no weights read, and the options that it leaves to the backends."""
        loading = inspect.signature(zoo.load).parameters.keys() - {"recipe"}
        return resolve(self.model, **{key: value for key, value in self.arguments.items() if key not in loading})


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | tuple[int, int] | str | None:
    if text is None or text.lower() == "any":
        return text and "any"
    if not (match := re.fullmatch(r"(\d{1,9})(?:x(\d{1,9}))?", text.lower())):
        raise click.BadParameter(f"{text!r} is not SIDE, WIDTHxHEIGHT or any.")
    return (int(match[2]), int(match[1])) if match[2] else int(match[1])


def _shapes(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=(\d{1,9}(?:[,x]\d{1,9})*)", text)):
            raise click.BadParameter(f"{text!r} is not like input=1,3,224,224.")
        shapes[match[1]] = tuple(map(int, re.split("[,x]", match[2])))
    return shapes


def pairs(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or key in inspect.signature(zoo.load).parameters:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE, for a key that has no flag of its own.")
        try:
            pairs[key] = json.loads(value)
        except ValueError:
            pairs[key] = value
    return pairs


def _class_count(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise click.BadParameter(
            f"{text!r} is not a number of classes. To keep only some classes, `zoo run` has --only."
        )
    return None if text is None else int(text)


def split_commas(texts: Sequence[str]) -> list[str]:
    """For a flag that may be repeated, or given a list."""
    return [name.strip() for text in texts for name in text.split(",")]


def _switch(name: str, help: str) -> click.Option:
    return click.Option([f"--{name}/--no-{name}"], default=None, help=help)


# What decides the graph.
GRAPH = (
    click.Option(["--size"], callback=_size, metavar="SIDE|WxH|any", help="The input's size, in pixels."),
    click.Option(["--classes"], callback=_class_count, metavar="N", help="The number of classes."),
    click.Option(["--width"], type=float, metavar="FACTOR", help="MobileNet's channel multiplier."),
    click.Option(
        ["--shape", "shapes"],
        multiple=True,
        callback=_shapes,
        metavar="INPUT=N,C,H,W",
        help="For a file that leaves sizes open.",
    ),
    click.Option(
        ["--features"], is_flag=True, default=None, help="Give the vector in front of the classifier: an embedding."
    ),
    click.Option(
        ["--cut-at", "outputs"],
        multiple=True,
        metavar="TENSOR",
        help="End the model here. Repeat it for several outputs.",
    ),
    click.Option(
        ["--option", "others"],
        multiple=True,
        callback=pairs,
        metavar="KEY=VALUE",
        help="Any other option of a model or a backend.",
    ),
    *compute_library.GRAPH,
)
WEIGHTS = (
    click.Option(["--weights"], metavar="PATH", help="A checkpoint, a folder of .npy files, or 'random'."),
    *compute_library.WEIGHTS,
)
PHOTOS = (
    click.Option(["--labels"], metavar="FILE", help="Class names, one a line."),
    click.Option(
        ["--recipe"],
        metavar="NAME|FILE.json",
        help=f"How photos become inputs, and what the output means: {', '.join(NAMED)}, a model's name, or a file.",
    ),
)
TARGET = (
    click.Option(
        ["--target"], multiple=True, metavar="NAME[,NAME]", help="Backends, in order of preference.  [default: neon]"
    ),
    click.Option(["--device"], metavar="INDEX|NAME", help="The OpenCL device."),
)
COMPILING = (
    click.Option(
        ["--type", "--dtype", "dtype"],
        type=str.lower,
        metavar="TYPE",
        help="f32, bf16, f16, or int8 (also qasymm8).  [default: f32]",
    ),
    click.Option(["--calibration"], metavar="FOLDER", help="Photos that set the ranges for int8."),
    click.Option(["--threads"], type=click.IntRange(min=0), metavar="N", help="0, the default, is every usable core."),
    click.Option(["--layout"], type=click.Choice(["nhwc", "nchw"]), help="Of arrays.  [default: nhwc]"),
    _switch("strict", "Fail if the target declines a layer."),
    _switch("fast-math", "Allow quicker methods that round more."),
    _switch("enable-tuner", "Tune the OpenCL kernels for this device."),
    click.Option(["--tuner-mode"], type=click.Choice(["rapid", "normal", "exhaustive"]), help="How long to tune."),
    click.Option(["--tuner-file"], metavar="FILE", help="Where tuning results are read and kept."),
    *compute_library.COMPILING,
)
EVERYTHING = GRAPH + WEIGHTS + PHOTOS + TARGET + COMPILING


def takes_model(options: Sequence[click.Option] = EVERYTHING) -> Callable[[click.Command], click.Command]:
    """Gives a command the argument MODEL and these flags. Its function gets them first, as a `Request`."""

    def decorate(command: click.Command) -> click.Command:
        function = command.callback
        assert function

        @functools.wraps(function)
        def callback(model: str, **values: Any) -> None:
            if has_photo_suffix(model) or has_video_suffix(model):
                raise click.UsageError(f"{model!r} is an input. Name a model first, such as resnext50: see `zoo list`.")
            flags = {str(option.name): values.pop(str(option.name)) for option in options}
            function(Request(model, _load_arguments(flags)), **values)

        command.params = [click.Argument(["model"]), *command.params, *options]
        command.callback = callback
        return command

    return decorate


def _load_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """Only what was asked for, since an option that neither the model nor a backend knows is an error."""
    given = compute_library.load_arguments(
        {name: value for name, value in flags.items() if value not in (None, (), {})}
    )
    if "target" in given:
        given["target"] = split_commas(given["target"])
    if given.get("device", "").isdecimal():
        given["device"] = int(given["device"])
    return given.pop("others", {}) | given
