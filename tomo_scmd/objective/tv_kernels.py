"""Projected gradient ascent on the dual problem of total variation, and its CPU kernels.

The kernels take a volume of shape (rows, columns, slices) flattened to (rows, columns * slices).
Its dual field has the shape (rows, axes, slices + columns * slices), with one component each for
y, x and, in a stack, z. The first `slices` elements of each row are zero padding for x = -1.
Differences are forward differences, and are zero at the last index of each axis.
"""

import functools
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.objective import directional_kernels
from tomo_scmd.objective.directional_kernels import FixedPointArray
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import as_contiguous, is_gpu_array
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.threads import partition_range, run_concurrently


def allocate_dual_field(volume: Array) -> Array:
    rows, columns, slices = volume.shape
    return memory.allocate_zeros((rows, 2 if slices == 1 else 3, (columns + 1) * slices), volume)


def create_z_mask(volume: Array, across_slices: bool) -> Array:
    """Return, for each element of a row, 1 if its difference along z is penalized, or else 0."""
    _, columns, slices = volume.shape
    z_mask = np.tile((np.arange(slices) < slices - 1) & across_slices, columns)
    return np.asarray(z_mask.astype(np.float32), like=volume)


def _compute_dual_step(
    field: Array, weight: float, knee: float, iterations: int, is_directional: bool = False
) -> float:
    """Return a dual step size slightly below the stability limit.

    The squared operator norm of grad is at most 4 per axis. For directional TV, the bound of 4
    holds for the three in-slice components together. An odd number of iterations ends on an
    overshoot, which is amplified from one solver step to the next if it is 1/3 or more.
    """
    axis_count: int = field.shape[1] - 2 * is_directional
    overshoot = min(0.25 ** (1 / iterations), 0.9) if iterations % 2 else 0.9
    return float((1 + overshoot) / (4 * axis_count * weight + 2 * knee))


def update_dual_field(
    volume: Array, weight: float, field: Array, z_mask: Array, knee: float, iterations: int
) -> None:
    """Take one ascent step on `field` in place, given the primal `volume` computed from it.

    `iterations`, the number of ascent steps per solver step, affects only the step size.
    """
    rows = volume.reshape(len(volume), -1)
    dual_step = _compute_dual_step(field, weight, knee, iterations)
    update_dual_rows(rows, np.float32(dual_step), np.float32(1 - dual_step * knee), z_mask, field)


@functools.singledispatch
def update_dual_rows(rows: Array, dual_step: Any, decay: Any, z_mask: Array, field: Array) -> None:
    """Apply `_update_dual_row` to every row. Dispatches on the array type of `rows`."""
    padded = np.zeros((len(rows), field.shape[2]), np.float32)
    padded[:, : rows.shape[1]] = rows
    _update_padded_rows(padded, dual_step, decay, z_mask, field)


@kernel
def _update_padded_rows(
    padded: Array, dual_step: float, decay: float, z_mask: Array, field: Array
) -> None:
    for y in range(len(padded)):
        next_row = padded[min(y + 1, len(padded) - 1)]
        _update_dual_row(padded[y], next_row, dual_step, decay, z_mask, field[y])


def compute_prox(
    volume: Array, gradient: Array, step_size: float, weight: float, lower: Array, upper: Array,
    field: Array, z_mask: Array, iterations: int, knee: float = 0,
    guide: FixedPointArray | None = None, may_overwrite_gradient: bool = False,
) -> Array:  # fmt: skip
    """Approximately minimize ½‖w - (volume - step_size · gradient)‖² + weight · TV(w) in bounds.

    Args:
        volume: The current iterate; float32, of shape (rows, columns, slices).
        gradient: The loss gradient, with the shape and dtype of `volume`.
        step_size: The solver's step size.
        weight: The step size times the regularization strength.
        lower: The lower bound on w, of shape (1, columns * slices) or (rows, columns * slices).
        upper: The upper bound on w, with the same choice of shapes.
        field: The dual field. It is the warm start, and is updated in place.
        z_mask: The result of `create_z_mask`.
        iterations: The number of dual iterations. With 0, `field` is only read.
        knee: The gradient magnitude below which the penalty is quadratic.
        guide: If given, the penalty and the layout of `field` are those of `directional_kernels`.
        may_overwrite_gradient: Whether the result may take the memory of `gradient`.

    Returns:
        The array w, with the shape of `volume`.
    """
    is_in_place = may_overwrite_gradient and not is_gpu_array(volume)
    result = as_contiguous(gradient) if is_in_place else memory.allocate_empty(volume.shape, volume)
    rows, gradient_rows, out = [x.reshape(len(volume), -1) for x in (volume, gradient, result)]
    dual_step = _compute_dual_step(field, weight, knee, iterations, guide is not None)
    scalars = [np.float32(x) for x in (step_size, weight, dual_step, 1 - dual_step * knee)]
    run_dual_iterations(
        rows, gradient_rows, out, field, scalars, lower, upper, z_mask, iterations, guide
    )
    return result


@functools.singledispatch
def run_dual_iterations(
    rows: Array, gradient: Array, result: Array, field: Array, scalars: list[np.float32],
    lower: Array, upper: Array, z_mask: Array, iterations: int, guide: FixedPointArray | None,
) -> None:  # fmt: skip
    """Run the iterations of `compute_prox`. Dispatches on the array type of `rows`."""
    # Each thread recomputes, on a private copy, the halo rows that its own rows depend on.
    halo = iterations + 1

    def copy_halos(array: Array, start: int, stop: int) -> tuple[Array, Array]:
        return array[max(start - halo, 0) : start].copy(), array[stop : stop + halo].copy()

    blocks = [
        (start, stop, copy_halos(field, start, stop), copy_halos(gradient, start, stop))
        for start, stop in partition_range(len(rows), work=rows.size)
    ]
    shared_args = field, rows, gradient, result, *scalars, lower, upper, z_mask, iterations, guide
    run_concurrently(_iterate_block, [(*block, *shared_args) for block in blocks])


@kernel
def _iterate_block(
    start: int, stop: int, field_halos: tuple[Array, Array], gradient_halos: tuple[Array, Array],
    field: Array, rows: Array, gradient: Array, result: Array,
    step_size: float, weight: float, dual_step: float, decay: float,
    lower: Array, upper: Array, z_mask: Array, iterations: int, guide: FixedPointArray | None,
) -> None:  # fmt: skip
    """Run all iterations in one pass over memory; each lags the previous one by one row."""
    row_length = rows.shape[1]
    slices = field.shape[2] - row_length
    top, bottom = start - len(field_halos[0]), stop + len(field_halos[1])
    zero_row = np.zeros_like(field[0])
    ring_buffer = np.zeros((iterations + 1, 2, row_length + slices), np.float32)
    for wavefront in range(top, bottom + iterations + 1):
        for iteration in range(iterations + 1):
            y = wavefront - iteration
            if not top <= y <= bottom:
                continue
            dual_above = zero_row if y == top else _get_row(y - 1, start, stop, field, field_halos)
            current, previous = ring_buffer[iteration, y % 2], ring_buffer[iteration, (y - 1) % 2]
            if y == bottom:
                current = previous
            else:
                dual_y = _get_row(y, start, stop, field, field_halos)
                inputs = rows[y], _get_row(y, start, stop, gradient, gradient_halos), step_size
                bounds = lower[y % len(lower)], upper[y % len(upper)]
                if guide is None:
                    _compute_primal_row(*inputs, dual_y, dual_above, weight, bounds, current)
                else:
                    directional_kernels.compute_primal_row(
                        *inputs, dual_y, dual_above, weight, bounds, current
                    )
                if iteration == iterations and start <= y < stop:
                    _copy_row(current, result[y])  # The row kernels are slow if arrays overlap.
            if iteration < iterations and y > top:
                if guide is None:
                    _update_dual_row(previous, current, dual_step, decay, z_mask, dual_above)
                elif y < bottom:
                    guide_row, is_border = guide[(y - 1) % len(guide)], y in (1, len(rows) - 1)
                    directional_kernels.update_dual_row(
                        previous, current, dual_step, guide_row, z_mask, dual_above, is_border
                    )


@kernel
def _get_row(y: int, start: int, stop: int, array: Array, halos: tuple[Array, Array]) -> Array:
    if y < start:
        return halos[0][y - start]
    return array[y] if y < stop else halos[1][y - stop]


@inner_kernel
def _copy_row(source: Array, target: Array) -> None:
    for k in range(len(target)):
        target[k] = source[k]


@inner_kernel
def _compute_primal_row(
    row: Array, gradient: Array, step_size: float, dual_row: Array, dual_above: Array,
    weight: float, bounds: tuple[Array, Array], out: Array,
) -> None:  # fmt: skip
    """Set out = row - step_size · gradient + weight · div(field), clipped to `bounds`."""
    lower, upper = bounds
    slices = dual_row.shape[1] - len(row)
    y, y_up = dual_row[0, slices:], dual_above[0, slices:]
    x, x_left = dual_row[1, slices:], dual_row[1]
    z, z_previous = dual_row[-1, slices:], dual_row[-1, slices - 1 :]
    for k in range(len(row)):
        divergence = y[k] - y_up[k] + x[k] - x_left[k]
        if slices > 1:
            divergence += z[k] - z_previous[k]
        value = row[k] - step_size * gradient[k] + weight * divergence
        out[k] = directional_kernels.clip_to_bounds(value, lower[k], upper[k])


@inline_function
def project_onto_unit_ball(y: Any, x: Any, z: Any) -> tuple[Any, Any, Any]:
    scale = np.float32(1) / np.sqrt(max(y * y + x * x + z * z, np.float32(1)))
    return y * scale, x * scale, z * scale


@inner_kernel
def _update_dual_row(
    row: Array, next_row: Array, dual_step: float, decay: float, z_mask: Array, dual_row: Array
) -> None:
    """Set dual_row = decay · dual_row + dual_step · grad(row), projected onto the unit ball."""
    row_length = len(z_mask)
    slices = dual_row.shape[1] - row_length
    for k in range(row_length, row_length + slices):
        row[k] = row[k - slices]
    next_x, next_z = row[slices:], row[1:]
    y, x, z = dual_row[0, slices:], dual_row[1, slices:], dual_row[-1, slices:]
    if slices == 1:
        for k in range(row_length):
            new_y = decay * y[k] + dual_step * (next_row[k] - row[k])
            new_x = decay * x[k] + dual_step * (next_x[k] - row[k])
            y[k], x[k], _ = project_onto_unit_ball(new_y, new_x, np.float32(0))
        return
    for k in range(row_length):
        new_y = decay * y[k] + dual_step * (next_row[k] - row[k])
        new_x = decay * x[k] + dual_step * (next_x[k] - row[k])
        new_z = decay * z[k] + dual_step * (next_z[k] - row[k]) * z_mask[k]
        y[k], x[k], z[k] = project_onto_unit_ball(new_y, new_x, new_z)
