"""Detection of swapped view and row (or column) axes, where their lengths do not show it.

Two consistency conditions hold for an object inside the field of view: its total mass is the same
in every view, and its center of mass follows a sinusoid around the rotation axis.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array, Doubles


def has_swapped_axes(data: Array, angles_deg: Doubles) -> bool:
    """Return whether `data` meets the conditions far better with its first two axes swapped."""
    if len(data) != data.shape[1] or len(data) < 8:
        return False
    if data.ndim == 2:
        masses, swapped_masses = data.sum(axis=1, dtype=float), data.sum(axis=0, dtype=float)
        ends_in_air = np.abs(masses[[0, -1]]).max() < 0.1 * masses.max()
        return bool(ends_in_air and masses.std() > 10 * swapped_masses.std())
    masses = data.sum(axis=2, dtype=float)
    if np.abs(data[..., [0, -1]].mean(dtype=float)) >= 0.1 * masses.mean() / data.shape[2]:
        return False
    moments = np.einsum("vrc,c->vr", data, np.linspace(-1, 1, data.shape[2]))
    error = _compute_inconsistency(masses, moments, angles_deg)
    swapped_error = _compute_inconsistency(masses.T, moments.T, angles_deg)
    # Identical rows under a fluctuating beam also fit when swapped, but show no motion.
    has_motion = (
        moments.var(axis=1).mean() > 10 * swapped_error or masses.std() > 0.2 * masses.mean()
    )
    return bool(has_motion and error > 9 * swapped_error)


def is_transposed_sinogram(values: NDArray[Any]) -> bool:
    """Return whether 2D intensities or line integrals are clearly (columns, views).

    Then the first and the last row are air, and the columns have nearly equal means. Views without
    the object, such as flats at both ends, differ from that by the abrupt change of the row means.
    """
    if min(values.shape) < 16 or not (np.abs(values) < 1e30).all():
        return False
    row_means, column_means = (values.mean(axis=axis, dtype=float) for axis in (1, 0))
    contrasts = np.abs(row_means - row_means[[0, -1]].mean())
    peak = contrasts.max()
    ends_in_air = max(contrasts[0], *values[[0, -1]].std(axis=1, dtype=float) / 3) < 0.1 * peak
    is_gradual = np.count_nonzero((contrasts > 0.2 * peak) & (contrasts < 0.8 * peak)) >= 4
    return bool(ends_in_air and is_gradual and row_means.std() > 4 * column_means.std())


def _compute_inconsistency(masses: Doubles, moments: Doubles, angles_deg: Doubles) -> float:
    """Return the mean squared violation of both conditions by (views, rows) masses and moments."""
    angles = np.deg2rad(angles_deg)
    sinusoids = np.linalg.qr(np.stack([np.cos(angles), np.sin(angles)], axis=1))[0]
    moment_residuals = moments - sinusoids @ (sinusoids.T @ moments)
    mass_residuals = masses - sinusoids @ (sinusoids.T @ masses)
    center = np.sum(moment_residuals * mass_residuals) / max(np.sum(mass_residuals**2), 1e-300)
    return float(
        np.mean((moment_residuals - center * mass_residuals) ** 2) + masses.var(axis=0).mean() / 3
    )
