"""What `regress` returns."""

from typing import Any

import numpy as np
import pandas as pd

from fastlogit.solving.setup import engine_context
from fastlogit.statistics.estimates import Estimates, reads_rows
from fastlogit.statistics.inference import batchwise, effects, hypotheses, influence, prediction
from fastlogit.statistics.inference.fit import Fit, critical_value
from fastlogit.statistics.inference.probabilities import of_complete_matrix
from fastlogit.statistics.inputs.tables import row_labels
from fastlogit.statistics.reports import diagnosis, evaluation, summary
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
        offset: Any = None,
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
        if data is None and offset is not None:
            raise ValueError("offset goes with new data.")
        fit, z = (self._for_inference(), critical_value(alpha)) if interval else (self._fit, None)
        may_be_matrix = data is not None and scale == "probability" and offset is None
        if may_be_matrix and (found := of_complete_matrix(fit, data, z)) is not None:
            return prediction.labelled(fit, found, scale, row_labels(data) if interval else None)
        with np.errstate(all="ignore"):  # separation makes predictors infinite
            if batchwise.in_batches(fit, data):
                return batchwise.predict(fit, data, offset, scale, z)
            if data is None:
                fit.check_rows_unchanged()
                return prediction.predict_training(fit, scale, z)
            return prediction.predict_new(fit, data, scale, z, offset=offset)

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
        self._fit.check_rows_unchanged()
        return effects.marginal_effects(self._for_inference(), critical_value(alpha))

    @reads_rows
    def influence(self) -> pd.DataFrame:
        """Leverage, Cook's distance and residuals.

        Returns
        -------
        pandas.DataFrame
            For each row used, under its label in the data: `hat`, `cooks`, `resid_response`, `resid_pearson`,
            `resid_deviance` and, for a binomial model, `resid_standardized`.
        """
        self._fit.check_rows_unchanged()
        return (batchwise.influence if batchwise.in_batches(self._fit, None) else influence.influence)(self._fit)

    def evaluate(self, data: Any = None, threshold: float = 0.5, **vectors: Any) -> evaluation.Evaluation:
        """How well the model predicts some rows.

        Parameters
        ----------
        data : table, dict, array or a source of batches, optional
            Rows with their response. By default, the training rows.
        threshold : float, default 0.5
            With two classes, the probability from which the event is predicted.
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
        with np.errstate(all="ignore"):  # a score with no cases is NaN
            return evaluation.evaluate(self._fit, data, vectors, threshold)

    @reads_rows
    def diagnose(self) -> diagnosis.Diagnosis:
        """Check linearity, collinearity, events per term, calibration and what else applies to the model.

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


def fit_of(result: Any) -> Fit:
    """For the plots."""
    if not isinstance(result, Result):
        raise TypeError(f"Expected the result of fastlogit.regress; got {type(result).__name__}.")
    return result._fit
