"""`zoo list`, `zoo info` and `zoo fetch`: the models that there are."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import click

import zoo
from zoo.catalogue import plugins, store
from zoo.cli.options import GRAPH, PATH, TARGET, Request, json_option, takes_model
from zoo.cli.output import say, say_json, say_layers, say_table, write_file
from zoo.resolving import find_model
from zoo.weights.stored import count_values


@dataclass(frozen=True)
class Entry:
    name: str
    weights: str = ""
    summary: str = ""
    parameters: int | None = None
    multiplies: int | None = None
    licence: str | None = None


@click.command("list")
@click.argument("pattern", required=False)
@json_option
def list_models(pattern: str | None, as_json: bool) -> None:
    """List the models and the backends, or the models whose names hold PATTERN, which may have * and ?."""
    names = [name for name in zoo.list_models() if _matches(name.lower(), (pattern or "*").lower())]
    models, backends = list(map(_entry, names)), zoo.list_backends()
    if as_json:
        return say_json({"models": models, "backends": backends})
    if models:
        say_table([("model", "parameters", "multiplies", "licence", "weights", ""), *map(_row, models)], right=(1, 2))
    else:
        say(f"No model's name matches {pattern!r}.")
    say("\nOther timm checkpoints: hf-hub:timm/NAME, or a folder with config.json and model.safetensors")
    if not pattern:
        say(f"Model files: {', '.join(plugins.registry().importers.offers)}")
        say(f"Backends: {', '.join(name for name, problem in backends.items() if not problem)}")
        for problem in filter(None, backends.values()):
            say(problem)
    return None


def _matches(name: str, pattern: str) -> bool:
    """A wildcard may cover the name with its tag, or without."""
    return pattern in name or fnmatchcase(name, pattern) or fnmatchcase(name.partition(".")[0], pattern)


def _entry(name: str) -> Entry:
    if problem := plugins.registry().models.problem(name):
        return Entry(name, summary=problem)
    spec = find_model(name)
    weights = "none published" if not spec.published else "fetched" if store.is_installed(spec) else "not fetched"
    entry = Entry(name, weights, spec.summary, licence=spec.published.licence if spec.published else None)
    try:
        graph = spec.network().graph
    except Exception:  # a plugin's model may need options, or be broken: loading it says which
        return entry
    multiplies = sum(node.multiplies for node in graph.nodes if node.batched)
    return replace(entry, parameters=count_values(graph), multiplies=multiplies)


def _row(entry: Entry) -> list[str]:
    parameters = f"{entry.parameters / 1e6:.1f} M" if entry.parameters else ""
    multiplies = f"{entry.multiplies / 1e9:.2f} G" if entry.multiplies else ""
    licence = (entry.licence or "").partition(" (")[0]
    return [entry.name, parameters, multiplies, licence, entry.weights, entry.summary]


@takes_model(GRAPH + TARGET)
@click.command()
@click.option(
    "--draw", type=PATH, metavar="FILE", help="Draw the graph as .svg, .png, .pdf or .dot, coloured by backend."
)
@json_option
def info(request: Request, draw: Path | None, as_json: bool) -> None:
    """Show MODEL's layers, size, source and licence. Nothing is downloaded."""
    from zoo.cli.tools import summary

    network, options = request.network()
    graph = summary.simplified(network)
    if draw:
        from zoo.cli.tools.drawing import render

        picture = render(graph, summary.backends_of(graph, request.targets, options), draw.suffix)
        write_file(draw, picture, [request.model, *network.data_files])
    elif options or "target" in request.arguments:
        raise zoo.Error(f"Without --draw, {request.model} takes no {next(iter(options), 'target')!r}. Leave it out.")
    found = summary.summarize(request.model, request.spec, network, graph)
    if as_json:
        return say_json(found)
    if not draw:
        rows = [
            (x.name, x.operator, x.shape, *(f"{n:,}" if n else "" for n in (x.parameters, x.multiplies)))
            for x in found.layers
        ]
        say_layers([("layer", "operator", "shape", "parameters", "multiplies"), *rows], right=(3, 4))
        say()
    facts = [
        ("model", found.model),
        ("about", found.about),
        *(("input", f"{name} {shape}") for name, shape in found.inputs),
        *(("output", f"{name} {shape}") for name, shape in found.outputs),
        ("parameters", f"{found.parameters:,}"),
        ("multiplies", f"{found.multiplies:,}"),
        ("recipe", found.recipe and ", ".join(f"{key} {value}" for key, value in found.recipe.items())),
        ("source", found.source),
        ("licence", found.licence),
    ]
    return say_table(fact for fact in facts if fact[1])


@click.command()
@click.argument("models", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every model that has published weights.")
@click.option("--verify", is_flag=True, help="Only check what is there.")
@json_option
def fetch(models: tuple[str, ...], everything: bool, verify: bool, as_json: bool) -> None:
    """Download the published weights of MODELS into ZOO_HOME, and check them. A damaged copy is replaced."""
    if bool(models) == everything:
        raise click.UsageError("Name the models, or give --all.")
    specs = [spec for spec in map(find_model, models or zoo.list_models()) if models or spec.published]
    faults = []
    for spec in specs:
        try:
            folder = (store.verify if verify else store.fetch)(spec)
        except zoo.Error as error:
            faults.append(str(error))
        else:
            say_json({"model": spec.name, "folder": str(folder)}) if as_json else say(f"{spec.name}: {folder}")
    if faults:
        raise zoo.Error("\n".join(faults))
