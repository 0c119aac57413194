"""Estimate the line integral that air reads, from a (views, rows, columns) sample.

A reconstruction cannot verify this level: a concentric shell outside the field of view explains
any constant. The views' totals can: a view with air at both edges contains the whole object, so no
other view has a larger total.
"""

import math
from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.preprocess.array_statistics import compute_robust_std
from tomo_scmd.preprocess.estimators.slab import fit_slab
from tomo_scmd.preprocess.subsampling import compute_view_stride

_NARROW_BAND, _WIDE_BAND = 0.015, 0.07
"""Widths of the edge bands, as fractions of the detector."""
# Beam hardening changes the total of a complete object by less than this factor.
_MAX_TOTAL_RATIO = 1.5
# The relative slope at the detector's edge, per half width, of a disk 3 times as wide.
_MIN_DISK_SLOPE = 1 / 8


class _EdgeLevel(NamedTuple):
    value: float
    standard_error: float


def estimate_air_offset(data: Array, noise_std: float, angles_deg: Doubles | None = None) -> float:
    """Return the result of `find_air_offset`, or 0 if the views do not show the offset."""
    return find_air_offset(data, noise_std, angles_deg) or 0.0


def find_air_offset(data: Array, noise_std: float, angles_deg: Doubles | None) -> float | None:
    """Estimate the line integral of rays through air from the detector's edge columns.

    Args:
        data: Line integrals, shape (views, rows, columns).
        noise_std: Standard deviation of the noise in `data`.
        angles_deg: View angles, shape (views,), or None if they are not known yet.

    Returns:
        The offset; 0 if it is insignificant; None if the views do not show it.
    """
    if data.shape[2] < 8 or len(data) < 3:
        return None
    contrast = float(np.ptp(np.quantile(data[:: compute_view_stride(data)], [0.01, 0.99])))
    level = _estimate_edge_level(data, contrast, noise_std)
    level = _verify_level(level, data, contrast, noise_std, angles_deg)
    if level is None:
        return None
    is_significant = abs(level.value) > max(4 * level.standard_error, 0.001 * contrast)
    return level.value if is_significant else 0.0


def _verify_level(
    level: _EdgeLevel | None,
    data: Array,
    contrast: float,
    noise_std: float,
    angles_deg: Doubles | None,
) -> _EdgeLevel | None:
    """Return `level`, that of the typical view, or the alternative that the totals support."""
    bands = _average_edge_bands(data, _NARROW_BAND, 2).mean(axis=3)
    lower_edge = bands[np.argmin(np.median(bands[:, 0], axis=1)), 0]
    band_noise = noise_std / math.sqrt(_count_band_columns(data, _NARROW_BAND) * data.shape[1])
    spread = float(compute_robust_std(lower_edge - np.median(lower_edge)).item())
    tolerance = 4 * band_noise + 0.002 * contrast
    # Subtracting the edge makes the totals independent of the air level and of beam drift.
    totals = data.mean(axis=2).mean(axis=1, dtype=float) - bands[:, 0].min(axis=0)
    typical_total, max_total = float(np.median(totals)), float(totals.max())
    is_typical_view_truncated = max_total > _MAX_TOTAL_RATIO * typical_total + 2 * tolerance
    is_offset_scan = np.ptp(np.median(bands[:, 0], axis=1)) > 0.05 * contrast + tolerance
    slab = None
    if angles_deg is not None and not is_offset_scan:
        sides = _average_edge_bands(data, _WIDE_BAND, 1).mean(axis=(1, 3))
        # A plate raises both edges. An object that crosses one edge can follow the same law.
        slab = fit_slab(sides.min(axis=0), angles_deg) and fit_slab(sides.mean(axis=0), angles_deg)
    is_floor = not slab and np.median(lower_edge) - np.quantile(lower_edge, 0.05) <= tolerance
    if level and is_floor and (is_offset_scan or not is_typical_view_truncated):
        return level

    # Select by the inner bands, so that their noise does not bias the level of the outer ones.
    is_heavy, inner = totals >= (max_total + typical_total) / 2, bands[:, 1].min(axis=0)
    is_complete = is_heavy & (inner <= inner[is_heavy].min() + tolerance)
    complete = _estimate_edge_level(data[is_complete], contrast, noise_std)
    if complete and is_typical_view_truncated:
        # Air is the lowest level. Without other evidence of air, both edges must show it.
        if level and complete.value <= level.value + tolerance + 2 * spread:
            return complete
        edge_level = np.median(bands[:, 0, is_complete], axis=1).max()
        if edge_level <= lower_edge.min() + 2 * tolerance < np.median(lower_edge):
            return complete
    if complete and level and complete.value < level.value - tolerance - 2.5 * spread:
        return complete
    if slab and (is_typical_view_truncated or not slab.has_edge_on_views):
        # The offset is extrapolated, and is biased if the plate's thickness is not uniform.
        return _EdgeLevel(slab.offset, slab.thickness / 8 + band_noise / 4)
    if level and is_typical_view_truncated and not is_offset_scan:
        floor = float(np.quantile(lower_edge, 0.05))
        return _EdgeLevel(floor, band_noise) if floor < 0 else None
    return level


def _estimate_edge_level(data: Array, contrast: float, noise_std: float) -> _EdgeLevel | None:
    level = _measure_lower_edge(data, _NARROW_BAND, contrast, noise_std)
    if level and level.value > contrast / 2:
        # This is more likely the interior of a large object. Wider bands detect its small slope.
        level = _measure_lower_edge(data, _WIDE_BAND, contrast, noise_std)
    if level and level.value > 0.05 * contrast and _has_disk_slopes(data, level.value, noise_std):
        return None
    return level


def _measure_lower_edge(
    data: Array, band_fraction: float, contrast: float, noise_std: float
) -> _EdgeLevel | None:
    """Return the lower of the two edges' air levels; None if neither edge measures air.

    Each edge band spans `band_fraction` of the columns. Air is uniform along the detector and
    constant over most views; a truncated object is not.
    """
    width = _count_band_columns(data, band_fraction)
    standard_error = 1.25 * noise_std / math.sqrt(len(data) * width)
    levels = []
    for outer, inner in _average_edge_bands(data, band_fraction, 2):
        level = np.median(outer, axis=0)
        is_uniform = (
            np.abs(np.median(inner - outer, axis=0)) <= 0.01 * contrast + 4 * standard_error
        )
        is_constant = np.median(np.abs(outer - level), axis=0) <= (
            0.02 * contrast + noise_std / math.sqrt(width)
        )
        if (is_uniform & is_constant).any():
            levels.append(float(np.median(level[is_uniform & is_constant])))
    return _EdgeLevel(min(levels), standard_error) if levels else None


def _has_disk_slopes(data: Array, level: float, noise_std: float) -> bool:
    """Return whether both edges rise inward as the profile of a wider disk at `level` does.

    That rise starts at the outermost column. The rise of scattered radiation, or of an object
    inside the field of view, steepens inward.
    """
    width, column_count = _count_band_columns(data, 0.03), data.shape[2]
    if column_count < 32:
        return False
    steps = np.diff(np.median(_average_edge_bands(data, 0.03, 4).mean(axis=3), axis=2), axis=1)
    standard_error = 1.8 * noise_std / math.sqrt(len(data) * data.shape[1] * width)
    min_step = max(_MIN_DISK_SLOPE * level * 2 * width / column_count, 2 * standard_error)
    return bool((steps[:, :2] > min_step).all() and (steps[:, 0] > 0.5 * steps[:, 1:].min(1)).all())


def _count_band_columns(data: Array, band_fraction: float) -> int:
    return max(round(band_fraction * data.shape[2]), 1)


def _average_edge_bands(data: Array, band_fraction: float, band_count: int) -> Doubles:
    """Return the means of the outermost bands, shape (2 sides, band_count, views, rows)."""
    width = _count_band_columns(data, band_fraction)
    return np.array(
        [
            [
                side[..., k * width : (k + 1) * width].mean(axis=2, dtype=float)
                for k in range(band_count)
            ]
            for side in (data, data[..., ::-1])
        ]
    )
