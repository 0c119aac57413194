"""The part of a sinogram's low moments that no image explains (the Helgason-Ludwig conditions).

In a parallel beam, moment n of a view is a trigonometric polynomial of degree n in the angle. This
holds on any set of angles, so the views in which the object is truncated are left out.
"""

import numpy as np
from scipy import ndimage, special

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.geometry import Geometry
from tomo_scmd.geometry.grid import get_offset_scan_size

_MOMENT_COUNT = 6
# Residuals are averaged over groups of adjacent directions, which removes most of their noise.
_GROUP_COUNT = 16


def find_complete_views(data: Array, geometry: Geometry) -> Mask:
    """Return the views of (views, rows, columns) `data` that end in air; if offset, on one side."""
    edges = data[..., [0, -1]]
    tolerance = 0.06 * np.median(data.mean(axis=2)) + 3 * np.median(np.abs(np.diff(edges, axis=0)))
    is_air = np.abs(ndimage.uniform_filter1d(edges, 5, axis=0)).max(axis=1) < tolerance
    if get_offset_scan_size(geometry):
        return np.asarray(is_air[:, int(geometry.center < geometry.columns / 2)])
    return np.asarray(is_air.all(axis=1))


def estimate_aliasing(data: Array) -> float:
    """Return the residual that sampling may cause in (views, rows, columns) data sorted by angle.

    A moment aliases the spectrum at one cycle per column. At a sharp edge, that is at most a third
    of the spectrum at the Nyquist frequency, which is measurable.
    """
    nyquist = 2 * np.mean(data * (-1) ** np.arange(data.shape[2]), axis=2)
    groups = [group.mean(axis=0) for group in np.array_split(nyquist, _GROUP_COUNT)]
    return float(np.sqrt(np.mean(np.square(groups))) / 3)


def compute_moment_residuals(
    sinograms: Array, geometry: Geometry, is_complete: Mask
) -> tuple[Doubles, Doubles] | None:
    """Return (moments, groups of directions, sinograms) residuals, which are linear in the data.

    The second array holds (moments, views, sinograms) samples of their noise.

    Args:
        sinograms: Line integrals, shape (views, columns, sinograms).
        geometry: Their parallel or fan beam.
        is_complete: The result of `find_complete_views`.

    Returns:
        None if too few directions are measured over the whole width of the field of view.
    """
    columns, orders = np.arange(geometry.columns), np.arange(_MOMENT_COUNT)[:, None]
    distances = geometry.compute_ray_distances(columns) / geometry.field_radius
    basis = special.eval_legendre(orders, distances) * np.gradient(distances)
    angles_deg = np.round(geometry.angles_deg, 6)
    source_angles = angles_deg[:, None] + np.rad2deg(geometry.compute_fan_angles(columns))
    parallel, is_valid = sinograms, is_complete.copy()
    if geometry.divergence:
        parallel, is_valid = _interpolate_views(sinograms, is_complete, angles_deg, source_angles)
    if get_offset_scan_size(geometry):  # Opposite views each contribute one side.
        overlap = max(min(-distances[0], distances[-1]), distances[1] - distances[0])
        blend = np.sin(np.pi / 2 * np.clip(distances / overlap, -1, 1)) * np.sign(distances.sum())
        basis *= (1 + blend) / 2
        opposite, has_opposite = _interpolate_views(
            sinograms, is_complete, angles_deg, source_angles + 180
        )
        moments = basis @ parallel + (basis * (-1) ** orders) @ opposite
        is_valid &= has_opposite
    else:
        moments = basis @ parallel
    if is_valid.sum() < (_GROUP_COUNT if is_complete.all() else 2 * _GROUP_COUNT):
        return None
    moments, angles_deg = moments[is_valid], angles_deg[is_valid]
    by_direction = np.argsort(angles_deg % 180, kind="stable")
    starts = np.linspace(0, len(angles_deg), _GROUP_COUNT, endpoint=False).astype(int)
    residuals, noises = [], []
    for order in range(_MOMENT_COUNT):
        # Stripes and an error of the center add a constant to the odd moments too.
        phases = np.deg2rad(angles_deg)[:, None] * np.union1d(0, np.arange(order, 0, -2))
        harmonics, moment = np.hstack([np.cos(phases), np.sin(phases)]), moments[:, order]
        residual = moment - harmonics @ np.linalg.lstsq(harmonics, moment, rcond=1e-9)[0]
        noises.append(np.diff(residual, 2, axis=0) * np.sqrt(_GROUP_COUNT / (6 * len(residual))))
        residual *= ((-1.0) ** (order * (angles_deg // 180)))[:, None]
        residuals.append(np.add.reduceat(residual[by_direction], starts))
    return np.array(residuals) / np.diff(starts, append=len(angles_deg))[:, None], np.array(noises)


def _interpolate_views(
    sinograms: Array, is_complete: Mask, angles_deg: Doubles, target_angles_deg: Doubles
) -> tuple[Array, Mask]:
    """Return each column at its (views, columns) target angles, and which of these views are valid.

    A valid view avoids all gaps in the angles, and has its edge columns from complete views.
    """
    angles, views = np.unique(angles_deg % 360, return_index=True)
    angles = np.concatenate([angles[-1:] - 360, angles, angles[:1] + 360])
    views, spacings = np.pad(views, 1, "wrap"), np.diff(angles)
    positions = np.interp(target_angles_deg % 360, angles, np.arange(len(angles)))
    indices = np.minimum(positions.astype(int), len(angles) - 2)
    fractions = (positions - indices).astype(np.float32)
    is_covered = spacings[indices] <= 3 * np.quantile(spacings, 0.8, method="lower")
    is_covered[:, [0, -1]] &= is_complete[views[indices[:, [0, -1]]]]
    before, after = (sinograms[views[indices + k], np.arange(sinograms.shape[1])] for k in (0, 1))
    return before + fractions[..., None] * (after - before), is_covered.all(axis=1)
