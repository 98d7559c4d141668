"""Find a 2:4 weight by the alternating direction method of multipliers (Boža; Meng et al.).

One copy of the weight fits the layer's output freely, and another has the pattern. A penalty on
their difference grows until they agree. Unlike a sweep, this can take back any earlier choice.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from quantbench_workers.arrays import Array

_PENALTIES = (0.08, 0.14, 0.25, 0.45, 0.8)  # in units of the moment's diagonal
_STEPS_AT_EACH = 10


def two_of_four(wanted: Array, moment: Array, on_step: Callable[[], None]) -> Array:
    """Give a [column, output] weight like `wanted`, with two zeros in each four columns.

    `moment` must have ones on its diagonal.
    """
    sparse, multipliers = wanted.copy(), np.zeros_like(wanted)
    for penalty in _PENALTIES:
        inverse = lapack.spotri(_factor(moment, penalty), lower=True, overwrite_c=True)[0]
        for _ in range(_STEPS_AT_EACH):
            pull = penalty * (sparse - wanted) - multipliers
            free = wanted + blas.ssymm(1, inverse, pull.T, side=1, lower=True).T
            sparse = _two_largest(free + multipliers / penalty)
            multipliers += penalty * (free - sparse)
            on_step()
    return sparse


def solve(moment: Array, right_side: Array) -> Array:
    solution: Array = lapack.spotrs(_factor(moment, 0), right_side, lower=True)[0]
    return solution


def _factor(moment: Array, added_diagonal: float) -> Array:
    while True:
        matrix = moment.copy().T  # symmetric, so this only spares LAPACK another copy
        matrix[np.diag_indices_from(matrix)] += added_diagonal
        lower: Array
        lower, failed = lapack.spotrf(matrix, lower=True, overwrite_a=True)
        if not failed:
            return lower
        added_diagonal = 2 * added_diagonal + 1e-3  # rounding made it indefinite


def _two_largest(weight: Array) -> Array:
    fours = weight.reshape(-1, 4, weight.shape[1])
    sizes, beaten = np.abs(fours), np.zeros(fours.shape, np.int8)
    for first in range(4):
        for second in range(first + 1, 4):
            loses = sizes[:, first] < sizes[:, second]
            beaten[:, first] += loses
            beaten[:, second] += ~loses
    kept: Array = np.where(beaten < 2, fours, 0).reshape(weight.shape)
    return kept
