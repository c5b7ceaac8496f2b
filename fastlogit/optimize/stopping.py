"""When a search may stop. `verdict` is a pure function of a few numbers.

With the Newton step d = -H^-1 g, the objective lies about d' H d / 2 above its minimum (Boyd and Vandenberghe,
section 9.5.1). A fit is done when both of these hold:

1. The relative decrement, sqrt(d' H d / objective), is at most `tol`.
2. d moves no row's linear predictor by more than `LARGEST_MOVE`. A move of m changes a row's curvature by a factor of
   at most exp(m) (Bach, "Self-concordant analysis for logistic regression", 2010), so the quadratic model holds over
   the step. Along a separating direction the first test soon passes, and this one never does.

The search's d comes from a model of H, and a model that overstates the curvature would end a fit early. So the model
must be one that can be trusted, unless a duality gap proves the point good without it.
"""

import enum
import math
from typing import NamedTuple

from fastlogit.optimize.records import Progress, Settings

DEFAULT_TOL = 1e-4
FINEST_TOL = 1e-13
LARGEST_MOVE = 0.1
LARGEST_EXACT_MOVE = 3e-7  # Newton squares it, so the step after that would be lost in rounding
STALE_MOVE = 0.5  # after which a matrix is out of date: a row's curvature changes by at most exp(move)
FAST_RATE = 0.5
_MOST_SETBACKS = 3
_WIDEST_GAP = 1e7  # in allowed gaps


class Trust(enum.Enum):
    """How far a curvature can be believed, at some point and along some step."""

    SOUND = enum.auto()
    OUTDATED = enum.auto()  # it would be sound if it were formed again here
    SAMPLED = enum.auto()  # it may be sound for a shorter step
    DAMPED = enum.auto()  # it was stiffened on purpose
    NONE = enum.auto()  # it is only a preconditioner


class Verdict(enum.Enum):
    GO_ON = enum.auto()
    FORM_AGAIN = enum.auto()
    BETTER_CURVATURE = enum.auto()
    ROW_DRIFTS = enum.auto()
    STUCK = enum.auto()
    DONE = enum.auto()


class Evidence(NamedTuple):
    """What the search measures once `is_close` says that it is worth the cost."""

    trust: Trust
    gap: float  # a bound on how far the objective is above its minimum, over `allowed_gap`
    move: float  # the most that the step moves a row, or a bound on that
    harm: float = 0.0  # likewise toward the wrong side, among rows without curvature too


def allowed_gap(tol: float, objective: float, mean_weight: float) -> float:
    """However many rows there are, the default `tol` also leaves estimates within a twentieth of a standard error."""
    return 0.5 * tol**2 * min(objective, (0.05 / DEFAULT_TOL) ** 2 * mean_weight)


def is_close(progress: Progress, settings: Settings, may_separate: bool) -> bool:
    """Separation must be seen before rounding swallows its curvature, however fine the tolerance."""
    return _is_small(progress, settings) or (may_separate and progress.decrement <= DEFAULT_TOL)


def is_believed(evidence: Evidence) -> bool:
    return evidence.trust is Trust.SOUND or evidence.gap <= 1


def verdict(progress: Progress, settings: Settings, evidence: Evidence | None, has_best_curvature: bool) -> Verdict:
    """`evidence` is None unless the search `is_close`."""
    if progress.is_stuck:
        return Verdict.STUCK if has_best_curvature or settings.rough else Verdict.BETTER_CURVATURE
    if evidence is None:
        return Verdict.GO_ON
    if not is_believed(evidence):
        if has_best_curvature or _further_steps_may_settle_it(progress, evidence):
            return Verdict.GO_ON
        return Verdict.FORM_AGAIN if evidence.trust is Trust.OUTDATED else Verdict.BETTER_CURVATURE
    # A step that moves an outlier far may never help. Once that has been tried, a closed gap is proof enough.
    is_proven = evidence.gap <= 1 and progress.n_drifts >= _MOST_SETBACKS
    if evidence.move > LARGEST_MOVE and not is_proven:
        return Verdict.ROW_DRIFTS if progress.decrement <= DEFAULT_TOL else Verdict.GO_ON
    # Each step that rounding spoils allows a last step that is ten times as long.
    if settings.exact and evidence.move > LARGEST_EXACT_MOVE * 10.0**progress.n_setbacks:
        return Verdict.GO_ON
    return Verdict.DONE if _is_small(progress, settings) else Verdict.GO_ON


def _is_small(progress: Progress, settings: Settings) -> bool:
    """The first test. It also passes once the decrement has stopped falling at rounding error."""
    return progress.decrement <= settings.tol or (progress.at_rounding and progress.n_setbacks >= _MOST_SETBACKS)


def _further_steps_may_settle_it(progress: Progress, evidence: Evidence) -> bool:
    is_fast = progress.rate <= FAST_RATE
    if evidence.trust is Trust.SAMPLED:
        return is_fast or progress.rate == math.inf  # no step has been tried yet
    # Unless it is very wide, closing a duality gap takes no more passes than confirming the step would.
    return evidence.trust is Trust.NONE and evidence.gap < _WIDEST_GAP and (is_fast or not progress.n_setbacks)
