"""What `regress` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.solving.setup import engine_context
from fastlogit.statistics.estimates import Estimates, reads_rows
from fastlogit.statistics.inference import averages, batchwise, effects, hypotheses, influence, prediction
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.needs import Need
from fastlogit.statistics.inference.probabilities import of_complete_matrix
from fastlogit.statistics.inputs.tables import row_labels
from fastlogit.statistics.reports import diagnosis, evaluation, summary, validation
from fastlogit.statistics.reports.layout import Summary


class Result(Estimates):
    """A fitted model, as `regress` returns it.

    It refers to the columns that it used, and pickles with them, so every method still works after loading.
    Estimates are a Series by term; for a multinomial model, a frame of terms by non-reference classes. Tables with
    several columns have a row for each term, or for each class and term.

    Examples
    --------
    >>> from fastlogit import regress
    >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
    >>> result = regress("cured ~ treated", trial, trials="patients")
    >>> result.nobs, result.converged
    (2, True)
    """

    def wald_test(self, constraints: Any) -> hypotheses.ChiSquared:
        """A joint Wald test of linear constraints.

        Parameters
        ----------
        constraints : str, list of str, dict, array or (array, array)
            Text such as "gre = 0, gpa = 1", a matrix with a column for each estimate, or a matrix and its values.
            The name of a whole term, such as "C(race)" or "ns(age, 4)", tests that all its coefficients are zero.
            In a multinomial model a constraint applies to every class, and `term@class` names one coefficient.

        Returns
        -------
        ChiSquared
            `statistic`, `df` and `p_value`.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> round(result.wald_test("treated = 0").p_value, 3)
        0.082
        """
        with engine_context(len(self._fit.estimate.theta), needs_scipy=False):
            return hypotheses.wald_test(self._for_inference(), constraints)

    def contrast(self, combinations: Any, alpha: float = 0.05) -> pd.DataFrame:
        """Linear combinations of the coefficients, each with its interval and test.

        Parameters
        ----------
        combinations : str, list of str or array
            Text such as "smoke + 30 * smoke:age", or a matrix with a column for each estimate. Names are as in
            `wald_test`, and a multinomial model has a row for each class.
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `se`, `low`, `high` and `p_value`. Under the logit link, also `odds_ratio`, `odds_ratio_low`
            and `odds_ratio_high`.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.contrast("Intercept + treated")[["estimate", "se"]].round(3)
                             estimate    se
        Intercept + treated     0.847  0.69
        """
        with engine_context(len(self._fit.estimate.theta), needs_scipy=False):
            return hypotheses.contrast(self._for_inference(), combinations, alpha)

    @reads_rows
    def drop1(self, test: str = "lr") -> pd.DataFrame:
        """Test each formula term that no interaction contains.

        Parameters
        ----------
        test : {"lr", "wald"}, default "lr"
            The likelihood ratio refits the model without each term. Wald's test also serves robust errors.

        Returns
        -------
        pandas.DataFrame
            By term: `df`, `deviance`, `lr` and `p_value`; or `df`, `wald` and `p_value`.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.drop1().round(3).to_dict("index")
        {'treated': {'df': 1, 'deviance': 3.291, 'lr': 3.291, 'p_value': 0.07}}
        """
        self._fit.check_rows_unchanged()
        return hypotheses.drop1(self._for_inference(), test)

    def predict(
        self, data: Any = None, scale: str = "probability", interval: bool = False, alpha: float = 0.05,
        offset: Any = None, matched: Any = None,
    ) -> np.ndarray | pd.DataFrame:  # fmt: skip
        """Predictions for new rows, or for the training rows.

        Parameters
        ----------
        data : table, dict, array or a source of batches, optional
            Rows of the kind that the fit took. By default, all those that it was given.
        scale : {"probability", "odds", "linear"}, default "probability"
            The linear predictor is the log-odds under the logit link.
        interval : bool, default False
            Whether to add standard errors and confidence intervals.
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.
        offset : array-like, optional
            For new rows, if the fit took its own offset as an array.
        matched : array-like, optional
            Each new row's set, if a matched fit took its sets as an array.

        Returns
        -------
        numpy.ndarray or pandas.DataFrame
            A value for each row, or one for each of `classes`; NaN where a term is missing. With `interval`, a frame
            of `estimate`, `se`, `low` and `high`. For a Dask collection the result is lazy.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.predict({"treated": [0, 1]}).round(3)
        array([0.3, 0.7])
        """
        if data is None and (offset is not None or matched is not None):
            raise ValueError(f"{'matched' if offset is None else 'offset'} goes with new data.")
        if interval:
            self._fit.require(Need.PREDICTION_ERRORS, "predict(interval=True)")
        fit = self._for_inference() if interval else self._fit
        z = fit.critical_value(alpha) if interval else None
        may_be_matrix = data is not None and scale == "probability" and offset is None and matched is None
        if may_be_matrix and (found := of_complete_matrix(fit, data, z)) is not None:
            return prediction.labelled(fit, found, scale, row_labels(data) if interval else None)
        with np.errstate(all="ignore"):  # separation makes predictors infinite
            if batchwise.in_batches(fit, data):
                return batchwise.predict(fit, data, offset, scale, z)
            if data is None:
                fit.check_rows_unchanged()
                return prediction.predict_training(fit, scale, z)
            return prediction.predict_new(fit, data, scale, z, offset=offset, matched=matched)

    @reads_rows
    def average_predictions(
        self, at: Mapping[str, Any] | None = None, by: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The mean predicted probability over the training rows, with some variables set: a standardised risk.

        Parameters
        ----------
        at : dict, optional
            Values to give some variables in every row. A list gives a row for each of its values.
        by : str, array-like or a list of those, optional
            Average within each group of rows: by a variable of the model, or by a label for each row of the data.
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `se`, `low` and `high`, by class (with more than two), by group, and by the values in `at`.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.average_predictions(at={"treated": [0, 1]}).round(3)  # doctest: +NORMALIZE_WHITESPACE
                 estimate     se    low   high
        treated
        0             0.3  0.145  0.100  0.624
        1             0.7  0.145  0.376  0.900
        """
        return averages.average_predictions(self._for_averages("average_predictions()"), at, by, alpha)

    @reads_rows
    def compare(
        self,
        variable: str,
        values: Sequence[Any] | None = None,
        scale: str = "difference",
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """How the mean predicted probability changes with a variable: a risk difference, risk ratio or odds ratio.

        Parameters
        ----------
        variable : str
            What to change in every row.
        values : sequence, optional
            The value to start from, and then one or more to compare with it. By default, a factor's reference level
            and its others, or a flag's 0 and 1.
        scale : {"difference", "ratio", "odds_ratio"}, default "difference"
            How to compare the two means. For a ratio, `se` is that of its logarithm.
        by : str, array-like or a list of those, optional
            Average within each group of rows: by a variable of the model, or by a label for each row of the data.
        at : dict, optional
            Values to give other variables in every row. A list gives a row for each of its values.
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `se`, `low`, `high` and `p_value`, indexed as in `average_predictions` and then by comparison.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.compare("treated", scale="ratio")[["estimate", "low", "high"]].round(2).to_dict("index")
        {'treated: 1 vs 0': {'estimate': 2.33, 'low': 0.83, 'high': 6.54}}
        """
        return averages.compare(self._for_averages("compare()"), variable, values, scale, by, at, alpha)

    def _for_averages(self, what: str) -> Fit:
        self._fit.require(Need.PREDICTION_ERRORS, what)
        self._fit.check_rows_unchanged()
        return self._for_inference()

    @reads_rows
    def marginal_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each variable's effect on the probability, averaged over the rows.

        That of a number is the derivative, that of a 0/1 or Boolean flag the change from 0 to 1, and that of a level
        the change from the reference. It includes the variable's interactions, powers and splines.

        Parameters
        ----------
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `se`, `low`, `high` and `p_value`, by variable or level; with more classes, by class too.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.marginal_effects()[["estimate", "se"]].round(3)
                 estimate     se
        treated       0.4  0.205
        """
        return effects.marginal_effects(self._for_averages("marginal_effects()"), alpha)

    @reads_rows
    def influence(self) -> pd.DataFrame:
        """Leverage, Cook's distance and residuals.

        Returns
        -------
        pandas.DataFrame
            For each row used, under its label in the data: `hat`, `cooks`, `resid_response`, `resid_pearson`,
            `resid_deviance` and, for a binomial model, `resid_standardized`.
        """
        self._fit.require(Need.SEPARATE_ROWS, "influence()")
        self._fit.check_rows_unchanged()
        return (batchwise.influence if batchwise.in_batches(self._fit, None) else influence.influence)(self._fit)

    def evaluate(
        self, data: Any = None, threshold: float = 0.5, alpha: float = 0.05, **vectors: Any
    ) -> evaluation.Evaluation:
        """How well the model predicts some rows.

        Parameters
        ----------
        data : table, dict, array or a source of batches, optional
            Rows with their response. By default, the training rows.
        threshold : float, default 0.5
            With two classes, the probability from which the event is predicted.
        alpha : float, default 0.05
            One less the level of the AUC's interval: 0.05 gives 95%.
        **vectors : array-like
            What the fit took as an array, for the new rows: `y=`, `trials=`, `offset=` or the weights.

        Returns
        -------
        Evaluation
            The confusion matrix and the scores.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> round(result.evaluate().accuracy, 3)
        0.7
        """
        self._fit.require(Need.PROBABILITIES, "evaluate()")
        with np.errstate(all="ignore"):  # a score with no cases is NaN
            return evaluation.evaluate(self._fit, data, vectors, threshold, alpha)

    @reads_rows
    def validate(self, n: int = 200, seed: Any = 0, alpha: float = 0.05) -> pd.DataFrame:
        """How well the model would predict new rows: its scores, corrected for optimism by the bootstrap.

        Whole clusters are resampled, where there are any. Only the coefficients are estimated again, so this does not
        allow for any choice of terms that was made from the same data.

        Parameters
        ----------
        n : int, default 200
            The number of resamples.
        seed : int or numpy.random.Generator, default 0
            For drawing them.
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.

        Returns
        -------
        pandas.DataFrame
            Rows `auc`, `brier` and `calibration_slope`. The `estimate` is the `apparent` score on the training rows
            less the `optimism`. `se`, `low` and `high` come from the spread of the optimism among the resamples.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [30, 70], "patients": [100, 100]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.validate()["apparent"].round(3).to_dict()
        {'auc': 0.7, 'brier': 0.21, 'calibration_slope': 1.0}
        """
        self._fit.require(Need.SEPARATE_ROWS, "validate()")
        self._fit.check_rows_unchanged()
        return validation.validate(self._fit, n, seed, alpha)

    @reads_rows
    def diagnose(self) -> diagnosis.Diagnosis:
        """Check for influential rows, linearity, collinearity, calibration and what else applies to the model.

        Returns
        -------
        Diagnosis
            A finding for each check. Print it.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.diagnose()["collinearity"].verdict
        'ok'
        """
        self._fit.require(Need.SEPARATE_ROWS, "diagnose()")
        self._fit.check_rows_unchanged()
        return diagnosis.diagnose(self._fit)

    @reads_rows
    def summary(self, alpha: float = 0.05, method: str = "wald") -> Summary:
        """A page with the rows used, the estimates, their tests and intervals, and the measures of fit.

        Parameters
        ----------
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.
        method : {"wald", "profile"}, default "wald"
            Of the intervals. Profile intervals come with likelihood-ratio tests.

        Returns
        -------
        Summary
            Text, which a notebook shows as HTML.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> print(result.summary().splitlines()[2])
        Event:           a success in cured (10 of 20, 50%)
        """
        names = "llf", "deviance", "null_deviance", "df_resid", "prsquared", "aic", "bic"
        inference = self._inference(self._fit.places, alpha, method)
        return summary.summary(self._fit, inference, alpha, method, {name: getattr(self, name) for name in names})


def fit_of(result: Any, for_inference: bool = False) -> Fit:
    """For the functions that take a result. Those that give tests or intervals get the result's warnings too."""
    if not isinstance(result, Result):
        raise TypeError(f"Expected the result of fastlogit.regress; got {type(result).__name__}.")
    return result._for_inference() if for_inference else result._fit


def named(models: Any) -> dict[str, Any]:
    """One model, a list of them, or a dict from their names. A lone model has no name."""
    if isinstance(models, Mapping):
        found = {str(name): model for name, model in models.items()}
    elif isinstance(models, list | tuple):
        found = {f"Model {number}" * (len(models) > 1): model for number, model in enumerate(models, start=1)}
    else:
        found = {"": models}
    if not found:
        raise ValueError("Give at least one model.")
    return found
