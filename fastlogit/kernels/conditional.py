"""The conditional likelihood of matched sets: the chance of a set's own events, given how many there are.

Each block holds whole sets. `sets` has each row's set, and set s has `bounds[s + 1] - bounds[s]` rows.

With odds w = exp(eta), let B(i, k) be the sum, over all ways to choose k events among rows i and after, of the
product of their odds. Then B(i, k) = B(i + 1, k) + w[i] B(i + 1, k - 1) (Gail, Lubin and Rubinstein, 1981). Those sums
overflow, so the table holds R(i, k) = B(i + 1, k) / B(i + 1, k - 1), which stays near the range of w. If k events are
left when row i is reached, it is one of them with chance w[i] / (w[i] + R(i, k)). So a set is a Markov chain in k, and
all its moments are sums of probabilities.
"""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.elementary import exp_nonpositive, log1p_nonnegative
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, add_to, load, store, zeros

_WIDEST = 300.0  # log-odds from the middle of a set. A row that is further off has a sure outcome
_NEGLIGIBLE = 1e-150  # the chance of a state. Dropping it avoids slow subnormal numbers
_MOST_HALVINGS = 1100


@inline
def _rarer_outcome(y: Pointer, size: int) -> tuple[int, float]:
    """Its count, and 1 if it is the event or else -1. Choosing the non-events, with -eta, is the same model."""
    n_events = 0
    for i in range(size):
        n_events += y[i] > 0
    return (n_events, 1.0) if 2 * n_events <= size else (size - n_events, -1.0)


@inline
def _middle(eta: Pointer, sign: float, size: int, count: int) -> float:
    """A value near the `count`-th largest of `sign * eta`, which parts the likely rows from the unlikely ones."""
    low = high = sign * eta[0]
    for i in range(size):
        low = min(low, sign * eta[i])
        high = max(high, sign * eta[i])
    if count == 1:
        return high
    for _ in range(_MOST_HALVINGS):
        if not high - low > _WIDEST / 4:
            break
        trial = 0.5 * low + 0.5 * high
        n_above = 0
        for i in range(size):
            n_above += sign * eta[i] > trial
        if n_above >= count:
            low = trial
        else:
            high = trial
    return 0.5 * low + 0.5 * high


@Stage
def relative_odds(
    n: int, sets: Pointer, bounds: Pointer, eta: Pointer, y: Pointer, odds: Pointer, excess: Pointer
) -> None:
    """Each row's odds of its set's rarer outcome, within bounds; and the loss that the bounds hide."""
    group = sets[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        count, sign = _rarer_outcome(advance(y, first), size)
        middle = _middle(advance(eta, first), sign, size, count)
        for i in range(first, first + size):
            odds[i] = sign * eta[i] - middle
            against = -odds[i] if (y[i] > 0) == (sign > 0) else odds[i]
            excess[i] = 0.0 if against < _WIDEST else against - _WIDEST
        first += size
        group += 1
    for i in range(n):
        small = exp_nonpositive(-min(abs(odds[i]), _WIDEST))
        odds[i] = 1.0 / small if odds[i] > 0 else small


@inline
def _fill_ratios(odds: Pointer, size: int, count: int, ratios: Pointer) -> None:
    """R(i, k) goes in `ratios[i * count + k - 1]`. It is zero where the later rows are too few for k events."""
    for k in range(count):
        ratios[(size - 1) * count + k] = 0.0
    for i in range(size - 1, 0, -1):
        later = advance(ratios, i * count)
        earlier = advance(ratios, (i - 1) * count)
        own = odds[i]
        earlier[0] = later[0] + own
        for k in range(1, count):
            earlier[k] = (later[k] + own) * (later[k - 1] / (later[k - 1] + own))


@inline
def _begin_chain(chances: Pointer, count: int) -> None:
    for k in range(count + 2):
        chances[k] = 1.0 if k == count else 0.0


@inline
def _split_states(own: float, ratios: Pointer, count: int, taken: Pointer, passed: Pointer) -> None:
    """For each number of events left, the chance that this row is one of them and the chance that it is not."""
    taken[0] = taken[count + 1] = 0.0
    passed[0] = 1.0
    for k in range(count):
        share = 1.0 / (own + ratios[k])
        taken[k + 1] = own * share
        passed[k + 1] = ratios[k] * share


@inline
def _advance_chain(chances: Pointer, count: int, taken: Pointer, passed: Pointer) -> tuple[float, float]:
    """Move past a row. Return its chance of being chosen and of not being, neither by subtraction."""
    chosen = unchosen = 0.0
    for k in range(count + 1):
        stays = chances[k] * passed[k]
        arrives = chances[k + 1] * taken[k + 1]
        chosen += arrives
        unchosen += stays
        chances[k] = stays + arrives if stays + arrives > _NEGLIGIBLE else 0.0
    return chosen, unchosen


@Stage
def set_terms(
    n: int, sets: Pointer, bounds: Pointer, odds: Pointer, y: Pointer, weights: Pointer | None, excess: Pointer,
    ratios: Pointer, states: Pointer, loss: Pointer, slope: Pointer, variance: Pointer,
) -> None:  # fmt: skip
    """Each row's part of its set's loss, its slope in eta, and the variance of its outcome, which has no weight."""
    group = sets[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        count, sign = _rarer_outcome(advance(y, first), size)
        own = advance(odds, first), advance(y, first), size, sign
        out = advance(loss, first), advance(slope, first), advance(variance, first)
        if count == 1:
            _terms_of_one(*own, *out)
        else:
            _terms_of_several(*own, count, ratios, states, *out)
        first += size
        group += 1
    for i in range(n):
        weight = 1.0 if weights is None else weights[i]
        loss[i] = weight * (log1p_nonnegative(loss[i]) + excess[i])
        slope[i] *= weight


@inline
def _terms_of_one(
    odds: Pointer, y: Pointer, size: int, sign: float, against: Pointer, slope: Pointer, variance: Pointer
) -> None:
    """The softmax. A row's loss is log(1 + against)."""
    chosen = 0
    others = 0.0
    for i in range(size):
        is_chosen = (y[i] > 0) == (sign > 0)
        chosen = i if is_chosen else chosen
        others += 0.0 if is_chosen else odds[i]
    share = 1.0 / (others + odds[chosen])
    for i in range(size):
        chance = odds[i] * share
        against[i] = 0.0
        slope[i] = sign * chance
        variance[i] = chance * (1.0 - chance)
    against[chosen] = others / odds[chosen]
    slope[chosen] = -sign * others * share
    variance[chosen] = others * share * odds[chosen] * share


@inline
def _terms_of_several(
    odds: Pointer, y: Pointer, size: int, sign: float, count: int, ratios: Pointer, states: Pointer,
    against: Pointer, slope: Pointer, variance: Pointer,
) -> None:  # fmt: skip
    """The likelihood is the chance of the path that the outcomes take through the chain."""
    chances = states
    taken = advance(states, count + 2)
    passed = advance(taken, count + 2)
    _fill_ratios(odds, size, count, ratios)
    _begin_chain(chances, count)
    left = count
    for i in range(size):
        _split_states(odds[i], advance(ratios, i * count), count, taken, passed)
        chosen, unchosen = _advance_chain(chances, count, taken, passed)
        variance[i] = chosen * unchosen
        if (y[i] > 0) == (sign > 0):
            against[i] = ratios[i * count + left - 1] / odds[i]
            slope[i] = -sign * unchosen
            left -= 1
        else:
            against[i] = odds[i] / ratios[i * count + left - 1] if left else 0.0
            slope[i] = sign * chosen


@Stage
def covariance_factors(
    n: int, sets: Pointer, bounds: Pointer, odds: Pointer, y: Pointer, weights: Pointer | None, variance: Pointer,
    X: Pointer, p: int, scale: Pointer, ratios: Pointer, states: Pointer, A: Pointer, Z: Pointer, stride: int,
    noise: Pointer,
) -> None:  # fmt: skip
    """Tiles such that A' Z + Z' A is the Hessian: the covariance of the sum of x over each set's events.

    A is x, scaled and centred in its set. `noise` gains the variance of the products that make up the gradient.
    """
    zero = zeros(A, 1)
    group = sets[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        count, _ = _rarer_outcome(advance(y, first), size)
        weight = 1.0 if weights is None else weights[first]
        # Any centre gives the same covariance. This one keeps it accurate, and with one event it is the mean.
        shares = advance(odds if count == 1 else variance, first)
        whole = 1e-300
        for i in range(size):
            whole += shares[i]
        half = 0.5 * weight / (whole if count == 1 else 1.0)
        for j in range(0, p, LANES):
            centre = squares = zero
            for i in range(size):
                x = load(zero, X, (first + i) * p + j, p - j) * load(zero, scale, j, None)
                centre += x * shares[i]
                squares += x * x * variance[first + i]
            centre = centre * (1.0 / whole)
            add_to(noise, j, squares * (weight * weight))
            for i in range(size):
                x = load(zero, X, (first + i) * p + j, p - j) * load(zero, scale, j, None) - centre
                store(A, (first + i) * stride + j, x)
                store(Z, (first + i) * stride + j, x * (half * shares[i]))
        if count > 1:
            tiles = advance(A, first * stride), advance(Z, first * stride), stride
            _add_earlier_rows(advance(odds, first), size, count, weight, p, ratios, states, *tiles)
        first += size
        group += 1


@inline
def _add_earlier_rows(
    odds: Pointer, size: int, count: int, weight: float, p: int, ratios: Pointer, states: Pointer, A: Pointer,
    Z: Pointer, stride: int,
) -> None:  # fmt: skip
    """Z[i] += the covariance of row i's outcome with T, the sum of x over the earlier rows' events.

    `sums[k]` is the expectation of T less its mean, over the paths that have k events left. Carrying that vector, and
    not a matrix of second moments, makes the cost rows * events * columns.
    """
    zero = zeros(A, 1)
    chances = states
    taken = advance(chances, count + 2)
    passed = advance(taken, count + 2)
    before = advance(passed, count + 2)
    sums = advance(before, count + 2)
    _fill_ratios(odds, size, count, ratios)
    _begin_chain(chances, count)
    for place in range((count + 2) * stride):
        sums[place] = 0.0
    for i in range(size):
        _split_states(odds[i], advance(ratios, i * count), count, taken, passed)
        for k in range(count + 2):
            before[k] = chances[k]
        chosen, unchosen = _advance_chain(chances, count, taken, passed)
        for j in range(0, p, LANES):
            x = load(zero, A, i * stride + j, None)
            covariance = zero
            here = load(zero, sums, j, None)
            for k in range(count + 1):
                above = load(zero, sums, (k + 1) * stride + j, None)
                covariance += here * (taken[k] * unchosen - passed[k] * chosen)
                surprise = before[k + 1] * taken[k + 1] * unchosen - before[k] * passed[k] * chosen
                after = here * passed[k] + above * taken[k + 1] + x * surprise
                store(sums, k * stride + j, after if chances[k] > 0 else zero)
                here = above
            add_to(Z, i * stride + j, covariance * weight)


@Stage
def moves(n: int, sets: Pointer, bounds: Pointer, change: Pointer, y: Pointer, variance: Pointer, out: Pointer) -> None:
    """Raise the maxima of `Moves`. Only a row's move against the others of its set counts."""
    group = sets[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        lowest = lowest_event = math.inf
        highest = highest_other = -math.inf
        for i in range(first, first + size):
            if variance[i] > _NEGLIGIBLE**0.5:
                lowest = min(lowest, change[i])
                highest = max(highest, change[i])
            if y[i] > 0:
                lowest_event = min(lowest_event, change[i])
            else:
                highest_other = max(highest_other, change[i])
        out[0] = max(out[0], highest - lowest)
        out[1] = max(out[1], highest_other - lowest_event)
        first += size
        group += 1
