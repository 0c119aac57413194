"""Estimate the center of rotation and the axis tilt from a (views, rows, columns) sample."""

import math
from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry
from tomo_scmd.geometry.directions import covers_all_directions, get_unique_directions
from tomo_scmd.preprocess.estimators.center_harmonic_fit import CenterFit, HarmonicCenterSearch
from tomo_scmd.preprocess.estimators.center_seam_fit import fit_center_at_seam, is_half_turn
from tomo_scmd.preprocess.fan_rebinning import rebin_to_parallel

_MIN_RELIABLE_SCORE = 0.4
_MIN_SEAM_SCORE = 0.7


class CenterEstimate(NamedTuple):
    """The center as a column, a warning if it is unreliable, and the fit's score from 0 to 1."""

    center: float
    warning: str | None
    score: float


def estimate_center(
    data: Array, geometry: Geometry, initial_center: float | None = None
) -> CenterEstimate:
    """Estimate the detector column onto which the rotation axis projects.

    Args:
        data: Line integrals with the air offset subtracted, shape (views, rows, columns).
        geometry: Geometry of `data`. Its center is ignored.
        initial_center: The start of a local search. Default: search the whole detector.

    Returns:
        The estimate, rounded to 0.01 columns. It is the detector midpoint, with a warning, if the
        data has too few directions or columns, or no contrast.

    Raises:
        InputError: If the estimate is off the detector or at its edge, or if the object is
            truncated and the views do not cover all directions.
    """
    midpoint = (geometry.columns - 1) / 2
    is_uniform = np.ptp(data, axis=2).max() == 0
    if len(get_unique_directions(geometry.angles_deg)) < 3 or geometry.columns < 8 or is_uniform:
        return CenterEstimate(
            midpoint,
            "Estimating center requires at least 3 directions, 8 columns and nonzero contrast, so "
            "the detector midpoint is used.",
            0,
        )
    is_local = initial_center is not None
    center = midpoint if initial_center is None else initial_center
    warning, score = None, _MIN_RELIABLE_SCORE
    # Fan-to-parallel rebinning depends on the center, but tolerates a small error in it: iterate.
    for iteration in range(4 if geometry.divergence else 1):
        previous_center = center
        views, angles_deg = rebin_to_parallel(data, geometry.with_center(center))
        overscan_deg = np.ptp(geometry.angles_deg) - 180
        if (
            overscan_deg > 2
            and not covers_all_directions(angles_deg)
            and is_object_truncated(views)
        ):
            # With less than 180° plus the fan angle, the central rays still cover all directions.
            views, angles_deg = rebin_to_parallel(
                data, geometry.with_center(center), overscan_deg / 2
            )
        if covers_all_directions(angles_deg):
            center, score = _fit_center_by_symmetry(
                views, angles_deg, center if is_local or iteration > 1 else None
            )
            warning = None
            if score < _MIN_RELIABLE_SCORE:
                warning = (
                    f"The center estimate is unreliable: its symmetry score is {score:.2f}, below "
                    f"{_MIN_RELIABLE_SCORE}. Check the image, and pass center if it is known."
                )
        else:
            _require_untruncated(views)
            center = fit_center_of_mass(views.sum(axis=1, dtype=float), angles_deg)
            warning = (
                "The views cover too few directions for a symmetry fit, so the center estimate is "
                "valid only if the object stays within the field of view."
            )
        if not abs(center - midpoint) < 0.48 * geometry.columns:
            raise InputError(
                f"The center estimate is {abs(center - midpoint):.1f} columns from the detector "
                f"midpoint; the limit is {0.48 * geometry.columns:.1f}. Check angles_deg, or pass "
                "center."
            )
        if abs(center - previous_center) < 0.05:
            break
    return CenterEstimate(round(center, 2), warning, score)


def _fit_center_by_symmetry(
    data: Array, angles_deg: Doubles, initial_center: float | None
) -> CenterFit:
    """Return the seam fit if it is applicable and reliable, otherwise the harmonic fit."""
    search = HarmonicCenterSearch(data, angles_deg)
    if not _needs_seam_fit(data, angles_deg):
        return (
            search.fit_globally() if initial_center is None else search.fit_locally(initial_center)
        )
    seam_fit = fit_center_at_seam(data, angles_deg)
    if not seam_fit.score:
        return CenterFit(search.fit_globally().center, 0)
    local_fit = search.fit_locally(seam_fit.center)
    if (
        seam_fit.score > _MIN_SEAM_SCORE
        and abs(local_fit.center - seam_fit.center) < 2
        and local_fit.score > _MIN_RELIABLE_SCORE
    ):
        return seam_fit
    global_fit = search.fit_globally()
    if seam_fit.score > _MIN_SEAM_SCORE and (
        abs(global_fit.center - seam_fit.center) < 2 or global_fit.score < 0.8 * seam_fit.score
    ):
        return seam_fit
    return global_fit


def _needs_seam_fit(data: Array, angles_deg: Doubles) -> bool:
    return len(data) >= 48 and is_half_turn(angles_deg) and is_object_truncated(data)


def is_object_truncated(data: Array) -> bool:
    """Return whether the object extends past a side edge of the detector; air must be near 0."""
    sinogram = data.sum(axis=1, dtype=float)
    edge_width = max(sinogram.shape[1] // 64, 1)
    edges = np.abs([sinogram[:, :edge_width].mean(axis=1), sinogram[:, -edge_width:].mean(axis=1)])
    return bool(
        np.quantile(edges, 0.75, axis=1).max() > 0.15 * np.median(np.abs(sinogram).max(axis=1))
    )


def is_within_field_of_view(frames: Array) -> bool:
    """Return whether both side edges measure air, in frames whose air offset is unknown."""
    return not is_object_truncated(frames - np.quantile(frames, 0.05))


def _require_untruncated(data: Array) -> None:
    if is_object_truncated(data):
        raise InputError(
            'center="auto" requires views that cover all directions, or an object within the field '
            "of view; this scan has neither. Pass center as a column coordinate."
        )


def fit_center_of_mass(sinogram: Array | Doubles, angles_deg: Doubles) -> float:
    """Fit a sinusoid to the views' centers of mass, and return its constant term: the center."""
    angles_rad = np.deg2rad(angles_deg)
    moments = (sinogram * np.arange(sinogram.shape[1])).sum(axis=1)
    basis = np.stack([np.ones_like(angles_rad), np.cos(angles_rad), np.sin(angles_rad)], axis=1)
    return float(np.linalg.lstsq(basis * sinogram.sum(axis=1)[:, None], moments)[0][0])


def fit_axis_line(
    data: Array, geometry: Geometry, row_offsets: Doubles
) -> tuple[float, float, float] | None:
    """Fit a straight line to the centers estimated from the individual rows.

    Args:
        data: Line integrals with the air offset subtracted, shape (views, rows, columns).
        geometry: Geometry of `data`. Its center is the initial estimate.
        row_offsets: Each row's signed distance in rows from the reference row, shape (rows,).

    Returns:
        The center at the reference row, the slope in columns per row, and the slope's standard
        error. None if fewer than 4 rows give a reliable center, or they span fewer than 8 rows.
    """
    views, angles_deg = rebin_to_parallel(data, geometry)
    if covers_all_directions(angles_deg):
        if _needs_seam_fit(views, angles_deg):
            fits = [
                fit_center_at_seam(views[:, [row]], angles_deg) for row in range(len(row_offsets))
            ]
        else:
            fits = HarmonicCenterSearch(views, angles_deg).fit_rows(geometry.center)
        centers, scores = np.array(fits).T
        row_offsets, centers = (
            row_offsets[scores > _MIN_RELIABLE_SCORE],
            centers[scores > _MIN_RELIABLE_SCORE],
        )
    elif is_object_truncated(views):
        return None
    else:
        centers = np.array(
            [fit_center_of_mass(row, angles_deg) for row in views.swapaxes(0, 1).astype(float)]
        )
    if len(row_offsets) < 4 or np.ptp(row_offsets) < 8:
        return None
    # Reject outlier rows with a Theil-Sen fit before the least-squares fit.
    first, second = np.triu_indices(len(row_offsets), 1)
    slope = np.median(
        (centers[second] - centers[first]) / (row_offsets[second] - row_offsets[first])
    )
    residuals = centers - slope * row_offsets
    residuals = np.abs(residuals - np.median(residuals))
    is_inlier = residuals <= 5 * np.median(residuals) + 0.05
    row_offsets, centers = row_offsets[is_inlier], centers[is_inlier]
    if len(row_offsets) < 4:
        return None
    (slope, center), covariance = np.polyfit(row_offsets, centers, 1, cov=True)
    return float(center), float(slope), math.sqrt(max(covariance[0, 0], 0))
