"""Detect dead pixels: stuck ones, and erratic ones that vary independently of their neighbors."""

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Mask, get_spaced_indices
from tomo_scmd.preprocess.array_statistics import compute_median, compute_running_median
from tomo_scmd.scan.detector_limits import exclude_edge_runs

_MAX_SAMPLE_VIEWS = 47
# Narrower runs of constant pixels are found as stuck ones.
_MIN_GAP_WIDTH = 3
_DARK_VIEW_COUNT = 4


def find_constant_gaps(data: Array) -> Mask:
    """Find runs of constant pixels, of any width, between two pixels that vary in most views.

    Air without noise, or saturated air, is constant too. But it extends to an edge of the detector,
    or to a pixel that the object covers in few views.

    Args:
        data: Line integrals, shape (views, rows, columns). They need not be finite.

    Returns:
        A (rows, columns) mask. It is all false for fewer than 12 views.
    """
    is_gap = np.zeros(data.shape[1:], bool)
    if len(data) < 12:
        return is_gap
    views = data[get_spaced_indices(len(data), 12)]
    is_constant = exclude_edge_runs((views == views[0]).all(axis=0))
    for row in np.flatnonzero(is_constant.any(axis=1)):
        for (run,) in ndimage.find_objects(ndimage.label(is_constant[row])[0]):
            values, neighbors = data[:, row, run], data[:, row, [run.start - 1, run.stop]]
            is_varying = np.mean(neighbors[1:] != neighbors[:-1], axis=0).min() > 0.8
            is_wide = run.stop - run.start >= _MIN_GAP_WIDTH
            is_gap[row, run] = is_wide and is_varying and (values == values[0]).all()
    return is_gap


def find_dead_pixels(data: Array, centers: Doubles | None) -> Mask:
    """Find stuck, erratic and nonlinear detector pixels.

    Args:
        data: Line integrals, shape (views, rows, columns).
        centers: Each row's center of rotation as a column, shape (rows,); None if unknown.

    Returns:
        A (rows, columns) mask. It is all false for fewer than 12 views or 16 columns.
    """
    if len(data) < 12 or data.shape[2] < 16:
        return np.zeros(data.shape[1:], bool)
    views = data[get_spaced_indices(len(data), _MAX_SAMPLE_VIEWS)]
    backgrounds = compute_running_median(views, 7)
    residuals = views - backgrounds
    residuals -= compute_median(residuals, axis=0)
    # Medians over the views ignore a thin feature, which is in one column in under half of them.
    residual_mad = compute_median(np.abs(residuals), axis=0)
    temporal_variation = compute_median(np.abs(np.diff(views, 2, axis=0)), axis=0)
    local_variation = compute_running_median(temporal_variation, 15)
    spatial_variation = compute_median(np.abs(np.diff(views, 2, axis=2)), axis=0)
    local_mad = np.maximum(
        compute_running_median(residual_mad, 15),
        0.2 * np.pad(compute_running_median(spatial_variation, 15), [(0, 0), (1, 1)], "edge"),
    )
    contrast = np.ptp(np.quantile(views, [0.02, 0.98], axis=(0, 2)), axis=0)[:, None]
    is_erratic = residual_mad > 8 * local_mad + 0.002 * contrast
    is_nonlinear = _find_nonlinear_pixels(residuals, backgrounds, 0.02 * contrast)
    is_candidate = np.ones_like(is_erratic)
    is_candidate[:, :4] = is_candidate[:, -4:] = False
    if centers is not None:
        # A thin feature near the rotation axis stays in one column, so exclude those columns.
        is_candidate &= np.abs(np.arange(data.shape[2]) - centers[:, None]) > 3
    is_erratic &= is_candidate
    # A tube wall also stays in one column, but the linear extrapolations from its two sides differ.
    rows, columns = np.nonzero(is_erratic)
    outer_left, left, right, outer_right = (views[:, rows, columns + k] for k in (-4, -2, 2, 4))
    discontinuity = compute_median(np.abs(2 * (right - left) - (outer_right - outer_left)), axis=0)
    is_erratic[rows, columns] = (
        discontinuity < 0.5 * residual_mad[rows, columns] + 8 * local_mad[rows, columns]
    )
    is_stuck = (temporal_variation < 0.02 * local_variation) & (
        np.ptp(views, axis=0) < 0.5 * local_variation
    )
    # Noise-free air is also constant, so exclude the runs that touch a detector edge.
    is_stuck = exclude_edge_runs(is_stuck)
    is_stuck &= local_variation > 1e-4 * contrast
    return np.asarray(is_erratic | is_stuck | (is_nonlinear & is_candidate))


def _find_nonlinear_pixels(residuals: Array, backgrounds: Array, min_error: Array) -> Mask:
    """Find the pixels that are wrong only behind dense material, as with a wrong dark level.

    Args:
        residuals: Each value less `backgrounds`, shape (views, rows, columns).
        backgrounds: The running median along the columns.
        min_error: The smallest error that counts, shape (rows, 1).
    """
    if len(residuals) < 6 * _DARK_VIEW_COUNT:
        return np.zeros(residuals.shape[1:], bool)
    darkest = np.argpartition(backgrounds, -_DARK_VIEW_COUNT, axis=0)[-_DARK_VIEW_COUNT:]
    values = np.take_along_axis(residuals, darkest, 0)
    errors = np.maximum(values.min(axis=0), -values.max(axis=0))
    # A thin feature stays in one column where its trace turns, but it also crosses the next ones.
    peaks = np.partition(np.abs(residuals), -2, axis=0)[-2]
    neighbors = ndimage.maximum_filter(peaks, footprint=[[1, 1, 1, 1, 0, 1, 1, 1, 1]])
    return np.asarray(errors > np.maximum(2.5 * neighbors, min_error))
