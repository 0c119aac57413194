"""Exact projections along rays that cross slices, independent of the projectors' weights."""

import math
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Geometry, Grid, VoxelBox, projective
from tomo_scmd.operators.cpu.ray_tracing import evaluate_basis, find_footprint
from tomo_scmd.runtime.jit import inline_function, kernel
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.simulation.exact import rasterize_shapes
from tomo_scmd.simulation.phantoms import Ellipsoid, Solid
from tomo_scmd.simulation.shapes import Shape

_STEPS_PER_VOXEL = 4
# A ray along z would never leave an extruded shape, so slopes are limited to this secant.
_MAX_SECANT = 20


def _partition_solids(solids: list[Solid]) -> tuple[list[Ellipsoid], list[Shape]]:
    """Return the ellipsoids, and the z = 0 sections of the others, to be extruded along z."""
    ellipsoids = [solid for solid in solids if isinstance(solid, Ellipsoid)]
    prisms = (solid for solid in solids if not isinstance(solid, Ellipsoid))
    return ellipsoids, [shape for solid in prisms for shape in solid.compute_cross_section(0)]


def project_solids(solids: list[Solid], geometry: Geometry, radius: float) -> Doubles:
    """Compute the analytic line integrals of a phantom.

    Args:
        solids: The phantom's solids, with coordinates in multiples of `radius`.
        geometry: A cone beam or a `VectorGeometry`.
        radius: Half the width of the image, in the geometry's length unit.

    Returns:
        Line integrals of shape (views, rows, columns).
    """
    (ellipsoids, prisms), vectors = _partition_solids(solids), geometry.to_vectors()
    bases = vectors.compute_ray_bases() / radius
    projections = np.zeros((vectors.views, vectors.rows, vectors.columns))
    before, after = vectors.count_extra_slices(2 * radius)
    z_range = vectors.compute_z_range(range(-before, vectors.fixed_slice_count + after), radius)
    parameters = [
        (solid.value, *solid.center, height, *solid.radii, math.radians(solid.angle_deg))
        for solid in ellipsoids
        for height in _list_repeat_heights(solid, np.abs(z_range).max())
    ]
    if parameters:
        matrices = projective.compute_projection_matrices(bases)
        arguments = np.array(parameters), bases, matrices, projections
        run_parallel_for(
            _project_ellipsoids, len(projections), *arguments, work=10 * projections.size
        )
    columns, rows = np.arange(vectors.columns), np.arange(vectors.rows)[:, None]
    for view in range(vectors.views if prisms else 0):
        (starts,), (directions,) = projective.evaluate_rays(bases[view : view + 1], columns, rows)
        directions = projective.normalize_rows(directions)
        secants = 1 / np.maximum(np.hypot(directions[..., 0], directions[..., 1]), 1 / _MAX_SECANT)
        if not bases[view, :, 1, :2].any():  # All rows project onto the same lines in the xy plane.
            starts, directions = starts[:1], directions[:1]
        angles = np.arctan2(-directions[..., 0], directions[..., 1])
        a, b = np.cos(angles), np.sin(angles)
        c = a * starts[..., 0] + b * starts[..., 1]
        chords = sum(shape.value * shape.compute_chords(a, b, c) for shape in prisms)
        projections[view] += secants * chords
    projections *= radius
    return projections


def rasterize_solids(solids: list[Solid], geometry: Geometry, grid: Grid) -> Array:
    """Return the (z, y, x) volume of voxel means, from two cross sections per slice."""
    ellipsoids, prisms = _partition_solids(solids)
    box = grid.get_box(geometry, geometry.fixed_row_count or 1)
    volume = np.empty(box.shape, np.float32)
    volume[:] = rasterize_shapes(prisms, grid.size)
    for index, image in enumerate(volume):
        for offset in -0.25, 0.25:
            z = (box.origin[2] + (index + offset) * box.slice_spacing) / grid.radius
            shapes = (shape for solid in ellipsoids for shape in solid.compute_cross_section(z))
            image += rasterize_shapes(shapes, grid.size) / 2
    return volume


def _list_repeat_heights(ellipsoid: Ellipsoid, max_height: float) -> list[float]:
    """Return the z coordinates of enough periodic copies to cover |z| ≤ `max_height`."""
    if math.isinf(ellipsoid.repeats_every):
        return [ellipsoid.height]
    count = math.ceil((max_height + abs(ellipsoid.height)) / ellipsoid.repeats_every) + 1
    return [ellipsoid.height + k * ellipsoid.repeats_every for k in range(-count, count + 1)]


@kernel
def _project_ellipsoids(
    start: int, stop: int, parameters: Doubles, bases: Doubles, matrices: Doubles,
    projections: Doubles,
) -> None:  # fmt: skip
    """Add the line integrals of the ellipsoids in `parameters` to projections[start:stop]."""
    _, row_count, column_count = projections.shape
    for view in range(start, stop):
        starts, directions = bases[view, 0], bases[view, 1]
        for value, x, y, z, a, b, c, rotation in parameters:
            axes, radius = (a, b, c, math.cos(rotation), math.sin(rotation)), max(a, b)
            lower, upper = (x - radius, y - radius, z - c), (x + radius, y + radius, z + c)
            footprint = find_footprint(matrices[view], lower, upper, column_count, row_count)
            for i in range(footprint[2], footprint[3]):
                for j in range(footprint[0], footprint[1]):
                    point, ray = evaluate_basis(starts, j, i), evaluate_basis(directions, j, i)
                    sx, sy, sz = _to_unit_sphere((point[0] - x, point[1] - y, point[2] - z), axes)
                    dx, dy, dz = _to_unit_sphere(ray, axes)
                    norm_squared = dx * dx + dy * dy + dz * dz
                    k = (sx * dx + sy * dy + sz * dz) / norm_squared
                    discriminant = 1 - (sx - k * dx) ** 2 - (sy - k * dy) ** 2 - (sz - k * dz) ** 2
                    if discriminant > 0:
                        length_squared = ray[0] ** 2 + ray[1] ** 2 + ray[2] ** 2
                        projections[view, i, j] += (
                            2 * value * math.sqrt(discriminant * length_squared / norm_squared)
                        )


@inline_function
def _to_unit_sphere(vector: Any, axes: Any) -> tuple[float, float, float]:
    """Return `vector` in the coordinates in which an ellipsoid is the unit sphere."""
    (x, y, z), (a, b, c, cos, sin) = vector, axes
    return (x * cos + y * sin) / a, (y * cos - x * sin) / b, z / c


def project_voxels(volume: Array, geometry: Geometry, grid: Grid) -> Doubles:
    """Compute the line integrals of a piecewise constant volume by ray marching.

    Args:
        volume: Voxel values of shape (slices, size, size), with the slices of `grid`. The first and
            last slices extend to infinity along z.
        geometry: A cone beam or a `VectorGeometry`.
        grid: The grid whose square the slices fill.

    Returns:
        Line integrals of shape (views, rows, columns).
    """
    vectors = geometry.to_vectors()
    box = grid.get_box(geometry, vectors.rows)
    box = VoxelBox(volume.shape, 2 * grid.radius / volume.shape[1], box.slice_spacing, box.center)
    origin, axes = np.array(box.origin), np.diag(np.reciprocal(box.steps))
    bases = projective.change_frame(vectors.compute_ray_bases(), origin, axes)
    projections = np.zeros((vectors.views, vectors.rows, vectors.columns))
    run_parallel_for(
        _march_rays, len(projections), volume, bases, box.slice_spacing / box.voxel_size,
        projections, work=projections.size * volume.shape[1],
    )  # fmt: skip
    return projections * box.voxel_size


@kernel
def _march_rays(
    start: int, stop: int, volume: Array, bases: Doubles, aspect: float, projections: Doubles
) -> None:
    """`bases` are in (x, y, z) voxel indices, and `aspect` is a voxel's height over its width."""
    slice_count, size, _ = volume.shape
    for view in range(start, stop):
        for i in range(projections.shape[1]):
            for j in range(projections.shape[2]):
                x, y, z = evaluate_basis(bases[view, 0], j, i)
                dx, dy, dz = evaluate_basis(bases[view, 1], j, i)
                length = math.sqrt(dx * dx + dy * dy + (aspect * dz) ** 2)
                level_length = max(math.hypot(dx, dy), length / _MAX_SECANT)
                # The samples span the square's diagonal, around the point nearest to its center.
                middle = -((x - size / 2 + 0.5) * dx + (y - size / 2 + 0.5) * dy) / level_length**2
                max_step = int(0.71 * size * _STEPS_PER_VOXEL * length / level_length) + 1
                total = 0.0
                for step in range(-max_step, max_step):
                    t = middle + (step + 0.5) / (_STEPS_PER_VOXEL * length)
                    column, row = x + t * dx + 0.5, y + t * dy + 0.5
                    if 0 < column < size and 0 < row < size:
                        k = int(min(max(z + t * dz + 0.5, 0.0), slice_count - 1.0))
                        total += volume[k, int(row), int(column)]
                projections[view, i, j] = total / _STEPS_PER_VOXEL
