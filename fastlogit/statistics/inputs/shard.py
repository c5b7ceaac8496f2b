"""Rows in memory, with what inference must know about each beyond its weight."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from fastlogit.data.design import Design
from fastlogit.data.vectors import read
from fastlogit.kernels.program import ONES, Program, Slot
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response
from fastlogit.statistics.inputs.encoder import Encoded
from fastlogit.statistics.inputs.sampling import Sampling


class Details(NamedTuple):
    """The engine's weight is the product of the frequency, the trials and any sampling weight."""

    frequencies: np.ndarray | None = None
    trials: np.ndarray | None = None
    clusters: np.ndarray | None = None  # numbered from 0


class Shard(MemoryRows):
    """What `Rows.total` hands to this package's functions. Every row has a weight above zero."""

    sampling = Sampling()  # its first way is `details.clusters`

    def __init__(self, encoded: Encoded, family: Family, response: Response, details: Details, n_threads: int) -> None:
        super().__init__(encoded.design, family, response, n_threads)
        self.encoded = encoded
        self.details = details
        self.known_ranges = encoded.ranges

    def like(self, design: Design | None = None, response: Response | None = None) -> "Shard":
        """The same rows, with programs of their own and perhaps other columns or offsets."""
        encoded = self.encoded if design is None else Encoded(design, self.encoded.kept)
        shard = Shard(encoded, self.family, response or self.response, self.details, self.n_threads)
        shard.sampling = self.sampling
        return shard

    def made_of(self, design: Design, response: Response, details: Details) -> "Shard":
        """Other rows of the same family."""
        shard = Shard(Encoded(design, np.ones(design.n_rows, bool)), self.family, response, details, self.n_threads)
        shard.meter = self.meter
        return shard

    def take(self, rows: np.ndarray) -> "Shard":
        def some(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[rows]

        y, weights, offset, summary = self.response
        response = Response(y[rows], some(weights), some(offset), summary)
        return self.made_of(self.design.take(rows, self.n_threads), response, Details(*map(some, self.details)))

    def read_weights(self, program: Program) -> Slot:
        return ONES if self.response.weights is None else read(program, self.response.weights)

    def read_frequencies(self, program: Program) -> Slot:
        return ONES if self.details.frequencies is None else read(program, self.details.frequencies)

    @property
    def row_weights(self) -> np.ndarray:
        weights = self.response.weights
        return np.ones(self.n_rows) if weights is None else weights.astype(np.float64, copy=False)

    @property
    def counts(self) -> np.ndarray:
        """The number of trials that each row records."""
        known = [values for values in (self.details.frequencies, self.details.trials) if values is not None]
        return functools.reduce(np.multiply, known, np.ones(self.n_rows))

    @functools.cached_property
    def _by_cluster(self) -> scipy.sparse.csr_array:
        """SciPy's conversion is a counting sort."""
        places = self.details.clusters, np.arange(self.n_rows, dtype=np.int32 if self.n_rows < 2**31 else np.int64)
        return scipy.sparse.coo_array((np.ones(self.n_rows, bool), places)).tocsr()

    def rows_of(self, clusters: range) -> np.ndarray:
        starts = self._by_cluster.indptr
        low, high = starts[np.minimum([clusters.start, clusters.stop], len(starts) - 1)]
        return self._by_cluster.indices[low:high].astype(np.int64)
