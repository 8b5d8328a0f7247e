"""The library advises in Python's spelling, such as dtype='int8'. The command line says --type int8."""

import ast
import re
from collections.abc import Mapping

import click

from zoo.cli.output import say

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w)"""
_VALUE = rf"{_QUOTED}|\{{[^{{}}\n]*\}}|\[[^\[\]\n]*\]|\([^()\n]*\)|[\w.]*\w"
_ARGUMENT = rf"(?<![\w.-])(?P<keyword>[a-z_]+)=(?P<value>{_VALUE})?"
_CALL = r"zoo\.load\((?:\.\.\.|model), (?P<arguments>[^()\n]*)\)"
# What a message quotes, and what it says about a line of a file, are the user's own text.
_PARTS = re.compile(rf"^Line \d+ of .*|{_QUOTED}|{_CALL}|{_ARGUMENT}", re.MULTILINE)


def complain(kind: str, message: object, command: click.Command | None = None) -> None:
    """Prints an error or a warning, with advice in the flags of `command`, which by default is the current one."""
    command = command or click.get_current_context().command
    flags = {str(option.name): option for option in command.params if isinstance(option, click.Option)}
    say(f"{kind}: {respelt(str(message), flags)}", err=True)


def respelt(message: str, flags: Mapping[str, click.Option]) -> str:
    def respell(part: re.Match[str]) -> str:
        if part["arguments"]:
            return respelt(part["arguments"], flags).replace(", --", " --")
        option = flags.get(part["keyword"])
        return _as_flag(option, part["value"]) if option else part[0]

    return _PARTS.sub(respell, message)


def _as_flag(option: click.Option, value: str | None) -> str:
    flag = option.opts[0]
    if option.is_flag and value == "False":
        return option.secondary_opts[0] if option.secondary_opts else flag
    if value is None or option.is_flag:
        return flag
    try:
        literal = ast.literal_eval(value)
    except (ValueError, SyntaxError):  # a placeholder, such as photos
        return f"{flag} {value if value.isidentifier() else option.metavar}"
    if isinstance(literal, dict):
        return " ".join(f"{flag} {name}={_joined(sizes)}" for name, sizes in literal.items())
    if option.name == "size" and isinstance(literal, tuple):
        return f"{flag} {'x'.join(map(str, reversed(literal)))}"
    return f"{flag} {_joined(literal)}"


def _joined(value: object) -> str:
    if value is Ellipsis:
        return "..."
    return ",".join(map(_joined, value)) if isinstance(value, list | tuple) else str(value)
