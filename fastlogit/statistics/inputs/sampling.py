"""How the rows were drawn: their clusters, and a survey's strata."""

from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.vectors import without_gaps
from fastlogit.statistics.inputs.groups import combine, find_levels
from fastlogit.statistics.inputs.reading import Inputs, cluster_keys
from fastlogit.statistics.inputs.tables import factorize, missing_rows

_MOST_NAMED = 5


class Sampling(NamedTuple):
    """Each array has a value for each row in use. Clusters and strata are numbered from 0."""

    ways: tuple[np.ndarray, ...] = ()  # of clustering. In a survey, clusters are nested in the strata
    labels: Any = None  # outside a survey: what each number of the first way stands for
    strata: np.ndarray | None = None
    stratum_sizes: np.ndarray | None = None  # the clusters that were drawn in the row's stratum, in use or not


def read_sampling(inputs: Inputs, kept: np.ndarray) -> Sampling:
    if "strata" in inputs.vectors:
        return _read_survey(inputs, kept)
    ways = [factorize(inputs.values(key, kept)) for key in cluster_keys(inputs.vectors)]
    return Sampling(tuple(codes for codes, _ in ways), ways[0][1]) if ways else Sampling()


def _read_survey(inputs: Inputs, kept: np.ndarray) -> Sampling:
    """Every row that has a stratum and a cluster is part of the design, even if it cannot be used."""
    names = [name for name in ("strata", "cluster") if name in inputs.vectors]
    drawn = ~missing_rows([inputs.vectors[name] for name in names], len(kept))
    in_use = kept[drawn]
    strata, labels = find_levels([inputs.values("strata", drawn)])
    if "cluster" in names:
        clusters = combine([strata, factorize(inputs.values("cluster", drawn))[0]])
        stratum_of = np.empty(clusters.max() + 1, np.int64)
        stratum_of[clusters] = strata
        sizes = np.bincount(stratum_of).astype(np.float64)
    else:
        sizes = np.bincount(strata, _copies(inputs, drawn)).astype(np.float64)
    strata = strata[in_use]
    if len(lonely := labels[np.unique(strata[sizes[strata] < 2])].tolist()):
        unit = "cluster" if "cluster" in names else "row"
        named = ", ".join(map(repr, lonely[:_MOST_NAMED]))
        more = f" and {len(lonely) - _MOST_NAMED:,} more" if len(lonely) > _MOST_NAMED else ""
        subject = f"Stratum {named} has" if len(lonely) == 1 else f"Strata {named}{more} each have"
        raise ValueError(
            f"{subject} only one {unit}, so there is no estimate of the variance between {unit}s there. Merge such a "
            "stratum with a similar one. To study a subpopulation, give all the survey's rows and pass subset=."
        )
    ways = (_renumbered(clusters[in_use]),) if "cluster" in names else ()
    return Sampling(ways, None, _renumbered(strata), sizes[strata])


def _copies(inputs: Inputs, drawn: np.ndarray) -> np.ndarray | None:
    """The observations that each row stands for. A row whose frequency is missing counts once."""
    if "freq_weights" not in inputs.vectors:
        return None
    known = ~missing_rows([inputs.vectors["freq_weights"]], len(drawn))
    copies = np.ones(len(drawn))
    copies[known] = inputs.numbers("freq_weights", known)
    return copies[drawn]


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return without_gaps(codes, 0, int(codes.max()), np.int64)[0]
