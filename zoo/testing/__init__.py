"""The conformance suite, which checks any backend against `reference`.

In a pytest file, `test_conformance = zoo.testing.conformance("mine")` is the whole test. Anywhere else,
`print(zoo.testing.check_backend("mine"))` gives the same as a report.
"""

from zoo.testing.case import Case
from zoo.testing.checking import check_case
from zoo.testing.report import Outcome, Report
from zoo.testing.suite import FAMILIES, cases, check_backend, conformance

__all__ = ["FAMILIES", "Case", "Outcome", "Report", "cases", "check_backend", "check_case", "conformance"]
