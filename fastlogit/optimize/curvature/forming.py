"""From the plan's name for a curvature to the curvature itself."""

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.costs import Kind
from fastlogit.optimize.curvature.absorbing import AbsorbingCurvature
from fastlogit.optimize.curvature.base import Curvature
from fastlogit.optimize.curvature.bordered import bordered_curvature
from fastlogit.optimize.curvature.by_class import PerClass, SharedEigenbasis
from fastlogit.optimize.curvature.by_column import ColumnCurvature
from fastlogit.optimize.curvature.dense import DenseCurvature, ProximalDense
from fastlogit.optimize.curvature.diagonal import DiagonalCurvature, ProximalDiagonal
from fastlogit.optimize.curvature.information import Information, InformationCurvature
from fastlogit.optimize.plan import Plan


def form(
    kind: Kind,
    plan: Plan,
    problem: Problem,
    point: Point,
    previous: Curvature | None,
    sample: Problem | None = None,
    decrement: float = 0.0,
) -> Curvature:
    """`previous` lends what it found out about the columns: their centres, and the precision that they need.

    `decrement` is the search's last.
    """
    source = sample if kind is Kind.SAMPLE_MATRIX and sample is not None else problem
    basis = source.first_basis if previous is None else source.basis_like(previous.basis)
    is_smooth = problem.penalty.smooth
    match kind:
        case Kind.DIAGONAL:
            return (DiagonalCurvature if is_smooth else ProximalDiagonal)(problem, point, basis)
        case Kind.BORDERED:
            return bordered_curvature(problem, point, basis, plan.shape)
        case Kind.BY_COLUMN:
            return ColumnCurvature(problem, point, basis, decrement, plan.settings.tol)
        case Kind.EIGENBASIS:
            return SharedEigenbasis(problem, point, basis, previous)
        case Kind.PER_CLASS:
            return PerClass(problem, point, basis, previous)
        case Kind.SAMPLE_MATRIX | Kind.MATRIX:
            is_precise = plan.is_precise or (previous is not None and previous.is_precise)
            return (DenseCurvature if is_smooth else ProximalDense)(problem, point, basis, source, is_precise)
        case Kind.INFORMATION:
            return InformationCurvature(problem, point, Information.at(problem, point.theta, basis))
        case Kind.ABSORBING:
            return AbsorbingCurvature(problem, point)
