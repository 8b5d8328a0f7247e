#!/usr/bin/env python3
"""Checks our models against timm's. Needs PyTorch and timm, which the tests do without."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import click
import numpy as np
import timm
import torch
from PIL import Image

import zoo
from zoo.catalogue.pytorch import pytorch_name
from zoo.host.files import write_whole
from zoo.models.timm import architectures, pinned
from zoo.vision import find_photos
from zoo.weights.stored import count_values

ROOT = Path(__file__).parents[1]
TOLERANCE = 1e-4  # of the outputs' range, on random checkpoints
LOGIT_TOLERANCE = 0.01

target_option = click.option("--target", default="neon", show_default=True)
threads_option = click.option("--threads", default=1, show_default=True)


@click.group(help=__doc__)
def main() -> None:
    torch.set_grad_enabled(False)


def ours() -> list[str]:
    """Each of timm's architectures that we accept, with published weights or without."""
    return [name for name in timm.list_models() if architectures.find(name)]


def answers(model: torch.nn.Module, x: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The logits, and the features."""
    maps = model.forward_features(x)
    return model.forward_head(maps).numpy(), model.forward_head(maps, pre_logits=True).numpy()


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / np.ptp(expected))


@main.command()
@click.argument("names", nargs=-1)
def shapes(names: tuple[str, ...]) -> None:
    """Compare each architecture's tensors by name and shape, and its heads and epsilons. Nothing is run."""
    names, failures = names or tuple(ours()), 0
    for name in names:
        with torch.device("meta"):
            model = timm.create_model(name, num_classes=7)
        state, design = model.state_dict(), architectures.find(name)
        theirs = {key: x.squeeze().shape for key, x in state.items() if not key.endswith("num_batches_tracked")}
        parameters = design.graph(classes=7).parameters
        found = {pytorch_name(key, {}): tuple(n for n in x.shape if n > 1) for key, x in parameters.items()}
        for setting, attribute in ("heads", "num_heads"), ("epsilon", "eps"):  # no shape shows these
            if hasattr(design, setting):
                found[setting] = (getattr(design, setting),)
                theirs[setting] = tuple({getattr(x, attribute) for x in model.modules() if hasattr(x, attribute)})
        if differences := set(theirs.items()) ^ set(found.items()):
            click.echo(f"{name} differs in {min(differences)}")
            failures += 1
    click.echo(f"{len(names) - failures} of {len(names)} architectures have timm's tensors.")
    sys.exit(bool(failures))


def random_model(name: str, side: int) -> torch.nn.Module:
    """No norm, bias or layer scale keeps its first value, and batch norms hold the statistics of a real batch."""
    model = timm.create_model(name, num_classes=37)
    for key, values in model.named_parameters():
        if values.ndim > 1 and key.endswith("weight"):
            values.normal_(0, values[0].numel() ** -0.5)
        elif re.search(r"(bn3|conv3\.bn)\.weight|gamma|grn\.weight", key):  # small, or a deep network is chaotic
            values.uniform_(0.1, 0.4)
        elif key.endswith("weight"):
            values.uniform_(0.5, 2.0)  # enough to reach ReLU6's ceiling
        else:
            values.uniform_(-0.5, 0.5)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    if norms:
        for norm in norms:
            norm.momentum = 1.0
        model.train()(torch.randn(4, 3, side, side))
        for norm in norms:
            norm.running_var += 0.05  # a few samples of a pooled value can all but agree
    return model.eval()


@main.command()
@click.argument("names", nargs=-1)
@click.option("--most-parameters", default=100, show_default=True, help="In millions, when no NAMES are given.")
@click.option("--part", default="1/1", help="Such as 2/8, to share the architectures between processes.")
@target_option
@threads_option
def random(names: tuple[str, ...], most_parameters: int, part: str, target: str, threads: int) -> None:
    """Compare logits and features on random checkpoints, saved by timm, with every node on TARGET."""
    torch.set_num_threads(threads)
    index, parts = map(int, part.split("/"))
    errors = []
    for name in (names or ours())[index - 1 :: parts]:
        if not names and count_values(architectures.find(name).graph()) > most_parameters * 1e6:
            continue
        torch.manual_seed(0)
        model = random_model(name, 64)
        # Odd maps show faults of padding, and a transformer has its position embedding resampled.
        # timm's ResNets that halve by averaging take even maps alone.
        size = (96, 128) if hasattr(model, "pos_embed") or re.search("resnex?taa", name) else (75, 90)
        x = torch.randn(2, 3, *size)
        with tempfile.TemporaryDirectory() as folder:
            timm.models.save_for_hf(model, folder, safe_serialization=True)
            if hasattr(model, "pos_embed"):
                model = timm.create_model(f"local-dir:{folder}", pretrained=True, img_size=size).eval()
            options = {"size": size, "layout": "nchw", "threads": threads, "strict": True}
            found = [zoo.load(folder, target, features=cut, **options)(x.numpy()) for cut in (False, True)]
        expected = answers(model, x)
        errors.append(np.max(list(map(relative_error, found, expected))))
        apart = relative_error(*expected[0])
        click.echo(f"{name:40} error {errors[-1]:.1e} of the range; two inputs differ by {apart:.1e}")
    agreed = sum(error < TOLERANCE for error in errors)
    click.echo(f"{agreed} of {len(errors)} architectures agree. The largest error is {np.max(errors):.1e}.")
    sys.exit(bool(agreed < len(errors)))


@main.command()
@click.argument("folder")
@click.argument("names", nargs=-1)
@click.option("--every", default=1, help="Take only one photo in so many.")
@target_option
@threads_option
def photos(folder: str, names: tuple[str, ...], every: int, target: str, threads: int) -> None:
    """Compare published checkpoints on FOLDER's photos, each side with its own preprocessing."""
    torch.set_num_threads(threads)
    paths, failures = list(find_photos(folder))[::every], 0
    for name in names or [spec.name for spec in pinned.pinned_models()]:
        theirs = timm.create_model(name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
        model, cut = (zoo.load(name, target, threads=threads, strict=True, features=x) for x in (None, True))
        same, logit_error, feature_error = 0, 0.0, 0.0
        for path in paths:
            logits, features = answers(theirs, transform(Image.open(path).convert("RGB"))[None])
            found = model(model.preprocess(path)[None])
            same += found.argmax() == logits.argmax()
            logit_error = np.maximum(logit_error, np.abs(found - logits).max())
            feature_error = np.maximum(feature_error, np.abs(cut.predict(path).values - features[0]).max())
        click.echo(
            f"{name:46} same class on {same} of {len(paths)}; "
            f"logits within {logit_error:.1e}, features within {feature_error:.1e}"
        )
        failures += not (same == len(paths) and np.maximum(logit_error, feature_error) < LOGIT_TOLERANCE)
    sys.exit(bool(failures))


@main.command()
def store() -> None:
    """Write timm's answers for the seeded checkpoints of tests/models/test_families.py."""
    sys.path.insert(0, str(ROOT))
    from tests.models import checkpoints

    stored = {}
    for name, (architecture, arguments) in checkpoints.CASES.items():
        model = timm.create_model(architecture, num_classes=checkpoints.CLASSES, **arguments)
        state = {key: x for key, x in model.state_dict().items() if x.is_floating_point()}
        seeded = {key: torch.from_numpy(checkpoints.seeded(key, x.shape)) for key, x in state.items()}
        model.load_state_dict(seeded)
        x = torch.from_numpy(checkpoints.inputs())
        if hasattr(model, "pos_embed"):
            model.set_input_size(checkpoints.SIZE)
        logits, features = answers(model.eval(), x)
        rounded = [[float(f"{value:.7g}") for value in part[:, :8].ravel()] for part in (logits, features)]
        stored[name] = dict(zip(("logits", "features"), rounded, strict=True))
    rows = ",\n".join(f" {json.dumps(name)}: {json.dumps(row)}" for name, row in stored.items())
    with write_whole(checkpoints.ANSWERS) as staged:
        staged.write_text(f"{{\n{rows}\n}}\n")


@main.command()
def docs() -> None:
    """Run the manual's examples that need PyTorch, with the others of their pages."""
    for page in sorted(ROOT.glob("docs/*.md")):
        if "```python torch\n" in (text := page.read_text()):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                shutil.copy(ROOT / "examples" / "cat.jpg", folder)
                exec("".join(re.findall(r"^```python(?: torch)?\n(.*?)^```", text, re.MULTILINE | re.DOTALL)), {})
            click.echo(f"{page.name} runs.")


if __name__ == "__main__":
    main()
