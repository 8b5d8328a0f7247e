"""Checks BACKEND on this machine, times it beside whichever other runtimes are installed, and prints a report.

Nothing is downloaded or sent. The report is Markdown, and names the hardware and the software's versions.

\b
    zoo-report > report.md
    zoo-report opencl > report.md
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import click

import zoo
from zoo import testing
from zoo.backend import Settings
from zoo.catalogue import plugins
from zoo.cli.tools.doctor import system
from zoo.graph import DType
from zoo.host.progress import progress_bar
from zoo_benchmarks import tables
from zoo_benchmarks.cases import Case
from zoo_benchmarks.running import PEERS, race_each

MODELS = ("mobilenet_v2", "resnet50")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("backend", default="neon")
@click.option("--model", "models", multiple=True, default=MODELS, help="A name or a file to time.")
@click.option("--whole-suite", is_flag=True, help="Run every conformance case, which takes many minutes.")
@click.option("--match", metavar="TEXT", help="Only the conformance cases whose names hold this.")
@click.option("--seconds", type=click.FloatRange(min=0), default=1.5, help="Of calls, for each runtime in each row.")
def main(backend: str, models: tuple[str, ...], whole_suite: bool, match: str | None, seconds: float) -> None:
    try:
        started = plugins.backend(backend)(Settings())
        facts = [f"{started.name}: {started.describe()}", *(line for finding in system() for line in finding.details)]
        click.echo("\n".join(["# zoo hardware report\n", *(f"- {fact}" for fact in facts)]))
        progress = partial(progress_bar, unit="case", leave=False, disable=None)
        checked = testing.check_backend(backend, match, quick=not whole_suite, progress=progress)
    except zoo.Error as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\n## Conformance\n\n```\n{checked}\n```")

    narrow, name = (DType.F16, "f16") if started.name == "opencl" else (DType.U8, "int8")
    dtypes = ["f32", name] if narrow in started.dtypes else ["f32"]
    cases = [Case(model, dtype, target=started.name) for dtype in dtypes for model in models]
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(race_each(cases, [], Path(scratch), PEERS, seconds))
    click.echo(f"\n## Speed\n\n{tables.markdown(rows)}")
    sys.exit(not (checked.ok and all(row.results["zoo"].ms for row in rows)))
