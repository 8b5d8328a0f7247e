#!/usr/bin/env python3
"""Fetches published weights as folders of .npy files. Serve the destination over HTTP, and it is a mirror."""

from pathlib import Path

import click

import zoo
from zoo.catalogue import store
from zoo.resolving import find_model


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every model that has published weights.")
@click.option("--destination", type=click.Path(file_okay=False, path_type=Path), help="Default: ZOO_HOME/weights.")
@click.option("--verify", is_flag=True, help="Check what is there, and fetch nothing.")
def main(names: tuple[str, ...], everything: bool, destination: Path | None, verify: bool) -> None:
    if bool(names) == everything:
        raise click.UsageError("Give either the names of models, or --all.")
    failures = 0
    for name in names or [name for name in zoo.list_models() if find_model(name).published]:
        try:
            click.echo((store.verify if verify else store.fetch)(find_model(name), destination))
        except zoo.Error as error:
            click.echo(f"Error: {error}", err=True)
            failures += 1
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
