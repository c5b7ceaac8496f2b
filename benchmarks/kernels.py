"""One pass over X, beside the time that it takes merely to read X."""

import numba
import numpy as np

import fastlogit

from .common import best_seconds, choices, dense, outcomes, rows, unit

SHAPES = {
    "tall": lambda: dense(rows(1_000_000), 50),
    "narrow": lambda: dense(rows(6_000_000), 8),
    "wide": lambda: dense(rows(60_000), 768),
    "float32": lambda: dense(rows(1_000_000), 100).astype(np.float32),
    "columns": lambda: np.asfortranarray(dense(rows(1_000_000), 50)),
}


@numba.njit(parallel=True)
def bare_read(words):
    total = 0
    for i in numba.prange(len(words)):
        total += words[i]
    return total


class Pass:
    params = choices(*SHAPES), ["gradient", "hessp"]
    param_names = ["shape", "kernel"]

    def setup(self, shape, kernel):
        self.X = SHAPES[shape]()
        objective = fastlogit.Objective(self.X, outcomes(self.X))
        theta = np.full(objective.size, 0.01)
        self.call = {
            "gradient": lambda: objective.value_and_gradient(theta),
            "hessp": lambda: objective.hessp(theta, theta),
        }[kernel]
        self.call()

    def time_pass(self, *_):
        self.call()

    @unit("rows/s")
    def track_throughput_rows(self, *_):
        return len(self.X) / best_seconds(self.call)

    @unit("bytes/s")
    def track_throughput_bytes(self, *_):
        return self.X.nbytes / best_seconds(self.call)

    @unit("share of a bare read")
    def track_throughput_share(self, *_):
        words = self.X.ravel("K").view(np.int64)
        return best_seconds(lambda: bare_read(words)) / best_seconds(self.call)


class Hessian:
    params = choices(50, 8, 400)
    param_names = ["columns"]

    def setup(self, p):
        X = dense(rows(8_000_000 // p), p)
        self.objective = fastlogit.Objective(X, outcomes(X))
        self.time_hessian()

    def time_hessian(self, *_):
        self.objective.hessian(self.objective.start)
