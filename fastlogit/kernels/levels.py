"""Routines on the levels of several factors, all numbered in one series. `codes` has a row for each factor.

A row's `outcomes` has bit 1 if it holds an event and bit 2 if it holds a non-event. A count or a share may have both.
"""

from typing import Annotated, TypeAlias

import numba
import numpy as np

from fastlogit.kernels.compiler import Flags, Routine

Codes: TypeAlias = Annotated[np.ndarray, numba.int32[:, ::1]]
Bits: TypeAlias = Annotated[np.ndarray, numba.uint8[::1]]
EVENT = 1
NON_EVENT = 2
_BOTH = 3
_MOST_SWEEPS = 6


@Routine
def drop_constant_levels(codes: Codes, outcomes: Bits, n_levels: int, kept: Flags) -> None:
    """Clear `kept` in the rows of levels that have only one outcome, and of those that then do, and so on.

    Each level's rows are a linked list, which is walked at most once.
    """
    n_factors, n_rows = codes.shape
    n_events = np.zeros(n_levels, np.int32)
    n_others = np.zeros(n_levels, np.int32)
    last_row = np.full(n_levels, -1, np.int32)
    factor_of = np.zeros(n_levels, np.int32)
    row_before = np.empty((n_factors, n_rows), np.int32)
    for factor in range(n_factors):
        for row in range(n_rows):
            level = codes[factor, row]
            n_events[level] += outcomes[row] & EVENT
            n_others[level] += outcomes[row] // NON_EVENT
            row_before[factor, row] = last_row[level]
            last_row[level] = row
            factor_of[level] = factor
    is_constant = (n_events == 0) | (n_others == 0)
    waiting = [level for level in range(n_levels) if is_constant[level]]
    while waiting:
        level = waiting.pop()
        row = last_row[level]
        while row >= 0:
            for factor in range(n_factors if kept[row] else 0):
                other = codes[factor, row]
                n_events[other] -= outcomes[row] & EVENT
                n_others[other] -= outcomes[row] // NON_EVENT
                if not is_constant[other] and (n_events[other] == 0 or n_others[other] == 0):
                    is_constant[other] = True
                    waiting.append(other)
            kept[row] = False
            row = row_before[factor_of[level], row]


@Routine
def is_well_linked(codes: Codes, first: int, second: int, outcomes: Bits, n_levels: int, n_in_pair: int) -> bool:
    """Whether a few sweeps show that every level of two factors can reach one level, and be reached from it.

    An event leads from its level of the first factor to that of the second, and a non-event leads back.
    """
    reach = np.zeros(n_levels, np.uint8)  # bit 1: it can be reached. Bit 2: it can reach
    reach[codes[second, 0]] = _BOTH
    n_linked = 1
    for _ in range(_MOST_SWEEPS):
        for row in range(len(outcomes)):
            one = reach[codes[first, row]]
            other = reach[codes[second, row]]
            if one != other:
                forward = outcomes[row]
                backward = forward // NON_EVENT + (forward & EVENT) * NON_EVENT
                reach[codes[second, row]] = new_other = other | (one & forward)
                reach[codes[first, row]] = new_one = one | (other & backward)
                n_linked += int(one != new_one == _BOTH) + int(other != new_other == _BOTH)
                if n_linked == n_in_pair:
                    return True
    return False
