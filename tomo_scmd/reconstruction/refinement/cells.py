"""Local statistics on square cells of voxels. The last axes of all arrays are (y, x)."""

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.runtime.array_dispatch import get_scipy_module

CELL_SIZE = 8
"""The side of a cell in voxels. It is also a pixel of the network's coarsest level."""


def pad_to_cells(planes: Array) -> Array:
    padding = -planes.shape[-1] % CELL_SIZE
    return np.pad(planes, [(0, 0), (0, padding), (0, padding)], "symmetric") if padding else planes


def bin_pixels(planes: Array) -> Array:
    """Average 2 × 2 blocks."""
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return np.float32(0.25) * (rows[..., ::2] + rows[..., 1::2])


def smooth_cells(cells: Array, width: float) -> Array:
    """Apply a Gaussian of `width` cells within each slice."""
    return get_scipy_module(cells).ndimage.gaussian_filter(cells, (0, width, width), truncate=2.5)


def compute_local_means(planes: Array, width: float) -> Array:
    """Return the mean around each cell, under a Gaussian of `width` cells."""
    planes = pad_to_cells(planes)
    rows = planes.reshape(len(planes), -1, CELL_SIZE, planes.shape[-1]).mean(axis=2)
    return smooth_cells(rows.reshape(*rows.shape[:2], -1, CELL_SIZE).mean(axis=3), width)


def expand_cells(cells: Array, size: int) -> Array:
    """Repeat each cell's value over its voxels, in slices of `size` × `size`."""
    return cells.repeat(CELL_SIZE, axis=2).repeat(CELL_SIZE, axis=1)[:, :size, :size]
