"""Fiducial-free alignment of a tilt series.

Frames have shape (rows, columns). The tilt axis is vertical (parallel to the row index), and the
values increase with the specimen's thickness.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.preprocess.array_statistics import bin_array, compute_robust_std

_MAX_BINNED_FRAME_SIZE = 512
# A series whose RMS jitter is below this is treated as already aligned.
_JITTER_TOLERANCE_PIXELS = 0.35

ReadFrame = Callable[[int], Array]


def estimate_shifts(read_frame: ReadFrame, angles_deg: Doubles) -> Doubles | None:
    """Estimate the translation of each frame of a tilt series.

    Args:
        read_frame: Returns the (rows, columns) frame for a view index.
        angles_deg: Tilt angles, shape (views,).

    Returns:
        The (row, column) shifts in pixels, shape (views, 2), or None if the series is aligned.
    """
    row_moments = [_compute_row_moments(read_frame(view)) for view in range(len(angles_deg))]
    masses, first_moments, edge_signals = (
        np.array(values) for values in zip(*row_moments, strict=True)
    )
    if np.quantile(edge_signals, 0.9) < 0.1:
        return _estimate_shifts_from_moments(masses, first_moments, np.deg2rad(angles_deg))
    shifts = _estimate_shifts_from_adjacent_views(read_frame, angles_deg)
    order = np.argsort(angles_deg)
    jitter = np.diff(shifts[order], 2, axis=0)
    return (
        shifts if np.sqrt(np.mean(jitter**2, axis=0)).max() > 2 * _JITTER_TOLERANCE_PIXELS else None
    )


def _compute_row_moments(frame: Array) -> tuple[Doubles, Doubles, float]:
    """Return each row's sum, its first moment about the middle column, and the edge signal.

    The edge signal is relative to the frame's peak, and 0 if both side edges contain only vacuum.
    """
    edge_width = max(frame.shape[1] // 64, 1)
    edges = np.concatenate([frame[:, :edge_width], frame[:, -edge_width:]], axis=1)
    vacuum_level = np.median(edges)
    values = frame - vacuum_level
    # Mask the background: noise far from the object would dominate the first moment.
    smoothed = ndimage.uniform_filter(values, 5)
    differences = np.diff(edges, axis=0 if len(edges) > 1 else 1)
    noise_std = float(compute_robust_std(differences, None).item()) / 7
    values = values * (smoothed > max(4 * noise_std, 0.005 * smoothed.max()))
    edge_values = np.abs(smoothed[:, [edge_width // 2, -1 - edge_width // 2]])
    edge_signal = max(np.quantile(edge_values, 0.95) - 3 * noise_std, 0) / (
        np.quantile(smoothed, 0.999) + 1e-30
    )
    coordinates = np.arange(frame.shape[1]) - (frame.shape[1] - 1) / 2
    return values.sum(axis=1, dtype=float), values @ coordinates, float(edge_signal)


def _estimate_shifts_from_moments(
    masses: Doubles, first_moments: Doubles, angles_rad: Doubles
) -> Doubles | None:
    """Register an untruncated object's axial profiles, and put its center of mass on the axis."""
    row_shifts = estimate_profile_shifts(masses)
    (masses, is_overlap), (first_moments, _) = (
        align_profiles(masses, row_shifts),
        align_profiles(first_moments, row_shifts),
    )
    column_shifts = first_moments[:, is_overlap].sum(axis=1) / (
        masses[:, is_overlap].sum(axis=1) + 1e-300
    )
    basis = np.stack([np.ones_like(angles_rad), np.cos(angles_rad), np.sin(angles_rad)], axis=1)
    jitter = column_shifts - basis @ np.linalg.lstsq(basis, column_shifts)[0]
    return (
        np.stack([row_shifts, column_shifts], axis=1)
        if max(jitter.std(), row_shifts.std()) > _JITTER_TOLERANCE_PIXELS
        else None
    )


def estimate_profile_shifts(profiles: Doubles) -> Doubles:
    gradients = ndimage.gaussian_filter1d(profiles, 1.5, order=1, mode="nearest")
    if np.abs(gradients).max() <= 1e-6 * np.abs(profiles).max():
        return np.zeros(len(profiles))
    gradients *= _make_trapezoid_window(gradients.shape[1], 0.05)
    reference = gradients[len(gradients) // 2]
    for _ in range(3):
        shifts = np.array([_register_translation(gradient, reference)[0] for gradient in gradients])
        shifts -= np.median(shifts)
        reference = align_profiles(gradients, shifts)[0].mean(axis=0)
    return shifts


def align_profiles(profiles: Doubles, shifts: Doubles) -> tuple[Doubles, Mask]:
    """Undo `shifts`, and return the profiles' overlap mask (all true if the overlap is small)."""
    coordinates = np.arange(profiles.shape[1])
    aligned = [
        np.interp(coordinates + shift, coordinates, profile)
        for profile, shift in zip(profiles, shifts, strict=True)
    ]
    is_overlap = (coordinates + shifts.min() >= 0) & (coordinates + shifts.max() <= coordinates[-1])
    return np.array(aligned), is_overlap | (is_overlap.mean() < 0.25)


def _estimate_shifts_from_adjacent_views(read_frame: ReadFrame, angles_deg: Doubles) -> Doubles:
    """Register each view of a planar specimen to its cosine-stretched neighbor of lower tilt."""
    order = np.argsort(angles_deg, kind="stable").tolist()
    min_tilt_index = order.index(int(np.argmin(np.abs(angles_deg))))
    bin_factor = -(-max(read_frame(order[0]).shape) // _MAX_BINNED_FRAME_SIZE)
    cosines = np.maximum(np.abs(np.cos(np.deg2rad(angles_deg))), 0.1)

    def read_bandpass_frame(view: int) -> Doubles:
        coarse = bin_array(bin_array(read_frame(view), bin_factor), bin_factor, 0).astype(float)
        return ndimage.gaussian_filter(coarse, 1) - ndimage.gaussian_filter(coarse, 8)

    shifts = np.zeros((len(order), 2))
    for view_sequence in order[min_tilt_index:], order[min_tilt_index::-1]:
        frame = read_bandpass_frame(view_sequence[0])
        window = np.outer(*(_make_trapezoid_window(size, 0.15) for size in frame.shape))
        for reference_view, view in pairwise(view_sequence):
            axis_column = (frame.shape[1] - 1) / 2 + shifts[reference_view, 1]
            stretch = cosines[reference_view] / cosines[view]
            expected = ndimage.affine_transform(
                frame, np.diag([1, stretch]), [0, axis_column * (1 - stretch)], order=1
            )
            frame = read_bandpass_frame(view)
            shifts[view] = shifts[reference_view] + _register_translation(
                frame * window, expected * window
            )
    return shifts * bin_factor


def _make_trapezoid_window(length: int, ramp_fraction: float) -> Doubles:
    return np.interp(
        np.linspace(0, 1, length), [0, ramp_fraction, 1 - ramp_fraction, 1], [0, 1, 1, 0]
    )


def _register_translation(shifted: Doubles, reference: Doubles) -> Doubles:
    """Return the subpixel translation of `shifted` relative to `reference`, for each axis."""
    from skimage.registration import phase_cross_correlation  # Slow to import.

    if not (shifted.any() and reference.any()):
        return np.zeros(shifted.ndim)
    normalized = (values / np.abs(values).max() for values in (shifted, reference))
    return np.asarray(
        phase_cross_correlation(*normalized, upsample_factor=20, normalization=None)[0]
    )
