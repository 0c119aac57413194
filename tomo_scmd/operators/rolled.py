"""Cone beam with detector roll: project onto an upright detector, then rotate each view."""

import dataclasses
import math
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.geometry import ConeBeam, Grid
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.runtime.array_dispatch import to_host


def build_upright_detector(geometry: ConeBeam, grid: Grid) -> tuple[ConeBeam, Grid, csr_array]:
    """Build a detector without roll that covers the rolled detector of `geometry`.

    Returns:
        The upright geometry; `grid` with its extra slices counted from that detector's rows; and
        the bilinear interpolation matrix from upright to rolled pixels, both flattened from
        (columns, rows).
    """
    cos, sin = math.cos(math.radians(geometry.roll_deg)), math.sin(math.radians(geometry.roll_deg))
    rolled_columns, rolled_rows = (
        indices.ravel() for indices in np.indices((geometry.columns, geometry.rows))
    )
    column_offsets, row_offsets = (
        rolled_columns - geometry.center,
        rolled_rows - geometry.center_row,
    )
    columns = geometry.center + column_offsets * cos - row_offsets * sin
    rows = geometry.center_row + column_offsets * sin + row_offsets * cos
    column_margin, row_margin = (
        math.ceil(np.abs(shifts).max()) + 1
        for shifts in (columns - rolled_columns, rows - rolled_rows)
    )
    upright = geometry.remove_roll(column_margin).select_rows(
        -row_margin, geometry.rows + 2 * row_margin
    )
    columns, rows = columns[:, None] + column_margin, rows[:, None] + row_margin
    neighbor_columns, neighbor_rows = (
        np.floor(columns) + np.array([0, 0, 1, 1]),
        np.floor(rows) + np.array([0, 1, 0, 1]),
    )
    weights = (1 - np.abs(columns - neighbor_columns)) * (1 - np.abs(rows - neighbor_rows))
    pixels = (neighbor_columns * upright.rows + neighbor_rows).astype(np.int64)
    entries = weights.astype(np.float32).ravel(), pixels.ravel(), np.arange(0, pixels.size + 1, 4)
    rotation = csr_array(entries, shape=(len(pixels), upright.columns * upright.rows))
    slices_before, slices_after = grid.extra_slices
    return (
        upright,
        dataclasses.replace(
            grid, extra_slices=(slices_before - row_margin, slices_after - row_margin)
        ),
        rotation,
    )


class RolledOperator:
    """`Operator` that applies `upright` and then, on the host, the `rotation` of each view."""

    def __init__(
        self, geometry: ConeBeam, grid: Grid, upright: Operator, rotation: csr_array
    ) -> None:
        self.geometry, self.grid = geometry, grid
        self._upright, self._rotation = upright, rotation

    def forward(self, volume: Array) -> Array:
        views = to_host(self._upright.forward(volume))
        rotated = np.array([self._rotation @ view.ravel() for view in views])
        return np.asarray(rotated.reshape(len(views), self.geometry.columns, -1), like=volume)

    def add_adjoint(self, data: Array, volume: Array) -> None:
        views = np.array([self._rotation.T @ view.ravel() for view in to_host(data)])
        views = views.reshape(len(data), self._upright.geometry.columns, -1)
        self._upright.add_adjoint(np.asarray(views, like=volume), volume)

    def subset(self, views: Indices) -> Self:
        return type(self)(
            self.geometry[views], self.grid, self._upright.subset(views), self._rotation
        )
