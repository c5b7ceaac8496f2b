"""fastlogit inside someone else's process. Most cases need an interpreter of their own."""

import ast
import gc
import os
import shutil
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastlogit
from fastlogit.collector import collector_paused

PREAMBLE = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((150_000, 70))
y = rng.logistic(size=len(X)) < X[:, 0]
def fit(_=None, **options):
    import fastlogit
    return fastlogit.solve(X, y, l2=1.0, **options).coef.tobytes()
"""
TINY_FIT = "import fastlogit; print(fastlogit.special.sigmoid(0.0), fastlogit.__file__)"
can_fork = pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")


def start(code, folder=None, **variables):
    environment = {**os.environ, "NUMBA_NUM_THREADS": "5", **variables}
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def run(code, **variables):
    finish(start(PREAMBLE + textwrap.dedent(code), **variables))


def test_solve_loads_no_heavy_package_and_changes_no_setting():
    run("""
        import multiprocessing, sys, numba, scipy.linalg, threadpoolctl
        def settings():
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            return [pool["num_threads"] for pool in pools], np.geterr(), np.random.get_state()[1].tobytes()
        before = settings()
        fit(), fit(n_jobs=2)
        assert settings() == before and numba.get_num_threads() == 5
        assert multiprocessing.get_start_method(allow_none=True) is None
        assert not {"sklearn", "pandas", "narwhals", "pyarrow", "dask", "matplotlib"} & set(sys.modules)
    """)


def test_every_number_of_threads_gives_the_same_bits():
    run("""
        import fastlogit, scipy.sparse as sp
        S = sp.random_array((60_000, 30_000), density=1e-3, rng=rng, format="csr")
        codes = rng.integers(0, 3, 60_000)
        for data, options in [(X[:60_000], {"l1": 9.0}), (X[:60_000], {"l2": 1.0}), (S, {"l2": 1.0})]:
            fits = [fastlogit.solve(data, codes, "multinomial", n_jobs=n, **options).coef.tobytes() for n in (1, 2, 5)]
            assert len(set(fits)) == 1
        assert fit(n_jobs=1) == fit(n_jobs=3) == fit(n_jobs=99)
    """)


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_overlapping_fits_in_threads(layer):
    code = """
        import scipy.linalg, threadpoolctl
        from concurrent.futures import ThreadPoolExecutor
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
        before = blas.info()
        assert set(ThreadPoolExecutor(4).map(fit, range(12))) == {fit()} and blas.info() == before
    """
    run(code, NUMBA_THREADING_LAYER=layer)


@can_fork
@pytest.mark.parametrize("parent", ["fit()", "numba.njit(parallel=True)(lambda a: (a * 2).sum())(X)"])
def test_fits_in_forked_children(parent):
    run(f"""
        import multiprocessing, numba
        {parent}
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert set(pool.map(fit, range(4))) == {{fit()}}
    """)


FORK_AND_RUN = """
import os, signal, threading
def fork_and_run(work):
    if not (child := os.fork()):
        signal.alarm(120)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child hung or failed"
"""


@can_fork
def test_a_fork_while_other_threads_fit():
    code = """
        import fastlogit, numba
        small, labels = X[:2000, :3], y[:2000]
        objective = fastlogit.Objective(X[:20_000], y[:20_000])
        works = [
            lambda: fastlogit.solve(small, labels, l1=1.0),
            lambda: fastlogit.solve(small, labels, solver="lbfgs"),
            lambda: objective.value_and_gradient(objective.start),
        ]
        def repeat(work):
            while True:
                work()
        def do_everything():
            numba.set_num_threads(2)
            for work in works:
                work()
        do_everything()
        for work in works:
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        for _ in range(40):
            fork_and_run(do_everything)
        os._exit(0)
    """
    run(FORK_AND_RUN + textwrap.dedent(code))


@can_fork
def test_other_fits_are_paused_at_a_fork_and_so_hold_no_lock_of_blas():
    code = """
        import sys
        places = []
        # Hooks that were registered earlier run later, so this one sees the threads as the fork does.
        os.register_at_fork(before=lambda: places.append(sys._current_frames()[worker.ident].f_code.co_name))
        import fastlogit.forking
        fastlogit.forking._LONGEST_WAIT_FOR_PAUSES = 60  # however busy the machine is
        def keep_fitting(record):
            started.set()
            while True:
                fastlogit.solve(X[:2000, :3], y[:2000], l1=1.0)
        started = threading.Event()
        options = {"callback": keep_fitting}
        worker = threading.Thread(target=fastlogit.solve, args=(X[:99, :3], y[:99]), kwargs=options, daemon=True)
        fastlogit.solve(X[:2000, :3], y[:2000], l1=1.0)
        worker.start()
        started.wait()
        for _ in range(20):
            fork_and_run(lambda: None)
        assert places.count("pause_during_fork") >= 18, places
        os._exit(0)
    """
    run(FORK_AND_RUN + textwrap.dedent(code))


@can_fork
def test_a_fork_while_another_thread_loads_a_part_of_the_package():
    code = """
        import fastlogit, sys, time
        threading.Thread(target=lambda: fastlogit.LogisticRegression).start()
        while "fastlogit.estimators.logistic" not in sys.modules:
            time.sleep(0.001)
        fork_and_run(lambda: fastlogit.LogisticRegression())
    """
    run(FORK_AND_RUN + textwrap.dedent(code))


def test_beside_the_hosts_own_parallel_code_on_the_layer_that_allows_one_caller():
    code = """
        import numba, os, threading
        host = numba.njit(parallel=True, nogil=True)(lambda a: (a * 2).sum())
        host(X)
        def repeat():
            while True:
                host(X)
        threading.Thread(target=repeat, daemon=True).start()
        assert len({fit(n_jobs=2) for _ in range(3)}) == 1
        os._exit(0)
    """
    run(code, NUMBA_THREADING_LAYER="workqueue")


def test_a_progress_bar_leaves_the_start_method_open():
    run("""
        import fastlogit, multiprocessing
        fastlogit.solve(fastlogit.Batches(lambda: [(X[:99, :2], y[:99])]), verbose=1)
        assert multiprocessing.get_start_method(allow_none=True) is None
    """)


def test_a_threading_layer_that_is_not_installed():
    code = """
        import multiprocessing, sys
        sys.modules["numba.np.ufunc.tbbpool"] = None
        assert fit(n_jobs=2) == fit(n_jobs=1)
        assert multiprocessing.get_start_method(allow_none=True) is None
    """
    run(code, NUMBA_THREADING_LAYER="tbb")


def test_the_jit_may_be_disabled_and_stays_so_for_the_host(tmp_path):
    code = """
        import fastlogit, numba
        solution = fastlogit.solve(X[:20_000], y[:20_000], l1=1.0, n_jobs=2)
        assert solution.converged and abs(solution.coef[0] - 1) < 0.1
        assert numba.njit(fit) is fit
    """
    run(code, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))


def test_limits_that_the_host_sets_while_it_runs():
    run("""
        import numba, threadpoolctl
        from fastlogit.kernels.threads import count_threads, single_threaded_blas
        usual = count_threads(None)
        with single_threaded_blas():  # a fit's own limit is not the host's
            assert count_threads(None) == usual
        with threadpoolctl.threadpool_limits(1):
            assert (count_threads(None), count_threads(2)) == (1, 2)
            with single_threaded_blas():
                assert count_threads(None) == 1
            fit(n_jobs=2)
            assert count_threads(None) == 1
        assert count_threads(None) == usual
        numba.set_num_threads(1)
        fit(n_jobs=2)
        assert count_threads(None) == numba.get_num_threads() == 1
    """)


def test_a_variable_that_is_meant_for_blas_alone_limits_nothing_else():
    code = "from fastlogit.kernels.threads import count_threads; print(count_threads(None))"
    assert finish(start(code, OPENBLAS_NUM_THREADS="1")) == finish(start(code))


def test_ctrl_c_ends_a_fit_and_the_next_one_works():
    run("""
        import signal, threading, threadpoolctl
        first = fit()
        before = threadpoolctl.threadpool_info()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts by ignoring it
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        try:
            for _ in range(10_000):
                fit()
        except KeyboardInterrupt:
            assert fit() == first and threadpoolctl.threadpool_info() == before
        else:
            raise AssertionError("not interrupted")
    """)


@pytest.mark.parametrize("step", [0, 1], ids=["limiting", "restoring"])
def test_ctrl_c_while_the_limit_on_blas_changes(step):
    run(f"""
        import itertools, threading, threadpoolctl
        from fastlogit.kernels.threads import single_threaded_blas
        before, join, calls = threadpoolctl.threadpool_info(), threading.Thread.join, itertools.count()
        def interrupted_join(thread):
            join(thread)
            if next(calls) == {step}:
                raise KeyboardInterrupt
        threading.Thread.join = interrupted_join
        try:
            with single_threaded_blas():
                pass
        except KeyboardInterrupt:
            assert threadpoolctl.threadpool_info() == before
        else:
            raise AssertionError("not interrupted")
    """)


def test_thread_limits_in_the_environment_are_respected(monkeypatch):
    from fastlogit.kernels.threads import count_threads

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count_threads(None) == count_threads(-1) == 1


@pytest.fixture
def copy(tmp_path):
    """A folder with its own copy of the package."""
    shutil.copytree(
        Path(fastlogit.__file__).parent, tmp_path / "fastlogit", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


def test_an_edit_to_a_helper_is_never_hidden_by_the_cache(copy):
    together = [start(TINY_FIT, copy) for _ in range(3)]  # they compile into one cache at once
    assert all(finish(process).startswith(f"0.5 {copy}") for process in together)
    helper = copy / "fastlogit" / "kernels" / "elementary.py"
    helper.write_text(helper.read_text().replace("large = 1.0 / (1.0 + tail)", "large = 0.5 / (1.0 + tail)"))
    assert finish(start(TINY_FIT, copy)).startswith("0.25")


def test_a_damaged_cache_is_rebuilt(tmp_path):
    def log_of_a_fit():
        output = finish(start(TINY_FIT, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1"))
        assert output.splitlines()[-1].startswith("0.5 ")
        return output

    log_of_a_fit()
    for pattern, damage in [
        ("*.nbc", lambda content: content[:512] + bytes(512) + content[1024:]),
        ("*.nbi", lambda content: content[:20]),
    ]:
        for path in tmp_path.rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        assert "data saved" in log_of_a_fit()
    assert "data saved" not in log_of_a_fit()


def test_with_nowhere_to_write_a_cache(copy):
    blocker = copy / "fastlogit" / "kernels" / "__pycache__"
    blocker.write_text("a file, so that not even root can make the folder")
    nowhere = {name: str(blocker / "x") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    assert finish(start(TINY_FIT, copy, **nowhere)).startswith("0.5")


def test_threads_that_parse_at_once(tmp_path):
    """Each collection hands over to another thread, as a finalizer that releases the GIL would."""
    frame = pd.DataFrame({"x": np.linspace(1, 2, 40), "y": np.arange(40) % 3 == 0})
    fastlogit.LogisticRegression().fit(frame[["x"]], frame["y"]).save(tmp_path / "model")

    def work(depth):
        if depth:  # the parser notices another thread only if its stack has another depth
            return work(depth - 1)
        result = fastlogit.regress("y ~ (np.log(x) + center(x**2))^2", frame)
        result.wald_test("Intercept = 1")
        return [*result.predict(frame), *fastlogit.load(tmp_path / "model").coef_[0]]

    def hand_over(phase, info):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(1e-3)

    expected, threshold = work(0), gc.get_threshold()
    gc.callbacks.append(hand_over)
    gc.set_threshold(5, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == [expected] * 8
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(hand_over)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_found(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt), collector_paused():
            assert not gc.isenabled()
            raise KeyboardInterrupt
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
