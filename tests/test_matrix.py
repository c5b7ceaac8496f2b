"""Every kind of storage gives back the values that it was made from."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from fastlogit.data.design import Basis
from fastlogit.data.inputs import as_design
from fastlogit.data.matrix import as_matrix, copy_rows

_RNG = np.random.default_rng(0)
_VALUES = _RNG.integers(-3, 4, (2500, 11)).astype(float)
_TABLE = pd.DataFrame({"g": _RNG.choice(list("abc"), 2500), "x": _VALUES[:, 0], "i": _VALUES[:, 1].astype(int)})
_DUMMIES = np.column_stack([pd.get_dummies(_TABLE["g"]), _VALUES[:, :2]]).astype(float)
_STORED = {
    "rows": (_VALUES, _VALUES),
    "columns": (np.asfortranarray(_VALUES), _VALUES),
    "strided": (_VALUES[:, ::2], _VALUES[:, ::2]),
    "half": (_VALUES.astype(np.float16), _VALUES),
    "mixed types": (pd.DataFrame(_VALUES).astype({1: np.int8, 4: np.float32}), _VALUES),
    "sparse": (scipy.sparse.csr_array(_VALUES.astype(np.int16)), _VALUES),
    "factor first": (_TABLE, _DUMMIES),
    "factor alone": (_TABLE[["g"]], _DUMMIES[:, :3]),
}


@pytest.mark.parametrize("name", _STORED)
def test_a_design_gives_back_its_values(name):
    X, expected = _STORED[name]
    design, _ = as_design(X, 2)
    assert_array_equal(as_matrix(design, 2), expected)
    for rows in np.array([7, 0, 7, 2499]), np.empty(0, int):
        assert_array_equal(scipy.sparse.csr_array(copy_rows(design, rows, 2)).toarray(), expected[rows])


@pytest.mark.parametrize("name", ["rows", "mixed types"])
def test_dense_columns_in_a_basis(name):
    centre = np.arange(11.0)
    scale = 2.0 ** np.arange(11)
    found = as_matrix(as_design(_STORED[name][0], 1)[0], 1, Basis(centre, scale), np.float32)
    assert found.dtype == np.float32
    assert_array_equal(found, (_VALUES - centre) * scale)


def test_an_unseen_level_has_no_entry():
    _, schema = as_design(_TABLE[_TABLE["g"] != "b"], 1)
    design, _ = as_design(_TABLE, 1, schema, open_columns=[0])
    expected = np.delete(_DUMMIES, 1, axis=1)
    assert_array_equal(as_matrix(design, 1), expected)
    assert_array_equal(copy_rows(design, np.arange(2500), 1).toarray(), expected)
