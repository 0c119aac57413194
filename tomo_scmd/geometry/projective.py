"""The rays and the projection matrices of views that are given as (views, 12) vectors."""

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Doubles


def split_vectors(vectors: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Return the source or ray direction, the detector's center, and the column and row steps."""
    return vectors[:, 0:3], vectors[:, 3:6], vectors[:, 6:9], vectors[:, 9:12]


def dot_rows(first: Doubles, second: Doubles) -> Doubles:
    """Return the dot products along the last axis."""
    return np.asarray(np.vecdot(first, second))


def normalize_rows(vectors: Doubles) -> Doubles:
    """Return unit vectors along the last axis. A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300))


def compute_ray_bases(vectors: Doubles, rows: int, columns: int, is_cone: bool) -> Doubles:
    """Return the rays of all pixels as affine functions of their column and row.

    Returns:
        An array (views, 2, 3, 3). With p = (column, row, 1), the ray of a pixel starts at
        p @ bases[view, 0] and has the direction p @ bases[view, 1].
    """
    source, center, column_step, row_step = split_vectors(vectors)
    first_pixel = center - (columns - 1) / 2 * column_step - (rows - 1) / 2 * row_step
    pixels = np.stack([column_step, row_step, first_pixel], axis=1)
    constant = np.zeros_like(pixels)
    constant[:, 2] = source
    return np.stack([constant, pixels - constant] if is_cone else [pixels, constant], axis=1)


def compute_projection_matrices(bases: Doubles) -> Doubles:
    """Invert `compute_ray_bases`.

    Returns:
        Matrices (views, 3, 4) that map (x, y, z, 1) to depth · (column, row, 1). The depth is 0 at
        the source and 1 at the detector; in a parallel beam, it is always 1.
    """
    starts, directions = bases[:, 0], bases[:, 1]
    axes = np.concatenate([starts[:, :2] + directions[:, :2], directions[:, 2:]], axis=1)
    inverse = np.linalg.inv(axes.swapaxes(1, 2))
    matrices = np.concatenate([inverse, -inverse @ starts[:, 2, :, None]], axis=2)
    matrices[~directions[:, 0].any(axis=1), 2] = 0, 0, 0, 1
    return matrices


def change_frame(bases: Doubles, origin: Doubles, axes: Doubles) -> Doubles:
    """Return `bases` in the coordinates (point - origin) @ axes, for a (3, 3) matrix `axes`."""
    shifted = bases.copy()
    shifted[:, 0, 2] -= origin
    return shifted @ axes


def evaluate_rays(bases: Doubles, columns: ArrayLike, rows: ArrayLike) -> tuple[Doubles, Doubles]:
    """Return the starts and directions, (views, *shape, 3), for pixel coordinates of `shape`."""
    pixels = np.stack(np.broadcast_arrays(columns, rows, 1.0), axis=-1)
    starts, directions = np.einsum("...k,vrkc->rv...c", pixels, bases)
    return starts, directions
