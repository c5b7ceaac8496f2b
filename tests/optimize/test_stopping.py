"""The stopping rule is a pure function of a few numbers."""

import math

import pytest

from fastlogit.optimize.records import Progress, Settings
from fastlogit.optimize.stopping import Evidence, Trust, Verdict, allowed_gap, is_close, verdict

CLOSE = Progress(decrement=1e-5, rate=0.1)
SLOW = CLOSE._replace(rate=0.9)


@pytest.mark.parametrize(
    "progress, evidence, expected",
    [
        (Progress(decrement=0.1), None, Verdict.GO_ON),
        (CLOSE, Evidence(Trust.SOUND, math.inf, move=0.01), Verdict.DONE),
        (CLOSE, Evidence(Trust.SOUND, math.inf, move=1.0), Verdict.ROW_DRIFTS),
        (CLOSE, Evidence(Trust.NONE, gap=0.9, move=0.01), Verdict.DONE),
        (CLOSE, Evidence(Trust.NONE, gap=1.1, move=0.01), Verdict.GO_ON),
        (CLOSE, Evidence(Trust.NONE, math.inf, move=0.01), Verdict.BETTER_CURVATURE),
        (CLOSE, Evidence(Trust.OUTDATED, math.inf, move=0.01), Verdict.FORM_AGAIN),
        (CLOSE, Evidence(Trust.DAMPED, math.inf, move=0.01), Verdict.BETTER_CURVATURE),
        (CLOSE, Evidence(Trust.SAMPLED, math.inf, move=0.01), Verdict.GO_ON),
        (SLOW, Evidence(Trust.SAMPLED, math.inf, move=0.01), Verdict.BETTER_CURVATURE),
    ],
)
def test_verdicts(progress, evidence, expected):
    assert verdict(progress, Settings(), evidence, has_best_curvature=False) is expected


@pytest.mark.parametrize("trust", [trust for trust in Trust if trust is not Trust.SOUND])
@pytest.mark.parametrize("has_best_curvature", [False, True])
def test_a_tiny_step_of_a_doubtful_curvature_never_ends_a_fit(trust, has_best_curvature):
    evidence = Evidence(trust, gap=2.0, move=0.0)
    assert verdict(Progress(decrement=0.0), Settings(), evidence, has_best_curvature) is not Verdict.DONE


def test_a_search_gives_up_only_on_the_best_curvature():
    stuck = Progress(decrement=0.1, is_stuck=True)
    assert verdict(stuck, Settings(), None, has_best_curvature=False) is Verdict.BETTER_CURVATURE
    assert verdict(stuck, Settings(), None, has_best_curvature=True) is Verdict.STUCK


def test_an_exact_fit_goes_on_to_rounding_error():
    evidence = Evidence(Trust.SOUND, math.inf, move=1e-4)
    assert verdict(CLOSE, Settings(exact=True), evidence, True) is Verdict.GO_ON
    assert verdict(CLOSE, Settings(exact=True), evidence._replace(move=1e-8), True) is Verdict.DONE


def test_separation_is_looked_for_before_a_fine_tolerance_is_met():
    assert is_close(CLOSE, Settings(tol=1e-12), may_separate=True)
    assert not is_close(CLOSE, Settings(tol=1e-12), may_separate=False)


def test_the_allowed_gap_is_relative_until_that_would_exceed_a_twentieth_of_a_standard_error():
    assert allowed_gap(1e-4, 1000.0, 1.0) == pytest.approx(0.5e-8 * 1000)
    assert allowed_gap(1e-4, 1e9, 1.0) == pytest.approx(0.5 * 0.05**2)
