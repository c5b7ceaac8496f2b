"""Predictions for matrices, which reuse a program from one call to the next."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit, softmax

from fastlogit import regress
from tests.statistics.support import FAMILIES, close, people

COLUMNS = ["x", "z"]


def _by_hand(result, family, X):
    if family == "ordinal":
        below = expit(result.thresholds.to_numpy() - (X @ result.params.to_numpy())[:, None])
        return np.diff(below, prepend=0, append=1)
    eta = np.c_[np.ones(len(X)), X] @ result.params.to_numpy()
    return expit(eta) if family == "binomial" else softmax(np.insert(eta, 1, 0, axis=1), axis=1)


@pytest.mark.parametrize("family, response", FAMILIES)
@pytest.mark.parametrize("as_frame", [False, True])
def test_each_call_answers_for_its_own_rows(family, response, as_frame):
    data, new = people(), people(9000, seed=1)[COLUMNS]
    new.loc[5, "x"] = np.nan
    result = regress(data[COLUMNS], data[response], family=family, reference=None if family == "ordinal" else 1)
    parts = [new[:1], new[1:2], new[2:4], new[4:6], new[6:8], new[6:], new, new[:0], new[:3].round().astype(int)]
    found = [result.predict(part[COLUMNS[::-1]] if as_frame else part.to_numpy()) for part in parts]
    for own, part in zip(found, parts):
        close(own, _by_hand(result, family, part.to_numpy()))
    close(pickle.loads(pickle.dumps(result)).predict(parts[0]), found[0])
    with pytest.raises(ValueError, match="'x' contains infinity"):
        result.predict(np.array([[np.inf, 0]]))


def test_intervals_follow_alpha_and_keep_the_rows_labels():
    data = people()
    result, rows = regress(data[COLUMNS], data["y"]), data[COLUMNS][7:9]
    ones = np.c_[np.ones(2), rows]
    eta, error = ones @ result.params, np.sqrt(np.diag(ones @ result.cov_params().to_numpy() @ ones.T))
    for alpha, z in (0.05, 1.959963985), (0.5, 0.674489750):
        found = result.predict(rows, interval=True, alpha=alpha)
        assert list(found.index) == [7, 8]
        close(found.T, [expit(eta), expit(eta) * expit(-eta) * error, expit(eta - z * error), expit(eta + z * error)])
        close(result.predict(rows), expit(eta))


def test_threads_share_a_result():
    data = people()
    X = data[COLUMNS].to_numpy()
    result = regress(X, data["y"])
    with ThreadPoolExecutor(4) as pool:
        close(np.concatenate(list(pool.map(result.predict, X[:, None]))), _by_hand(result, "binomial", X))


def test_changing_one_tables_labels_changes_no_other():
    data = people()
    table = regress("y ~ x", data).conf_int()
    table.index.name, table.columns.name = "term", "limit"
    other = regress("y ~ x", data).conf_int()
    assert other.index.name is None and other.columns.name is None
