"""Model each fit's speed-up on more cores than this machine has, from the measured times of its tasks.

The fit is told that it has the cores, so it cuts its work as it would for them, and does any extra work which that cut
brings. Its tasks then run one at a time, and each is given to the modelled core that is free first. All else stays
serial. The baseline is a real fit on one thread. The model knows nothing of memory bandwidth, nor of tasks that wait
for the GIL, so it is an upper bound.
"""

import argparse
import contextlib
import ctypes
import functools
import time
from unittest import mock

from fastlogit.kernels import cholesky, driver, program, threads
from fastlogit.optimize.curvature import by_class

from .peers.libraries import LIBRARIES
from .peers.problems import PROBLEMS

_SECONDS_TO_START_A_LOOP = 2e-5  # on Numba's threads, which start together
_SECONDS_TO_START_A_THREAD = 2e-5  # ordinary ones start in turn
_REPEATS = 4  # the first may compile


class Model:
    """While it is `measuring`, every task runs on the calling thread."""

    def __init__(self, n_cores):
        self.n_cores = n_cores
        self.seconds_in_loops = 0.0
        self.modelled_seconds_in_loops = 0.0

    def _loop(self, run_task, tasks, free_at):
        """`free_at` has the time at which each worker can start."""
        if len(free_at) <= 1:
            for task in tasks:
                run_task(task, 0)
            return
        loop_start = time.perf_counter()
        for task in tasks:
            worker = free_at.index(min(free_at))
            start = time.perf_counter()
            run_task(task, worker)
            free_at[worker] += time.perf_counter() - start
        self.seconds_in_loops += time.perf_counter() - loop_start
        self.modelled_seconds_in_loops += max(free_at)

    def run_plan(self, plan, n_workers, cost):
        if n_workers == 1:
            return threads.run_plan(plan, 1, cost)
        header = (ctypes.c_int64 * driver.HEADER).from_address(plan)
        work = threads._serial_call()

        def run_task(task, worker):
            header[driver.NEXT_TASK] = task
            header[driver.END_TASK] = task + 1
            work(plan, worker)

        tasks = range(header[driver.NEXT_TASK], header[driver.END_TASK])
        self._loop(run_task, tasks, [_SECONDS_TO_START_A_LOOP] * n_workers)

    def for_each(self, task, count, n_threads):
        starts = [worker * _SECONDS_TO_START_A_THREAD for worker in range(min(count, n_threads))]
        self._loop(lambda number, _: task(number), range(count), starts)

    @contextlib.contextmanager
    def measuring(self):
        with (
            mock.patch.object(threads, "allowed_threads", lambda: self.n_cores),
            mock.patch.object(program, "run_plan", self.run_plan),
            mock.patch.object(by_class, "for_each", self.for_each),
            mock.patch.object(cholesky, "for_each", self.for_each),
        ):
            yield


def modelled_time(fit, n_cores):
    """The seconds in all, and those of them that are serial."""
    model = Model(n_cores)
    with model.measuring():
        start = time.perf_counter()
        fit()
        serial = time.perf_counter() - start - model.seconds_in_loops
    return serial + model.modelled_seconds_in_loops, serial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="problem", help=f"any of {list(PROBLEMS)}; all by default")
    parser.add_argument("--cores", type=int, default=16)
    arguments = parser.parse_args()
    for name in arguments.problems or PROBLEMS:
        fit = functools.partial(LIBRARIES["fastlogit"][1](PROBLEMS[name]()), None)
        alone, _ = min(modelled_time(fit, 1) for _ in range(_REPEATS))
        modelled, serial = min(modelled_time(fit, arguments.cores) for _ in range(_REPEATS))
        print(
            f"{name}: {alone:.3g} s on one thread; modelled on {arguments.cores} cores, "
            f"{alone / modelled:.1f} times as fast, with {serial / modelled:.0%} of that time serial",
            flush=True,
        )


if __name__ == "__main__":
    main()
