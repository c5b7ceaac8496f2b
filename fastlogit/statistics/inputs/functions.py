"""What a formula can call: `formulaic`'s functions, with these in place of some."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, natural_cubic_spline, stateful_transform
from formulaic.transforms.hashed import md5_to_int

from fastlogit.statistics.inputs.natural_spline import ns


class Categorized(NamedTuple):
    """What `C(...)` gives. `formulaic`'s own would go on to make a matrix of dummies."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True  # if not, no level is left out as the reference


def hashed(
    data: Any,
    levels: int,
    contrasts: Any = None,
    *,
    hash_func: Callable[[str], int] = md5_to_int,
    spans_intercept: bool = True,
) -> Categorized:
    codes, labels = pd.factorize(np.asarray(data).astype(str))
    buckets = np.array([hash_func(str(label)) % levels for label in labels], np.int64)
    return Categorized(buckets[codes], contrasts, None, spans_intercept)


def exp10(x: Any) -> Any:
    """`formulaic`'s raises x to the tenth power."""
    return np.power(10.0, x)


def lag(data: Any, k: int = 1, *, offset: int | None = None) -> pd.Series:
    """`formulaic` documents the distance as `k`, and takes it as `offset`."""
    return pd.Series(data).shift(k if offset is None else offset)


@stateful_transform
def bs(x: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
    """Beyond its bounds it continues the outermost polynomials, as R's does."""
    options.setdefault("extrapolation", "extend")
    return basis_spline(x, *arguments, _state=_state, **options)


FUNCTIONS = {**TRANSFORMS, "C": Categorized, "hashed": hashed, "exp10": exp10, "lag": lag, "bs": bs, "ns": ns}
# The splines that get a warning beyond the `lower_bound` and `upper_bound` in their state. A cyclic one wraps around,
# and `ns` is meant to go on as a line.
EXTENDING_SPLINES = (bs, natural_cubic_spline)
