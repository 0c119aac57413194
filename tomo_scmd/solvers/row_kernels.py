"""Compiled single-row SCMD steps, for the built-in elementwise mirror maps and regularizers.

Matrix rows are stored as pairs of adjacent columns, because a ray intersects voxels in such pairs,
and a pair fills one SIMD register. Vectors of unknowns end in a padding pair, which the padding
entries of each row refer to.

Without a regularizer, the cost of a step is proportional to the nonzeros of its row and not to the
number of unknowns, because the averages and the distance from the anchor can be updated from the
changed entries alone:

    Σ weight[t] w[t] = (total weight) · (last w) - Σ (cumulative weight) · (change in w)
    D(w̄, w) = Ψ(w̄) + Ψ*(v) - ⟨w̄, v⟩
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.objective import formulas
from tomo_scmd.objective.formulas import Loss, MirrorParameters, Penalty
from tomo_scmd.runtime import simd
from tomo_scmd.runtime.jit import inline_function, kernel

PADDING = 2  # Extra entries at the end of a vector of unknowns.
_PAIR = simd.make_lanes(2)
# Rows are padded to a multiple of this unroll factor: a remainder loop of random length would
# cause branch mispredictions.
_UNROLL = 4


class PairedRows(NamedTuple):
    """A CSR matrix whose entries are pairs of adjacent columns."""

    row_starts: Any
    """The index of each row's first pair, followed by the total number of pairs."""
    columns: Any
    """The first column of each pair."""
    values: Any
    """Two values for each pair."""


class KernelObjective(NamedTuple):
    """The loss, mirror map, constraint and regularizer, in types that Numba accepts."""

    targets: Doubles
    loss: Loss
    form: MirrorParameters
    min_dual: float
    penalty: Penalty
    strength: float
    log_prior: Doubles


def build_paired_rows(matrix: csr_array) -> PairedRows:
    row_starts = np.zeros(matrix.shape[0] + 1, np.intp)
    # Allocating the upper bound is free: pages that are never written use no physical memory.
    max_pairs = matrix.nnz + _UNROLL * matrix.shape[0]
    columns, values = np.empty(max_pairs, np.uint32), np.empty(2 * max_pairs, matrix.dtype)
    csr_arrays = matrix.indptr, matrix.indices, matrix.data
    _pack_pairs(*csr_arrays, matrix.shape[1], PairedRows(row_starts, columns, values))
    return PairedRows(row_starts, columns[: row_starts[-1]], values[: 2 * row_starts[-1]])


@kernel
def _pack_pairs(indptr: Any, columns: Any, values: Any, pad_column: int, out: PairedRows) -> None:
    pair, one = np.uintp(0), np.uintp(1)
    for row in range(len(indptr) - 1):
        entry, stop = np.uintp(indptr[row]), np.uintp(indptr[row + 1])
        while entry < stop:
            out.columns[pair], out.values[pair + pair] = columns[entry], values[entry]
            entry += one
            out.values[pair + pair + one] = 0
            if entry < stop and columns[entry] == columns[entry - one] + 1:
                out.values[pair + pair + one] = values[entry]
                entry += one
            pair += one
        while pair % np.uintp(_UNROLL):
            out.columns[pair], out.values[pair + pair], out.values[pair + pair + one] = (
                pad_column, 0, 0,
            )  # fmt: skip
            pair += one
        out.row_starts[row + 1] = pair


def run_row_steps(
    matrix: PairedRows, objective: KernelObjective, rows: Indices, step_sizes: Doubles,
    dual: Doubles, weights: Doubles, corrections: Doubles, anchor: Doubles, threshold: float,
) -> int:  # fmt: skip
    """Run one SCMD step for each entry of `rows`.

    Args:
        matrix: The system matrix. For averages and selection, each row's columns must be sorted,
            so that no pairs overlap.
        objective: The loss, mirror map and regularizer.
        rows: The matrix row of each step, shape (steps,).
        step_sizes: The size of each step, shape (steps,).
        dual: The dual iterate v, shape (unknowns + PADDING,); updated in place.
        weights: The cumulative weight of each average before each step, shape (averages, steps).
        corrections: Accumulates Σ (cumulative weight) · (change in w) for each average, shape
            (averages, unknowns + PADDING).
        anchor: The anchor w̄, shaped like `dual`; or empty, to skip the selection criterion.
        threshold: The right-hand side of the selection criterion.

    Returns:
        The index into `rows` of the last step whose iterate met the criterion, or -1.
    """
    is_update_only = objective.penalty == Penalty.NONE and len(anchor) == len(weights) == 0
    # Encoded as tuple lengths, the flags are compile-time constants, so the loops do not branch.
    flags = simd.make_lanes(objective.form.is_exponential + 1), simd.make_lanes(is_update_only + 1)
    rule_arguments = weights, corrections, anchor, threshold
    return _run_row_steps(matrix, objective, rows, step_sizes, dual, *rule_arguments, *flags)


@kernel
def _run_row_steps(
    matrix: PairedRows, objective: KernelObjective, rows: Indices, step_sizes: Doubles,
    dual: Doubles, weights: Doubles, corrections: Doubles, anchor: Doubles, threshold: float,
    exponential_flag: simd.Lanes, update_only_flag: simd.Lanes,
) -> int:  # fmt: skip
    row_starts, columns, values = matrix
    form = MirrorParameters(
        len(exponential_flag) > 1, objective.form.dual_threshold, objective.form.inner_slope
    )
    min_dual = objective.min_dual
    is_update_only = len(update_only_flag) > 1
    is_dense = not is_update_only and objective.penalty != Penalty.NONE
    all_pairs = np.arange(0, len(dual) - PADDING, 2).astype(np.uint32)
    # old_dual holds the values before the step of the pairs that it changes.
    old_dual, flat_corrections = np.empty(2 * (len(dual) + _UNROLL)), corrections.reshape(-1)
    last_qualifying_step = -1
    for step in range(len(rows)):
        _prefetch_rows(matrix, objective.targets, rows, step)
        row = np.uintp(rows[step])
        start, stop = np.uintp(row_starts[row]), np.uintp(row_starts[row + np.uintp(1)])
        prediction = _compute_dot_product(matrix, start, stop, form, dual)
        derivative = formulas.compute_loss_derivative(
            objective.loss, prediction, objective.targets[row]
        )
        row_scale = simd.zeros(dual, _PAIR) + step_sizes[step] * derivative

        changed = all_pairs if is_dense or is_update_only else columns[start:stop]
        if not is_update_only:
            for k in range(len(changed)):
                simd.store(old_dual, 2 * k, simd.load(dual, changed[k], _PAIR))
        lower_bound = -np.inf if is_dense else min_dual
        for pair in range(start, stop):
            updated = simd.load(dual, columns[pair], _PAIR) - row_scale * simd.load(
                values, pair + pair, _PAIR
            )
            simd.store(dual, columns[pair], np.maximum(updated, lower_bound))
        if is_update_only:
            continue
        if is_dense:
            _apply_regularizer(dual, objective, step_sizes[step])
        for average in range(len(weights)):
            for k in range(len(changed)):
                old, new = simd.load(old_dual, 2 * k, _PAIR), simd.load(dual, changed[k], _PAIR)
                change = formulas.map_to_primal(form, new) - formulas.map_to_primal(form, old)
                index = average * len(dual) + changed[k]
                correction = simd.load(flat_corrections, index, _PAIR)
                simd.store(flat_corrections, index, correction + change * weights[average, step])
        if len(anchor):
            decrease = simd.zeros(dual, _PAIR)  # D(w̄, w[t]) - D(w̄, w[t+1])
            for k in range(len(changed)):
                old, new = simd.load(old_dual, 2 * k, _PAIR), simd.load(dual, changed[k], _PAIR)
                term = formulas.compute_conjugate(form, old) - formulas.compute_conjugate(form, new)
                decrease = decrease + (term + simd.load(anchor, changed[k], _PAIR) * (new - old))
            if simd.reduce_sum(decrease) <= threshold:
                last_qualifying_step = step
    return last_qualifying_step


@inline_function
def _compute_dot_product(
    matrix: PairedRows, start: Any, stop: Any, form: MirrorParameters, dual: Doubles
) -> Any:
    """Return ⟨row, w⟩, with `_UNROLL` accumulators to hide the latency of the additions."""
    sum_0 = sum_1 = sum_2 = sum_3 = simd.zeros(dual, _PAIR)
    for pair in range(np.intp(start), np.intp(stop), _UNROLL):
        sum_0 = sum_0 + _multiply_pair(matrix, pair, form, dual)
        sum_1 = sum_1 + _multiply_pair(matrix, pair + 1, form, dual)
        sum_2 = sum_2 + _multiply_pair(matrix, pair + 2, form, dual)
        sum_3 = sum_3 + _multiply_pair(matrix, pair + 3, form, dual)
    return simd.reduce_sum((sum_0 + sum_1) + (sum_2 + sum_3))


@inline_function
def _multiply_pair(matrix: PairedRows, pair: int, form: MirrorParameters, dual: Doubles) -> Any:
    w = formulas.map_to_primal(form, simd.load(dual, matrix.columns[np.uintp(pair)], _PAIR))
    return w * simd.load(matrix.values, 2 * pair, _PAIR)


@inline_function
def _apply_regularizer(dual: Doubles, objective: KernelObjective, step_size: float) -> None:
    weight = step_size * objective.strength
    for k in range(len(dual) - PADDING):
        updated = formulas.apply_resolvent(
            objective.penalty, objective.form, dual[k], weight, objective.log_prior[k]
        )
        dual[k] = np.maximum(updated, objective.min_dual)


@inline_function
def _prefetch_rows(matrix: PairedRows, targets: Doubles, rows: Indices, step: int) -> None:
    """Prefetch upcoming rows: a random row is a cache miss, which takes longer than its step."""
    if step + 8 < len(rows):
        simd.prefetch(matrix.row_starts, rows[step + 8])
        simd.prefetch(targets, rows[step + 8])
        start = matrix.row_starts[np.uintp(rows[step + 3])]
        for cache_line in range(3):
            simd.prefetch(matrix.columns, start + 16 * cache_line)
        for cache_line in range(5):
            simd.prefetch(matrix.values, 2 * start + 16 * cache_line)
