"""From a model's design to its likelihood."""

from fastlogit.statistics.fitting.absorbed import AbsorbedLikelihood
from fastlogit.statistics.fitting.likelihood import Likelihood
from fastlogit.statistics.fitting.matched import MatchedLikelihood
from fastlogit.statistics.inputs.large.training import ShardedTraining
from fastlogit.statistics.inputs.model import Training


def likelihood_of(training: Training | ShardedTraining, firth: bool) -> Likelihood:
    """A new one each time, since those for groups hold a copy of the rows that a result should not keep."""
    model = training.model
    if model.design is None:
        return Likelihood(training.rows, model.encoder.intercept, "cluster" in model.origins, firth)
    assert isinstance(training, Training)
    return MatchedLikelihood(training) if model.design == "matched" else AbsorbedLikelihood(training)
