"""How batches are read: what is refused, what overlaps, and how much is held."""

import sqlite3
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from fastlogit import Batches, LogisticRegression, LogisticRegressionCV, solve
from fastlogit.data.sources.batches import BatchStream
from tests.large.sources import Counted, assert_same_solution, batches_of, cut
from tests.oracle import draw

X, Y, _ = draw(600)
FRAME = pd.DataFrame({"x": X[:, 0], "g": np.where(X[:, 1] > 0, "a", "b")})


def with_value(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def test_an_iterator_is_not_a_function():
    with pytest.raises(TypeError, match="only once"):
        Batches(iter(cut(X, Y)))
    with pytest.raises(TypeError, match="Batches"):
        solve(iter(cut(X, Y)))


def test_a_function_that_returns_the_same_iterator():
    iterator = iter(cut(X, Y))
    with pytest.raises(ValueError, match="only once"):
        solve(Batches(lambda: iterator))


CHANGES = {
    "last bit": (cut(X, Y), cut(with_value(X, (599, 3), np.nextafter(X[599, 3], 9)), Y)),
    "signs": (cut(X, Y), cut(-X, Y)),
    "columns swapped": (cut(X, Y), cut(X[:, ::-1], Y)),
    "labels shifted": (cut(X, Y), [(rows, np.roll(y, 1)) for rows, y in cut(X, Y)]),
    "new class": (cut(X, Y), cut(X, with_value(Y, 5, 70))),
    "weights": (cut(X, Y), cut(X, Y, np.full(600, 2))),
    "fewer": (cut(X, Y), cut(X, Y)[:-1]),
    "more": (cut(X, Y), cut(X, Y) * 2),
    "narrower": (cut(X, Y), cut(X[:, :3], Y)),
    "sparse": (cut(sp.csr_array(X), Y), cut(sp.csr_array(with_value(X, (9, 0), 0)), Y)),
    "level": (cut(FRAME, Y), cut(FRAME.replace({"a": "b", "b": "a"}), Y)),
    "text labels": (cut(X, Y.astype(str)), cut(X, (1 - Y).astype(str))),
    "object labels": (cut(X, Y.astype(str).astype(object)), cut(X, (1 - Y).astype(str).astype(object))),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("read", [2, 3])
def test_a_source_that_changes_is_an_error(change, read):
    batches = Counted(lambda: CHANGES[change][batches.n_reads >= read])
    model = LogisticRegression(tol=1e-10)
    with pytest.raises(ValueError, match="changed between reads"):
        model.fit(batches)
    assert not hasattr(model, "coef_")


def test_rows_may_change_places_within_a_batch():
    rng = np.random.default_rng(0)
    shuffled = Batches(
        lambda: ((rows[order], y[order]) for rows, y in cut(X, Y) for order in [rng.permutation(len(y))])
    )
    assert_same_solution(solve(shuffled, tol=1e-8), solve(X, Y, tol=1e-8))


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([], "no rows"),
        ([(X[:0], Y[:0])], "no rows"),
        ([X], "requires y"),
        ([(X, Y, Y, Y, Y)], "got 5 items"),
        ([(None, Y)], "must be an array"),
        ([(X, Y), (X, Y[1:])], "(?s)600 rows and y has 599.*batch 1"),
        ([(X, Y), (X[:, :3], Y)], "4 columns.* 3"),
        ([(X, Y), (with_value(X, (3, 2), np.nan), Y)], "(?s)NaN.*column 2.*batch 1"),
        ([(X, Y), (X, Y, -Y)], "Negative"),
        ([(X, Y, 0 * Y)], "All weights are zero"),
        ([(X, 0 * Y), (X, 0 * Y)], "only one class"),
        ([(X, Y), (X, Y.astype(str))], "all text or all numbers"),
        ([(FRAME, Y), (FRAME[["g", "x"]], Y)], "same columns in the same order"),
        ([(FRAME, Y), (FRAME.assign(g=1), Y)], "'g' holds numbers in one batch"),
        ([(FRAME, Y), (X[:, :3], Y)], "others are not tables"),
    ],
)
def test_bad_batches_are_named_on_the_first_read(pieces, message):
    batches = Counted(lambda: pieces)
    with pytest.raises((ValueError, TypeError), match=message):
        LogisticRegression().fit(batches)
    assert batches.n_reads == 1


def test_what_is_refused_before_any_read():
    batches = batches_of(X, Y)
    with pytest.raises(ValueError, match="Do not pass y"):
        LogisticRegression().fit(batches, Y)
    with pytest.raises(ValueError, match="family must be"):
        solve(batches, family="poisson")
    with pytest.raises(TypeError, match="in memory"):
        LogisticRegressionCV().fit(batches)
    assert batches.n_reads == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_error_in_the_iterator_leaves_no_thread(error):
    def failing():
        yield from cut(X, Y)
        raise error

    with pytest.raises(error):
        solve(Batches(failing))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastlogit-batch")]


def test_a_bad_batch_closes_an_endless_iterator():
    closed = []

    def endless():
        try:
            while True:
                yield X, Y + 5
        finally:
            closed.append(True)

    with pytest.raises(ValueError, match="must lie in"):
        solve(Batches(endless))
    assert closed


def test_the_next_batch_is_read_while_this_one_is_computed():
    started = [threading.Event() for _ in range(4)]

    def announce():
        for event in started[:-1]:
            event.set()
            yield X, Y
        started[-1].set()

    assert BatchStream(Batches(announce), 1).fold(lambda batch: started[batch.number + 1].wait(20), min)


def test_a_cursor_that_is_tied_to_its_thread():
    database = sqlite3.connect(":memory:")
    FRAME.assign(y=Y).to_sql("rows", database, index=False)
    chunks = Batches(lambda: ((t[["x", "g"]], t.y) for t in pd.read_sql("select * from rows", database, chunksize=99)))
    assert_same_solution(solve(chunks, l2=1, tol=1e-8), solve(FRAME, Y, l2=1, tol=1e-8))
    database.close()


def test_peak_memory_does_not_grow_with_the_rows():
    rows, y, _ = draw(20_000, 20)
    solve(Batches(lambda: [(rows, y)] * 8))  # compiles
    tracemalloc.start()
    try:
        solve(Batches(lambda: [(rows, y)] * 80))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The sample and the batches in hand take 7 to 9 times a batch, depending on how reading and computing overlap.
    assert peak < 14 * rows.nbytes


def test_arrays_in_batches_load_no_table_library():
    code = """
import sys, numpy as np, fastlogit
X = np.arange(8.0)[:, None]
assert fastlogit.solve(fastlogit.Batches(lambda: [(X, X[:, 0] % 2)])).converged
assert not {"sklearn", "pandas", "pyarrow", "dask", "narwhals"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
