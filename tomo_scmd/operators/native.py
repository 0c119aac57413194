"""The native, matrix-free back end. It runs on the device that holds its input arrays."""

import functools
from typing import Self

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.geometry import ConeBeam, Geometry, Grid, VectorGeometry
from tomo_scmd.operators.cone import ConeOperator
from tomo_scmd.operators.cpu.back_projection import back_project
from tomo_scmd.operators.cpu.forward_projection import forward_project
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.operators.rolled import RolledOperator, build_upright_detector
from tomo_scmd.operators.vector import create_vector_operator


@functools.singledispatch
def create_native_operator(geometry: Geometry, grid: Grid) -> Operator:
    """Return the matrix-free operator of `geometry`. Non-planar beams register their own."""
    return NativeOperator(geometry, grid)


@create_native_operator.register
def _create_cone_operator(geometry: ConeBeam, grid: Grid) -> Operator:
    if not geometry.roll_deg:
        return ConeOperator(geometry, grid)
    upright_geometry, upright_grid, rotation = build_upright_detector(geometry, grid)
    return RolledOperator(geometry, grid, ConeOperator(upright_geometry, upright_grid), rotation)


create_native_operator.register(VectorGeometry, create_vector_operator)


class NativeOperator:
    """Matrix-free `Operator` for parallel and fan beam."""

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry = geometry
        self.grid = grid
        self._ray_coefficients = grid.compute_ray_coefficients(geometry)

    def forward(self, volume: Array) -> Array:
        return forward_project(volume, self._ray_coefficients, self.geometry.columns)

    def add_adjoint(self, data: Array, volume: Array) -> None:
        back_project(data, self._ray_coefficients, volume, adjoint=True)

    def subset(self, views: Indices) -> Self:
        return type(self)(self.geometry[views], self.grid)
