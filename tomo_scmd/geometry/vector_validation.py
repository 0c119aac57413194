"""Checks of the per-view vectors of `VectorGeometry`."""

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Doubles, Mask
from tomo_scmd.errors import InputError
from tomo_scmd.geometry.beams import MAX_VIEWS
from tomo_scmd.geometry.projective import dot_rows, normalize_rows, split_vectors
from tomo_scmd.validation import validate_real_array

_MAX_MAGNITUDE = 1e30
# Directions whose angle has a smaller sine count as parallel.
_MIN_SINE = 1e-4


def validate_vectors(vectors: ArrayLike, is_cone: bool) -> Doubles:
    """Return `vectors` as a read-only float64 copy of shape (views, 12)."""
    values = np.atleast_2d(validate_real_array(vectors, "vectors")).astype(np.float64)
    first = "source" if is_cone else "ray direction"
    layout = (
        f"Each view needs the {first}, the detector's center, the column step and the row step, "
        "each as (x, y, z)."
    )
    if values.ndim != 2 or values.shape[1] != 12 or len(values) > MAX_VIEWS:
        raise InputError(
            f"vectors must have the shape (views, 12), with at most {MAX_VIEWS:,} views; got "
            f"{values.shape}. {layout}"
        )

    def refuse_views(is_invalid: Mask, fault: str) -> None:
        if is_invalid.any():
            raise InputError(f"In view {is_invalid.argmax()} of vectors, {fault}. {layout}")

    refuse_views(~np.isfinite(values).all(axis=1), "a value is NaN or infinite")
    refuse_views(np.abs(values).max(axis=1) > _MAX_MAGNITUDE, f"a value exceeds {_MAX_MAGNITUDE:g}")
    source, center, column_step, row_step = split_vectors(values)
    step_lengths = np.linalg.norm([column_step, row_step], axis=2)
    min_length = max(1e-9 * step_lengths.max(), 1 / _MAX_MAGNITUDE)
    for name, lengths in zip(("column", "row"), step_lengths, strict=True):
        refuse_views(lengths < min_length, f"the {name} step is zero")
    normals = np.cross(normalize_rows(column_step), normalize_rows(row_step))
    refuse_views(np.linalg.norm(normals, axis=1) < _MIN_SINE, "the two steps are parallel")
    if not is_cone:
        refuse_views(np.linalg.norm(source, axis=1) < 1 / _MAX_MAGNITUDE, f"the {first} is zero")
    rays = normalize_rows(center - source if is_cone else source)
    refuse_views(
        np.abs(dot_rows(rays, normalize_rows(normals))) < _MIN_SINE,
        f"the {first} lies in the detector's plane",
    )
    values.flags.writeable = False
    return values


def require_source_outside(vectors: Doubles, matrices: Doubles, points: Doubles) -> None:
    """Refuse a view whose source is not in front of its point on the axis."""
    depths = dot_rows(matrices[:, 2, :3], points) + matrices[:, 2, 3]
    if (depths < 1e-6).any():
        view = int(depths.argmin())
        source = ", ".join(f"{value:g}" for value in vectors[view, :3])
        raise InputError(
            f"In view {view} of vectors, the source at ({source}) is inside the volume or faces "
            "away from it. Pass positions relative to a point in the object, with the source "
            'first; for ray directions, pass beam="parallel".'
        )
