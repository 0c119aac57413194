"""Estimate the object's extent from a (views, rows, columns) sample."""

import math

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter, uniform_filter1d

from tomo_scmd.array_types import Array, Doubles, get_spaced_indices
from tomo_scmd.geometry import Geometry
from tomo_scmd.geometry.directions import covers_full_turn
from tomo_scmd.preprocess.subsampling import split_into_view_chunks

_MAX_GAP_DEG, _EDGE_WINDOW = 10, 3


def estimate_object_width(data: Array, geometry: Geometry, noise_std: float) -> float:
    """Estimate the side of the smallest axis-centered square that contains the object.

    Args:
        data: Line integrals with the air offset subtracted, shape (views, rows, columns).
        geometry: Geometry of `data`.
        noise_std: Standard deviation of the noise in `data`.

    Returns:
        The side length in the geometry's length unit, or 0 if no object is detected.
    """
    filter_width = max(geometry.columns // 100, 1)
    magnitudes = [
        np.abs(uniform_filter1d(chunk, filter_width, axis=2)).max(axis=1)
        for chunk in split_into_view_chunks(data)
    ]
    peak = max(float(chunk.max()) for chunk in magnitudes)
    threshold = max(5.5 * noise_std / math.sqrt(filter_width), 0.02 * peak)
    is_object = np.concatenate([chunk > threshold for chunk in magnitudes])
    views = np.flatnonzero(is_object.any(axis=1))
    if not len(views):
        return 0.0
    last_column = geometry.columns - 1
    bounds = np.stack(
        [is_object.argmax(axis=1), last_column - is_object[:, ::-1].argmax(axis=1)], 1
    )[views]
    distances = (
        np.abs(geometry.compute_ray_distances(bounds)) - filter_width / 2 * geometry.axis_pixel_size
    )
    # Extrapolate each truncated view as a uniform disk, plus a margin. The minimum filter keeps
    # small dense parts from setting the disk's thickness.
    profiles = np.concatenate(magnitudes)[views]
    thicknesses = minimum_filter1d(profiles, geometry.columns // 6 | 1).max(axis=1, keepdims=True)
    truncation = profiles[:, [0, -1]] / np.maximum(thicknesses, 2 * threshold)
    truncation *= bounds == [0, last_column]
    distances *= 1 / np.sqrt(np.maximum(1 - truncation**2, 0.25)) + 0.4 * np.minimum(
        truncation, 0.5
    )
    normal_angles = np.deg2rad(geometry.angles_deg[views, None]) - geometry.compute_fan_angles(
        bounds
    )
    width = 2 * float((distances / _compute_square_support(normal_angles)).max(initial=0))
    detector_width = geometry.columns * geometry.axis_pixel_size
    if width > detector_width and _is_bounded_by_detector_square(data, geometry, threshold):
        return detector_width
    return width


def estimate_support_radius(data: Array, geometry: Geometry, noise_std: float) -> float:
    """Return a radius about the axis that contains the object; infinity if the views show none.

    In a full turn, the outermost rays cross everything outside the field of view. So that is empty
    if they measure air in every view and row of `data`, which is the whole scan.
    """
    band = max(geometry.columns // 100, 1)
    if not covers_full_turn(geometry.angles_deg, _MAX_GAP_DEG):
        return math.inf
    is_left = 2 * geometry.center > geometry.columns - 1
    edge = (data[..., :band] if is_left else data[..., -band:]).mean(axis=2)
    peak = np.abs(data[get_spaced_indices(len(data), 8)]).max()
    window = min(_EDGE_WINDOW, *edge.shape)
    # A faint object that passes through the edge shows in the means over several views and rows.
    threshold = max(5.5 * noise_std / math.sqrt(band) / window, 0.01 * peak)
    if np.abs(uniform_filter(edge, window, mode="wrap")).max() > threshold:
        return math.inf
    return geometry.field_radius + 2 * geometry.axis_pixel_size


def _compute_square_support(normal_angles: Doubles) -> Doubles:
    """Return the half width of the shadow of a square with a half side of 1."""
    return np.abs(np.cos(normal_angles)) + np.abs(np.sin(normal_angles))


def _is_bounded_by_detector_square(data: Array, geometry: Geometry, threshold: float) -> bool:
    """Return whether the object ends at the sides of the square that is as wide as the detector.

    Then the views along both sides are complete, so they have the largest totals. In the views next
    to them the corners leave the detector, and the profiles' ramps end where the corners do.
    """
    if geometry.divergence or abs(2 * geometry.center + 1 - geometry.columns) > 1:
        return False
    sinogram = data.mean(axis=1, dtype=float)
    totals = sinogram.sum(axis=1)
    side_tilts = np.abs((geometry.angles_deg - np.array([[0], [90]]) + 90) % 180 - 90)
    deficit = totals.max() - np.quantile(totals, 0.25)
    are_complete = totals[side_tilts.argmin(axis=1)].min() > totals.max() - 0.4 * deficit
    if geometry.columns < 16 or deficit < 0.01 * totals.max() or not are_complete:
        return False
    tilts, band = side_tilts.min(axis=0), max(geometry.columns // 64, 1)
    outer, inner = (
        np.stack(
            [side[:, k * band : (k + 1) * band].mean(1) for side in (sinogram, sinogram[:, ::-1])]
        )
        for k in (0, 1)
    )
    ramp_lengths = band * (outer / np.maximum(inner - outer, 1e-3 * threshold) - 0.5)
    ratios = (1 + 2 * ramp_lengths / geometry.columns) / _compute_square_support(np.deg2rad(tilts))
    is_used = (outer > threshold) & (tilts >= 4) & (tilts <= 20)
    return bool(is_used.any() and np.median(ratios[is_used]) < 1.03)
