"""Short vectors are read by NumPy and long ones by kernels. Both must find the same."""

import numpy as np
import pytest

from fastlogit.data.labels import encode_labels
from fastlogit.data.vectors import CACHED_ROWS, FEW_ROWS, describe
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


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("classes", [[0, 1], [1, 2], [0, 255], [0, 256], [-1, 1], [3, 7, 200], [1, 257, 513]])
def test_many_labels_keep_their_classes_whether_or_not_they_fit_a_byte(classes, dtype):
    places = np.random.default_rng(0).integers(len(classes), size=CACHED_ROWS + 3)
    found, codes = encode_labels(np.array(classes, dtype)[places], 2)
    assert found.dtype == dtype
    assert found.tolist() == classes
    assert np.array_equal(codes, places)
