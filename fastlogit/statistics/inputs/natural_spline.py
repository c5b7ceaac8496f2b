"""`ns` in a formula: a natural cubic spline, in the basis that R's `splines::ns` uses, so the coefficients agree."""

from typing import Any

import numpy as np
from formulaic.transforms import stateful_transform

from fastlogit.statistics.inputs.encoder import check_size

_DEGREE = 3


@stateful_transform
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: Any = None,
) -> dict[int, np.ndarray]:
    """Cubic between the bounds, which default to the range of x, and linear beyond them.

    Without `knots`, `df - 1` of them lie at evenly spaced quantiles.
    """
    x = np.asarray(x, np.float64)
    if not np.isfinite(x).all():
        raise ValueError("a spline needs finite values")
    if not _state:
        lowest = float(x.min() if lower_bound is None else lower_bound)
        highest = float(x.max() if upper_bound is None else upper_bound)
        if not lowest < highest:
            raise ValueError("a spline needs a range of values")
        inner = _inner_knots(x, df, knots, lowest, highest)
        _state.update(knots=inner.tolist(), lower_bound=lowest, upper_bound=highest)
    basis = _basis(_state["knots"], _state["lower_bound"], _state["upper_bound"])
    nearest = x.clip(_state["lower_bound"], _state["upper_bound"])
    values = basis(nearest)
    beyond = np.flatnonzero(x != nearest)
    values[beyond] += (x - nearest)[beyond, None] * basis(nearest[beyond], nu=1)
    return dict(enumerate(np.ascontiguousarray(values.T), start=1))


def _inner_knots(x: np.ndarray, df: Any, knots: Any, lowest: float, highest: float) -> np.ndarray:
    if knots is not None:
        inner = np.sort(np.ravel(np.asarray(knots, np.float64)))
        if not ((inner > lowest) & (inner < highest)).all():
            raise ValueError(f"the knots must lie strictly between {lowest:g} and {highest:g}")
        if df not in (None, len(inner) + 1):
            raise ValueError(f"{len(inner)} knots give df={len(inner) + 1}, not {df!r}")
        return inner
    if not (isinstance(df, int | np.integer) and df >= 1):
        raise ValueError(f"give knots, or df as a whole number above zero, as in ns(x, 4); got df={df!r}")
    check_size(int(df))
    inner = np.quantile(x[(x >= lowest) & (x <= highest)], np.arange(1, df) / df)
    # Ties can put a quantile on a bound. As in R, it moves an eighth of the way to the next knot.
    for bound in lowest, highest:
        if (is_tied := inner == bound).any():
            if is_tied.all():
                raise ValueError(f"so many values equal {bound:g} that every knot would lie there, so give knots")
            others = inner[~is_tied]
            inner[is_tied] += (others[np.abs(others - bound).argmin()] - bound) / 8
    return inner


def _basis(inner: list[float], lowest: float, highest: float) -> Any:
    """The combinations of B-splines that are zero at the lower bound, and have no curvature at either."""
    from scipy.interpolate import BSpline  # slow to load, and most formulas have no spline

    knots = np.array([lowest] * (_DEGREE + 1) + inner + [highest] * (_DEGREE + 1))
    all_but_first = np.eye(len(inner) + _DEGREE + 1)[:, 1:]
    curvatures = BSpline(knots, all_but_first, _DEGREE)([lowest, highest], nu=2)
    without_curvature = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    return BSpline(knots, all_but_first @ without_curvature, _DEGREE)
