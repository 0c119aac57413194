"""Operators and FBP on a grid that is off the axis, or whose slices do not follow the rows."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_fan_beam,
)
from tomo_scmd.backends.selection import BACKENDS
from tomo_scmd.geometry.grid import Grid, SliceAxis
from tomo_scmd.solvers.fbp import reconstruct_fbp

ANGLES = make_angles(36, 360) + 1
GEOMETRIES = {
    "parallel": tomo.ParallelBeam(ANGLES, 40, center=18.2),
    "fan": make_fan_beam(ANGLES, 40, center=20.7),
    "cone": make_cone_beam(ANGLES, 40, 12, center=20.7, center_row=4.2),
    "rolled": make_cone_beam(ANGLES, 40, 12, roll_deg=3),
}
CROP = np.s_[3:15, 22:34]


def make_grids(geometry):
    """Return a grid of 40 voxels on the axis, and the grid of its voxels `CROP`."""
    pitch = geometry.axis_pixel_size
    return Grid(40, pitch), Grid(12, pitch, center=(8 * pitch, 11 * pitch))


@pytest.mark.parametrize(
    ("beam", "backend"),
    [(beam, backend) for beam in GEOMETRIES for backend in ("native", "sparse")]
    + [("parallel", "fourier"), ("parallel", "astra"), ("fan", "astra")],
)
def test_off_axis_operator_equals_part_of_the_centered_one(beam, backend):
    if backend == "astra":
        pytest.importorskip("astra")
    geometry, rng = GEOMETRIES[beam], np.random.default_rng(0)
    whole, part = (BACKENDS[backend](geometry, grid) for grid in make_grids(geometry))
    volume = np.zeros((40, 40, 12), np.float32)
    volume[CROP] = rng.random((12, 12, 12))
    tolerance = 0.01 if backend == "fourier" else 1e-4
    data = part.forward(volume[CROP].copy())
    assert compute_relative_error(data, whole.forward(volume)) < tolerance
    actual, expected = np.zeros((12, 12, 12), np.float32), np.zeros_like(volume)
    part.add_adjoint(data, actual)
    whole.add_adjoint(data, expected)
    assert compute_relative_error(actual, expected[CROP]) < tolerance


@pytest.mark.parametrize("beam", ["parallel", "fan", "cone"])
def test_off_axis_fbp_equals_part_of_the_centered_one(beam):
    geometry = GEOMETRIES[beam]
    data = np.random.default_rng(0).random((36, 40, 12), np.float32)
    whole, part = (reconstruct_fbp(data, geometry, grid) for grid in make_grids(geometry))
    assert compute_relative_error(part, whole[CROP]) < 2e-3


@pytest.mark.parametrize("backend", ["native", "sparse"])
def test_split_slices_project_like_the_slices_of_the_rows(backend):
    geometry, rng = GEOMETRIES["cone"], np.random.default_rng(0)
    grid = make_grids(geometry)[1]
    box = grid.get_box(geometry, 12)
    axis = SliceAxis(36, box.slice_spacing / 3, box.center[2])
    split_grid = Grid(12, grid.voxel_size, center=grid.center, slice_axis=axis)
    volume = rng.random((12, 12, 12), np.float32)
    data = BACKENDS[backend](geometry, grid).forward(volume)
    for fine, coarse in [
        (BACKENDS[backend](geometry, split_grid).forward(volume.repeat(3, axis=2)), data),
        (
            reconstruct_fbp(data, geometry, split_grid).reshape(12, 12, 12, 3).mean(axis=3),
            reconstruct_fbp(data, geometry, grid),
        ),
    ]:
        assert compute_relative_error(fine, coarse) < 1e-4
