"""GPTQ: change a weight column by column, moving each error into the columns still to come.

This is the update of Optimal Brain Surgeon, in the form that GPTQ and SparseGPT (Frantar et al.)
give it. Pruning and rounding differ only in how they choose a column's new values.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from quantbench_workers.arrays import Array

_CHUNK = 64  # columns between updates of all later ones; a multiple of four


def damp(moment: Array, share: float) -> None:
    """Pull the matrices towards their diagonals, in place, so that they do not fit noise."""
    diagonal = np.einsum("bii->bi", moment)
    np.maximum(diagonal, 0, out=diagonal)
    average = diagonal.mean(axis=1, keepdims=True)
    # The floor keeps the weights of a channel that these samples happened not to excite.
    diagonal += share * diagonal + np.where(average > 1e-30, 0.01 * average, 1)


def spreading_factors(moment: Array) -> Array:
    """Give upper-triangular R with RᵀR = moment⁻¹. Row k spreads the error of column k."""
    factors = np.empty_like(moment)
    for block, factor in zip(moment, factors, strict=True):
        # Factoring the matrix in reverse order gives R⁻¹ directly, and saves a full inversion.
        lower, failed = lapack.spotrf(block[::-1, ::-1], lower=True, clean=True)
        if failed:  # rounding made it indefinite: errors then stay where they are
            lower = np.diag(np.sqrt(np.diagonal(block)[::-1]))
        factor[:] = lapack.strtri(lower, lower=True, overwrite_c=True)[0][::-1, ::-1]
    return factors


def sweep(
    weights: Array, factors: Array, choose: Callable[[int, Array], Array], step: int = 1
) -> None:
    """Replace [block, column, output] weights in place, `step` columns at a time.

    `choose` gets the first column's index and the columns as corrected so far. It returns their
    errors, already divided by their factors, having written the new values into the columns.
    """
    columns = weights.shape[1]
    for start in range(0, columns, _CHUNK):
        end = min(start + _CHUNK, columns)
        errors = np.empty_like(weights[:, start:end])
        spread = np.ascontiguousarray(factors[:, start:end, start:].transpose(0, 2, 1))
        for done in range(0, end - start, step):
            current = weights[:, start + done : start + done + step]
            current -= spread[:, done : done + step, :done] @ errors[:, :done]
            errors[:, done : done + step] = choose(start + done, current)
        weights[:, end:] -= spread[:, end - start :] @ errors
