"""The plan is a pure function of a problem's shape and a search's progress."""

import math

import pytest

from fastlogit.optimize.costs import COSTS, Kind, Shape
from fastlogit.optimize.plan import Method, Start, make_plan, uses_working_sets
from fastlogit.optimize.records import Progress, Settings


def dense(n, p, k=1, **options):
    size = (p + 1) * k
    costs = n * (0.25 * p * (1 + (k > 1) * k / 6) + 4), n * size * (size + 40) / 110
    return Shape(n, p, k, size, *costs, n_dense=p, is_binomial=k == 1, **options)


def sparse(n, p, entries, k=1, **options):
    costs = n * (12 + 1.2 * entries) * k, n * (entries * k) ** 2
    return Shape(n, p, k, (p + 1) * k, *costs, n_dense=0, entries_per_row=entries, is_binomial=k == 1, **options)


@pytest.mark.parametrize(
    "shape, start, curvature",
    [
        (dense(100, 4), Start.NULL_MODEL, Kind.MATRIX),
        (dense(2_000_000, 50), Start.SAMPLE, Kind.SAMPLE_MATRIX),
        (dense(100_000, 768), Start.ROUNDED_COPY, Kind.SAMPLE_MATRIX),
        (dense(65_000, 1500), Start.ROUNDED_COPY, Kind.SAMPLE_MATRIX),
        (dense(100, 20_000), Start.ROW_SPACE, Kind.DIAGONAL),
        (dense(60_000, 384, 45), Start.SINGLE_PRECISION, Kind.EIGENBASIS),
        (sparse(100_000, 400_000, 15, stiffness=1.0), Start.DUAL_ASCENT, Kind.DIAGONAL),
        (sparse(400_000, 400_000, 60, stiffness=1.0), Start.NULL_MODEL, Kind.DIAGONAL),
        (sparse(300_000, 8000, 7), Start.NULL_MODEL, Kind.BORDERED),
    ],
)
def test_each_kind_of_problem_gets_its_route(shape, start, curvature):
    plan = make_plan(shape, Settings())
    assert (plan.start, plan.curvature) == (start, curvature)


def test_an_exact_fit_forms_the_information_at_every_step():
    plan = make_plan(dense(2_000_000, 50), Settings(exact=True))
    assert plan.curvature is Kind.INFORMATION
    assert plan.renews_every_step(plan.curvature)


def test_a_curvature_takes_no_more_memory_than_x_or_the_floor():
    assert dense(24_000, 384, 341).cost(Kind.PER_CLASS) < math.inf  # 200 MB
    assert dense(250_000, 768, 1000).cost(Kind.PER_CLASS) == math.inf  # 2.4 GB beside 0.8 GB
    assert dense(1000, 20_000, 10).cost(Kind.EIGENBASIS) == math.inf
    assert dense(10_000, COSTS.largest_matrix).cost(Kind.MATRIX) == math.inf


@pytest.mark.parametrize("kind", [Kind.BORDERED, Kind.BY_COLUMN, Kind.EIGENBASIS, Kind.PER_CLASS])
def test_rows_out_of_memory_have_only_the_diagonal_and_matrices(kind):
    shapes = dense(10**5, 300, 30), sparse(10**5, 10**4, 9), sparse(10**5, 10**4, 9, is_smooth=False, has_l1=True)
    assert any(shape.suits(kind) for shape in shapes)
    assert not any(shape._replace(in_memory=False).suits(kind) for shape in shapes)


@pytest.mark.parametrize("kind", [Kind.DIAGONAL, Kind.SAMPLE_MATRIX, Kind.EIGENBASIS])
@pytest.mark.parametrize("solver, method", [("lbfgs", Method.LBFGS), ("trust-region", Method.TRUST_REGION)])
def test_a_named_solver_drives_a_smooth_fit(kind, solver, method):
    assert make_plan(dense(10**6, 50), Settings(solver)).method(kind, Progress(decrement=0.1)) is method


def test_l1_leaves_the_diagonal_when_its_steps_are_slow():
    plan = make_plan(sparse(10**5, 10**4, 9, is_smooth=False, has_l1=True), Settings())
    assert uses_working_sets(plan.shape)
    quick = Progress(decrement=0.1, first_decrement=0.5, rate=0.4)
    assert plan.method(Kind.DIAGONAL, quick) is Method.LINE_SEARCH
    assert plan.next_curvature(Kind.DIAGONAL, quick, is_damped=False) is None
    assert plan.next_curvature(Kind.DIAGONAL, quick._replace(rate=1e-3, passes_in_step=20), is_damped=False) is None
    assert plan.method(Kind.DIAGONAL, quick._replace(rate=0.9)) is Method.NEWTON_CG
    assert plan.next_curvature(Kind.DIAGONAL, quick._replace(passes_in_step=40), is_damped=False) is Kind.BY_COLUMN


def test_a_sample_that_gives_slow_steps_is_replaced_by_all_the_rows():
    plan = make_plan(dense(2_000_000, 50), Settings())
    progress = Progress(decrement=0.01, first_decrement=0.011, distance=0.02, passes_on_curvature=3)
    assert plan.next_curvature(Kind.SAMPLE_MATRIX, progress._replace(rate=0.02), is_damped=False) is None
    assert plan.next_curvature(Kind.SAMPLE_MATRIX, progress._replace(rate=0.9), is_damped=False) is Kind.MATRIX
