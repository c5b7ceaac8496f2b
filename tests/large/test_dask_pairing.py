"""Each row of a Dask X meets its own y, or the fit says why it cannot."""

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest

from fastlogit import LogisticRegression
from tests.large.sources import assert_same_model, cut
from tests.oracle import draw

X, Y, RNG = draw(800, 2)
COLUMNS = ["x", "z"]
FRAME = pd.DataFrame(X, columns=COLUMNS).assign(y=Y, age=RNG.integers(0, 30, 800))
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("age"),
    "sort_values": lambda frame: frame.sort_values("age"),
    "shuffle": lambda frame: frame.shuffle("age"),
    "merge": lambda frame: frame.merge(dd.from_pandas(pd.DataFrame({"age": range(30), "q": 1}), 3), on="age"),
}


def fit(X, y, weights=None):
    return LogisticRegression(tol=1e-8).fit(X, y, weights)


def shuffled(how):
    return SHUFFLES[how](dd.from_pandas(FRAME, npartitions=4))


@pytest.mark.parametrize("how", SHUFFLES)
@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_columns_of_a_shuffled_frame(how, scheduler):
    expected = fit(FRAME[COLUMNS], Y)
    with dask.config.set(scheduler=scheduler):
        for frame in shuffled(how), shuffled(how).persist():
            assert_same_model(fit(frame[COLUMNS], frame.y), expected)
            assert expected.score(frame[COLUMNS], frame.y) == pytest.approx(expected.score(FRAME[COLUMNS], Y))


@pytest.mark.parametrize("how", ["set_index", "merge"])
def test_a_shuffle_on_a_cluster(client, how):
    frame = shuffled(how)
    assert_same_model(fit(frame[COLUMNS], frame.y), fit(FRAME[COLUMNS], Y))
    with pytest.raises(ValueError, match="persist the whole frame"):
        fit(frame[COLUMNS].values, frame.y.values)


@pytest.mark.parametrize("how", SHUFFLES)
def test_columns_that_are_shuffled_apart_are_refused(how):
    frame = shuffled(how)
    for pair in (frame[COLUMNS].values, frame.y.values), (frame[COLUMNS], frame.y.persist()), (frame[COLUMNS], Y):
        with pytest.raises(ValueError, match="persist the whole frame"):
            fit(*pair)


@pytest.mark.parametrize("how", ["set_index", "merge"])
def test_columns_that_are_persisted_apart_are_refused(how):
    frame = shuffled(how)
    with pytest.raises(ValueError, match="persist the whole frame"):
        fit(frame[COLUMNS].persist(), frame.y.persist())


def test_indexes_that_differ_are_refused():
    with pytest.raises(ValueError, match="different indexes"):
        fit(dd.from_pandas(FRAME[COLUMNS], 2), dd.from_pandas(FRAME.y[::-1], 2, sort=False))


def test_reads_that_dask_fuses(tmp_path):
    for number, (part,) in enumerate(cut(FRAME.assign(a=0, b=0, c=0, d=0), n_batches=8)):
        part.to_parquet(tmp_path / f"{number}.parquet")
    frame, expected = dd.read_parquet(tmp_path).dropna(subset=["x"]), fit(FRAME[COLUMNS], Y, 2.0)
    for y in frame.y, Y, da.from_array(Y, 100).rechunk(300):
        assert_same_model(fit(frame[COLUMNS], y, 2.0), expected)
