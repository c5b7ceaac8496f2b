"""Row losses and their derivatives against mpmath, across the whole range."""

import mpmath as mp
import numpy as np
import pytest

import fastlogit
from fastlogit import special
from fastlogit.kernels.program import ONES, Program, by_row
from fastlogit.kernels.vectors import write_rows
from fastlogit.objective.binomial import row_terms

SMALLEST = np.finfo(float).tiny
_rng = np.random.default_rng(0)
_sizes = np.r_[10 ** _rng.uniform(-20, 3, 700), _rng.uniform(0, 4, 1500), _rng.uniform(700, 710, 50), 0, 1e-300, 1e300]
ETA = np.r_[_sizes, -_sizes]


@pytest.fixture(autouse=True)
def _precision():
    with mp.workdps(60):
        yield


def terms(link, eta, y):
    program, out = Program(len(eta), 1.0), np.empty((3, len(eta)))
    for slot, row in zip(row_terms(program, link, by_row(eta), by_row(np.full(len(eta), y)), ONES), out):
        program.add(write_rows, slot, 1, 1, by_row(row))
    program.run(1)
    return out


def worst_ulps(found, exact):
    return max(
        0
        if abs(true) < SMALLEST and abs(value) < SMALLEST
        else abs(mp.mpf(value) - true) / np.spacing(abs(float(true)))
        for value, true in zip(found.tolist(), exact)
    )


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-min(abs(x), 5000)))


@pytest.mark.parametrize("y", [0.0, 1.0, 0.3, 1e-9])
def test_logit_losses_are_within_four_ulp(y):
    exact = [mp.mpf(y) * softplus(-mp.mpf(z)) + (1 - mp.mpf(y)) * softplus(mp.mpf(z)) for z in ETA]
    assert worst_ulps(terms("logit", ETA, y)[0], exact) <= 4


def test_logit_slopes_and_curvatures_keep_their_digits_in_the_tails():
    _, slope, curvature = terms("logit", ETA, 1.0)
    assert worst_ulps(slope, [-mp.exp(-softplus(mp.mpf(z))) for z in ETA]) <= 4
    assert worst_ulps(curvature, [mp.exp(-softplus(mp.mpf(z)) - softplus(-mp.mpf(z))) for z in ETA]) <= 8


def test_special_functions():
    assert worst_ulps(special.log_sigmoid(ETA), [-softplus(-mp.mpf(z)) for z in ETA]) <= 4
    assert worst_ulps(special.sigmoid(ETA), [mp.exp(-softplus(-mp.mpf(z))) for z in ETA]) <= 4
    np.testing.assert_array_equal(special.sigmoid([-np.inf, np.inf, np.nan]), [0, 1, np.nan])
    np.testing.assert_array_equal(special.log_sigmoid([-np.inf, np.inf, np.nan]), [-np.inf, 0, np.nan])
    np.testing.assert_allclose(special.odds([0, 0.7, 1]), [0, 7 / 3, np.inf])
    assert special.logit(special.sigmoid(-30)) == pytest.approx(-30, rel=1e-14)
    assert special.sigmoid(np.ones((2, 0, 3), np.float32)).dtype == np.float32
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        special.logit(1.5)


def exact_terms(link, y, z):
    """From the probability of the outcome, and the density with its derivative."""
    if link == "probit":
        density, bend = mp.npdf(z), -z * mp.npdf(z)
        event, other = mp.ncdf(z), mp.ncdf(-z)
    else:
        density, bend = mp.exp(z - mp.exp(z)), mp.exp(z - mp.exp(z)) * (1 - mp.exp(z))
        event, other = -mp.expm1(-mp.exp(z)), mp.exp(-mp.exp(z))
    own, rest, sign = (event, other, 1) if y else (other, event, -1)
    return (
        -(mp.log(own) if own < 0.5 else mp.log1p(-rest)),
        -sign * density / own,
        (density / own) ** 2 - sign * bend / own,
    )


@pytest.mark.parametrize("y", [0.0, 1.0])
@pytest.mark.parametrize("link, low, high", [("probit", -300, 300), ("cloglog", -80, 20)])
def test_other_links_are_stable_in_both_tails(link, low, high, y):
    eta = np.r_[np.linspace(low, high, 61), np.linspace(-8, 6, 141)]
    exact = np.array([exact_terms(link, y, mp.mpf(z)) for z in eta], dtype=float)
    np.testing.assert_allclose(terms(link, eta, y).T, exact, rtol=2e-12, atol=1e-300)


@pytest.mark.parametrize("eta", [-600.0, -35.0, 0.3, 35.0, 600.0])
def test_a_middle_ordinal_class_far_out(eta):
    objective = fastlogit.Objective([[eta], [0], [0]], [1, 0, 2], family="ordinal", weights=[1, 0, 0])
    with mp.workdps(400):
        exact = -mp.log(1 / (1 + mp.exp(eta - mp.mpf(0.5))) - 1 / (1 + mp.exp(eta + mp.mpf(0.25))))
    assert objective.value_and_gradient([1, -0.25, 0.5])[0] == pytest.approx(float(exact), rel=1e-13)


@pytest.mark.parametrize("scores", [[40, 0, -3], [0, 800, 799], [-1e5, 0, 1e5], [1e-9, 0, 0]])
def test_softmax_keeps_tiny_and_huge_losses(scores):
    objective = fastlogit.Objective(np.empty((2, 0)), [0, 2], family="multinomial", weights=[1, 0])
    exact = mp.log1p(sum(mp.exp(mp.mpf(score) - scores[0]) for score in scores[1:]))
    assert objective.value_and_gradient(scores)[0] == pytest.approx(float(exact), rel=1e-15, abs=0)
