"""Model each fit's speed-up on more cores than this machine has, from the times of its tasks on one thread.

Work outside the parallel loops stays serial, and a loop's equal tasks are shared out among the cores. The model knows
nothing of memory bandwidth, so it is an upper bound. It needs two cores, since on one a fit does not ask for threads.
"""

import argparse
import contextlib
import math
import time
from unittest import mock

from fastlogit.kernels import program
from fastlogit.optimize.curvature import by_class

from .peers.libraries import LIBRARIES
from .peers.problems import PROBLEMS

_SECONDS_TO_START_THREADS = 1e-5


class Model:
    """While it is `measuring`, every task runs on the calling thread."""

    def __init__(self, n_cores):
        self.n_cores = n_cores
        self.seconds_saved = 0.0

    @contextlib.contextmanager
    def _loop(self, n_tasks):
        """What inner loops have saved is not saved again."""
        start, saved_before = time.perf_counter(), self.seconds_saved
        yield
        if n_tasks > 1:
            seconds = time.perf_counter() - start - (self.seconds_saved - saved_before)
            self.seconds_saved += (
                seconds * (1 - math.ceil(n_tasks / self.n_cores) / n_tasks) - _SECONDS_TO_START_THREADS
            )

    @contextlib.contextmanager
    def measuring(self):
        real_run, real_run_plan = program.Program.run, program.run_plan
        running = []

        def run(each, n_threads):
            running.append(each)
            real_run(each, n_threads)
            running.pop()

        def run_plan(plan, _, cost):
            with self._loop(running[-1].n_chunks if running[-1].n_threads > 1 else 1):
                real_run_plan(plan, 1, cost)

        def for_each(task, count, _):
            with self._loop(count):
                for number in range(count):
                    task(number)

        with (
            mock.patch.object(program.Program, "run", run),
            mock.patch.object(program, "run_plan", run_plan),
            mock.patch.object(by_class, "for_each", for_each),
        ):
            yield


def _modelled_time(fit, n_cores):
    model = Model(n_cores)
    with model.measuring():
        start = time.perf_counter()
        fit(None)
        seconds = time.perf_counter() - start
    return seconds - model.seconds_saved, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="problem", help=f"any of {list(PROBLEMS)}; all by default")
    parser.add_argument("--cores", type=int, default=16)
    arguments = parser.parse_args()
    for name in arguments.problems or PROBLEMS:
        fit = LIBRARIES["fastlogit"][1](PROBLEMS[name]())
        modelled, seconds = min(_modelled_time(fit, arguments.cores) for _ in range(4))  # the first may compile
        print(f"{name}: {seconds:.3g} s on one thread; modelled, {seconds / modelled:.1f} times as fast", flush=True)


if __name__ == "__main__":
    main()
