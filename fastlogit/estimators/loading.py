"""`load`, which knows the estimators that a model file may hold."""

import os
from typing import IO

from fastlogit.estimators.base import LogisticModel
from fastlogit.estimators.cross_validation import LogisticRegressionCV
from fastlogit.estimators.logistic import LogisticRegression
from fastlogit.estimators.saving import read


def load(path: str | os.PathLike[str] | IO[bytes]) -> LogisticModel:
    """Read a model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str, path-like or binary file
        An open file is read from its position to its end, and is left open.

    Returns
    -------
    LogisticRegression or LogisticRegressionCV
        The fitted estimator.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import fastlogit
    >>> model = fastlogit.LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(pathlib.Path(folder, "model.fastlogit"))
    ...     loaded = fastlogit.load(pathlib.Path(folder, "model.fastlogit"))
    >>> loaded.predict([[3]]).tolist()
    ['yes']
    """
    return read(path, {kind.__name__: kind for kind in (LogisticRegression, LogisticRegressionCV)})
