"""Text as CSV readers and spreadsheets give it: amounts, stray words, blanks and spaces around levels."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastlogit import Batches, LogisticRegression, regress, solve

RNG = np.random.default_rng(4)
AMOUNT = RNG.uniform(1, 5000, 400)
FRAME = pd.DataFrame({"x": RNG.standard_normal(400), "g": RNG.choice(["a", "b", "c"], 400)})
y = RNG.logistic(size=400) < FRAME.x.to_numpy() + (FRAME.g == "b").to_numpy()

every_library = pytest.mark.parametrize(
    "convert",
    [lambda frame: frame, lambda frame: frame.astype(object), pl.from_pandas, pa.table],
    ids=["pandas", "objects", "polars", "arrow"],
)


def in_batches(X):
    """Too small for any one to show many levels."""
    return Batches(lambda: [(X[start : start + 20], y[start : start + 20]) for start in range(0, 400, 20)])


FITS = {
    "estimator": lambda X: LogisticRegression().fit(X, y),
    "estimator in batches": lambda X: LogisticRegression().fit(in_batches(X)),
    "solve": lambda X: solve(X, y, l2=1),
    "regress": lambda X: regress(X, y),
    "regress in batches": lambda X: regress(in_batches(X)),
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


def column_of(values):
    return pd.DataFrame({"odd": list(values)})


def with_stray(values, word):
    return column_of([word, *values[1:]])


@pytest.mark.parametrize(
    "write",
    [
        *(
            pattern.format
            for pattern in (
                *("{:.2f}", "{:.2f}%", "{:.0f} %", "${:,.2f}", "{:,.0f}", "({:.0f})", "-{:.0f}", "{:+.0f}", "{:.3e}"),
                *(" {:.1f} ", "{:.0f} kg", "{:.0f}mg/dL", "{:.0f} m2", "EUR {:.0f}", "R$ {:.0f}", "'{:.2f}", "<{:.0f}"),
            )
        ),
        lambda value: f"{value:_.2f} \N{EURO SIGN}".replace(".", ",").replace("_", "."),
        lambda value: f"{value:_.0f}".replace("_", "\N{NO-BREAK SPACE}"),
        lambda value: f"{round(value / 50) / 2:g}",
    ],
)
def test_amounts_in_any_format_are_refused(write):
    with pytest.raises(ValueError, match=r"'odd' is text.*amounts such as.*astype\('category'\)"):
        LogisticRegression().fit(column_of(map(write, AMOUNT)), y)


@every_library
@every_fit
def test_a_stray_word_is_named(convert, fit):
    with pytest.raises(ValueError, match=r"'odd'.*'not taken'"):
        fit(convert(with_stray([f"{value:.2f}" for value in AMOUNT], "not taken")))


def test_amounts_are_named_before_the_limit_on_parameters():
    frame = column_of(f"{row / 100}%" for row in range(7000)).assign(y=np.arange(7000) % 2)
    for data in frame, Batches(lambda: [frame]):
        with pytest.raises(ValueError, match=r"'odd'.*amounts"):
            regress("y ~ odd", data)


@every_fit
def test_a_stray_word_among_a_spreadsheets_numbers_is_named(fit):
    with pytest.raises(ValueError, match=r"'odd'.*'not taken'"):
        fit(with_stray(AMOUNT, "not taken"))


@every_fit
@pytest.mark.parametrize("word", ["unknown", " "])
def test_a_word_among_whole_numbers_gives_a_warning(fit, word):
    ages = [str(18 + row % 25) for row in range(400)]
    with pytest.warns(UserWarning) as caught:
        fit(with_stray(ages, word))
    assert any(f"'odd' holds numbers, but as text, perhaps because of {word!r}" in str(each.message) for each in caught)


@pytest.mark.parametrize("word", ["NA", "#N/A", " 1"])
def test_a_mark_of_a_misread_file_among_few_levels(word):
    values = ["2", "3"] * 200
    with pytest.warns(UserWarning, match=f"'odd'.*{word!r}"):
        LogisticRegression().fit(with_stray(values, word), y)


@pytest.mark.parametrize(
    "write",
    [
        lambda n: f"{n}",
        lambda n: f"{n:05}" if n else "unknown",
        lambda n: f"{90000 + n}" if n else "N/A",
        lambda n: f"{90000 + n}-1234",
        lambda n: f"{1000 + n} {'ABC'[n % 3]}X",
        lambda n: f"{n}{'AB'[n % 2]}",
        lambda n: f"P{n}",
        lambda n: f"E{n}.9",
        lambda n: f"Ward {n}",
        lambda n: f"{n}-{n + 4}",
        lambda n: f"2024-{n % 12 + 1:02}-{n // 12 + 1:02}",
        lambda n: f"{n // 12 + 1:02}.{n % 12 + 1:02}.2024",
        lambda n: f"{n % 5 / 2} mg",
        lambda n: f"{n % 5 or 'refused'}",
    ],
)
def test_codes_and_a_few_amounts_are_levels(write):
    values = [write(row % 100) for row in range(400)]
    assert LogisticRegression().fit(column_of(values), y).coef_.size == len(set(values))


def test_a_declared_factor_always_passes():
    frame = column_of(f"{row % 21}.5%" for row in range(400))
    declared = (
        frame.astype("category"),
        pl.from_pandas(frame).cast(pl.Categorical),
        pa.table({"odd": pa.array(frame.odd).dictionary_encode()}),
    )
    for table in declared:
        assert LogisticRegression().fit(table, y).coef_.size == 21
        assert len(regress(table, y).params) == len(regress(in_batches(table)).params) == 21
    assert len(regress("y ~ C(odd)", frame.assign(y=y)).params) == 21
    assert len(regress("y ~ I(odd.str.rstrip('%').astype(float))", frame.assign(y=y)).params) == 2


@every_library
@pytest.mark.parametrize("name", ["g", "y", "site"])
def test_blank_text_is_missing_in_regress(convert, name):
    clean = FRAME.assign(y=np.where(y, "yes", "no"), site=[f"s{row % 30}" for row in range(400)])
    data = clean.copy()
    data.loc[:2, name] = ["", " ", "\t"]
    expected = regress("y ~ x + g", clean[3:], cluster="site")
    for table in convert(data), data.astype({name: "category"}), Batches(lambda: [data[:2], convert(data[2:])]):
        found = regress("y ~ x + g", table, cluster="site")
        np.testing.assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-6)
        assert found.n_dropped == 3
    assert np.isnan(expected.predict(convert(data))).sum() == 3 * (name == "g")


def test_a_blank_among_a_spreadsheets_numbers_is_missing_in_regress():
    found = regress(with_stray(AMOUNT, " "), y)
    np.testing.assert_allclose(found.params, regress(AMOUNT[1:, None], y[1:]).params)
    assert np.isnan(regress(column_of(AMOUNT), y).predict(column_of([" ", 2.0]))).tolist() == [True, False]


@every_library
def test_the_estimators_keep_blank_text_as_a_level(convert):
    model = LogisticRegression().fit(convert(FRAME.replace({"a": ""})), y)
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(FRAME, y).coef_)


@every_library
@pytest.mark.parametrize("padded", [" b", "b ", "b\N{NO-BREAK SPACE}"])
def test_a_padded_level_is_refused_at_prediction(convert, padded):
    other = FRAME.replace({"b": padded})
    for fitted, new in (FRAME, other), (other, FRAME):
        for model in LogisticRegression().fit(fitted, y), regress(fitted, y):
            with pytest.raises(ValueError, match=r"'g' holds.*spaces around") as caught:
                model.predict(convert(new))
            assert repr(padded) in str(caught.value)


def test_another_letter_case_is_a_new_level_with_a_warning():
    model = LogisticRegression().fit(FRAME, y)
    with pytest.warns(UserWarning, match="'B'.*new level.*'b'"):
        found = model.decision_function(FRAME.assign(g="B"))
    np.testing.assert_array_equal(found, model.decision_function(FRAME.assign(g="new")))
    with pytest.raises(ValueError, match=r"'B'.*It saw 'b'"):
        regress(FRAME, y).predict(FRAME.assign(g="B"))


@every_fit
def test_a_level_typed_in_two_ways(fit):
    late = FRAME.index >= 200
    with pytest.raises(ValueError, match="'g' holds both 'b' and 'b '"):
        fit(FRAME.assign(g=FRAME.g.mask(late & (FRAME.g == "b"), "b ")))
    with pytest.warns(UserWarning, match="'g' holds both 'B' and 'b'"):
        fit(FRAME.assign(g=FRAME.g.mask(late & (FRAME.g == "b"), "B")))


def test_a_class_typed_in_two_ways():
    labels = ["yes ", *np.where(y, "yes", "no")[1:]]
    for fit in LogisticRegression().fit, regress:
        with pytest.raises(ValueError, match="both 'yes' and 'yes '"):
            fit(FRAME, labels)


def test_a_class_that_marks_a_missing_value():
    labels = np.where(np.arange(400) % 5, np.where(y, "1", "0"), "NA")
    with pytest.warns(UserWarning, match="'NA', which is fitted as a class"):
        LogisticRegression().fit(FRAME, labels)
    with pytest.warns(UserWarning, match="'NA', which is fitted as a class"):
        regress(FRAME, labels, family="multinomial")


def test_spaces_change_neither_the_event_nor_the_reference():
    found = regress(FRAME.replace({"c": " c"}), np.where(y, " yes", "no"))
    np.testing.assert_allclose(found.params, regress(FRAME, y).params)


@pytest.mark.parametrize(("header", "shown"), [("x;g;y", "x;g;y"), ("x, g, y", " [gy]")])
def test_a_misread_header_is_shown(header, shown):
    with pytest.raises(ValueError, match=f"no column named.*'{shown}'"):
        regress("y ~ x + g", pd.read_csv(io.StringIO(header)))
