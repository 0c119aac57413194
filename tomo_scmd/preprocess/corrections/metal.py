"""Correct the rays that cross metal, or another material that is much denser than the rest.

With p the line integral and q the projection of the part of a first image that exceeds a threshold,
the correction is a polynomial in p and q that vanishes with q. Arrays are (views, rows, columns).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter, maximum_filter1d

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.geometry.grid import get_offset_scan_size
from tomo_scmd.operators import layout
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.solvers.fbp import reconstruct_fbp

# A ray's weight is halved where q is this fraction of its maximum.
_HALF_WEIGHT_FRACTION = 0.04
NO_CORRECTION = (0.0,) * 6
_DENSE_MASK_WIDTH = 11  # It includes the blurred edge, which is below `weight_threshold`.
_ROW_CHUNK_SIZE = 16
_VALUES_PER_CHUNK = 50_000


class MetalModel(NamedTuple):
    """The value of the setting `metal`."""

    threshold: float
    """The attenuation per unit of length above which a voxel is metal."""
    min_weight: float
    """The weight of rays through thick metal."""
    max_metal_integral: float
    """The unit of q, and the limit to which it is clipped."""
    max_line_integral: float
    """The unit of p, and the limit to which it is clipped."""
    coefficients: tuple[float, ...] = NO_CORRECTION
    """Of the terms of `compute_terms`."""
    edge_threshold: float = 0.0
    """The attenuation above which the metal is exempt from the regularizer; 0 for no exemption."""
    weight_threshold: float = 0.0
    """If above `threshold`, only rays through voxels above this attenuation get lower weights."""

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Self:
        return cls(values[0], values[1], values[2], values[3], tuple(values[4:10]), *values[10:])

    def to_values(self) -> tuple[float, ...]:
        return (*self[:4], *self.coefficients, *self[5:])

    def compute_terms(self, data: Array, metal_integrals: Array) -> Iterator[Array]:
        """Yield q, q², q³, q p, q² p and q p²."""
        q = np.clip(metal_integrals / self.max_metal_integral, 0, 1)
        p = np.clip(data / self.max_line_integral, 0, 1)
        yield from (q, q * q, q * q * q, q * p, q * q * p, q * p * p)


def reconstruct_first_image(data: Array, geometry: Geometry) -> tuple[Array, Grid]:
    """Return the (y, x, slices) FBP of the field of view, in attenuation per unit of length."""
    size = get_offset_scan_size(geometry) or geometry.columns
    grid = Grid(min(size, Grid.compute_max_size(geometry)), geometry.axis_pixel_size)
    grid = grid.pad_to_object(0, geometry)
    volume = reconstruct_fbp(layout.to_operator_data(data, 1 / grid.voxel_size), geometry, grid)
    coordinates = np.arange(grid.size) - (grid.size - 1) / 2
    volume[np.hypot(coordinates, coordinates[:, None]) > grid.size / 2 - 1] = 0
    return volume, grid


def project_metal(volume: Array, threshold: float, geometry: Geometry, grid: Grid) -> Array:
    """Return q for a first image, which is replaced by its excess over `threshold`."""
    volume -= np.float32(threshold)
    projections = create_native_operator(geometry, grid).forward(np.maximum(volume, 0, out=volume))
    return layout.from_operator_data(projections, grid.voxel_size)


def correct_metal(
    data: Array, weights: Array | None, geometry: Geometry, model: MetalModel
) -> Array | None:
    """Correct `data` in place, and return `weights` with those of the metal's rays reduced."""
    row_count = data.shape[1]
    chunk_size = row_count if geometry.couples_rows else _ROW_CHUNK_SIZE
    reduced_weights = None
    for start in range(0, row_count, chunk_size):
        rows = slice(start, start + chunk_size)
        volume, grid = reconstruct_first_image(data[:, rows], geometry)
        if volume.max() <= model.threshold:
            continue
        if reduced_weights is None:
            reduced_weights = np.ones_like(data) if weights is None else np.array(weights)
        dense_integrals = metal_integrals = project_metal(volume, model.threshold, geometry, grid)
        if model.weight_threshold > model.threshold:
            excess_threshold = model.weight_threshold - model.threshold
            is_dense = maximum_filter(volume > excess_threshold, _DENSE_MASK_WIDTH, axes=(0, 1))
            dense_integrals = project_metal(volume * is_dense, 0, geometry, grid)
        count = min(-(-metal_integrals.size // _VALUES_PER_CHUNK), len(data))
        arrays = data[:, rows], reduced_weights[:, rows], metal_integrals, dense_integrals
        for views, view_weights, q, dense_q in zip(
            *(np.array_split(array, count) for array in arrays), strict=True
        ):
            for coefficient, term in zip(
                model.coefficients, model.compute_terms(views, q), strict=True
            ):
                views += coefficient * term
            # Include the rays that graze the metal: their aliasing would raise the strength.
            relative_q = maximum_filter1d(dense_q, 3)
            relative_q /= _HALF_WEIGHT_FRACTION * model.max_metal_integral
            view_weights *= np.maximum(1 / (1 + relative_q**2), model.min_weight)
    return weights if reduced_weights is None else reduced_weights
