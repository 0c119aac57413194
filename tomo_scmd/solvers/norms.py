"""Operator norm estimation, for step size bounds."""

import math
from collections.abc import Callable
from typing import Any

from tomo_scmd.runtime.vectors import compute_squared_norm


def estimate_max_eigenvalue(
    apply_operator: Callable[[Any], Any], initial_vector: Any, iteration_count: int
) -> float:
    """Run power iteration on a positive semidefinite operator. It converges from below."""
    vector, norm = initial_vector, math.sqrt(compute_squared_norm(initial_vector))
    for _ in range(iteration_count):
        if norm > 0:
            vector = apply_operator(vector / norm)
            norm = math.sqrt(compute_squared_norm(vector))
    return norm
