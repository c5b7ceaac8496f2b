"""Every storage kind, with every family and solver, against answers found without fastlogit."""

import functools

import numpy as np
import pytest

import fastlogit
from fastlogit.optimize.costs import COSTS
from tests import oracle, storage

MODELS = [
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("multinomial", "logit"),
    ("ordinal", "logit"),
    ("ordinal", "probit"),
    ("ordinal", "cloglog"),
]
every_model = pytest.mark.parametrize("family, link", MODELS)
every_storage = pytest.mark.parametrize("kind", storage.KINDS)


@functools.cache
def case(family, link, n=611):
    rng = np.random.default_rng(3)
    frame, X = storage.mixed_table(n, rng)
    y = oracle.draw_classes(X, 2 if family == "binomial" else 4, rng, ordinal=family == "ordinal")
    if family == "binomial":
        y = np.where(rng.random(n) < 0.2, rng.random(n), y)
    options = {
        "family": family,
        "link": link,
        "weights": rng.integers(0, 4, n) * 0.5,
        "offset": 0.2 * rng.standard_normal((n, 4) if family == "multinomial" else n),
        "l2": rng.uniform(0.5, 2, X.shape[1]),
    }
    return frame, X, y, options


@functools.cache
def optimum(family, link):
    _, X, y, options = case(family, link)
    intercepts = {"binomial": [0], "multinomial": [0] * 4, "ordinal": [-1, 0, 1]}[family]
    start = np.append(np.zeros(X.shape[1] * (4 if family == "multinomial" else 1)), intercepts)
    return oracle.minimum(lambda theta: oracle.objective(theta, X, y, **options), start)


@every_storage
@every_model
def test_derivatives_match_finite_differences(kind, family, link):
    frame, X, y, options = case(family, link)
    objective = fastlogit.Objective(storage.stored(kind, frame, X), y, **options)
    theta, direction = (
        objective.start + 0.1 * np.sin(np.arange(objective.size)),
        np.cos(np.arange(objective.size)),
    )
    plain = functools.partial(oracle.objective, X=X, y=y, **options)

    value, gradient = objective.value_and_gradient(theta)
    hessian = oracle.jacobian(lambda theta: objective.value_and_gradient(theta)[1], theta)

    assert value == pytest.approx(plain(theta), rel=1e-12)
    np.testing.assert_allclose(gradient, oracle.jacobian(plain, theta), atol=1e-5)
    np.testing.assert_allclose(objective.hessian(theta), hessian, atol=1e-5)
    np.testing.assert_allclose(objective.hessp(theta, direction), hessian @ direction, atol=1e-4)


@every_storage
@every_model
@pytest.mark.parametrize("solver", ["auto", "trust-region", "lbfgs"])
@pytest.mark.parametrize("curvature", ["matrix", "diagonal"])
def test_the_optimum_is_reached(kind, family, link, solver, curvature, monkeypatch):
    if curvature == "diagonal":
        monkeypatch.setattr(COSTS, "largest_matrix", 0)
    frame, X, y, options = case(family, link)
    theta, value = optimum(family, link)

    solution = fastlogit.solve(storage.stored(kind, frame, X), y, solver=solver, **options)

    assert solution.converged
    assert oracle.objective(oracle.flat(solution), X, y, **options) == pytest.approx(value, rel=1e-8)
    assert solution.objective == pytest.approx(value, rel=1e-8)
    np.testing.assert_allclose(oracle.flat(solution), theta, atol=3e-3)


@every_storage
@every_model
def test_a_sampled_fit_reaches_the_same_optimum(kind, family, link):
    frame, X, y, options = case(family, link, n=30_011)
    solution = fastlogit.solve(storage.stored(kind, frame, X), y, **options)
    objective = fastlogit.Objective(X, y, **options)  # checked above
    value, gradient = objective.value_and_gradient(oracle.flat(solution))
    step = np.linalg.lstsq(objective.hessian(oracle.flat(solution)), gradient, rcond=1e-12)[0]
    assert solution.converged
    assert step @ gradient < 1e-8 * value
