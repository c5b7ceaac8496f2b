"""Dask collections give the answer that the same rows give in memory."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import futures_of

from fastlogit import LogisticRegression, LogisticRegressionCV, solve
from fastlogit.data.sources import partitions
from tests.large.sources import assert_same_model, assert_same_solution
from tests.oracle import draw, draw_classes
from tests.storage import mixed_table

TIGHT = {"tol": 1e-8}
X, Y, _ = draw(3000)
DX, DY = da.from_array(X, chunks=(700, 4)), da.from_array(Y, chunks=700)


def labelled_table(n=1500):
    """Sorted by label, with a level that only the last rows have."""
    frame, matrix = mixed_table(n, rng := np.random.default_rng(0))
    frame["label"] = np.array(["bus", "car", "walk"])[draw_classes(matrix, 3, rng)]
    frame = frame.sort_values("label", ignore_index=True)
    frame.loc[n - 20 :, "city"] = "Bern"
    return frame


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_arrays_on_a_cluster(client, n_classes, l1_ratio):
    y, model = draw_classes(X, n_classes, np.random.default_rng(0)), {"C": 0.05, "l1_ratio": l1_ratio, **TIGHT}
    found = LogisticRegression(**model).fit(DX.persist(), da.from_array(y, chunks=700))
    assert_same_model(found, LogisticRegression(**model).fit(X, y))


def test_frames_on_a_cluster(client):
    frame = labelled_table()
    lazy, options = dd.from_pandas(frame, npartitions=6), {"class_weight": "balanced", **TIGHT}
    found = LogisticRegression(**options).fit(lazy.drop(columns="label"), lazy.label, lazy.ratio)
    expected = LogisticRegression(**options).fit(rest := frame.drop(columns="label"), frame.label, frame.ratio)
    assert_same_model(found, expected)
    np.testing.assert_array_equal(found.predict(lazy.drop(columns="label")).compute(), expected.predict(rest))


def test_no_bit_depends_on_the_scheduler(client):
    rows = da.from_array(X, chunks=(80, 4))
    expected = solve(rows, Y).coef
    for scheduler in "synchronous", "threads":
        with dask.config.set(scheduler=scheduler):
            np.testing.assert_array_equal(solve(rows, Y).coef, expected)


def test_the_multiprocessing_scheduler():
    expected = solve(X, Y, **TIGHT)
    with dask.config.set(scheduler="processes", num_workers=1):
        assert_same_solution(solve(DX, DY, start=expected), expected)


def test_a_fit_survives_the_loss_of_a_worker(client):
    rows, y = DX.persist(), DY.persist()
    expected = solve(rows, y, **TIGHT)
    holder = next(iter(client.who_has(futures_of(rows)).values()))[0]
    pid = client.run(os.getpid)[holder]

    def kill_a_worker(record):
        if record.iteration == 1:
            os.kill(pid, signal.SIGTERM)  # Windows has no SIGKILL, and a worker does not catch this either

    found = solve(rows, y, callback=kill_a_worker, **TIGHT)
    client.wait_for_workers(2, timeout=120)  # so that no later test meets one that is still starting
    assert found.n_iter > 1 and pid not in client.run(os.getpid).values()
    np.testing.assert_array_equal(found.coef, expected.coef)


def test_only_sums_and_a_small_sample_leave_a_partition(monkeypatch):
    sizes, visit = [], partitions._on_partition

    def measured(*arguments):
        sizes.append(len(pickle.dumps(result := visit(*arguments))))
        return result

    monkeypatch.setattr(partitions, "_on_partition", measured)
    rows, y, _ = draw(100_000, 10)
    solve(da.from_array(rows, chunks=(25_000, 10)), y)
    assert sum(sizes[:4]) < 0.03 * rows.nbytes
    assert max(sizes[4:]) < 2000


def unknown(collection):
    return collection[da.ones(len(collection), dtype=bool, chunks=collection.chunks[:1])]


PAIRS = {
    "split columns": lambda: (DX.rechunk((500, 3)), DY),
    "y chunked otherwise": lambda: (DX, DY.rechunk(450)),
    "as many chunks of other sizes": lambda: (DX, DY.rechunk(600)),
    "y in memory": lambda: (DX, Y.tolist()),
    "unknown sizes": lambda: (unknown(DX), unknown(DY)),
    "unknown sizes, chunked otherwise": lambda: (unknown(DX), unknown(DY.rechunk(1000))),
    "empty chunks": lambda: (DX.rechunk(((0, 1000, 0, 2000, 0), 4)), DY),
    "sparse chunks": lambda: (DX.map_blocks(sp.csr_array), DY),
    "frame and array": lambda: (dd.from_pandas(pd.DataFrame(X), npartitions=3), DY),
    "frame and pandas": lambda: (dd.from_pandas(pd.DataFrame(X), npartitions=3), pd.Series(Y)),
    "array and series": lambda: (DX, dd.from_pandas(pd.Series(Y), npartitions=7)),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_collections_as_users_hold_them(pair):
    assert_same_solution(solve(*PAIRS[pair](), **TIGHT), solve(X, Y, **TIGHT))


def test_weights_and_offsets():
    rng = np.random.default_rng(1)
    y, weights, offset = np.sort(draw_classes(X, 3, rng)), rng.random(3000), rng.random((3000, 3))
    found = solve(DX, y, "multinomial", weights=da.from_array(weights), offset=da.from_array(offset, 2000), **TIGHT)
    assert_same_solution(found, solve(X, y, "multinomial", weights=weights, offset=offset, **TIGHT))
    options = {"weights": 2.0, "offset": offset[:, 0], **TIGHT}
    assert_same_solution(solve(DX, DY, **options), solve(X, Y, **options))


def test_bad_collections_are_named():
    with pytest.raises(ValueError, match="3000 rows and y has 2999"):
        solve(DX, DY[1:])
    with pytest.raises(ValueError, match="partitions must match"):
        solve(unknown(DX), unknown(DY.rechunk(600)))
    with pytest.raises(ValueError, match="Expected 2D"):
        solve(DX[:, 0], DY)
    with pytest.raises(TypeError, match="Dask array or data frame"):
        solve(dask.delayed(X), DY)
    with pytest.raises(ValueError, match="3 features"):
        LogisticRegression().fit(X, Y).predict(DX[:, :3])
    with pytest.raises(ValueError, match="requires y"):
        solve(DX)
    with pytest.raises(ValueError, match="changed between reads"):
        solve(DX.map_blocks(lambda block: block + np.random.default_rng().random()), DY)
    with pytest.raises(TypeError, match="in memory"):
        LogisticRegressionCV().fit(DX, DY)


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_worker_reports_bad_values(client, verbose):
    with pytest.raises(ValueError, match=r"(?s)NaN.*column.*batch"):
        LogisticRegression(verbose=verbose).fit(da.where(DX > 2.5, np.nan, DX), DY)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "decision_function"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_prediction_is_lazy(method, n_classes):
    rows, calls = X.astype(np.float32), []
    model = LogisticRegression().fit(rows, draw_classes(X, n_classes, np.random.default_rng(0)))
    lazy = da.from_array(rows, ((0, 1000, 2000), 3)).map_blocks(lambda b: calls.append(1) or b, meta=rows[:0])
    found, expected = getattr(model, method)(lazy), getattr(model, method)(rows)
    assert not calls
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    model.fit(X, 1 - Y)
    np.testing.assert_allclose(found.compute(), expected, rtol=1e-6)


def test_score():
    model = LogisticRegression().fit(X, Y)
    assert model.score(DX, DY) == pytest.approx(model.score(X, Y))


@pytest.mark.parametrize("scheduler", ["threads", "distributed"])
def test_a_bar_for_each_read(client, scheduler, capsys):
    with dask.config.set(scheduler=scheduler):
        model = LogisticRegression(verbose=1).fit(DX, DY)
    shown = capsys.readouterr().err
    assert all(f"read {number}: 100%" in shown for number in range(1, int(model.n_passes_)))
    assert "5/5" in shown
