"""Cumulative-link row losses: P(y <= j) = F(threshold[j] - eta).

A class's probability is a difference of two tail areas. It is taken on the side where both are small, as the
*near* area less the *far* one, and the binomial stages supply their logarithms. So every link is stable here.
The first and last classes have no far area.
"""

import math

from fastlogit.kernels.binomial import steepness
from fastlogit.kernels.compiler import Pointer, Stage


@Stage
def ends(
    n: int,
    top: int,
    thresholds: Pointer,
    eta: Pointer,
    y: Pointer,
    lower_tail: Pointer,
    near_cut: Pointer,
    far_cut: Pointer,
    near: Pointer,
    far: Pointer,
) -> None:
    """Choose each row's tail, its two thresholds (the same one twice in an end class), and F's arguments."""
    for i in range(n):
        label = int(y[i])
        above = min(label, top - 1)
        below = max(label - 1, 0)
        lower = label == 0 or (label < top and thresholds[above] + thresholds[below] < 2 * eta[i])
        lower_tail[i] = lower
        near_cut[i], far_cut[i] = (above, below) if lower else (below, above)
        near[i] = thresholds[near_cut[i]] - eta[i]
        far[i] = thresholds[far_cut[i]] - eta[i]


@Stage
def combine(
    n: int,
    weights: Pointer,
    near_cut: Pointer,
    far_cut: Pointer,
    loss: Pointer,
    near_slope: Pointer,
    near_curvature: Pointer,
    far_loss: Pointer,
    far_slope: Pointer,
    far_curvature: Pointer,
    mixed: Pointer,
    slope: Pointer,
    curvature: Pointer,
) -> None:
    """Turn the two tails' terms, in place, into the row's loss and its derivatives in `near` and `far`.

    `mixed` is the cross derivative; `slope` and `curvature` are the derivatives in eta.
    """
    for i in range(n):
        weight = weights[i]
        gap = far_loss[i] - loss[i]
        s_near = near_slope[i]
        c_near = near_curvature[i]
        s_far = far_slope[i]
        c_far = far_curvature[i]
        if weight == 0:
            loss[i] = s_near = c_near = 0.0
        if weight == 0 or near_cut[i] == far_cut[i] or gap > 700:
            odds = s_far = c_far = 0.0
        else:
            odds = 1.0 / math.expm1(gap) if gap > 0 else math.inf  # infinite if thresholds are out of order
        both = weight * odds * (1.0 + odds)
        own_near = weight * (1.0 + odds) * c_near
        own_far = -weight * odds * c_far
        loss[i] = weight * (loss[i] + math.log1p(odds))
        near_slope[i] = weight * (1.0 + odds) * s_near
        far_slope[i] = -weight * odds * s_far
        near_curvature[i] = own_near + both * s_near**2
        far_curvature[i] = own_far + both * s_far**2
        mixed[i] = -both * s_near * s_far
        slope[i] = -(near_slope[i] + far_slope[i])
        curvature[i] = own_near + own_far + both * (s_near - s_far) ** 2


@Stage
def add_to_cuts(
    n: int, near_cut: Pointer, far_cut: Pointer, near: Pointer, far: Pointer, row_stride: int, out: Pointer
) -> None:
    """Add each row's two values at its thresholds, in one vector or (with a stride) in a row of its own."""
    for i in range(n * row_stride):
        out[i] = 0.0
    for i in range(n):
        out[i * row_stride + near_cut[i]] += near[i]
        out[i * row_stride + far_cut[i]] += far[i]


@Stage
def curve(
    n: int,
    near_cut: Pointer,
    far_cut: Pointer,
    near_curvature: Pointer,
    far_curvature: Pointer,
    mixed: Pointer,
    threshold_change: Pointer,
    change: Pointer,
    near: Pointer,
    far: Pointer,
    out: Pointer,
) -> None:
    """How the slopes in `near`, `far` and eta respond to a change of the thresholds and of eta."""
    for i in range(n):
        near_move = threshold_change[near_cut[i]] - change[i]
        far_move = threshold_change[far_cut[i]] - change[i]
        near[i] = near_curvature[i] * near_move + mixed[i] * far_move
        far[i] = far_curvature[i] * far_move + mixed[i] * near_move
        out[i] = -(near[i] + far[i])


@Stage
def threshold_curvature(
    n: int,
    near_cut: Pointer,
    far_cut: Pointer,
    near_curvature: Pointer,
    far_curvature: Pointer,
    mixed: Pointer,
    diagonal: Pointer,
    neighbours: Pointer,
) -> None:
    """The thresholds' own block of the Hessian, which is tridiagonal."""
    for i in range(n):
        diagonal[near_cut[i]] += near_curvature[i]
        diagonal[far_cut[i]] += far_curvature[i]
        neighbours[min(near_cut[i], far_cut[i])] += mixed[i]


@Stage
def moves(
    n: int,
    link: int,
    top: int,
    thresholds: Pointer,
    eta: Pointer,
    threshold_change: Pointer,
    change: Pointer,
    y: Pointer,
    weights: Pointer,
    curvature: Pointer,
    out: Pointer,
) -> None:
    """As `binomial.moves`, for the two ends of each row's interval."""
    for i in range(n):
        if weights[i] > 0:
            label = int(y[i])
            above = threshold_change[label] - change[i] if label < top else 0.0
            below = threshold_change[label - 1] - change[i] if label > 0 else 0.0
            out[1] = max(out[1], max(-above, below))
            if curvature[i] > 0:
                out[0] = max(out[0], abs(above), abs(below))
                above *= steepness(link, thresholds[min(label, top - 1)] - eta[i])
                below *= steepness(link, thresholds[max(label - 1, 0)] - eta[i])
                out[2] = max(out[2], abs(above), abs(below))


@Stage
def write_probability(n: int, log: int, loss: Pointer, column: Pointer, stride: int) -> None:
    for i in range(n):
        column[i * stride] = -loss[i] if log else math.exp(-loss[i])
