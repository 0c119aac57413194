"""Second-order total generalized variation (TGV), which preserves linear ramps as well as edges.

Each solver step continues a primal-dual iteration on three fields: the vector field v, the dual
field p of grad w - v, and the dual field q of the symmetrized gradient of v. Arrays have the layout
described in `tv_kernels`.
"""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.objective import tv_kernels
from tomo_scmd.objective.mirrors import MirrorMap
from tomo_scmd.objective.regularizers import CompositeStep
from tomo_scmd.objective.tv import VariationRegularizer, VariationStep, compute_magnitudes
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.validation import validate_positive_number

# The step size of v, relative to the regularization weight.
_RELATIVE_V_STEP = 0.1
# The number of iterations with which `TGV.value` minimizes over v.
_VALUE_ITERATIONS = 300


@dataclass(frozen=True, kw_only=True)
class TGV(VariationRegularizer):
    """Second-order TGV: r = min over v of Σ ‖grad w - v‖ + bend · Σ ‖sym grad v‖.

    grad uses forward differences for w and backward differences for v, which is zero outside the
    volume. The first sum omits the difference at the last index of each axis. TGV requires the
    Euclidean mirror map, and also takes `across_slices` and `shape`, as `TotalVariation` does.

    Args:
        iterations: The number of primal-dual iterations per solver step, from 1 to 100,000.
        bend: The weight of the second-order term relative to the first-order term.

    Raises:
        InputError: If `iterations` is out of range or `bend` is not a positive number.
    """

    # Higher than for TV, because v converges more slowly than TV's dual field.
    iterations: int = field(default=6, kw_only=False)
    bend: float = 3.0
    extra_images = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_positive_number(self.bend, "bend")

    def value(self, w: Array) -> float:
        """Return an upper bound on r(w), from a fixed number of iterations on v."""
        volume = np.ascontiguousarray(self.reshape_to_volume(w), np.float32)
        state = _PrimalDualState(volume, self)
        gradient = self.compute_gradient(volume)[: state.axis_count]
        for _ in range(_VALUE_ITERATIONS):
            state.update_fields(volume, float(compute_magnitudes(gradient).mean()) or 1)
        v = [state.v[:, axis].reshape(volume.shape) for axis in range(state.axis_count)]
        axis_pairs = itertools.product(range(state.axis_count), repeat=2)
        sym_gradient = [
            (np.diff(v[i], axis=j, prepend=0) + np.diff(v[j], axis=i, prepend=0)) / 2
            for i, j in axis_pairs
        ]
        residuals = [gradient_i - v_i for gradient_i, v_i in zip(gradient, v, strict=True)]
        for axis, residual in enumerate(residuals):
            np.moveaxis(residual, axis, 0)[-1] = 0
        return float(
            compute_magnitudes(residuals).sum() + self.bend * compute_magnitudes(sym_gradient).sum()
        )

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        self.require_euclidean(mirror)
        return _TGVStep(mirror, self, strength, min_dual)


class _PrimalDualState:
    """The fields v, p and q, and v_bar, the extrapolation of v."""

    def __init__(self, volume: Array, tgv: TGV) -> None:
        rows, columns, self.slices = volume.shape
        self.axis_count = ndim = 3 if self.slices > 1 and tgv.across_slices else 2
        self.p, self._q_radius = tv_kernels.allocate_dual_field(volume), tgv.bend
        self.v, self._v_bar, self._q = (
            memory.allocate_zeros((rows, component_count, columns * self.slices), volume)
            for component_count in (ndim, ndim, ndim * (ndim + 1) // 2)
        )

    def update_fields(self, volume: Array, weight: float) -> None:
        """Run one iteration, given the primal `volume` computed from the current p."""
        rows, v_step = volume.reshape(len(volume), -1), _RELATIVE_V_STEP * weight
        p_step = 1.5 / (4 * self.axis_count * weight + 4 * v_step)
        q_step = 0.5 / (4 * self.axis_count * v_step)
        scalars = [np.float32(x) for x in (p_step, q_step, self._q_radius, v_step)]
        run_primal_dual_iteration(rows, self.v, self._v_bar, self.p, self._q, scalars, self.slices)


@functools.singledispatch
def run_primal_dual_iteration(
    rows: Array, v: Array, v_bar: Array, p: Array, q: Array, scalars: list[np.float32], slices: int
) -> None:
    """Update p and q, then v and `v_bar`, in place. Dispatches on the array type of `rows`."""
    # For x and z: the index offset of the next voxel, and a mask that is 1 where that voxel exists.
    strides, masks = np.array([0, slices, 1]), np.ones((3, rows.shape[1]), np.float32)
    masks[2, slices - 1 :: slices] = 0
    cost = 4 * rows.size
    run_parallel_for(
        _update_dual_fields, len(rows), rows, v_bar, p, q, *scalars[:3], strides, masks, work=cost
    )
    run_parallel_for(
        _update_vector_field, len(rows), v, v_bar, p, q, scalars[3], strides, masks, work=cost
    )


@dataclass
class _TGVStep(VariationStep):
    regularizer: TGV

    def initialize_state(self, volume: Array) -> None:
        super().initialize_state(volume)
        self._state = _PrimalDualState(volume, self.regularizer)

    def update_volume(
        self, volume: Array, gradient: Array, step_size: float, weight: float
    ) -> Array:
        state = self._state.p, self.z_mask
        args: Any = volume, gradient, step_size, weight, *self.row_bounds, *state, 0
        for _ in range(self.regularizer.iterations):
            self._state.update_fields(tv_kernels.compute_prox(*args), weight)
        return tv_kernels.compute_prox(*args)


@inline_function
def get_packed_index(i: int, j: int, axis_count: int) -> int:
    """Return the index of entry (i, j) in a packed symmetric matrix, diagonal entries first."""
    return i if i == j else axis_count + i + j - 1


@inner_kernel
def _add_scaled(total: Array, values: Array, factor: float) -> None:
    for k in range(len(total)):
        total[k] += factor * values[k]


@inner_kernel
def _add_product(total: Array, values: Array, multipliers: Array, factor: float) -> None:
    for k in range(min(len(total), len(values))):
        total[k] += factor * values[k] * multipliers[k]


@kernel
def _add_difference(
    total: Array, row: Array, adjacent_row: Array, axis: int, factor: float, is_forward: bool,
    strides: Any, masks: Array,
) -> None:  # fmt: skip
    """Add factor · the finite difference of `row` along `axis` to `total`, with zero padding."""
    signed_factor = np.float32(factor if is_forward else -factor)
    _add_scaled(total, row, -signed_factor)
    if axis == 0:
        _add_scaled(total, adjacent_row, signed_factor)
    elif is_forward:
        _add_product(total, row[strides[axis] :], masks[axis], signed_factor)
    else:
        _add_product(total[strides[axis] :], row, masks[axis], signed_factor)


@kernel
def _project_onto_ball(
    field: Array, start: int, diagonal_count: int, radius: float, scratch: Array
) -> None:
    """Project each voxel of a row onto the ball, counting off-diagonal components twice."""
    scratch[:] = 0
    for component in range(len(field)):
        values = field[component, start:]
        _add_product(scratch, values, values, np.float32(1 + (component >= diagonal_count)))
    for k in range(len(scratch)):
        scratch[k] = radius / np.sqrt(max(scratch[k], radius * radius))
    for component in range(len(field)):
        values = field[component, start:]
        for k in range(len(scratch)):
            values[k] *= scratch[k]


@kernel
def _update_dual_fields(
    start: int, stop: int, w: Array, v: Array, p: Array, q: Array,
    p_step: float, q_step: float, q_radius: float, strides: Any, masks: Array,
) -> None:  # fmt: skip
    """Take one projected ascent step on p and q, in the rows from `start` to `stop`."""
    axis_count, slices = v.shape[1], strides[1]
    zero_row, scratch = np.zeros_like(v[0]), np.zeros_like(w[0])
    for y in range(start, stop):
        for i in range(axis_count):
            p_row = p[y, i, slices:]
            _add_scaled(p_row, v[y, i], -p_step)
            _add_difference(p_row, w[y], w[min(y + 1, len(w) - 1)], i, p_step, True, strides, masks)
            # The last index of an axis has no forward difference, so p must not act on w there.
            if i == 0 and y == len(w) - 1:
                p_row[:] = 0
            elif i == 1:
                p_row[-slices:] = 0
            elif i == 2:
                p_row[slices - 1 :: slices] = 0
            v_above = v[y - 1, i] if y else zero_row[i]
            for j in range(axis_count):
                q_row, factor = q[y, get_packed_index(i, j, axis_count)], 1.0 if i == j else 0.5
                _add_difference(q_row, v[y, i], v_above, j, factor * q_step, False, strides, masks)
        _project_onto_ball(p[y], slices, 3, np.float32(1), scratch)
        _project_onto_ball(q[y], 0, axis_count, q_radius, scratch)


@kernel
def _update_vector_field(
    start: int, stop: int, v: Array, v_bar: Array, p: Array, q: Array,
    v_step: float, strides: Any, masks: Array,
) -> None:  # fmt: skip
    """Add v_step · (p + div q) to v, and set `v_bar` to the new v plus the same increment."""
    axis_count, slices = v.shape[1], strides[1]
    zero_row = np.zeros_like(v[0, 0])
    for y in range(start, stop):
        for i in range(axis_count):
            increment = v_bar[y, i]
            increment[:] = 0
            _add_scaled(increment, p[y, i, slices:], v_step)
            for j in range(axis_count):
                index = get_packed_index(i, j, axis_count)
                q_below = q[y + 1, index] if y + 1 < len(q) else zero_row
                _add_difference(increment, q[y, index], q_below, j, v_step, True, strides, masks)
            _add_scaled(v[y, i], increment, np.float32(1))
            _add_scaled(increment, v[y, i], np.float32(1))
