"""What a new process waits for."""

import os
import subprocess
import sys
import tempfile
import time

from .common import unit

FIRST_FIT = """
import numpy as np, fastlogit
rng = np.random.default_rng(0)
X = rng.standard_normal((300_000, 10))
fastlogit.solve(X, rng.logistic(size=len(X)) < X[:, 0])
"""


def _seconds(code, cache):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


def timeraw_import():
    return "import fastlogit"


@unit("seconds")
def track_first_fit(cache):
    with tempfile.TemporaryDirectory() as folder:
        first = _seconds(FIRST_FIT, folder)
        return first if cache == "empty" else _seconds(FIRST_FIT, folder)


track_first_fit.params, track_first_fit.param_names = ["empty", "filled"], ["cache"]
