"""Adds to the conformance suite's checks the thread counts and batch sizes that change how neon cuts up its work."""

from contextlib import closing

import numpy as np

from zoo.backend import Settings
from zoo.testing import check_case
from zoo.testing.case import compiled


def on_neon(graph, threads=1):
    return closing(compiled(graph, "neon", Settings(threads)))


def assert_same_bits(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.view(f"u{result.itemsize}"), wanted.view(f"u{wanted.itemsize}"))


def verify(case, threads=(2,), nonfinite=True):
    """`case` must agree with `reference`, and with itself however it is run. Gives the plan for each of `threads`."""
    outcome = check_case("neon", case, nonfinite=nonfinite)
    assert outcome.status == "claimed", str(outcome)
    graph, plans = case.graph(), []
    inputs = case.inputs(graph)
    with on_neon(graph) as program:
        alone = [program.run([x[item : item + 1] for x in inputs]) for item in range(case.batch)]
    expected = [np.concatenate(items) for items in zip(*alone, strict=True)]
    for count in threads:
        with on_neon(graph, count) as program:
            for batch in {1, case.batch}:
                assert_same_bits(program.run([x[:batch] for x in inputs]), [y[:batch] for y in expected])
            plans.append(str(program.plan))
    return plans
