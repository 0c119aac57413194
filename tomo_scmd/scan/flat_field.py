"""Flat-field correction: conversion of raw counts to line integrals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array

# In multiples of the row's median excess of a pixel's maximum over the mean of its other values.
_ZINGER_THRESHOLD = 8
# Pixels below this fraction of their row's illumination are behind a slit and record mostly noise.
MIN_RELATIVE_BEAM = 0.003


def compute_mean_frame(stack: NDArray[Any]) -> Array:
    """Average flats or darks over the first axis, excluding non-finite values and zingers."""
    if len(stack) == 1:
        return np.where(np.isfinite(stack[0]), stack[0], np.nan).astype(np.float32)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(stack)
        count, total = is_finite.sum(axis=0), stack.sum(axis=0, dtype=float, where=is_finite)
        maximum = np.fmax.reduce(stack, axis=0)
        trimmed_mean = (total - maximum) / (count - 1)
        excess = np.nan_to_num(maximum - trimmed_mean, posinf=0, neginf=0)
        median_excess = np.median(excess, axis=-1, keepdims=True)
        threshold = _ZINGER_THRESHOLD * median_excess + 0.02 * np.abs(trimmed_mean)
        is_zinger = excess > threshold + np.issubdtype(stack.dtype, np.integer) * 3
        return np.where(is_zinger, trimmed_mean, total / count).astype(np.float32)


def compute_row_illumination(beam: Array) -> Array:
    """Return each row's upper quartile of `beam`, which is robust to hot pixels and to slits."""
    quartile_index = 3 * (beam.shape[-1] - 1) // 4
    return np.partition(np.where(beam > 0, beam, np.float32(0)), quartile_index)[
        ..., quartile_index
    ]


def mask_unlit_pixels(beam: Array, min_fraction: float = MIN_RELATIVE_BEAM) -> Array:
    """Return `beam` with zeros where it is at most `min_fraction` of its row's illumination."""
    with np.errstate(all="ignore"):
        threshold = np.nan_to_num(min_fraction * compute_row_illumination(beam))
        return np.where(beam > threshold[..., None], beam, 0)


def convert_to_line_integrals(counts: Array, beam: Array) -> None:
    """Overwrite `counts` with log(beam / counts). Both must be dark-subtracted.

    The result is NaN where `beam` is not positive, and +inf where only `counts` is not.
    """
    with np.errstate(all="ignore"):
        counts[counts <= 0] = 0
        np.divide(np.where(beam > 0, beam, np.nan), counts, out=counts)
        np.log(counts, out=counts)
