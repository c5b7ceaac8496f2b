"""Short vectors are read by NumPy and long ones by kernels. Both must find the same."""

import numpy as np
import pytest

from fastlogit.data.vectors import FEW_ROWS, describe
from fastlogit.objective.response import Response, make_family


@pytest.mark.parametrize("copies", [1, FEW_ROWS])
@pytest.mark.parametrize(
    "values, expected",
    [
        (np.array([3, 0, 2], np.uint8), (3, 0, 2, False, True)),
        (np.array([-1, -5]), (-1, -5, np.inf, False, True)),
        (np.array([0.5, -0.0, -2], np.float32), (0.5, -2, 0.5, True, True)),
        (np.array([1, -np.inf]), (1, -np.inf, 1, False, False)),
    ],
)
def test_describe(values, expected, copies):
    assert describe(np.tile(values, copies), 1) == expected
    assert not describe(np.tile(np.append(np.nan, values), copies), 1).finite


@pytest.mark.parametrize("copies", [1, FEW_ROWS])
@pytest.mark.parametrize(
    "family, y, totals",
    [("binomial", [0, 0], [2, 0]), ("binomial", [0.25, 1.0], [0.75, 1.25]), ("multinomial", [2.0, 0.0], [1, 0, 1, 0])],
)
def test_class_totals(family, y, totals, copies):
    response = Response.unchecked(make_family(family, "logit", len(totals)), np.tile(y, copies), None, None, 1)
    np.testing.assert_array_equal(response.summary.class_totals, copies * np.array(totals))
