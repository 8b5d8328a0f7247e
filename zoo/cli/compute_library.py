"""The flags and habits of the examples in Arm's Compute Library, as the arguments that zoo itself has."""

import os
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli.tools.inputs import is_array
from zoo.resolving import data_path, find_model

_PATH = click.Path(path_type=Path)

GRAPH = (click.Option(["--model-id"], type=click.IntRange(0, 1), metavar="0|1", help="1 is --width 0.75 --size 160."),)
WEIGHTS = (click.Option(["--data"], metavar="FOLDER", help="The same as --weights: a folder that holds cnn_data."),)
COMPILING = (
    click.Option(
        ["--enable-cl-cache/--no-enable-cl-cache"], default=None, help="Keep compiled OpenCL programs.  [default: on]"
    ),
    click.Option(["--mlgo-file"], hidden=True),
)
RUNNING = (
    click.Option(["--image"], multiple=True, metavar="FILE", help="The same as one of INPUTS."),
    click.Option(["--batches"], type=click.IntRange(min=1), metavar="N", help="Repeat one input to make a batch."),
    click.Option(
        ["--expected-output-filename", "expected"], type=_PATH, help="Fail unless the output matches this .npy file."
    ),
    click.Option(["--tolerance"], type=click.FloatRange(min=0), metavar="X", help="Of that check.  [default: 0.0001]"),
    click.Option(["--validation-file"], type=_PATH, help="Give the accuracy on this list, as `zoo validate` does."),
    click.Option(["--validation-path"], metavar="FOLDER", help="Where that list's photos are."),
    click.Option(["--validation-range"], metavar="START,END", help="Which of that list's lines, from 0."),
)
FLAGS = GRAPH + WEIGHTS + RUNNING + COMPILING


def load_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """`given` with these flags turned into arguments of `zoo.load`."""
    given = dict(given)
    if given.pop("mlgo_file", None):
        raise zoo.Error("--mlgo-file has no meaning here. Use --enable-tuner to choose kernels for the device.")
    if not given.pop("enable_cl_cache", True):
        os.environ["PYOPENCL_NO_CACHE"] = "1"
    if not given.get("enable_tuner", True):  # their scripts turn it off whatever the target
        del given["enable_tuner"]
    if "data" in given:
        given.setdefault("weights", given.pop("data"))
    if given.pop("model_id", 0):
        given = {"width": 0.75, "size": 160} | given
    return given


def adopt_run_flags(inputs: tuple[str, ...], flags: dict[str, Any], arguments: dict[str, Any]) -> tuple[str, ...]:
    """Gives the inputs of `zoo run`, and changes its `flags` and the `arguments` of `zoo.load` in place."""
    if is_array(arguments.get("labels", "")):  # the ResNeXt50 example takes its expected output as --labels
        expected = Path(arguments.pop("labels"))
        flags["expected"] = flags["expected"] or expected
    if flags["batches"] == 1:
        flags["batches"] = None
    return inputs + flags.pop("image")


def check_data_folder(spec: zoo.ModelSpec | None, weights: str | None) -> None:
    if weights and spec and not spec.data_folder and Path(weights, "cnn_data").is_dir():
        suited = ", ".join(name for name in zoo.list_models() if find_model(name).data_folder)
        raise zoo.Error(f"{spec.name} does not read a cnn_data folder. These do: {suited}.")


def stored_inputs(spec: zoo.ModelSpec | None, weights: str | None, names: list[str]) -> list[str]:
    """The detector keeps its inputs beside its constants. Other models have none."""
    if not (spec and spec.data_folder and weights) or len(names) == 1:
        return []
    return [str(data_path(Path(weights).expanduser(), spec.data_folder()) / f"{name}.npy") for name in names]
