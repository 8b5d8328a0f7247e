"""`zoo compare`, `zoo doctor` and `zoo check-backend`: finding out why."""

from functools import partial
from typing import Any

import click

import zoo
from zoo.cli.options import Request, json_option, pairs, takes_model
from zoo.cli.output import say, say_json, say_layers, say_table
from zoo.cli.tools.inputs import inputs_from
from zoo.host.progress import progress_bar


@takes_model()
@click.command()
@click.argument("inputs", nargs=-1)
@click.option("--tolerance", type=click.FloatRange(min=0), metavar="X", help="As a share of a step's largest value.")
@click.option("--layers", is_flag=True, help="List every step.")
@json_option
def compare(request: Request, inputs: tuple[str, ...], tolerance: float | None, layers: bool, as_json: bool) -> None:
    """Name the first step of MODEL on --target whose output departs from `reference`.

    INPUTS are photos, or one .npy file for each input. By default, they are noise.
    """
    from zoo.cli.tools import comparison, timing

    model = request.load()
    given = inputs_from(model, inputs) if inputs else timing.noise(model, 1)[0]
    steps = comparison.compare(model, request.targets, given, tolerance)
    first = next((step for step in steps if step.departs), None)
    if as_json:
        say_json({"first_departure": first, "steps": steps})
    elif layers:
        rows = [(x.layer, x.operators, x.error_text, "departs" * x.departs, x.backend, x.method) for x in steps]
        say_layers([("layer", "operators", "error", "", "backend", "method"), *rows], right=(2,))
    if first and first.overflows:
        raise zoo.Error(f"{first.layer!r} ({first.operators}) overflows f16, which ends at 65,504. Use --type bf16.")
    if first:
        raise zoo.Error(
            f"{first.layer!r} ({first.operators}, by {first.method} on {first.backend}) is the first step that departs "
            f"from reference. Its error is {first.error_text}, and the tolerance is {first.tolerance:g}."
        )
    if not as_json:
        worst = max(steps, key=lambda step: step.error or 0)
        say(f"Every step agrees with reference. The largest error is {worst.error_text}, at {worst.layer!r}.")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Show the CPU, devices, plugins and caches, and for anything unavailable, why."""
    from zoo.cli.tools.doctor import examine

    sections = examine()
    if as_json:
        return say_json(sections)
    width = max(len(finding.name) for findings in sections.values() for finding in findings)
    for section, findings in sections.items():
        say(section)
        for finding in findings:
            first, *others = "\n".join(finding.details).split("\n")
            first = first if finding.available else f"unavailable: {first}"
            say_table([("", finding.name.ljust(width), first), *(("", "", line) for line in others)])
    return None


@click.command("check-backend")
@click.argument("backend")
@click.option("--match", metavar="TEXT", help="Only the cases whose names hold this. * is a wildcard.")
@click.option("--family", "families", multiple=True, metavar="NAME", help="Only these families, such as conv or pool.")
@click.option(
    "--type", "--dtype", "dtypes", multiple=True, type=str.lower, metavar="TYPE", help="By default, all that it has."
)
@click.option("--quick", is_flag=True, help="A few cases that reach every kind of kernel.")
@click.option("--nonfinite/--no-nonfinite", default=True, help="Check that NaN and infinity propagate.  [default: on]")
@click.option("--option", "options", multiple=True, callback=pairs, metavar="KEY=VALUE", help="For the backend.")
@json_option
def check_backend(backend: str, as_json: bool, **selection: Any) -> None:
    """Run the conformance suite on BACKEND, and report what it claims, declines and gets wrong."""
    from zoo import testing

    progress = partial(progress_bar, unit="case", leave=False, disable=None)
    report = testing.check_backend(backend, progress=progress, **selection)
    say_json(report.to_dict()) if as_json else say(report)
    if not report.ok:
        raise zoo.Error(f"{report.backend} is wrong in {len(report.wrong):,} cases. Run one alone with --match.")
