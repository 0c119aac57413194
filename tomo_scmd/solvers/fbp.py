"""Filtered back projection (FBP), and its cone-beam form, FDK."""

import functools

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import ConeBeam, Geometry, Grid, VectorGeometry
from tomo_scmd.operators.cone import back_project_fdk
from tomo_scmd.operators.cpu.back_projection import back_project
from tomo_scmd.operators.fourier import FourierBackProjector
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import choose_view_chunk_size
from tomo_scmd.runtime.chunks import run_on_view_chunks
from tomo_scmd.solvers.fbp_filter import compute_padding, compute_response, pad_and_filter
from tomo_scmd.solvers.redundancy import compute_redundancy_weights
from tomo_scmd.solvers.vector_fbp import reconstruct_trajectory

# Views per back projection call. Small views use a multiple, for at least _MIN_CHUNK_VALUES.
_VIEW_CHUNK_SIZE, _MIN_CHUNK_VALUES = 24, 160_000
_AXIAL_SHARPENING = 0.25


def reconstruct_fbp(
    data: Array, geometry: Geometry, grid: Grid, window: str = "hann", is_fourier: bool = False
) -> Array:
    """Reconstruct a volume by filtered back projection; by FDK for a cone beam.

    Args:
        data: Line integrals, float32 of shape (views, columns, rows), on the host or a GPU.
        geometry: The scan geometry.
        grid: The voxel grid.
        window: The window that multiplies the ramp filter; a value of the setting `window`.
        is_fourier: Whether to back-project with the Fourier back end; for parallel beam on the CPU.

    Returns:
        The (y, x, slices) volume in attenuation per voxel, on the device of `data`.
    """
    return _reconstruct_geometry(geometry, data, grid, window, is_fourier)


@functools.singledispatch
def _reconstruct_geometry(
    geometry: Geometry, data: Array, grid: Grid, window: str, is_fourier: bool
) -> Array:
    """This implementation is for a circular orbit. Other trajectories register their own."""
    _, column_count, row_count = data.shape
    left_pad, right_pad = compute_padding(geometry, grid)
    padded_width = left_pad + column_count + right_pad
    response = compute_response(geometry, grid, window, padded_width)
    fft_size = 2 * (len(response) - 1)
    if not is_fourier:
        response *= grid.voxel_size / geometry.axis_pixel_size
    fan_cosines = np.cos(geometry.compute_fan_angles(np.arange(column_count)))
    # The kernels' distance weights are relative to the grid's center, and FBP's to the axis.
    view_weights = grid.compute_center_depths(geometry)[:, None] ** -2
    weights = np.asarray(
        (compute_redundancy_weights(geometry) * fan_cosines * view_weights).astype(np.float32),
        like=data,
    )[..., None]
    cone_cosines = np.asarray(1 / geometry.compute_secants().astype(np.float32), like=data)
    multiplier = max(_MIN_CHUNK_VALUES // (_VIEW_CHUNK_SIZE * fft_size * row_count), 1)
    chunk_size = choose_view_chunk_size(data, fft_size * row_count, multiplier * _VIEW_CHUNK_SIZE)
    padded_geometry = geometry.pad_columns(left_pad, right_pad)
    coefficients = grid.compute_ray_coefficients(padded_geometry)
    chunk_size = geometry.views if is_fourier else chunk_size  # Each call costs a 2D FFT.

    def filter_views(views: slice, output: Array, batch: slice) -> None:
        weighted = np.multiply(data[views][batch], weights[views][batch] * cone_cosines)
        if window == "sharpened" and geometry.couples_rows:  # Rays are also interpolated along z.
            weighted[..., 1:-1] -= _AXIAL_SHARPENING * np.diff(weighted, 2, axis=2)
        output[batch] = pad_and_filter(weighted, (left_pad, right_pad), response)

    volume = memory.allocate_zeros((grid.size, grid.size, grid.count_slices(row_count)), data)
    for start in range(0, geometry.views, chunk_size):
        views = slice(start, start + chunk_size)
        chunk = np.empty((len(coefficients[views]), padded_width, row_count), np.float32, like=data)
        run_on_view_chunks(functools.partial(filter_views, views, chunk), chunk)
        if is_fourier:
            FourierBackProjector(padded_geometry, grid).add_adjoint(chunk, volume)
        else:
            back_project_filtered(geometry[views], grid, chunk, coefficients[views], volume)
    return volume


_reconstruct_geometry.register(VectorGeometry, reconstruct_trajectory)


@functools.singledispatch
def back_project_filtered(
    geometry: Geometry, grid: Grid, data: Array, ray_coefficients: Doubles, volume: Array
) -> None:
    """Add the back projection of filtered views to `volume`. Non-planar beams register theirs."""
    back_project(data, ray_coefficients, volume, adjoint=False)


@back_project_filtered.register
def _back_project_filtered_cone(
    geometry: ConeBeam, grid: Grid, data: Array, ray_coefficients: Doubles, volume: Array
) -> None:
    back_project_fdk(data, ray_coefficients, geometry, grid, volume)
