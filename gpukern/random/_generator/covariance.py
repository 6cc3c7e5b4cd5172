"""The factor of a covariance. It is found on the host by IEEE operations in a fixed order, so it has the same bits on
every machine, as LAPACK's would not."""

import numpy as np

_EPSILON = 2.0**-52
# How far a large matrix of 16-bit floats may be off by rounding, as a share of its largest variance.
_MOST_ROUNDING = 2.0**-5


@np.errstate(all="ignore")
def factor_of(cov: np.ndarray) -> np.ndarray:
    """F of shape (rank, length), with F.T @ F equal to `cov` if that is valid. FIXES BITS.

    This is Cholesky's method, with the largest variance that is left as each pivot (Higham, 1990). A variable is done
    when what is left of its variance is rounding error, however small that variance is beside the others.
    """
    length = len(cov)
    left = cov * 0.5 + cov.T * 0.5
    order = np.arange(length)
    factor = np.zeros((length, length))
    negligible = np.abs(cov.diagonal()) * (4 * length * _EPSILON)
    for rank in range(length):
        variances = np.where(left.diagonal() > negligible[order], left.diagonal(), 0)
        if not variances.any():
            return factor[:rank]
        pivot = int(variances.argmax())
        for swapped in (order, left, left.T):
            swapped[[0, pivot]] = swapped[[pivot, 0]]
        deviation = np.sqrt(left[0, 0])
        # No valid covariance passes this bound, and it keeps a pivot that is mere rounding error from doing harm.
        bound = np.sqrt(np.maximum(left.diagonal()[1:], 0) + negligible[order[1:]])
        row = (left[0, 1:] / deviation).clip(-bound, bound)
        factor[rank, order[0]], factor[rank, order[1:]] = deviation, row
        left, order = left[1:, 1:], order[1:]
        left -= row[:, None] * row
    return factor


@np.errstate(all="ignore")
def is_factor_of(factor: np.ndarray, cov: np.ndarray, tolerance: float, epsilon: float) -> bool:
    """To `tolerance` times the deviations, or to the rounding of a dtype with this `epsilon`.

    As in NumPy the tolerance is also absolute, since a posterior's covariance keeps the rounding of its larger prior.
    But it is never large beside the whole matrix, or any tiny one would pass.
    """
    deviations = np.sqrt(np.abs(cov.diagonal()))
    largest = float(np.abs(cov.diagonal()).max(initial=0))
    products = deviations[:, None] * deviations
    share = min(4 * len(cov) * epsilon, _MOST_ROUNDING)
    # In a narrow dtype, the largest variance's rounding could hide any fault among the small ones.
    beside_its_own = 4 * np.sqrt(share) * products + share * min(largest, 1)
    rounding = np.clip(beside_its_own, 4 * len(cov) * _EPSILON * largest, share * largest)
    allowed = tolerance * products + min(tolerance, np.sqrt(tolerance) * largest) + rounding
    return bool((np.abs(factor.T @ factor - cov) <= allowed).all())
