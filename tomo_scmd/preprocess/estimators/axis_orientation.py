"""Detect whether the rotation axis is vertical or horizontal in the frames.

Two consistency conditions decide. Summed across the axis, all views of an untruncated object have
the same profile. And opposite views of any object are mirror images about the axis.
"""

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.estimators.motion.tilt_series_alignment import (
    align_profiles,
    estimate_profile_shifts,
)
from tomo_scmd.preprocess.estimators.rotation_center import is_within_field_of_view

# Scores that confirm a vertical axis. Truncation changes the sums under either orientation.
_VERTICAL_SCORE, _TRUNCATED_VERTICAL_SCORE = 4, 300
_HORIZONTAL_SCORE = 0.1
_MAX_JITTER = 0.1
"""The largest range of shifts, as a fraction of the frame, that is not the object's rotation."""
_MIRROR_LENGTH = 128


def compute_vertical_axis_score(frames: Array, max_jitter: float = _MAX_JITTER) -> float:
    """Score whether the rotation axis is vertical or horizontal in the frames.

    Args:
        frames: Frames at several angles, shape (views, rows, columns).
        max_jitter: Shifts between the frames are undone if they span at most this part of a frame.

    Returns:
        A ratio of profile variances: above 1 for a vertical axis, below 1 for a horizontal one.
    """
    variances = []
    for sum_axis in 2, 1:
        profiles = frames.mean(axis=sum_axis, dtype=float)
        shifts = estimate_profile_shifts(profiles)
        shifts *= np.ptp(shifts) <= max_jitter * profiles.shape[1]
        aligned, is_overlap = align_profiles(profiles, shifts)
        zero_mean = aligned[:, is_overlap] - aligned[:, is_overlap].mean(axis=1, keepdims=True)
        variances.append(zero_mean.var(axis=0).mean() + 1e-7 * frames[0].var(dtype=float) + 1e-300)
    return float(variances[1] / variances[0])


def is_clearly_vertical(frames: Array) -> bool:
    """Return whether the sums alone confirm a vertical axis. The rows need not be adjacent."""
    min_score = _VERTICAL_SCORE if is_within_field_of_view(frames) else _TRUNCATED_VERTICAL_SCORE
    return compute_vertical_axis_score(frames, 0) > min_score


def is_axis_horizontal(frames: Array, opposite_pairs: list[Array]) -> bool:
    """Return whether the views contradict a vertical axis and fit a horizontal one.

    Args:
        frames: Line integrals of the illuminated area at several angles, (views, rows, columns).
        opposite_pairs: Candidates for views 180° apart, each of shape (2, rows, columns).

    Raises:
        InputError: If the object looks horizontal, but both orientations fit.
    """
    score = compute_vertical_axis_score(frames)
    fits_width, fits_height = map(is_within_field_of_view, (frames, frames.swapaxes(1, 2)))
    if score > _VERTICAL_SCORE / 2 and fits_width:
        return False
    if score < _HORIZONTAL_SCORE and fits_height:
        return True
    coarse = _bin_frames(frames)
    noise_variance = float(np.median(np.diff(np.diff(coarse, axis=1), axis=2) ** 2) / 1.8)
    coarse -= coarse.mean(axis=(1, 2), keepdims=True)
    if coarse.var() < 10 * noise_variance:
        return False
    motion_variance = float(coarse.var(axis=0).mean())
    floor = 2 * noise_variance + 1e-4 * float(coarse.var())
    # Vertical motion of the beam scores like a horizontal axis, but it shows in air too.
    is_beam_motion = fits_width and coarse[..., [0, -1]].var(axis=0).mean() > 0.3 * motion_variance
    is_static = motion_variance < floor
    if is_beam_motion and not is_static:
        return False
    if opposite_pairs:
        pairs = [_bin_frames(pair) for pair in opposite_pairs]
        # A few rows of a round holder mirror each other too, so a small overlap needs the sums.
        overlap = 0.1 if score < _HORIZONTAL_SCORE else 0.7
        vertical = min(_compute_mirror_misfit(pair, 0.1) for pair in pairs) + floor
        horizontal = min(_compute_mirror_misfit(x.swapaxes(1, 2), overlap) for x in pairs) + floor
        if horizontal > 3 * floor + 0.15 * motion_variance or horizontal > 1.2 * vertical:
            return False
        # A static object that does not vary along the columns is trivially symmetric about them.
        has_evidence = score < 0.5 or coarse.mean(axis=(0, 2)).var() > 0.1 * coarse.var()
        has_evidence |= min((pair[0] - pair[1]).var() for pair in pairs) > 2 * horizontal
        is_plausible = score < _HORIZONTAL_SCORE or not (is_static or fits_width)
        if has_evidence and vertical > (2 if is_plausible else 8) * horizontal:
            return True
    is_horizontal_rod = is_static and fits_height and not fits_width
    if is_horizontal_rod or score < _HORIZONTAL_SCORE / 5:
        raise InputError(
            "The object extends horizontally, and the views fit a horizontal rotation axis as well "
            "as a vertical one. Pass axis as vertical or horizontal."
        )
    return False


def _bin_frames(frames: Array) -> Doubles:
    for axis in 1, 2:
        frames = bin_array(frames, max(frames.shape[axis] // _MIRROR_LENGTH, 1), axis)
    return frames.astype(float)


def _compute_mirror_misfit(pair: Doubles, min_overlap: float) -> float:
    """Return the least variance of one frame minus the other, mirrored about a vertical line.

    The overlap must cover `min_overlap` of the width, and part of the object: air matches air.
    """
    first, mirrored = pair[0], pair[1, :, ::-1]
    length = first.shape[1]
    signal = np.abs(pair - np.quantile(pair, 0.02)).mean(axis=1)
    misfits = [np.inf]
    for shift in range(-(limit := length - max(int(min_overlap * length), 4)), limit + 1):
        ours, theirs = (slice(max(s, 0), length + min(s, 0)) for s in (shift, -shift))
        if max(signal[0, ours].mean(), signal[1, ::-1][theirs].mean()) > 0.5 * signal.mean():
            difference = first[:, ours] - mirrored[:, theirs]
            # Allow for a shift of up to half a column, to first order.
            gradient = np.gradient(first[:, ours] + mirrored[:, theirs], axis=1) / 2
            fraction = np.vdot(difference, gradient) / (np.vdot(gradient, gradient) + 1e-300)
            misfits.append((difference - np.clip(fraction, -0.5, 0.5) * gradient).var())
    return float(min(misfits))
