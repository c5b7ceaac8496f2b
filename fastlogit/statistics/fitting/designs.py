"""From a model's design to its likelihood."""

from fastlogit.statistics.fitting.absorbed import AbsorbedLikelihood
from fastlogit.statistics.fitting.likelihood import Likelihood
from fastlogit.statistics.fitting.matched import MatchedLikelihood
from fastlogit.statistics.inputs.large.training import ShardedTraining
from fastlogit.statistics.inputs.model import Training
from fastlogit.statistics.inputs.sampling import Sampling


def likelihood_of(training: Training | ShardedTraining, firth: bool) -> Likelihood:
    """A new one each time, since those for groups hold a copy of the rows that a result should not keep."""
    model = training.model
    if isinstance(training, ShardedTraining):
        sampling = None if "cluster" in model.origins else Sampling()
        return Likelihood(training.rows, model.encoder.intercept, sampling, firth)
    if model.design is None:
        return Likelihood(training.rows, model.encoder.intercept, training.rows.sampling, firth)
    return MatchedLikelihood(training) if model.design == "matched" else AbsorbedLikelihood(training)
