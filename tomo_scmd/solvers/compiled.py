"""Dispatch of SCMD steps to the compiled single-row kernel, for the components that it supports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.objective import formulas
from tomo_scmd.objective.formulas import Penalty
from tomo_scmd.objective.mirrors import Point, get_mirror_parameters
from tomo_scmd.objective.regularizers import L1, L2, CompositeStep, ElementwiseRegularizer, Entropy
from tomo_scmd.solvers.outputs import RunningAverage, SelectedIterate
from tomo_scmd.solvers.row_kernels import PADDING, KernelObjective, run_row_steps
from tomo_scmd.solvers.rows import RandomRowEstimator

# The `selected` rule returns the last iterate that meets its criterion, and most iterates do. So
# only this many final steps of a chunk are tested, unless none of them meets it.
_SELECTION_TAIL_STEPS = 64
_EMPTY_VECTOR, _EMPTY_MATRIX = np.zeros(0), np.zeros((0, 0))


def is_supported(estimator: object, step: CompositeStep) -> bool:
    """Return whether the kernel implements this estimator, mirror map and regularizer."""
    return (
        isinstance(estimator, RandomRowEstimator)
        and estimator.batch_size == 1
        and step.bounds is None
        and get_mirror_parameters(step.mirror) is not None
        and type(step.regularizer) in (type(None), L1, L2, Entropy)
    )


def run_chunk(
    point: Point,
    step_numbers: Indices,
    step_sizes: Doubles,
    estimator: Any,
    step: CompositeStep,
    averages: Sequence[RunningAverage],
    selection: SelectedIterate | None,
) -> Point:
    """Run consecutive SCMD steps in the kernel.

    Args:
        point: The iterate before the first step.
        step_numbers: The paper's t for each step, shape (steps,).
        step_sizes: η[t] for each step, shape (steps,).
        estimator: A row estimator for which `is_supported(estimator, step)` holds.
        step: The composite step.
        averages: Running averages, updated in place.
        selection: The `selected` rule, if it is tracked; updated in place.

    Returns:
        The iterate after the last step.
    """
    objective = _build_objective(estimator, step, point.w.shape)
    rows = estimator.sample_rows(len(step_numbers))

    def pad_vector(values: Any) -> Doubles:
        return np.append(np.asarray(values, float), np.zeros(PADDING))

    def unpad_vector(values: Doubles) -> Any:
        return values[:-PADDING].astype(point.w.dtype, copy=False).reshape(point.w.shape)

    def run_segment(
        dual: Doubles, segment: slice, cumulative_weights: Doubles = _EMPTY_MATRIX,
        corrections: Doubles = _EMPTY_MATRIX, anchor: Doubles = _EMPTY_VECTOR,
    ) -> int:  # fmt: skip
        return run_row_steps(
            estimator.paired_rows, objective, rows[segment], step_sizes[segment], dual,
            np.ascontiguousarray(cumulative_weights[:, segment]), corrections,
            anchor, selection.threshold if selection else 0.0,
        )  # fmt: skip

    active = [(average, average.weight_function(step_numbers + 1)) for average in averages]
    active = [(average, weights) for average, weights in active if weights.any()]
    cumulative_weights = np.zeros((len(active), len(step_numbers) + 1))
    for partial_sums, (_, weights) in zip(cumulative_weights, active, strict=True):
        np.cumsum(weights, dtype=float, out=partial_sums[1:])

    dual = pad_vector(point.dual)
    corrections = np.zeros((len(active), len(dual)))
    tail_start = max(len(step_numbers) - _SELECTION_TAIL_STEPS, 0) if selection else 0
    checkpoints = []
    for segment in [slice(0, tail_start)] * (tail_start > 0) + [
        slice(tail_start, len(step_numbers))
    ]:
        checkpoints.append((segment, dual.copy()))
        run_segment(dual, segment, cumulative_weights, corrections)
    w = formulas.map_to_primal(objective.form, dual)
    for (average, _), weight_sum, correction in zip(
        active, cumulative_weights[:, -1], corrections, strict=True
    ):
        average.accumulate(unpad_vector(weight_sum * w - correction), 1, float(weight_sum))

    if selection and selection.anchor is not None:
        # Replay a segment to find its last qualifying step, and again to recover that iterate.
        for segment, start_dual in reversed(checkpoints):
            index = run_segment(start_dual.copy(), segment, anchor=pad_vector(selection.anchor))
            if index >= 0:
                run_segment(start_dual, slice(segment.start, segment.start + index))
                selection.selected_w = unpad_vector(
                    formulas.map_to_primal(objective.form, start_dual)
                )
                selection.selected_step = int(step_numbers[segment][index])
                break
    return Point(unpad_vector(w), unpad_vector(dual))


def _build_objective(
    estimator: RandomRowEstimator, step: CompositeStep, shape: tuple[int, ...]
) -> KernelObjective:
    form, penalty, log_prior = get_mirror_parameters(step.mirror), Penalty.NONE, _EMPTY_VECTOR
    if isinstance(step.regularizer, ElementwiseRegularizer):
        form, penalty = step.regularizer.get_step_parameters(step.mirror), step.regularizer.penalty
        log_prior = np.full(shape, step.regularizer.log_prior, float).reshape(-1)
    assert form is not None
    return KernelObjective(
        estimator.targets, estimator.loss, form, step.min_dual, penalty, float(step.strength),
        log_prior,
    )  # fmt: skip
