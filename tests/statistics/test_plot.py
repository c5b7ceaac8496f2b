import numpy as np
import pytest
import scipy.sparse
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from fastlogit import SeparationWarning, plot, regress
from tests.statistics.support import FAMILIES, close, people


@pytest.fixture
def ax():
    """Drawn afterwards, which is when Matplotlib would trip over a label."""
    figure = Figure()
    yield figure.subplots()
    FigureCanvasAgg(figure).draw()


def test_odds_ratios_are_drawn_where_they_are(ax):
    result = regress("y ~ x + g", people())
    assert plot.odds_ratios(result, ax=ax) is ax and ax.get_xscale() == "log"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "g[T.b]", "g[T.c]"]
    close(ax.lines[0].get_xdata(), np.exp(result.params[1:]))
    close([segment[:, 0] for segment in ax.collections[0].get_segments()], np.exp(result.conf_int()[1:]))


def test_many_terms_are_thinned_and_a_separated_one_gets_an_arrow(ax):
    data = people(3000).assign(site=np.arange(3000) % 60)
    data.loc[data["site"] == 7, "y"] = 1
    with pytest.warns(SeparationWarning):
        plot.odds_ratios(regress("y ~ C(site)", data), ax=ax)
    assert len(ax.get_yticks()) == 40 and ax.lines[0].get_marker() == ">"


def test_the_effect_curve_is_the_prediction(ax):
    data = people()
    result = regress("y ~ np.log(income) * g + z", data)
    grid, curve = plot.effect(result, "income", at={"g": "b"}, ax=ax).lines[0].get_data()
    close(curve, result.predict({"income": grid, "g": "b", "z": data["z"].mean()}))


def test_the_effect_of_a_matrix_column(ax):
    data = people()
    result = regress(scipy.sparse.csr_array(data[["x", "z"]]), data["y"])
    grid, curve = plot.effect(result, "x1", ax=ax).lines[0].get_data()
    close(curve, result.predict(np.c_[np.full(len(grid), data["x"].mean()), grid]))
    with pytest.raises(ValueError, match="'age' is not among"):
        plot.effect(result, "age", ax=ax)


def test_calibration_of_a_saturated_model_is_the_diagonal(ax):
    predicted, observed = plot.calibration(regress("y ~ g", people()), ax=ax).lines[0].get_data()
    assert len(predicted) == 3
    close(predicted, observed)


@pytest.mark.parametrize("family, response", FAMILIES)
@pytest.mark.parametrize(
    "draw", [plot.odds_ratios, plot.effect, plot.calibration, lambda *a, **k: plot.effect(*a, "g", **k)]
)
def test_many_rows_and_dollar_signs(ax, draw, family, response):
    data = people(20_000).rename(columns={"x": "$^$"})
    data["g"], names = data["g"] + "$_$", ["$^$", "_$^$", "z"]
    data[response] = data[response].map(names.__getitem__).astype("category").cat.as_ordered()
    draw(regress(f"{response} ~ `$^$` + g", data, family=family), ax=ax)
    assert 0 < sum(len(line.get_xdata()) for line in ax.lines) < 1000


def test_a_flag_is_drawn_as_two_levels(ax):
    data = people().assign(flag=np.arange(400) % 2)
    model, rates = plot.effect(regress("y ~ flag", data), ax=ax).lines[:2]
    assert model.get_linestyle() == "None" and [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"]
    close([model.get_ydata(), rates.get_ydata()], [data.groupby("flag")["y"].mean()] * 2)


@pytest.mark.parametrize("variable, scale", [("income", "log"), ("x", "linear")])
def test_a_skewed_variable_gets_a_logarithmic_axis(ax, variable, scale):
    assert plot.effect(regress("y ~ np.log(income) + x", people()), variable, ax=ax).get_xscale() == scale


def test_a_list_in_at_gives_a_curve_for_each_value(ax):
    result = regress("y ~ x * h", people())
    plot.effect(result, "x", at={"h": ["yes", "no"]}, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["h = yes", "h = no"]
    for line, level in zip(ax.lines, ["yes", "no"]):
        close(line.get_ydata(), result.predict({"x": line.get_xdata(), "h": level}))
