"""Stored values at the detector's limits: gap markers and saturation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Mask
from tomo_scmd.scan.diagnostics import Diagnostic

_NEGATIVE_MARKERS = (-1, -2)
_MAX_GAP_FRACTION = 0.45
_MIN_SATURATED_FRACTION = 0.01


def _is_ceiling(value: float) -> bool:
    """Return whether `value` is the maximum of 8 to 32 bits, possibly shifted left by up to 4."""
    if not 255 <= value <= 2**32:
        return False
    distance = 2 ** math.ceil(math.log2(value)) - value
    return value == 2**32 or distance in ((1, 2, 4, 16) if value > 2**15 else (1,))


def find_gap_values(views: NDArray[Any], flats: NDArray[Any]) -> tuple[float, ...]:
    """Find the values that mark pixels without a measurement, such as those between modules.

    A marked pixel has its value in all frames, whereas a saturated one leaves it behind the object.

    Args:
        views: Stored values of a few projections, shape (views, rows, columns).
        flats: The same pixels of the flats. There may be no frames.
    """
    is_constant = (views == views[0]).all(axis=0)
    if len(views) < 3 or is_constant.all():
        return ()
    constants = np.unique(views[0][is_constant]).tolist()
    if len(flats):
        constants.append(flats.max().item())
    candidates = sorted({x for x in constants if x in _NEGATIVE_MARKERS or _is_ceiling(x)})
    return tuple(
        float(value) for value in candidates if _is_gap_value(value, views, flats, candidates)
    )


def _is_gap_value(
    value: float, views: NDArray[Any], flats: NDArray[Any], candidates: list[float]
) -> bool:
    is_in_views, is_in_flats = views == value, flats == value
    is_marked = is_in_views.all(axis=0)
    is_always_set = is_marked | (is_in_flats.all(axis=0) & bool(len(flats)))
    if not (is_always_set[:, 1:] & is_always_set[:, :-1]).any():
        return False  # Single pixels are stuck ones.
    is_transient = (is_in_views.any(axis=0) | is_in_flats.any(axis=0)) & ~is_marked
    if (is_marked | is_transient).mean() > _MAX_GAP_FRACTION:
        return False
    if not len(flats):  # Air that is clipped or normalized to a constant extends to an edge.
        is_marked = exclude_edge_runs(is_marked)
    if is_transient.sum() < 0.2 * is_marked.sum():
        return True
    if not len(flats) or value < 0 or not is_in_flats.all(axis=0).any():
        return False
    # A saturated flat has values just below the limit, or none that are as bright as the views.
    flat_values, view_values = (x[~np.isin(x, candidates) & np.isfinite(x)] for x in (flats, views))
    if not (flat_values.size and view_values.size):
        return False
    flat_level, view_level = np.quantile(flat_values, 0.99), np.quantile(view_values, 0.9)
    return bool(0.5 * view_level < flat_level < 0.8 * value)


def exclude_edge_runs(mask: Mask) -> Mask:
    """Return `mask` without the runs that touch either end of its last axis."""
    from_left = np.logical_and.accumulate(mask, axis=-1)
    from_right = np.logical_and.accumulate(mask[..., ::-1], axis=-1)[..., ::-1]
    return np.asarray(mask & ~from_left & ~from_right)


def mask_gap_values(frames: NDArray[Any], gap_values: Sequence[float] | None) -> NDArray[Any]:
    """Return `frames` with NaN in place of `gap_values`; without any, `frames` itself."""
    if not gap_values:
        return frames
    masked = frames.astype(np.float32)
    for value in gap_values:
        masked[frames == np.float64(value)] = np.nan
    return masked


def describe_gap_values(gap_values: Sequence[float], views: NDArray[Any]) -> list[Diagnostic]:
    """Report `gap_values`, if there are any, with their frequency in the stored `views`."""
    if not gap_values:
        return []
    values = " or ".join(f"{value:.0f}" for value in gap_values)
    fraction = np.isin(views, gap_values).mean()
    message = (
        f"The value {values} marks gaps in the detector ({fraction:.2%}), which get no weight."
    )
    return [Diagnostic("detector_gaps", message)]


def find_saturation_level(views: NDArray[Any], flats: NDArray[Any]) -> float | None:
    """Return the value at which the detector clips, if at least 1% of either stack has it.

    The arguments are those of `find_gap_values`, after `mask_gap_values`.
    """
    stacks = [stack for stack in (flats, views) if stack.size]
    maximum = max(float(np.fmax.reduce(stack, axis=None)) for stack in stacks)
    if not _is_ceiling(maximum):
        return None
    fraction = max(np.mean(stack == maximum) for stack in stacks)
    return maximum if fraction >= _MIN_SATURATED_FRACTION else None
