"""Test shifts from a file's metadata against the frames, since formats leave their signs open."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tomo_scmd.array_types import Array, Doubles, Indices

_TRIPLE_COUNT = 12
_DECISIVE_ERROR_RATIO = 1.25


def estimate_shift_sign(
    read_view: Callable[[int], Array], shifts: Doubles, angles_deg: Doubles, axis: int
) -> int | None:
    """Return the factor for one component of `shifts` that best aligns the views.

    Args:
        read_view: Returns the (rows, columns) line integrals of a view.
        shifts: The (row, column) displacement of each view in pixels, shape (views, 2).
        angles_deg: The angle of each view.
        axis: The component to test: 0 for rows, 1 for columns.

    Returns:
        1 or -1; 0 if the views are aligned without the shifts; None if no factor is clearly best.
    """
    offsets = shifts[:, axis]
    triples = _select_triples(offsets, angles_deg, axis)
    views = np.unique(triples).tolist()
    profiles = {
        view: gaussian_filter1d(read_view(view).mean(axis=1 - axis, dtype=float), 1)
        for view in views
    }
    errors = {-1: 0.0, 0: 0.0, 1: 0.0}
    for triple in triples:
        relative = offsets[triple] - offsets[triple[1]]
        indices, margin = np.arange(len(profiles[triple[0]])), int(np.abs(relative).max()) + 1
        if len(inner := indices[margin:-margin]) < 4:
            continue
        for sign in errors:
            first, middle, last = (
                np.interp(inner + sign * offset, indices, profiles[view])
                for view, offset in zip(triple, relative, strict=True)
            )
            errors[sign] += float(np.var(middle - (first + last) / 2))
    best, second, _ = sorted(errors, key=errors.__getitem__)
    return best if errors[second] > _DECISIVE_ERROR_RATIO * errors[best] else None


def _select_triples(offsets: Doubles, angles_deg: Doubles, axis: int) -> Indices:
    """Return triples of views whose middle profile should be the mean of the outer two.

    The profile along the rotation axis is the same in all views. The profile across it changes
    with the angle, so only consecutive views are comparable.
    """
    order = np.argsort(angles_deg if axis else offsets, kind="stable")
    if axis == 0:
        lowest, highest = order[:_TRIPLE_COUNT], order[::-1][:_TRIPLE_COUNT]
        return np.column_stack([lowest, highest, lowest])
    starts = np.argsort(-np.abs(np.diff(offsets[order], 2)))[:_TRIPLE_COUNT]
    return order[starts[:, None] + np.arange(3)]
