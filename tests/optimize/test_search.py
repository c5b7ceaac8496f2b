"""The search loop and the steps that it takes."""

import itertools

import numpy as np
import pytest

from fastlogit import Status
from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.costs import Kind, Shape
from fastlogit.optimize.curvature.base import Step
from fastlogit.optimize.curvature.forming import form
from fastlogit.optimize.methods import line_search
from fastlogit.optimize.plan import Plan, Start
from fastlogit.optimize.records import History, Settings
from fastlogit.optimize.search import Search
from tests import oracle
from tests.optimize import support

X, Y, _ = oracle.draw(n=800, p=12)


def begin(kind, settings):
    problem = support.make_problem(X, Y)
    plan = Plan(Shape.of(problem), settings, Start.NULL_MODEL, kind)
    point = problem.evaluate(problem.null_theta())
    return (
        Search(problem, plan, History(problem.rows, settings.callback)),
        point,
        form(kind, plan, problem, point, None),
    )


@pytest.mark.parametrize("kind", [Kind.DIAGONAL, Kind.MATRIX])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "trust-region"])
def test_any_curvature_and_method_descend_to_the_optimum(kind, solver):
    search, point, curvature = begin(kind, Settings(solver, tol=1e-8))
    state = search.run(point, curvature)
    assert state.status is Status.CONVERGED
    np.testing.assert_allclose(state.result.theta, oracle.newton(X, Y, l2=1.0)[0], atol=1e-6)
    values = [point.value, *(record.objective for record in search.history.records)]
    assert all(after <= before * (1 + 1e-14) for before, after in itertools.pairwise(values))


def stop(iteration):
    if iteration.iteration == 2:
        raise StopIteration


@pytest.mark.parametrize(
    "settings, status", [(Settings(max_iter=2), Status.ITERATION_LIMIT), (Settings(callback=stop), Status.STOPPED)]
)
def test_a_search_can_be_cut_short(settings, status):
    search, point, curvature = begin(Kind.DIAGONAL, settings)
    assert search.run(point, curvature).status is status
    assert len(search.history.records) == 2


def test_max_iter_also_bounds_the_passes():
    search, point, curvature = begin(Kind.DIAGONAL, Settings(max_iter=3))
    search.problem.rows.meter.rows_read += 10_000 * len(Y)
    assert search.run(point, curvature).status is Status.ITERATION_LIMIT
    assert not search.history.records


@pytest.mark.parametrize("length", [1.0, 30.0, 1e8])
def test_the_line_search_shortens_a_step_until_it_helps(length):
    search, point, curvature = begin(Kind.MATRIX, Settings())
    newton = curvature.step(point, Secants())
    move = line_search(search.problem, Step.newton(curvature, point, length * newton.whitened))
    assert move.point.value < point.value - 0.1 * newton.gain


def test_the_line_search_extends_a_short_step_when_it_may():
    search, point, curvature = begin(Kind.MATRIX, Settings())
    step = Step.newton(curvature, point, 0.05 * curvature.step(point, Secants()).whitened)
    plain, extended = (line_search(search.problem, step, may_extend=flag) for flag in (False, True))
    assert np.linalg.norm(extended.whitened) > 10 * np.linalg.norm(plain.whitened)


def test_the_bfgs_update_meets_the_last_secant_and_its_two_forms_agree():
    rng = np.random.default_rng(0)
    root = rng.standard_normal((8, 8))
    secants = Secants()
    for step in rng.standard_normal((5, 8)):
        change = (root @ root.T + np.eye(8)) @ step
        secants = secants.added(step, change, memory=3)
    assert len(secants.pairs) == 3
    np.testing.assert_allclose(secants.solve(change), step)
    np.testing.assert_allclose(secants.product(8)(secants.solve(root[0])), root[0])
