"""`regress`: check the options, fit, and say what a reader must know."""

import functools
import itertools
from collections import ChainMap, Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.sources.detect import is_large
from fastlogit.exceptions import ConvergenceWarning, SeparationWarning, find_caller, warn
from fastlogit.solving.setup import check_flag
from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.large.reading import is_source, open_data
from fastlogit.statistics.inputs.large.training import ShardedTraining, learn_sharded
from fastlogit.statistics.inputs.matrix import MatrixEncoder, is_plainly_numeric
from fastlogit.statistics.inputs.model import Training, learn
from fastlogit.statistics.inputs.options import (
    check_fits_batches,
    check_names,
    check_options,
    check_order,
    ways_of_clustering,
)
from fastlogit.statistics.inputs.parsing import parse
from fastlogit.statistics.inputs.reading import ABSORBED
from fastlogit.statistics.inputs.tables import as_table, column_names
from fastlogit.statistics.inputs.totals import could_be_counts
from fastlogit.statistics.reports.summary import NOT_CONVERGED, separation_message, variance_messages
from fastlogit.statistics.result import Result


def regress(
    formula: Any,
    data: Any = None,
    *,
    family: str = "binomial",
    link: str = "logit",
    reference: Any = None,
    trials: Any = None,
    offset: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    strata: Any = None,
    matched: Any = None,
    subset: Any = None,
    firth: bool = False,
    fit_intercept: bool = True,
    n_jobs: int | None = None,
    verbose: int = 0,
    **unknown: Any,
) -> Result:
    """Fit by maximum likelihood, as `regress("y ~ x + group", data)` or as `regress(X, y)`.

    Parameters
    ----------
    formula : str, array, sparse matrix or table
        A formula, or X. Factors after a "|", as in "y ~ x | firm + year", are absorbed as fixed effects.
    data : table, dict, source of batches or array-like
        The formula's pandas, Polars or Arrow table, or y. Rows where a term is missing are left out. Data larger than
        memory may be `Batches`, a Dask collection or, with a formula, a Parquet file, folder or dataset.
    family : {"binomial", "multinomial", "ordinal"}, default "binomial"
        Two classes, counts or shares; several classes; or several in order.
    link : {"logit", "probit", "cloglog"}, default "logit"
        A multinomial model has only the logit.
    reference : optional
        The class that is not the event, or against which a multinomial model's others are compared.
    trials : str or array-like, optional
        The number of trials, of which the response counts the successes. This and the other per-row options take a
        column's name or an array. True stands for the third item of each of `Batches`, which is otherwise frequencies.
    offset : str or array-like, optional
        Added to the linear predictor.
    freq_weights : str or array-like, optional
        The number of identical rows that each stands for.
    sampling_weights : str or array-like, optional
        The inverse of each row's chance of being sampled.
    cov_type : {"nonrobust", "HC0", "HC1", "HC3"}, optional
        The default is "HC0" with `cluster`, `strata`, `sampling_weights` or a fractional response, and else
        "nonrobust".
    cluster : str, array-like or a list of those, optional
        The group within which rows may be correlated. A list gives clusters in several ways.
    strata : str or array-like, optional
        Declares a survey, whose clusters were drawn within these strata; without `cluster`, each row is one. Tests and
        intervals then use the design's degrees of freedom. For a survey with no strata, pass 1.
    matched : str or array-like, optional
        Each row's matched set, or choice set. The fit maximises the exact conditional likelihood.
    subset : str or array-like of bool, optional
        The rows to fit. In a survey they are a subpopulation, and the other rows' clusters still count.
    firth : bool, default False
        Firth's penalty, which removes most small-sample bias and keeps every estimate finite.
    fit_intercept : bool, default True
        For X. A formula leaves out its intercept with `0 +`.
    n_jobs : int, optional
        The number of threads. It changes no bit of the result.
    verbose : int, default 0
        1 shows a progress bar for each read of data that are not in memory.
    **unknown : any
        Refused, with advice. `weights` is among them, since each kind of weight gives other standard errors.

    Returns
    -------
    Result
        The estimates, with methods for tests, intervals, predictions and checks.

    Examples
    --------
    >>> from fastlogit import regress
    >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
    >>> result = regress("cured ~ treated", trial, trials="patients")
    >>> result.params.round(3).to_dict()
    {'Intercept': -0.847, 'treated': 1.695}
    """
    check_names(unknown, regress.__kwdefaults__ or {})
    if data is None and not is_large(formula):
        raise TypeError("regress takes a formula and its data, or X and y.")
    given = {"trials": trials, "offset": offset, "freq_weights": freq_weights, "sampling_weights": sampling_weights}
    given |= {"cluster": cluster, "strata": strata, "matched": matched, "subset": subset}
    options = Options(family, link, reference, cov_type, firth, fit_intercept, n_jobs, verbose)
    fit = fit_training(read_training(formula, data, given, options), cov_type, bool(firth))
    if fit.estimate.separation is not None:
        warn(separation_message(fit), SeparationWarning)
    if not fit.estimate.converged:
        warn(NOT_CONVERGED, ConvergenceWarning)
    for message in variance_messages(fit):
        warn(message)
    return Result(fit)


class Options(NamedTuple):
    """Those of `regress` that do not have a value for each row."""

    family: str
    link: str
    reference: Any
    cov_type: str | None
    firth: bool
    fit_intercept: bool
    n_jobs: int | None
    verbose: int


def read_training(
    formula: Any, data: Any, vectors: Mapping[str, Any], options: Options, set_aside: Collection[str] = ()
) -> Training | ShardedTraining:
    """`vectors` has the per-row options. A `.` in the formula does not stand for the columns that are `set_aside`."""
    family, link, reference, cov_type, firth, fit_intercept, n_jobs, verbose = options
    given = {**vectors, **ways_of_clustering(vectors["cluster"])}
    matched = given["matched"]
    check = functools.partial(_check, family, link, cov_type, check_flag(firth, "firth"), reference)
    check(given, is_source(data if isinstance(formula, str) else formula))
    has_formula = isinstance(formula, str)
    intercept = check_flag(fit_intercept, "fit_intercept")
    if has_formula and not intercept:
        raise ValueError("To leave the intercept out of a formula, write 'y ~ 0 + x'.")
    if not has_formula:
        check_order(formula, data)
        given["y"] = data
        data = formula
    source = open_data(data, given, n_jobs, verbose) if is_source(data) else None
    example = data if source is None else source.example().X
    group_keys = {} if matched is None else {matched if isinstance(matched, str) else "matched": ["matched"]}
    if has_formula:
        given["y"], encoder, absorbed = _read_formula(formula, example, given, set_aside)
        for term in absorbed:
            given |= {ABSORBED + factor.name: factor for factor in term}
            group_keys[":".join(factor.name for factor in term)] = [ABSORBED + factor.name for factor in term]
        check(given, source is not None)
    else:
        encoder = _encoder_for(example, given, intercept)
    del example  # it may be a whole batch
    if family == "ordinal" and not encoder.intercept:
        raise ValueError("An ordinal model's thresholds are its intercepts, so they cannot be left out.")
    if source is None:
        return learn(encoder, data, given, family, link, reference, n_jobs, group_keys)
    return learn_sharded(source, encoder, given, family, link, reference, n_jobs)


def _check(
    family: str, link: str, cov_type: Any, firth: bool, reference: Any, given: Mapping[str, Any], in_batches: bool
) -> None:
    check_options(family, link, cov_type, firth, {**given, "reference": reference})
    if in_batches:
        check_fits_batches(given)


def _callers_names() -> Mapping[str, Any]:
    """A formula may use the functions and constants of the code that called into fastlogit."""
    caller, _ = find_caller()
    return ChainMap(dict(caller.f_locals), caller.f_globals) if caller else {}


def _spare_columns(columns: list[str], given: Mapping[str, Any]) -> list[str]:
    """Those that no option names."""
    taken = {value for value in given.values() if isinstance(value, str)}
    return [name for name in columns if name not in taken]


def _read_formula(
    formula: str, data: Any, given: Mapping[str, Any], set_aside: Collection[str]
) -> tuple[Expression, Encoder, list[list[Expression]]]:
    """The response, the terms' encoder, and the absorbed terms."""
    frame = as_table(data)
    if frame is None:
        advice = " For chunks, pass Batches(a function that opens them afresh)." if isinstance(data, Iterator) else ""
        raise TypeError(f"A formula needs a pandas, Polars or Arrow table; got {type(data).__name__}.{advice}")
    columns = column_names(frame)
    aside = set(set_aside)
    spare = [name for name in _spare_columns(columns, given) if name not in aside]
    response, terms, intercept, absorbed = parse(formula, columns, spare, _callers_names())
    encoder = FormulaEncoder(terms, intercept, has_groups=bool(absorbed) or given.get("matched") is not None)
    for expression in (response, *encoder.expressions.values(), *itertools.chain(*absorbed)):
        expression.align(frame)
    return response, encoder, absorbed


def _encoder_for(X: Any, given: Mapping[str, Any], intercept: bool) -> Encoder:
    frame = as_table(X)
    is_matched = given.get("matched") is not None
    intercept = intercept and not is_matched
    if frame is None:
        return MatrixEncoder(X, intercept)
    columns = _spare_columns(column_names(frame), given)
    if len(columns) == frame.shape[1] and is_plainly_numeric(frame):
        return MatrixEncoder(X, intercept)
    return FormulaEncoder([[Expression(name)] for name in columns], intercept, has_groups=is_matched)


def fit_training(training: Training | ShardedTraining, cov_type: str | None, firth: bool) -> Fit:
    with fitting_context(training.rows):
        kind = check_model(training, cov_type, firth)
        rows = training.rows
        is_sampled = "sampling_weights" in training.model.origins
        weight_scale = float(rows.weights.class_totals.sum() / training.totals.n_trials) if is_sampled else 1.0
        return Fit.of(training, np.arange(len(training.model.encoder.names)), kind, firth, weight_scale)


def check_model(training: Training | ShardedTraining, cov_type: str | None, firth: bool) -> str:
    """Refuse what cannot be fitted, and return the kind of standard errors."""
    model = training.model
    rows = training.rows
    encoder = model.encoder
    outcome = model.outcome
    clustered = "cluster" in model.origins
    names = ["Intercept"] * encoder.intercept + encoder.names
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        raise ValueError(f"More than one term is named {repeated!r}. Rename the column.")
    if not names and model.design != "absorbed":
        raise ValueError("The model has no terms and no intercept.")
    if firth and outcome.fractional:
        raise ValueError("firth=True cannot be combined with a fractional response, which has no likelihood.")
    if model.design == "matched" and outcome.fractional:
        raise ValueError("matched needs whole events, not shares. Give the count of successes, and pass trials.")
    has_weighted_shares = outcome.fractional and "freq_weights" in model.origins
    if has_weighted_shares and cov_type is None and not clustered and could_be_counts(rows):
        raise ValueError(
            f"{outcome.name!r} is a share, and freq_weights may be its number of trials or a number of identical "
            "rows. The standard errors differ. For trials, as with R's weights=, give the count of successes as the "
            "response and pass trials=. For identical rows, say so with cov_type='HC0'."
        )
    is_robust = outcome.fractional or clustered or "sampling_weights" in model.origins or "strata" in model.origins
    return cov_type or ("HC0" if is_robust else "nonrobust")
