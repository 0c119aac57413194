"""Classify the values of a scan without flats as intensities or line integrals."""

from collections.abc import Callable

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.preprocess.array_statistics import compute_robust_std
from tomo_scmd.preprocess.estimators.slab import fit_slab

# Misfit ratios at which a fit decides between conflicting heuristics, and overrules agreeing ones.
_DECIDING_GAIN, _OVERRULING_GAIN = 1.05, 1.15
# No measured line integral is larger, and no transmission is.
_MAX_LINE_INTEGRAL, _MAX_TRANSMISSION = 20, 1.5


def classify_by_air(values: Array) -> float | None:
    """Return the level of air at a side edge minus the mean of `values`; None if there is no air.

    Air has the highest values in intensities and the lowest in line integrals, so the result is
    positive for intensities.

    Args:
        values: Stored detector values, shape (views, rows, columns).
    """
    low, high = np.quantile(values, [0.01, 0.99])
    if low < -0.02 * abs(high) or high <= low:
        return float(low - high)
    edge_level, is_air = _measure_most_uniform_edge(values)
    return edge_level - float(values.mean(dtype=float)) if is_air else None


def find_slit(values: Array) -> range | None:
    """Return the lit columns, if `values` are intensities with dark columns at a side edge.

    The dark columns resemble air in line integrals. But the values next to them step up to a
    maximum that is level and constant over the views, which no object can produce.
    """
    darkest, brightest = np.quantile(np.median(values, axis=1), [0.1, 0.9], axis=0)
    low, high, count = brightest.min(), np.quantile(darkest, 0.95), values.shape[2]
    is_dark, is_bright = brightest < 0.25 * high, darkest > 0.85 * high
    if count < 32 or low < 0 or not is_dark[[0, -1]].any():
        return None
    margin, bounds = max(count // 32, 2), []
    for dark, bright in (is_dark, is_bright), (is_dark[::-1], is_bright[::-1]):
        bounds.append(int(bright.argmax()) if dark[0] else 0)
        is_abrupt = bounds[-1] - dark.argmin() <= margin and bounds[-1] < count // 3
        if dark[0] and not (is_abrupt and bright[bounds[-1] :][: 2 * margin].all()):
            return None
    lit = range(bounds[0], count - bounds[1])
    # A flat-ended object also has such a step, but nothing moves in front of its plateau.
    has_shadow = np.median(values[..., lit.start : lit.stop].min(axis=2)) < 0.85 * high
    return lit if has_shadow and (classify_by_air(values[..., lit]) or 0) > 0 else None


def classify_without_air(
    values: Array, angles_deg: Doubles | None, compute_gain: Callable[[], float]
) -> bool:
    """Return whether `values`, whose side edges show no air, are intensities.

    Args:
        values: Stored detector values, shape (views, rows, columns).
        angles_deg: View angles, shape (views,), if they are known.
        compute_gain: Returns the result of `compute_logarithm_gain` for the scan.

    Raises:
        InputError: If the evidence conflicts or is missing.
    """
    low, high = np.quantile(values, [0.01, 0.99])
    # Most objects are thickest near the axis; a hollow one is not.
    is_edge_bright = bool(_measure_most_uniform_edge(values)[0] > values.mean(dtype=float))
    if low < 0.02 * high:
        return is_edge_bright
    if high <= _MAX_TRANSMISSION:
        raise InputError(
            f"the scan has no flats and no air in the field of view, so its values ({low:.2g} to "
            f"{high:.2g}) could be transmissions or line integrals. Pass flats=1 for "
            "transmissions, or logarithm=false for line integrals."
        )
    if high <= _MAX_LINE_INTEGRAL:
        return False
    levels = np.median(values, axis=(1, 2)).astype(float)
    if angles_deg is not None and levels.min() > 0 and np.ptp(levels) > 0.3 * (high - low):
        is_dark_slab, is_bright_slab = (
            fit_slab(each, angles_deg) is not None for each in (-np.log(levels), levels)
        )
        if is_dark_slab != is_bright_slab:
            return is_dark_slab
        if np.ptp(levels) > 0.6 * (high - low):
            # An elongated object is opaque in few views. Its fit would not converge.
            return bool(np.median(levels) > (levels.min() + levels.max()) / 2)
    is_integer = bool((values == values.round()).all())
    if is_integer and _has_poisson_noise(values):
        return True
    is_conflict = is_integer and not is_edge_bright
    gain = compute_gain()
    if max(gain, 1 / gain) > (_DECIDING_GAIN if is_conflict else _OVERRULING_GAIN):
        return gain > 1
    if not is_conflict:
        return is_edge_bright
    raise InputError(
        f"the scan has no flats and no air in the field of view, and its values ({low:.5g} to "
        f"{high:.5g}) fit as well as intensities as they do as line integrals. Pass flats or "
        "logarithm=true for intensities, or logarithm=false for line integrals."
    )


def _has_poisson_noise(values: Array) -> bool:
    """Return whether the variance equals the mean, in the darker and in the brighter half."""
    levels = (values[..., :-2] + values[..., 1:-1] + values[..., 2:]) / 3
    residuals = np.diff(values, 2) / np.sqrt(6 * np.maximum(levels, 1))
    is_bright = levels > np.median(levels)
    halves = (residuals[half] for half in (is_bright, ~is_bright))
    return all(x.size and abs(compute_robust_std(x).item() - 1.01) < 0.05 for x in halves)


def _measure_most_uniform_edge(values: Array) -> tuple[float, bool]:
    """Return the more uniform edge's level, and whether it is air: flat and constant over views."""
    width = max(values.shape[2] // 32, 1)
    edges = []
    for side in values, values[..., ::-1]:
        outer, inner = (
            side[..., k * width : (k + 1) * width].mean(axis=2, dtype=float) for k in (0, 1)
        )
        levels = np.median(outer, axis=0)
        variation = np.abs(outer - levels).mean() + 2 * abs(np.mean(outer - inner))
        noise_std = float(compute_robust_std(outer - inner - np.mean(outer - inner), None).item())
        edges.append((variation, float(levels.mean()), noise_std))
    (variation, level, noise_std), (other_variation, other_level, _) = sorted(edges)
    low, high = np.quantile(values, [0.01, 0.99])
    is_air = (
        variation < 0.03 * (high - low) + 1.5 * noise_std
        and min(level - low, high - level) < 0.1 * (high - low) + 4 * noise_std * width**0.5
    )
    return (level + other_level) / 2 if other_variation < 2 * variation else level, bool(is_air)


def is_bright_field(values: Array, angles_deg: Doubles) -> bool:
    """Return whether the values of a tilt series decrease with the specimen's thickness.

    Args:
        values: Stored detector values, shape (views, rows, columns), in either axis orientation.
        angles_deg: Tilt angles, shape (views,).
    """
    # A planar specimen leaves no vacuum visible, but its path length increases with the tilt.
    path_lengths = 1 / np.maximum(np.abs(np.cos(np.deg2rad(angles_deg))), 0.2)
    medians = np.median(values, axis=(1, 2)).astype(float)
    if np.ptp(path_lengths) >= 0.2 and np.ptp(medians) > 0.3 * np.median(
        values.std(axis=2, dtype=float)
    ):
        correlation = np.corrcoef(path_lengths, medians)[0, 1]
        if abs(correlation) > 0.8:
            return bool(correlation < 0)
    transposed = values.swapaxes(1, 2)
    edge_stds = [frames[..., [0, -1]].std(dtype=float) for frames in (values, transposed)]
    # Orient the frames so that the first and last columns are the edges more likely to be vacuum.
    oriented = transposed if min(values.shape[1:]) >= 16 and edge_stds[1] < edge_stds[0] else values
    return bool(_measure_most_uniform_edge(oriented)[0] > values.mean(dtype=float))
