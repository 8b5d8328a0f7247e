"""The flags that say which model to load and how. They reach a command as one `Request`."""

import functools
import inspect
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli.output import say
from zoo.host.text import read_lines
from zoo.resolving import find_model, model_path, resolve
from zoo.vision.folders import has_photo_suffix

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
        return None if model_path(self.model) else find_model(self.model)

    @property
    def targets(self) -> list[str]:
        return self.arguments.get("target", ["neon"])

    def load(self, show_plan: bool = False) -> zoo.Model:
        """The model, which is closed when the command ends."""
        weights, spec = self.arguments.get("weights"), self.spec
        if weights and spec and not spec.data_folder and Path(weights, "cnn_data").is_dir():
            suited = ", ".join(name for name in zoo.list_models() if find_model(name).data_folder)
            raise zoo.Error(f"{spec.name} does not read a cnn_data folder. These do: {suited}.")
        model = click.get_current_context().with_resource(zoo.load(self.model, **self.arguments))
        if show_plan:
            say(model.plan, err=True)
        return model

    def network(self) -> tuple[zoo.Network, dict[str, Any]]:
        """The model as declared, with no weights read, and the options that it leaves to the backends."""
        loading = inspect.signature(zoo.load).parameters
        return resolve(self.model, **{key: value for key, value in self.arguments.items() if key not in loading})


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})(?:x(\d{1,9}))?", text.lower())):
        raise click.BadParameter(f"{text!r} is neither SIDE nor WIDTHxHEIGHT.")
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


def _recipe(_: click.Context, __: click.Parameter, text: str | None) -> zoo.Recipe | None:
    if text is None:
        return None
    if not text.lower().endswith(".json"):
        if recipe := find_model(text).recipe:
            return recipe
        raise zoo.Error(f"{text} has no recipe to borrow. Name another model, or a .json file.")
    try:
        return zoo.Recipe(**json.loads("\n".join(read_lines(text))))
    except (ValueError, TypeError, RecursionError) as error:
        raise zoo.Error(f"{text!r} must hold one JSON object with the fields of zoo.Recipe: {error}.") from None


def _switch(name: str, help: str) -> click.Option:
    return click.Option([f"--{name}/--no-{name}"], default=None, help=help)


# What decides the graph.
GRAPH = (
    click.Option(["--size"], callback=_size, metavar="SIDE|WxH", help="The input's size, in pixels."),
    click.Option(["--classes"], type=POSITIVE, metavar="N", help="The number of classes."),
    click.Option(["--width"], type=float, metavar="FACTOR", help="MobileNet's channel multiplier."),
    click.Option(["--model-id"], type=click.IntRange(0, 1), metavar="0|1", help="1 is --width 0.75 --size 160."),
    click.Option(
        ["--shape", "shapes"],
        multiple=True,
        callback=_shapes,
        metavar="INPUT=N,C,H,W",
        help="For a file that leaves sizes open.",
    ),
    click.Option(
        ["--option", "others"],
        multiple=True,
        callback=pairs,
        metavar="KEY=VALUE",
        help="Any other option of a model or a backend.",
    ),
)
WEIGHTS = (
    click.Option(
        ["--weights", "--data"],
        metavar="PATH",
        help="A checkpoint, a folder of .npy files, a folder that holds cnn_data, or 'random'.",
    ),
)
PHOTOS = (
    click.Option(["--labels"], metavar="FILE", help="Class names, one a line."),
    click.Option(
        ["--recipe"],
        callback=_recipe,
        metavar="MODEL|FILE.json",
        help="How photos become inputs, and what the output means.",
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
    _switch("enable-cl-cache", "Keep compiled OpenCL programs.  [default: on]"),
    click.Option(["--mlgo-file"], hidden=True),
)
EVERYTHING = GRAPH + WEIGHTS + PHOTOS + TARGET + COMPILING


def takes_model(options: Sequence[click.Option] = EVERYTHING) -> Callable[[click.Command], click.Command]:
    """Gives a command the argument MODEL and these flags. Its function gets them first, as a `Request`."""

    def decorate(command: click.Command) -> click.Command:
        function = command.callback
        assert function

        @functools.wraps(function)
        def callback(model: str, **values: Any) -> None:
            if has_photo_suffix(model):
                raise click.UsageError(f"{model!r} is a photo. Name a model first, such as resnext50: see `zoo list`.")
            flags = {str(option.name): values.pop(str(option.name)) for option in options}
            function(Request(model, _load_arguments(flags)), **values)

        command.params = [click.Argument(["model"]), *command.params, *options]
        command.callback = callback
        return command

    return decorate


def _load_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """Only what was asked for, since an option that neither the model nor a backend knows is an error."""
    given = {name: value for name, value in flags.items() if value not in (None, (), {})}
    if given.pop("mlgo_file", None):
        raise zoo.Error("--mlgo-file has no meaning here. Use --enable-tuner to choose kernels for the device.")
    if not given.pop("enable_cl_cache", True):
        os.environ["PYOPENCL_NO_CACHE"] = "1"
    if not given.get("enable_tuner", True):
        del given["enable_tuner"]
    if given.pop("model_id", 0):
        given = {"width": 0.75, "size": 160} | given
    if "target" in given:
        given["target"] = [name.strip() for names in given["target"] for name in names.split(",")]
    if given.get("device", "").isdecimal():
        given["device"] = int(given["device"])
    return given.pop("others", {}) | given
