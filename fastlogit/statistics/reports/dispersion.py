"""Whether grouped outcomes vary more than binomial counts would."""

import numpy as np
import scipy.special

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.influence import influence
from fastlogit.statistics.reports.evaluation import predicted

_LEAST_VARIANCE = 0.1  # of a group's count. Below it, one event would outweigh all the other groups


def dispersion_test(fit: Fit) -> tuple[float, float]:
    """Pearson's statistic over its degrees of freedom, and its p-value. Both are NaN if the groups are too small.

    With small expected counts the statistic has a longer tail than a chi-squared. So it is referred to the shifted
    gamma distribution that has its first three cumulants, which follow from the binomial's.
    """
    frequencies, trials, _ = fit.shard.details
    assert trials is not None
    spread = predicted(fit, fit.shard).probabilities.prod(axis=1)
    usable = (trials > 1) & (trials * spread >= _LEAST_VARIANCE)
    copies = np.ones(np.count_nonzero(usable)) if frequencies is None else frequencies[usable]
    rows = influence(fit)[usable]
    pearson = copies @ rows["resid_pearson"].to_numpy() ** 2
    unexplained = 1 - rows["hat"].to_numpy()
    df = copies @ unexplained
    if df < 0.5:
        return np.nan, np.nan
    spread = spread[usable]
    variance = trials[usable] * spread
    skewness_squared = (1 - 4 * spread) / variance
    kurtosis = (1 - 6 * spread) / variance
    sixth_cumulant = (1 - 30 * spread + 120 * spread**2) / variance**2
    second = (copies * unexplained) @ (2 + kurtosis)
    third = (copies * unexplained) @ (8 + 12 * kurtosis + 10 * skewness_squared + sixth_cumulant)
    scale = max(third / (2 * second), 1e-3)
    shape = second / scale**2
    return pearson / df, float(scipy.special.gammaincc(shape, max(shape + (pearson - df) / scale, 0)))
