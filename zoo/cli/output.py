"""What commands print and write. Names come from files, so all text passes through here."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from zoo.errors import Error
from zoo.host.files import write_whole
from zoo.host.text import printable, shortened

LONGEST_LAYER_NAME = 60


def say(text: object = "", err: bool = False) -> None:
    click.echo("\n".join(map(printable, str(text).split("\n"))), err=err)


def say_json(value: object) -> None:
    """On one line. Dataclasses become objects."""
    click.echo(json.dumps(value, default=asdict))


def say_table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """`right` lists the columns that hold numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (f"{cell:{'>' if index in right else '<'}{widths[index]}}" for index, cell in enumerate(row))
        click.echo("  ".join(aligned).rstrip())


def say_layers(rows: Iterable[Sequence[object]], right: Sequence[int]) -> None:
    """A table that starts each row with a layer's name, which a converter can make hundreds of letters long."""
    say_table(([shortened(str(name), LONGEST_LAYER_NAME), *cells] for name, *cells in rows), right)


def write_file(path: Path, contents: bytes, sources: Iterable[object]) -> None:
    """Refuses to replace one of `sources`, the files that the command read."""
    refuse_input(path, sources)
    require_parent(path)
    with write_whole(path) as staged:
        staged.write_bytes(contents)


def refuse_input(path: Path, sources: Iterable[object]) -> None:
    if path.exists() and any(Path(str(source)).exists() and path.samefile(str(source)) for source in sources):
        raise Error(f"{str(path)!r} is an input of this command, and would be lost. Choose another name.")


def require_parent(path: Path) -> None:
    if not path.parent.is_dir():
        raise Error(f"Cannot write {str(path)!r}: there is no such folder. Make it, or choose another place.")
