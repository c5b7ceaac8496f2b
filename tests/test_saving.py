import datetime
import gzip
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV
from tests import oracle, storage

KEPT = Path(__file__).with_name("data")
VERSION_1 = KEPT / "model-version-1.npz"
X, y, rng = oracle.draw(200)
FRAME = storage.mixed_table(200, rng)[0].assign(
    band=pd.cut(X[:, 0], 3),
    day=pd.Categorical([datetime.date(2020, 1, 1 + i % 3) for i in range(200)]),
    hour=pd.Categorical(pd.Timestamp("2020-01-01", tz="Europe/Oslo") + pd.to_timedelta(np.arange(200) % 3, "h")),
    size=pd.Categorical(np.arange(200) % 3, categories=[2, 9, 1, 0]),
)
WITH_GAPS = FRAME.assign(score=FRAME.score.mask(y == X[:, 1].round()), city=FRAME.city.mask(X[:, 2] > 1))
NAMES = np.array(["nein", "ja ✓", "evtl."], object)[oracle.draw_classes(X, 3, rng)]


@pytest.mark.parametrize(
    "model, data, labels",
    [
        (LogisticRegression(C=np.inf, class_weight={True: 2.0}), X.astype(np.float32), y == 1),
        (LogisticRegression(l1_ratio=0.5, bounds=(None, np.ones(4)), penalty_factor=[1, 0, 2, 1]), X, y + 0.0),
        (LogisticRegression(), FRAME, NAMES),
        (LogisticRegression(alpha=3, missing="indicator", standardize=True), np.where(X > 1, np.nan, X), y),
        (LogisticRegression(missing="indicator", unseen="error", bounds={"score": (0, None)}), WITH_GAPS, NAMES),
        (LogisticRegressionCV(Cs=2, cv=3), pd.DataFrame(X), NAMES.astype(str)),
    ],
)
def test_a_model_comes_back_whole(model, data, labels, tmp_path):
    model.fit(data, labels).save(tmp_path / "model")
    loaded = fastlogit.load(tmp_path / "model")
    assert type(loaded) is type(model) and vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"_schema"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert list(loaded.coef_names_) == list(model.coef_names_)
    for method in "predict", "predict_proba", "contributions":
        np.testing.assert_array_equal(getattr(loaded, method)(data), getattr(model, method)(data), strict=True)


def test_the_version_1_file_still_opens():
    model = fastlogit.load(VERSION_1)
    assert list(model.coef_names_) == ["dose", "arm[placebo]", "arm[drug]"] and model.C == 2.0
    new = pd.DataFrame({"dose": [1.5, 0.0], "arm": ["drug", "other"]})
    np.testing.assert_array_equal(model.decision_function(new), [0.25 + 1.5 * 0.5 + 1.0, 0.25])
    assert list(model.predict(new)) == ["well", "well"]


def test_a_version_1_cross_validation_opens_whole():
    model = fastlogit.load(KEPT / "model-version-1-cv.npz")
    new = pd.DataFrame({"dose": [1.5, 0.0], "arm": ["drug", "other"]})
    expected = [
        [0.3670405467054169, 0.1556304809050615, 0.47732897238952154],
        [0.12698838666516066, 0.012686779162309252, 0.86032483417253],
    ]
    copy = io.BytesIO()
    model.save(copy)
    for each in model, fastlogit.load(io.BytesIO(copy.getvalue())):
        assert (
            each.get_params() == LogisticRegressionCV(Cs=[0.1, 2], cv=2, solver="saga", bounds=(-1, None)).get_params()
        )
        assert (each.C_, each.alpha_, each.alphas_.tolist(), each.solver_) == (2, 0.5, [10, 0.5], "auto")
        assert each.coefs_paths_.shape == (2, 1, 2, 3, 5)
        for served in each, each.to_sklearn():
            np.testing.assert_allclose(served.predict_proba(new), expected, rtol=1e-13)
        np.testing.assert_allclose(each.predict_proba(new.to_dict("records")), expected, rtol=1e-13)
        with pytest.raises(AttributeError, match=r"format version 1.*Fit it again"):
            each.contributions(new)


def test_the_version_2_file_still_opens():
    model = fastlogit.load(KEPT / "model-version-2.npz")
    assert list(model.coef_names_[-2:]) == ["arm[missing]", "dose[missing]"]
    assert (model.alpha, model.standardize, model.bounds) == (0.5, True, {"dose": (0, None)})
    records = [{"dose": None, "arm": "drug"}, {"dose": 1.5, "arm": None}]
    np.testing.assert_allclose(model.decision_function(records, offset=1), [-0.06622220114274446, -1.3790235323874904])
    np.testing.assert_allclose(model.contributions(records)[1], [-0.398145947335498, -0.47189145814200545])
    with pytest.warns(UserWarning, match="fitted with an offset"):
        model.predict(records)
    with pytest.raises(ValueError, match="'other'"):
        model.predict({"dose": 1, "arm": "other"}, offset=0)


@pytest.mark.parametrize("open_file", [open, gzip.open])
def test_an_open_file(open_file, tmp_path):
    model = LogisticRegression().fit(X, y)
    with open_file(tmp_path / "model", "wb") as file:
        file.write(b"head")
        model.save(file)
        assert not file.closed
    with open_file(tmp_path / "model", "rb") as file:
        file.read(4)
        np.testing.assert_array_equal(fastlogit.load(file).coef_, model.coef_)
        with pytest.raises(ValueError, match=r"seek\(0\)"):
            fastlogit.load(file)
    for use in model.save, fastlogit.load:
        with pytest.raises(TypeError, match="binary mode"):
            use(io.StringIO())


def test_a_splitter_cannot_be_kept_and_the_warning_says_so(tmp_path):
    with pytest.warns(UserWarning, match="cv is a value of type KFold"):
        LogisticRegressionCV(Cs=2, cv=KFold(2)).fit(X, y).save(tmp_path / "model")
    assert fastlogit.load(tmp_path / "model").cv is None


def test_damage_is_reported_or_harmless(tmp_path):
    content, expected = VERSION_1.read_bytes(), fastlogit.load(VERSION_1).coef_
    flipped = [content[:i] + bytes([content[i] ^ 16]) + content[i + 1 :] for i in range(0, len(content), 7)]
    for damaged in [b"", content[:-30], pickle.dumps(LogisticRegression()), *flipped]:
        (tmp_path / "model").write_bytes(damaged)
        try:
            np.testing.assert_array_equal(fastlogit.load(tmp_path / "model").coef_, expected)
        except ValueError as error:
            assert "damaged" in str(error)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": "fastlogit model", "version": 3}).encode()
    np.savez(tmp_path / "model.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        fastlogit.load(tmp_path / "model.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **members):
        file.write(b"half")
        raise OSError("no space left")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        LogisticRegression().fit(X, y).save(tmp_path / "model")
    with pytest.raises(NotFittedError):
        LogisticRegression().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_folder_is_no_place_to_save(tmp_path):
    with pytest.raises(IsADirectoryError, match="Add a file name"):
        LogisticRegression().fit(X, y).save(tmp_path)


@pytest.mark.parametrize("fitted", [True, False])
def test_attributes_set_by_hand_are_saved_and_exported(fitted, tmp_path):
    model = LogisticRegression().fit(X, y) if fitted else LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = [1.0, 0.0, -2.0, 0.5], 0.25, ["no", "yes"]
    model.save(tmp_path / "model")
    for copy in fastlogit.load(tmp_path / "model"), model.to_sklearn():
        np.testing.assert_allclose(copy.decision_function(X), X @ model.coef_ + 0.25)
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))


def test_penalty_factors_keep_their_names(tmp_path):
    frame, factors = pd.DataFrame(X, columns=list("abcd")), pd.Series({"d": 100, "a": 1, "b": 1, "c": 0})
    model = LogisticRegression(penalty_factor=factors).fit(frame, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(fastlogit.load(tmp_path / "model").fit(frame, y).coef_, model.coef_)


def test_levels_that_differ_by_a_nanosecond(tmp_path):
    times = pd.DataFrame({"when": pd.Categorical(pd.to_datetime(10**18 + y + 1, unit="ns"))})
    model = LogisticRegression().fit(times, y)
    model.save(tmp_path / "model")
    assert (fastlogit.load(tmp_path / "model").predict(times) == y).all()
    durations = pd.DataFrame({"wait": pd.Categorical(pd.to_timedelta(y + 1, unit="ns"))})
    with pytest.raises(ValueError, match="nanoseconds"):
        LogisticRegression().fit(durations, y).save(tmp_path / "model")
