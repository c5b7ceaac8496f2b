"""Options by column name: `penalty_factor`, `bounds`, `l1` and `l2`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlogit
from fastlogit import Batches, LogisticRegression, LogisticRegressionCV, Objective, path, solve

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"age": rng.normal(size=300), "plan": rng.choice(list("abc"), 300), "debt": rng.normal(size=300)})
y = (rng.logistic(size=300) < TABLE["age"] - TABLE["debt"] + (TABLE["plan"] == "b")).to_numpy()
NUMBERS = TABLE[["age", "debt"]]
FITS = {
    "path": lambda X, **options: path(X, y, Cs=[0.1], **options).coefs,
    "estimator": lambda X, **options: LogisticRegression(C=0.1, **options).fit(X, y).coef_,
    "cross-validation": lambda X, **options: LogisticRegressionCV(Cs=[0.1], cv=2, **options).fit(X, y).coef_,
}
EQUIVALENT = [
    ("penalty_factor", {"debt": 0}, [1, 1, 1, 1, 0]),
    ("penalty_factor", {"plan[b]": 0.5, "plan": 3}, [1, 3, 0.5, 3, 1]),
    ("penalty_factor", pd.Series({"debt": 5, "plan": 2, "age": 0}), [0, 2, 2, 2, 5]),
    ("penalty_factor", pd.Series([0, 2, 2, 2, 5]), [0, 2, 2, 2, 5]),
    ("penalty_factor", {}, None),
    ("bounds", {"debt": (0, None), "plan": (None, 0.1)}, ([None] * 4 + [0], [None, 0.1, 0.1, 0.1, None])),
    ("bounds", pd.Series({"debt": (0, 1)}), ([None] * 4 + [0], [None] * 4 + [1])),
    ("bounds", (pd.Series({"debt": -0.1, "age": -9}), {"age": 0.2}), ([-9, *[None] * 3, -0.1], [0.2] + [None] * 4)),
]


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("option, named, listed", EQUIVALENT)
def test_names_give_the_fit_of_their_positions(fit, option, named, listed):
    assert_array_equal(FITS[fit](TABLE, **{option: named}), FITS[fit](TABLE, **{option: listed}))


@pytest.mark.parametrize("data", [(TABLE, y), (pl.from_pandas(TABLE), y), (Batches(lambda: [(TABLE, y)]),)])
def test_solve_and_objective_follow_names(data):
    named = solve(*data, l2={"plan": 4}, l1=pd.Series({"debt": 1e3, "age": 0}), bounds={"age": (None, 0.25)})
    assert (named.coef[0], named.coef[4]) == (0.25, 0)
    listed = solve(*data, l2=[0, 4, 4, 4, 0], l1=[0, 0, 0, 0, 1e3], bounds=(None, [0.25, *[None] * 4]))
    assert_array_equal(named.coef, listed.coef)
    values = [Objective(*data, l2=l2).value_and_gradient(np.ones(6))[0] for l2 in ({"plan": 4}, 0.0)]
    assert values[0] - values[1] == pytest.approx(3 * 4 / 2)


def test_names_that_are_numbers():
    table = NUMBERS.set_axis([1, 0], axis=1)
    assert list(solve(table, y, l1=pd.Series({0: 1e3, 1: 0})).coef == 0) == [False, True]


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    "X, options, message",
    [
        (TABLE, {"penalty_factor": {"dept": 0}}, r"'dept'.*\['debt'\]"),
        (TABLE, {"bounds": {"plan[z]": (0, 1)}}, r"plan\[z\]"),
        (TABLE, {"bounds": {"age": 0}}, r"bounds\['age'\] must be a pair"),
        (TABLE, {"penalty_factor": {"age": None}}, "number for 'age'"),
        (TABLE, {"penalty_factor": {"age": -1}}, "not negative; got -1 for 'age'"),
        (TABLE, {"bounds": {"age": (1, 0)}}, r"bounds\['age'\] is \(1, 0\)"),
        (TABLE, {"penalty_factor": pd.Series([0, 1], ["age", "age"])}, "more than once"),
        (NUMBERS, {"penalty_factor": pd.Series([0, 1], [1, 0])}, "name 0"),
        (NUMBERS, {"bounds": (NUMBERS[:1], None)}, "cannot be a table"),
        (NUMBERS.to_numpy(), {"penalty_factor": pd.Series({"debt": 0, "age": 1})}, "no names"),
        (NUMBERS.to_numpy(), {"bounds": (pd.Series({"debt": 0, "age": 1}), None)}, "no names"),
    ],
)
def test_names_that_cannot_be_followed_are_refused(fit, X, options, message):
    with pytest.raises(ValueError, match=message):
        FITS[fit](X, **options)


def test_names_pass_through_a_pipeline_that_keeps_them():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(bounds={"debt": (0, None)}))
    assert pipeline.set_output(transform="pandas").fit(NUMBERS, y)[-1].coef_[0, 1] == 0


@pytest.mark.parametrize("bounds", [{"debt": (0, None)}, (pd.Series({"debt": 0, "age": -np.inf}), None)])
def test_a_saved_model_refits_with_the_same_names(bounds, tmp_path):
    model = LogisticRegression(bounds=bounds).fit(NUMBERS, y)
    model.save(tmp_path / "model")
    assert_array_equal(fastlogit.load(tmp_path / "model").fit(NUMBERS, y).coef_, model.coef_)
