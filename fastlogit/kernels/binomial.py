"""Row losses for a response in [0, 1]: -y log(mu) - (1 - y) log(1 - mu), with their derivatives in eta."""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.elementary import exp_nonpositive, log1p_unit, log_sigmoid, sigmoid_pair

# A loss, and its first and second derivatives.
Terms = tuple[float, float, float]
PROBIT = 1
CLOGLOG = 2
LINKS = {"logit": 0, "probit": PROBIT, "cloglog": CLOGLOG}
STEEPEST = 1.0, 39.0, 750.0  # for each link, the most that `steepness` gives

_SQRT_HALF = math.sqrt(0.5)
_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


@Stage
def logit_terms(
    n: int, eta: Pointer, y: Pointer, weights: Pointer, loss: Pointer, slope: Pointer, curvature: Pointer
) -> None:
    # Several short loops: one long one is a chain of dependent steps too long for the CPU to overlap.
    for i in range(n):
        loss[i] = exp_nonpositive(-abs(eta[i]))
    for i in range(n):
        large = 1.0 / (1.0 + loss[i])
        small = loss[i] * large
        # `against` is the share of the response on the side that eta bets against.
        against, sign = (1.0 - y[i], weights[i]) if eta[i] > 0 else (y[i], -weights[i])
        slope[i] = sign * (against * large - (y[i] if eta[i] > 0 else 1.0 - y[i]) * small)
        curvature[i] = weights[i] * large * small
    for i in range(n):
        against = 1.0 - y[i] if eta[i] > 0 else y[i]
        loss[i] = weights[i] * (log1p_unit(loss[i]) + against * abs(eta[i]))


@inline
def _probit_event(z: float) -> Terms:
    """-log Phi(z)."""
    if z < -5.0:
        # Laplace's continued fraction gives the hazard's excess over -z, which subtraction would lose.
        excess = 0.0
        for term in range(32, 0, -1):
            excess = term / (excess - z)
        hazard = excess - z
        return 0.5 * z * z + _LOG_SQRT_TWO_PI + math.log(hazard), -hazard, hazard * excess
    tail = 0.5 * math.erfc(abs(z) * _SQRT_HALF)
    hazard = math.exp(-0.5 * z * z - _LOG_SQRT_TWO_PI) / (1.0 - tail if z > 0 else tail)
    return -(math.log1p(-tail) if z > 0 else math.log(tail)), -hazard, hazard * (hazard + z)


@inline
def _cloglog_event(z: float) -> Terms:
    """-log(1 - exp(-exp(z)))."""
    rate = math.exp(min(z, 7.0))  # beyond this every term underflows to zero
    if rate < 0.05:
        # The series of rate / (1 - exp(-rate)) - 1, which subtraction would lose.
        square = rate * rate
        excess = rate / 2 + square * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
        hazard = 1.0 + excess - rate
        return math.log1p(excess) - z, -hazard, hazard * excess
    survival = math.exp(-rate)
    probability = -math.expm1(-rate)
    hazard = rate * survival / probability
    loss = -(math.log1p(-survival) if survival < 0.5 else math.log(probability))
    return loss, -hazard, hazard * (rate / probability - 1.0)


@inline
def _side(link: int, z: float, event: bool) -> Terms:
    """The loss of an event, or of a non-event."""
    if link == PROBIT:
        loss, slope, curvature = _probit_event(z if event else -z)
        return loss, slope if event else -slope, curvature
    if event:
        return _cloglog_event(z)
    rate = math.exp(z)
    return rate, rate, rate


@Stage
def link_terms(
    n: int,
    link: int,
    eta: Pointer,
    y: Pointer,
    weights: Pointer,
    loss: Pointer,
    slope: Pointer,
    curvature: Pointer,
) -> None:
    for i in range(n):
        loss[i] = slope[i] = curvature[i] = 0.0 * eta[i]
        for side in range(2):
            share = weights[i] * (y[i] if side else 1.0 - y[i])
            if share > 0:
                value, first, second = _side(link, eta[i], side == 1)
                loss[i] += share * value
                slope[i] += share * first
                curvature[i] += share * second


@Stage
def link_information(n: int, link: int, eta: Pointer, weights: Pointer, out: Pointer) -> None:
    """The curvature's expectation over y: mu'^2 / (mu (1 - mu))."""
    for i in range(n):
        event = _side(link, eta[i], True)[1]
        out[i] = 0.0 if event == 0 else -weights[i] * event * _side(link, eta[i], False)[1]


@Stage
def link_probabilities(n: int, link: int, log: int, eta: Pointer, out: Pointer) -> None:
    for i in range(n):
        for side in range(2):
            loss = _side(link, eta[i], side == 1)[0]
            out[2 * i + side] = -loss if log else math.exp(-loss)


@Stage
def logit_probabilities(n: int, log: int, eta: Pointer, out: Pointer) -> None:
    """Two columns: the non-event, then the event."""
    if log:
        for i in range(n):
            z = eta[i]
            out[2 * i] = log_sigmoid(-z)
            out[2 * i + 1] = log_sigmoid(z)
    else:
        for i in range(n):
            out[2 * i + 1], out[2 * i] = sigmoid_pair(eta[i])


@Stage
def sigmoids(n: int, log: int, x: Pointer, out: Pointer) -> None:
    if log:
        for i in range(n):
            out[i] = log_sigmoid(x[i])
    else:
        for i in range(n):
            out[i] = sigmoid_pair(x[i])[0]


@inline
def steepness(link: int, z: float) -> float:
    """About how many log-odds a unit of the predictor is worth there, if that is over 1; and 0 where they overflow."""
    if link == PROBIT:
        return max(1.0, abs(z)) if abs(z) < STEEPEST[PROBIT] else 0.0
    if link == CLOGLOG and z > 0:
        return math.exp(z) if z < math.log(STEEPEST[CLOGLOG]) else 0.0
    return 1.0


@Stage
def moves(
    n: int, link: int, eta: Pointer, change: Pointer, y: Pointer, weights: Pointer, curvature: Pointer, out: Pointer
) -> None:
    """Raise the three maxima of `Moves`."""
    largest = out[0]
    harmful = out[1]
    in_log_odds = out[2]
    for i in range(n):
        move = change[i]
        harm = max(move if y[i] < 1 else 0.0, -move if y[i] > 0 else 0.0)
        size = abs(move) if curvature[i] > 0 else 0.0
        largest = max(largest, size)
        in_log_odds = max(in_log_odds, size * steepness(link, eta[i]))
        harmful = max(harmful, harm if weights[i] > 0 else 0.0)
    out[0] = largest
    out[1] = harmful
    out[2] = in_log_odds


@Stage
def decide(n: int, eta: Pointer, labels: Pointer, out: Pointer) -> None:
    for i in range(n):
        out[i] = labels[1] if eta[i] > 0 else labels[0]
