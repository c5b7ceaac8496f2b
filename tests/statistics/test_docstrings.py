"""Everything public is documented, and the examples in the docstrings run."""

import doctest
import inspect

import matplotlib
import pytest

from fastlogit import anova, plot, regress, table
from fastlogit.statistics.result import Result

MEMBERS = [getattr(each, "fget", each) for name, each in inspect.getmembers(Result) if not name.startswith("_")]
FUNCTIONS = [regress, anova, table, *MEMBERS, *(getattr(plot, name) for name in plot.__all__)]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_parameters_and_result_are_described(function):
    text = inspect.getdoc(function)
    described = {line.split(" : ")[0].lstrip("*") for line in text.splitlines() if " : " in line}
    assert described == set(inspect.signature(function).parameters) - {"self"}
    assert "Returns\n-------" in text


@pytest.mark.parametrize(
    "public", [each for each in [Result, *FUNCTIONS] if ">>>" in each.__doc__], ids=lambda each: each.__qualname__
)
def test_examples_run(public):
    matplotlib.use("Agg")
    from matplotlib import pyplot

    example = doctest.DocTestParser().get_doctest(inspect.getdoc(public), {}, public.__qualname__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    pyplot.close("all")
    assert attempted and not failed
