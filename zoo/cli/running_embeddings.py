"""`zoo run MODEL PHOTOS --features --save FILE.npz`."""

from collections.abc import Sequence
from pathlib import Path

import zoo
from zoo.cli.advice import complain
from zoo.cli.options import Request
from zoo.cli.output import say, say_json
from zoo.cli.tools.inputs import are_photos, photos_at


def saves_embeddings(request: Request, inputs: Sequence[str], save: Path | None) -> bool:
    """A checkpoint that has no classifier needs no --features. The Compute Library's models save raw outputs."""
    if not (save and save.suffix.lower() == ".npz" and are_photos(inputs)):
        return False
    if request.arguments.get("features"):
        return True
    spec = request.spec
    return bool(spec and spec.recipe and spec.recipe.output == "features" and not spec.data_folder)


def run_embeddings(request: Request, inputs: Sequence[str], as_json: bool, plan: bool, save: Path) -> None:
    from zoo.jobs import save_embeddings

    errors = 0

    def report(error: zoo.Error) -> None:
        nonlocal errors
        errors += 1
        complain("Error", error)

    photos = photos_at(inputs)  # before the model loads
    saved = save_embeddings(request.load(plan, for_photos=True), photos, save, on_error=report)
    if as_json:
        say_json({"embeddings": saved, "errors": errors})
    else:
        say(f"{save} has the names and embeddings of {saved:,} photos.")
    if errors:
        raise zoo.Error(f"{errors:,} of the photos had no result, and were left out.")
