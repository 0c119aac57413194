"""Array type aliases, and index and shape utilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def get_spaced_indices(length: int, max_count: int) -> Indices:
    """Return up to `max_count` evenly spaced indices in range(length), at the bin centers."""
    count = min(length, max_count)
    return ((np.arange(count) + 0.5) * length / count).astype(np.intp)


def as_stack(data: NDArray[Any]) -> NDArray[Any]:
    """Return `data` as (views, rows, columns), adding a row axis to a single sinogram."""
    return data[:, None] if data.ndim == 2 else data
