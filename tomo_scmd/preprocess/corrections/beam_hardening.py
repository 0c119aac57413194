"""Correct beam hardening with a polynomial in the line integral."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial

from tomo_scmd.array_types import Array


def linearize(data: Array, coefficients: Sequence[float], limit: float | None = None) -> Array:
    """Return p + a p² + b p³ + … for each line integral p.

    Args:
        data: Line integrals of any shape.
        coefficients: a, b, …
        limit: If given, the curve follows its tangents below 0 and above `limit`.
    """
    curve = np.array([0, 1, *coefficients], float)
    with np.errstate(all="ignore"):
        if limit is None:
            return np.asarray(polynomial.polyval(data, curve), np.float32)
        corrected = polynomial.polyval(np.clip(data, 0, limit), curve.astype(np.float32))
        corrected += np.minimum(data, 0)
        corrected += np.maximum(data - limit, 0) * polynomial.polyval(
            limit, polynomial.polyder(curve)
        )
    return np.asarray(corrected, np.float32)
