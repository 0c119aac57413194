"""Rays that the object absorbs completely, so that their counts do not exceed the dark."""

import math

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Mask

STARVED_RAYS_MESSAGE = "Rays that the object absorbs completely are kept as counts near zero: {:,}."
# The line integral of 1% transmission. Above it, a count of zero is plausible.
MIN_STARVED_LINE_INTEGRAL = math.log(100)
# Near zero counts, line integrals differ by at least this much among adjacent rays.
_MIN_LOCAL_RANGE = 1.0
_WINDOW_SIZE = 5


def restore_starved_rays(data: Array, angles_deg: Doubles) -> Mask:
    """Set each starved ray to the largest line integral that its row can measure, in place.

    A ray without counts is starved if it is next to rays that have almost none, or is part of the
    trace of an opaque feature. Any other is a defect of the detector, and stays infinite.

    Args:
        data: Line integrals, shape (views, rows, columns): +inf where the count is not above the
            dark, and NaN where there is no measurement. Rows are processed independently.
        angles_deg: View angles, shape (views,).

    Returns:
        The mask of the starved rays, with the shape of `data`.
    """
    is_starved = np.isposinf(data)
    order = np.argsort(angles_deg, kind="stable")
    for row in np.flatnonzero(is_starved.any(axis=(0, 2))):
        sinogram = data[order, row]
        is_starved[order, row] = _restore_sinogram(sinogram)
        data[order, row] = sinogram
    return is_starved


def _restore_sinogram(sinogram: Array) -> Mask:
    is_valid = np.isfinite(sinogram)
    is_zero = np.isposinf(sinogram) & is_valid.any(axis=1, keepdims=True)  # Not a blank view.
    values = np.where(is_valid, sinogram, -np.inf)
    if values.max() < MIN_STARVED_LINE_INTEGRAL:
        return np.zeros(sinogram.shape, bool)
    # A ray's own column is no evidence, because an erratic pixel has low counts too.
    window = np.tile(np.arange(_WINDOW_SIZE) != _WINDOW_SIZE // 2, (_WINDOW_SIZE, 1))
    local_max = ndimage.maximum_filter(values, footprint=window)
    local_min = ndimage.minimum_filter(np.where(is_valid, sinogram, np.inf), _WINDOW_SIZE)
    is_seed = is_zero & (local_max > MIN_STARVED_LINE_INTEGRAL)
    is_seed &= local_max - local_min > _MIN_LOCAL_RANGE
    if not is_seed.any():
        return is_seed
    # A run of zeros along the detector has one cause. So has the connected trace of a feature.
    is_starved = _select_regions(is_zero, is_seed, [[0, 0, 0], [1, 1, 1], [0, 0, 0]], 0)
    is_starved |= _select_regions(is_zero & ~is_zero.all(axis=0), is_starved, [[1, 1, 1]] * 3, 0.02)
    # Counts between starved rays are noise, so half their median stands for a count of zero.
    is_noise = is_valid & ndimage.binary_closing(is_starved, np.ones((1, 3), bool))
    is_noise &= values > MIN_STARVED_LINE_INTEGRAL
    has_noise_floor = is_noise.sum() > 0.1 * is_starved.sum()
    if has_noise_floor:
        limit = np.median(values[is_noise]) + math.log(2)
    else:
        limit = np.quantile(local_max[is_seed], 0.75)
    is_starved |= values > limit
    sinogram[is_starved] = limit
    return is_starved


def _select_regions(
    mask: Mask, is_seed: Mask, connectivity: list[list[int]], min_fraction: float
) -> Mask:
    """Select the connected regions of `mask` of which more than `min_fraction` are seeds."""
    labels, region_count = ndimage.label(mask, connectivity)
    sizes, seed_counts = (
        np.bincount(labels[x], minlength=region_count + 1) for x in (mask, is_seed)
    )
    return np.asarray((seed_counts > min_fraction * sizes)[labels])
