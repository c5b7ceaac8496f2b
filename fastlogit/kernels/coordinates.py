"""Coordinate descent on a quadratic model whose matrix is never formed. See `curvature/coordinate_descent.py`.

Coordinate a has the entries from `firsts[a]` to `ends[a]` of `rows` and `values`, and column a of `table`, whose rows
are the fields below. `moves` holds each row's move so far, times its weight; and last, the move of the mean row.
"""

from fastlogit.kernels.compiler import Indices, Matrix, Places, Pointer, Routine, Values, inline
from fastlogit.kernels.parameters import shrunk
from fastlogit.kernels.pointers import start_of

(
    STRETCH,  # turns a column into one whose curvature is 1
    MEAN,  # centring takes the outer product of these from the matrix
    RIDGE,  # the part of the diagonal that no row gives
    SLOPE,  # of the model at zero, but for the rows' moves
    L1,
    LOWER,
    UPPER,
    POSITION,
    RATE,  # visits a round
    CREDIT,  # a visit is due when this reaches 1
    LAST_STEP,
    N_FIELDS,
) = range(12)
ROUNDS = 8  # in a sweep
_RELAXATION = 1.3


@inline
def _dot(first: int, end: int, rows: Pointer, values: Pointer, vector: Pointer) -> float:
    even = odd = 0.0
    while first + 1 < end:
        even += values[first] * vector[rows[first]]
        odd += values[first + 1] * vector[rows[first + 1]]
        first += 2
    if first < end:
        even += values[first] * vector[rows[first]]
    return even + odd


@inline
def _add(first: int, end: int, rows: Pointer, values: Pointer, factor: float, weights: Pointer, out: Pointer) -> None:
    for e in range(first, end):
        out[rows[e]] += factor * values[e] * weights[rows[e]]


@inline
def _slope(table: Matrix, a: int, from_rows: float, mean_move: float) -> float:
    own = table[SLOPE, a] + table[RIDGE, a] * table[POSITION, a]
    return own + table[STRETCH, a] * from_rows - table[MEAN, a] * mean_move


@Routine
def sweep(
    firsts: Places, ends: Places, rows: Indices, values: Values, weights: Values, moves: Values, table: Matrix
) -> None:
    """Take some rounds of the coordinates, and minimise over each whose visit is due."""
    for _ in range(ROUNDS):
        for a in range(len(firsts)):
            table[CREDIT, a] += table[RATE, a]
            if table[CREDIT, a] < 1:
                continue
            table[CREDIT, a] -= 1
            entries = firsts[a], ends[a], start_of(rows), start_of(values)
            old = table[POSITION, a]
            best = shrunk(old - _slope(table, a, _dot(*entries, start_of(moves)), moves[-1]), table[L1, a])
            further = old + _RELAXATION * (best - old)
            new = min(max(further if further * best > 0 else best, table[LOWER, a]), table[UPPER, a])
            table[LAST_STEP, a] = new - old
            if new != old:
                table[POSITION, a] = new
                moves[-1] += table[MEAN, a] * (new - old)
                _add(*entries, table[STRETCH, a] * (new - old), start_of(weights), start_of(moves))


@Routine
def slopes(
    firsts: Places,
    ends: Places,
    rows: Indices,
    values: Values,
    weights: Values,
    moves: Values,
    table: Matrix,
    out: Values,
) -> None:
    """The gradient of the model's smooth part."""
    for a in range(len(firsts)):
        from_rows = _dot(firsts[a], ends[a], start_of(rows), start_of(values), start_of(moves))
        out[a] = _slope(table, a, from_rows, moves[-1])


@Routine
def block(
    firsts: Places,
    ends: Places,
    rows: Indices,
    values: Values,
    weights: Values,
    zeros: Values,
    table: Matrix,
    matrix: Matrix,
) -> None:
    """The model's matrix, for a few coordinates. `zeros` has one for each row, before and after."""
    for a in range(len(firsts)):
        _add(
            firsts[a], ends[a], start_of(rows), start_of(values), table[STRETCH, a], start_of(weights), start_of(zeros)
        )
        for b in range(a):
            product = table[STRETCH, b] * _dot(firsts[b], ends[b], start_of(rows), start_of(values), start_of(zeros))
            matrix[a, b] = matrix[b, a] = product - table[MEAN, a] * table[MEAN, b]
        matrix[a, a] = 1.0
        for e in range(firsts[a], ends[a]):
            zeros[rows[e]] = 0.0


@Routine
def move(
    firsts: Places,
    ends: Places,
    rows: Indices,
    values: Values,
    weights: Values,
    moves: Values,
    table: Matrix,
    steps: Values,
) -> None:
    """Add what these steps do to the rows' moves."""
    for a in range(len(firsts)):
        moves[-1] += table[MEAN, a] * steps[a]
        factor = table[STRETCH, a] * steps[a]
        _add(firsts[a], ends[a], start_of(rows), start_of(values), factor, start_of(weights), start_of(moves))
