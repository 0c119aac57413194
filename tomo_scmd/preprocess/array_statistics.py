"""Robust statistics and binning, by default along the last axis (the detector columns)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

# The standard deviation of a normal distribution divided by its median absolute deviation (MAD).
MAD_TO_STD = 1.4826


def compute_median(values: NDArray[Any], axis: int = -1) -> NDArray[Any]:
    """Return the median of finite values. For a short axis, sorting is faster than `np.median`."""
    ordered = np.moveaxis(values, axis, -1).copy()
    ordered.sort()
    count = ordered.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)


def compute_running_median(values: NDArray[Any], width: int) -> NDArray[Any]:
    """Median-filter the last axis with an odd window `width` and reflected boundaries."""
    # Flatten the padded array, because SciPy's 1D median filter is much faster than its ND one.
    radius = width // 2
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(radius, radius)], "reflect")
    medians = median_filter(padded.reshape(-1), width).reshape(padded.shape)
    return medians[..., radius:-radius]


def compute_robust_std(values: NDArray[Any], axis: int | None = -1) -> NDArray[Any]:
    """Estimate the standard deviation about zero from the MAD, keeping `axis` with length 1."""
    return MAD_TO_STD * np.median(np.abs(values), axis=axis, keepdims=True)


def bin_array(values: NDArray[Any], factor: int, axis: int = -1) -> NDArray[Any]:
    """Average groups of `factor` adjacent values along `axis`, dropping an incomplete last one."""
    if factor == 1:
        return values
    transposed = values.swapaxes(axis, -1)
    stop = transposed.shape[-1] // factor * factor
    total = sum(transposed[..., start:stop:factor] for start in range(factor))
    return np.asarray(total / factor).swapaxes(-1, axis)
