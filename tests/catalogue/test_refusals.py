import pytest

import zoo


def walk(nodes):
    """Each node is an operator, its input and its output."""
    refusals, values = zoo.Refusals(), {"x": 1}
    for operator, source, result in nodes:
        if operator not in ("Copy", "Fussy"):
            refusals.add(operator, result, [result])
            continue
        with refusals.catching(operator, result, [source], [result]):
            value = values[source]
            if operator == "Fussy":
                raise zoo.Error(f"Layer {result!r} has an odd mode.")
            values[result] = value
    refusals.check("Export it again.")


def report(nodes):
    with pytest.raises(zoo.Error) as caught:
        walk(nodes)
    return str(caught.value).splitlines()


def test_only_root_causes_are_reported():
    nodes = [("Sin", "x", "a"), ("Copy", "a", "b"), ("Copy", "b", "c"), ("Cos", "c", "d"), ("Fussy", "x", "e")]
    assert report([*nodes, ("Copy", "e", "f")]) == [
        "These nodes are not supported:",
        "  Sin at 'a': the operator is not supported",
        "  Cos at 'd': the operator is not supported",
        "  Fussy at 'e': has an odd mode",
        "Export it again.",
    ]


def test_many_nodes_share_a_line_that_cannot_drive_the_terminal():
    _, line, _ = report([("\x1b[2J", "x", name) for name in "abcdefg"])
    assert line == r"  \x1b[2J at 'a', 'b', 'c', 'd', 'e' and 2 more: the operator is not supported"
