"""Row kernels for the dual iteration of directional TV, and the estimation of its guide field.

The gradient g = (dy, dx) is evaluated at the corner shared by four voxels of a slice. Unlike
forward differences, it has almost no component along an edge, whatever the edge's direction. It is
zero for a checkerboard pattern, so the scaled mixed difference dxy (the "twist" of the manual) is a
third component. A stack has a fourth, dz, the forward difference to the next slice.

With the guide vector ζ of a corner, the penalty is √(‖g‖² - ⟨ζ, g⟩² / (1 + ‖ζ‖²) + dxy² + dz²): a
gradient parallel to ζ has 1 / √(1 + ‖ζ‖²) of the penalty of a perpendicular one. The dual field and
the guide are stored in 16-bit fixed point, so together they need no more memory than the dual field
of plain TV. Arrays have the layout described in `tv_kernels`.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.threads import run_parallel_for

FixedPointArray = NDArray[np.int16]

MIXED_DIFFERENCE_WEIGHT = 0.33
# A voxel on the border of a slice has only two corners, so their penalties get this weight. Without
# it, noise produces isolated bright voxels on the border.
BORDER_WEIGHT = 2
# The fixed-point representations of 1.0 in the dual field and in the guide.
FIELD_SCALE = 32_000 // BORDER_WEIGHT
GUIDE_SCALE = 1_000
MAX_GUIDE_NORM = 30
# The radius, in corners, of the triangular filter that averages the edge directions.
FILTER_RADIUS = 4


def allocate_dual_field(volume: Array) -> FixedPointArray:
    rows, columns, slices = volume.shape
    return np.zeros((rows, 3 if slices == 1 else 4, (columns + 1) * slices), np.int16, like=volume)


@inline_function
def clip_to_bounds(value: float, lower: float, upper: float) -> float:
    """Clip `value` to [lower, upper]. Unlike min and max, this propagates NaN."""
    value = lower if value < lower else value
    return upper if value > upper else value


@inline_function
def compute_corner_gradient(
    voxel: Any, right: Any, below: Any, diagonal: Any
) -> tuple[Any, Any, Any]:
    """Return (dy, dx, dxy) at the corner of four voxels, given as scalars or arrays."""
    main_diff, anti_diff = diagonal - voxel, below - right
    dxy = np.float32(MIXED_DIFFERENCE_WEIGHT) * (voxel + diagonal - below - right)
    return np.float32(0.5) * (main_diff + anti_diff), np.float32(0.5) * (main_diff - anti_diff), dxy


@inline_function
def _to_fixed_point(value: float, scale: float) -> np.int16:
    return np.int16(np.int32(np.rint(value * np.float32(scale))))


@inline_function
def _to_float32(value: int) -> np.float32:
    return np.float32(np.int32(value))


@inline_function
def compute_corner_divergence(
    y: int, y_left: int, y_up: int, y_up_left: int, x: int, x_left: int, x_up: int, x_up_left: int,
    xy: int, xy_left: int, xy_up: int, xy_up_left: int,
) -> np.float32:  # fmt: skip
    """Return the in-slice divergence from the y, x and xy components at a voxel's four corners."""
    y_term, x_term = y + y_left - y_up - y_up_left, x - x_left + x_up - x_up_left
    xy_term = np.float32(MIXED_DIFFERENCE_WEIGHT) * _to_float32(xy - xy_left - xy_up + xy_up_left)
    return np.float32(0.5) * _to_float32(y_term + x_term) - xy_term


@inner_kernel
def compute_primal_row(
    row: Array, gradient: Array, step_size: float, dual_row: FixedPointArray,
    dual_above: FixedPointArray, weight: float, bounds: tuple[Array, Array], out: Array,
) -> None:  # fmt: skip
    """Set out = row - step_size · gradient + weight · div(field), clipped to `bounds`."""
    lower, upper = bounds
    slices = dual_row.shape[1] - len(row)
    y, x, xy = dual_row[0, slices:], dual_row[1, slices:], dual_row[2, slices:]
    z, z_previous = dual_row[-1, slices:], dual_row[-1, slices - 1 :]
    y_left, x_left, xy_left = dual_row[0], dual_row[1], dual_row[2]
    y_up, x_up, xy_up = dual_above[0, slices:], dual_above[1, slices:], dual_above[2, slices:]
    y_up_left, x_up_left, xy_up_left = dual_above[0], dual_above[1], dual_above[2]
    scale, has_z = weight / np.float32(FIELD_SCALE), np.float32(slices > 1)
    for k in range(len(row)):
        divergence = compute_corner_divergence(
            y[k], y_left[k], y_up[k], y_up_left[k], x[k], x_left[k], x_up[k], x_up_left[k],
            xy[k], xy_left[k], xy_up[k], xy_up_left[k],
        )  # fmt: skip
        # A branch on `has_z` would prevent vectorization.
        divergence += has_z * _to_float32(z[k] - z_previous[k])
        out[k] = clip_to_bounds(
            row[k] - step_size * gradient[k] + scale * divergence, lower[k], upper[k]
        )


@inline_function
def update_dual_vector(
    y: int, x: int, xy: int, new_z: float, dy: float, dx: float, dxy: float,
    dual_step: float, guide_y: int, guide_x: int, is_border: bool,
) -> tuple[np.int16, np.int16, np.int16, np.int16]:  # fmt: skip
    """Return one corner's dual vector after an ascent step, rescaled into its feasible ellipsoid.

    `y`, `x`, `xy` and the result are in fixed point. `new_z` already includes its ascent step.
    """
    one, resolution = np.float32(1), np.float32(1 / FIELD_SCALE)
    zeta_y = _to_float32(guide_y) * np.float32(1 / GUIDE_SCALE)
    zeta_x = _to_float32(guide_x) * np.float32(1 / GUIDE_SCALE)
    projection = (zeta_y * dy + zeta_x * dx) / (one + zeta_y * zeta_y + zeta_x * zeta_x)
    new_y = resolution * _to_float32(y) + dual_step * (dy - projection * zeta_y)
    new_x = resolution * _to_float32(x) + dual_step * (dx - projection * zeta_x)
    new_xy = resolution * _to_float32(xy) + dual_step * dxy
    guide_dot = zeta_y * new_y + zeta_x * new_x
    squared_norm = (
        new_y * new_y + new_x * new_x + new_xy * new_xy + new_z * new_z + guide_dot * guide_dot
    )
    inverse_squared_radius = np.float32(1 / (BORDER_WEIGHT * BORDER_WEIGHT)) if is_border else one
    scale = np.float32(FIELD_SCALE) / np.sqrt(max(inverse_squared_radius * squared_norm, one))
    return (
        _to_fixed_point(new_y, scale),
        _to_fixed_point(new_x, scale),
        _to_fixed_point(new_xy, scale),
        _to_fixed_point(new_z, scale),
    )


@inline_function
def _is_outside_range(k: int, index_range: tuple[Any, Any]) -> Any:
    return (np.int32(k) < index_range[0]) | (np.int32(k) >= index_range[1])


@inner_kernel
def update_dual_row(
    row: Array, below: Array, dual_step: float, guide: FixedPointArray, z_mask: Array,
    dual_row: FixedPointArray, is_border: bool,
) -> None:  # fmt: skip
    """Take one ascent step at the corners between `row` and `below`.

    `is_border` marks the first and last row of corners. The last column has no corner to its right.
    """
    slices = dual_row.shape[1] - len(z_mask)
    right, diagonal, next_z = row[slices:], below[slices:], row[1:]
    y, x = dual_row[0, slices:], dual_row[1, slices:]
    xy, z = dual_row[2, slices:], dual_row[-1, slices:]
    guide_y, guide_x = guide[0], guide[1]
    interior = np.int32(slices), np.int32(0 if is_border else len(z_mask) - 2 * slices)
    if slices == 1:
        for k in range(len(z_mask) - 1):
            dy, dx, dxy = compute_corner_gradient(row[k], right[k], below[k], diagonal[k])
            y[k], x[k], xy[k], _ = update_dual_vector(
                y[k], x[k], xy[k], np.float32(0), dy, dx, dxy, dual_step, guide_y[k], guide_x[k],
                _is_outside_range(k, interior),
            )  # fmt: skip
        return
    for k in range(len(z_mask) - slices):
        dy, dx, dxy = compute_corner_gradient(row[k], right[k], below[k], diagonal[k])
        new_z = (
            np.float32(1 / FIELD_SCALE) * _to_float32(z[k])
            + dual_step * (next_z[k] - row[k]) * z_mask[k]
        )
        y[k], x[k], xy[k], z[k] = update_dual_vector(
            y[k], x[k], xy[k], new_z, dy, dx, dxy, dual_step, guide_y[k], guide_x[k],
            _is_outside_range(k, interior),
        )  # fmt: skip


def estimate_edge_normals(
    volume: Array, edge_threshold: float, max_norm: float, guide: FixedPointArray
) -> None:
    """Fill `guide` with the in-slice edge normals of `volume`.

    The norm of a guide vector is the coherent gradient magnitude of the neighboring corners divided
    by `edge_threshold`. Noise has no coherent direction, so it cancels.

    Args:
        volume: A contiguous float32 array of shape (rows, columns, slices).
        edge_threshold: A gradient magnitude, in the units of `volume` per voxel.
        max_norm: The value at which the norm of the guide vectors saturates.
        guide: The output, of shape (rows, 2, columns * slices), scaled by `GUIDE_SCALE`.
    """
    scalars = np.float32(1 / edge_threshold), np.float32(max_norm**-2)
    fill_guide(volume.reshape(len(volume), -1), volume.shape[2], *scalars, guide)


@functools.singledispatch
def fill_guide(
    rows: Array, slices: int, gain: Any, saturation: Any, guide: FixedPointArray
) -> None:
    """Run the kernel of `estimate_edge_normals`. Dispatches on the array type of `rows`."""
    run_parallel_for(
        _fill_guide_rows, len(rows), rows, slices, gain, saturation, guide, work=4 * rows.size
    )


@kernel
def _fill_guide_rows(
    start: int, stop: int, rows: Array, slices: int, gain: float, saturation: float,
    guide: FixedPointArray,
) -> None:  # fmt: skip
    """Average the gradients as squared complex numbers, so that opposite ones do not cancel."""
    row_length, tap_count, padding = rows.shape[1], 2 * FILTER_RADIUS + 1, FILTER_RADIUS * slices
    ring_buffer = np.zeros((tap_count, 2, row_length), np.float32)
    y_filtered = np.zeros((2, row_length + 2 * padding), np.float32)
    mean = np.zeros((2, row_length), np.float32)
    for y in range(start - FILTER_RADIUS, stop + FILTER_RADIUS):
        if 0 <= y < len(rows) - 1:
            _square_row_gradients(rows[y], rows[y + 1], slices, gain, ring_buffer[y % tap_count])
        else:
            ring_buffer[y % tap_count].fill(0)
        if y < start + FILTER_RADIUS:
            continue
        y_filtered.fill(0)
        mean.fill(0)
        for component in range(2):
            unpadded = y_filtered[component, padding : padding + row_length]
            for tap in range(tap_count):
                _add_tap(unpadded, ring_buffer[(y - tap) % tap_count, component], tap)
            for tap in range(tap_count):
                _add_tap(mean[component], y_filtered[component, tap * slices :], tap)
        _compute_guide_row(mean, saturation, guide[y - FILTER_RADIUS])


@inline_function
def compute_squared_gradient(
    voxel: float, right: float, below: float, diagonal: float, gain: float
) -> tuple[Any, Any]:
    """Return the real and imaginary parts of the square of gain * (dy + i dx)."""
    dy, dx, _ = compute_corner_gradient(voxel, right, below, diagonal)
    dy, dx = gain * dy, gain * dx
    return dy * dy - dx * dx, np.float32(2) * dy * dx


@inline_function
def compute_tap_weight(offset: int) -> np.float32:
    return np.float32(FILTER_RADIUS + 1 - abs(offset)) * np.float32(1 / (FILTER_RADIUS + 1) ** 2)


@inline_function
def compute_guide_vector(real: Any, imaginary: Any, saturation: Any) -> tuple[np.int16, np.int16]:
    """Return the guide vector (y, x): the saturated square root of the mean squared gradient."""
    zero, modulus = np.float32(0), np.sqrt(real * real + imaginary * imaginary)
    scale = np.float32(0.5) / (np.float32(1) + saturation * modulus)
    y, x = np.sqrt(max(modulus + real, zero) * scale), np.sqrt(max(modulus - real, zero) * scale)
    signed_x = -x if imaginary < zero else x
    return _to_fixed_point(y, GUIDE_SCALE), _to_fixed_point(signed_x, GUIDE_SCALE)


@inner_kernel
def _square_row_gradients(row: Array, below: Array, slices: int, gain: float, out: Array) -> None:
    right, diagonal, real, imaginary = row[slices:], below[slices:], out[0], out[1]
    for k in range(len(right)):
        real[k], imaginary[k] = compute_squared_gradient(
            row[k], right[k], below[k], diagonal[k], gain
        )


@inner_kernel
def _add_tap(total: Array, values: Array, tap: int) -> None:
    weight = compute_tap_weight(tap - FILTER_RADIUS)
    for k in range(len(total)):
        total[k] += weight * values[k]


@inner_kernel
def _compute_guide_row(mean_squares: Array, saturation: float, out: FixedPointArray) -> None:
    real, imaginary, guide_y, guide_x = mean_squares[0], mean_squares[1], out[0], out[1]
    for k in range(len(real)):
        guide_y[k], guide_x[k] = compute_guide_vector(real[k], imaginary[k], saturation)
