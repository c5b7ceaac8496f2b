"""Parts of one column from different batches, whose types may differ as they do between a CSV file's chunks."""

from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.amounts import numbers_and_labels_error
from fastlogit.data.levels import joint_levels, sort_levels
from fastlogit.statistics.inputs.tables import find_labels, is_declared, is_numeric, text_type


def distinct(series: pd.Series) -> pd.Series:
    return pd.Series(series.unique())


def joined(first: pd.Series, second: pd.Series, name: str) -> pd.Series:
    """For `plain` series that have rows."""
    if is_numeric(first) and is_numeric(second):
        return pd.Series(np.concatenate([first.to_numpy(), second.to_numpy()]))
    if is_declared(first) or is_declared(second):
        ranked = _is_ranked(first), _is_ranked(second)
        levels = joint_levels(_levels(first, name), _levels(second, name), name, ranked)
        dtype = pd.CategoricalDtype(levels, any(ranked))
    elif is_numeric(first) or is_numeric(second):
        raise numbers_and_labels_error(name, _levels(second if is_numeric(first) else first, name))
    elif isinstance(first.dtype, pd.CategoricalDtype) or isinstance(second.dtype, pd.CategoricalDtype):
        dtype = text_type(joint_levels(_levels(first, name), _levels(second, name), name))
    else:
        return pd.concat([first, second], ignore_index=True)
    codes = [find_labels(part, 1).codes_among(dtype.categories.tolist(), 1) for part in (first, second)]
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), dtype=dtype))


def _is_ranked(series: pd.Series) -> bool:
    return bool(getattr(series.dtype, "ordered", False))


def _levels(series: pd.Series, name: str) -> list[Any]:
    levels = series.astype("category").cat.categories.tolist()
    return levels if is_declared(series) else sort_levels(levels, name)


def check_one_order(first: pd.Series, second: pd.Series) -> None:
    """For a Dask response. pandas would have sorted its categories, and Dask joins them as they appear."""
    if is_declared(first) and is_declared(second):
        own = first.cat.categories.tolist()
        later = second.cat.categories.tolist()
        if not first.cat.ordered and joint_levels(own, later, "The response")[0] != own[0]:
            raise ValueError(
                f"The response's categories are {own[:10]} in one partition and {later[:10]} in a later one, so the "
                "reference class is unclear. Pass reference=, or give every partition the same categories."
            )
