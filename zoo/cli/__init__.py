"""The `zoo` command. Each command imports what it needs when it runs, so that the others start quickly."""

import io
import os
import re
import sys
import warnings
from typing import Any

import click

from zoo.cli import catalogue, checking, exporting, measuring, quantizing, running
from zoo.cli.advice import complain
from zoo.errors import Error


class Commands(click.Group):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        return super().parse_args(context, list(map(_expand_home, words)))

    def invoke(self, context: click.Context) -> Any:
        def command() -> click.Command:
            if context.invoked_subcommand == "fetch":  # it takes no model's flags, so its advice is for a run
                return running.run
            return self.commands.get(context.invoked_subcommand or "", self)

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain("Warning", message, command())
            try:
                return super().invoke(context)
            except BrokenPipeError:  # as with `| head`, which click ends quietly
                raise
            except (Error, OSError) as error:
                complain("Error", error, command())
                context.exit(1)


def _expand_home(word: str) -> str:
    """Shells leave the tilde in --output=~/results.jsonl, which would make a folder named "~"."""
    flag = re.fullmatch(r"(--[\w-]+=)(~.*)", word)
    return flag[1] + os.path.expanduser(flag[2]) if flag else word  # noqa: PTH111 - Path raises on an unknown user


@click.group(
    cls=Commands,
    commands=[
        running.run,
        catalogue.list_models,
        catalogue.info,
        catalogue.fetch,
        measuring.validate,
        measuring.bench,
        checking.compare,
        checking.doctor,
        checking.check_backend,
        exporting.export,
        quantizing.quantize,
    ],
    context_settings={
        "token_normalize_func": str.lower,
        "help_option_names": ["-h", "--help"],
        "max_content_width": 120,
    },
)
@click.version_option(package_name="cnn-zoo", message="zoo %(version)s")
def main() -> None:
    """Fast vision networks, on any CPU or OpenCL device. Try: zoo run resnext50 PHOTO"""
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it cannot encode most scripts
        sys.stdout.reconfigure(errors="backslashreplace")
