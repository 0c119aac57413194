"""The inner loop of parallel- and fan-beam projection: weighted sums of gathered rows.

A kernel computes a small table of taps for a tile of outputs (rays or voxels), and
`accumulate_taps` applies the same table to every slice. Term t adds to output e:

    source[indices[t, e]] * lower_weights[t, e]
    + source[indices[t, e] + stride] * upper_weights[t, e]

where `source` and `target` are flattened arrays of rows, each with one value per slice.
"""

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array
from tomo_scmd.runtime import memory, simd
from tomo_scmd.runtime.jit import inline_function, inner_kernel
from tomo_scmd.runtime.simd import Lanes

MAX_TILE_LENGTH = 128
MAX_TERMS = 24
Taps = tuple[NDArray[np.uint32], Array, Array]

# Compile-time SIMD lane counts.
_X1, _X2, _X4, _X8, _X16, _X32 = (simd.make_lanes(2**power) for power in range(6))
_TAIL_MASK = np.repeat(np.array([0, 1], np.float32), 32)


def allocate_taps() -> Taps:
    """Return flat (MAX_TERMS, MAX_TILE_LENGTH) index and weight tables, aligned to cache lines."""
    indices, lower_weights, upper_weights = memory.allocate_empty(
        (3, MAX_TERMS * MAX_TILE_LENGTH + 16)
    )
    return indices.view(np.uint32), lower_weights, upper_weights


@inline_function
def choose_tile_length(slice_count: int) -> int:
    """Long tiles amortize the setup cost; short tiles keep many slices in cache."""
    return MAX_TILE_LENGTH if slice_count <= 4 else MAX_TILE_LENGTH // 4


@inline_function
def _accumulate_across_slices(
    target: Array, first_row: int, outputs: range, source: Array, stride: int, slice_count: int,
    taps: Taps, term_count: int, lanes: Lanes,
) -> None:  # fmt: skip
    """Apply the taps with one slice per SIMD lane."""
    indices, lower_weights, upper_weights = taps
    for output in outputs:
        for first_slice in range(0, slice_count, len(lanes)):
            # The last vector overlaps slices that are already summed; those lanes are masked.
            z = min(first_slice, slice_count - len(lanes))
            lower = upper = simd.zeros(source, lanes)
            for term in range(term_count):
                tap = term * MAX_TILE_LENGTH + output
                index = indices[np.uintp(tap)] * slice_count + z
                lower = lower + simd.load(source, index, lanes) * simd.load(lower_weights, tap, _X1)
                index += stride * slice_count
                upper = upper + simd.load(source, index, lanes) * simd.load(upper_weights, tap, _X1)
            total = lower + upper
            if z < first_slice:
                total = total * simd.load(_TAIL_MASK, 32 - (first_slice - z), lanes)
            target_index = (first_row + output) * slice_count + z
            simd.store(target, target_index, simd.load(target, target_index, lanes) + total)


@inline_function
def _accumulate_across_outputs(
    target: Array, first_row: int, output_count: int, source: Array, stride: int,
    taps: Taps, term_count: int, output_lanes: Lanes, slice_lanes: Lanes,
) -> int:  # fmt: skip
    """For one or two slices, pack several outputs per vector. Return the number processed."""
    indices, lower_weights, upper_weights = taps
    processed_count = output_count - output_count % len(output_lanes)
    for output in range(0, processed_count, len(output_lanes)):
        total = simd.load(target, (first_row + output) * len(slice_lanes), _X8)
        for term in range(term_count):
            tap = term * MAX_TILE_LENGTH + output
            if stride == 1:
                lower, upper = simd.gather(source, 0, indices, tap, slice_lanes, _X2)
            else:
                (lower,) = simd.gather(source, 0, indices, tap, slice_lanes, _X1)
                (upper,) = simd.gather(source, stride, indices, tap, slice_lanes, _X1)
            lower = lower * simd.load(lower_weights, tap, output_lanes)
            total = total + (lower + upper * simd.load(upper_weights, tap, output_lanes))
        simd.store(target, (first_row + output) * len(slice_lanes), total)
    return processed_count


@inner_kernel
def accumulate_taps(
    target: Array, first_row: int, output_count: int, source: Array, stride: int, slice_count: int,
    taps: Taps, term_count: int,
) -> None:  # fmt: skip
    """Add the first `term_count` terms to `output_count` rows of `target`, from `first_row` on."""
    processed_count = 0
    if slice_count == 1:
        processed_count = _accumulate_across_outputs(
            target, first_row, output_count, source, stride, taps, term_count, _X8, _X1
        )
    elif slice_count == 2:
        processed_count = _accumulate_across_outputs(
            target, first_row, output_count, source, stride, taps, term_count, _X4, _X2
        )
    arguments = (
        target, first_row, range(processed_count, output_count), source, stride, slice_count,
        taps, term_count,
    )  # fmt: skip
    if slice_count == 32 or slice_count > 48:
        _accumulate_across_slices(*arguments, _X32)
    elif slice_count >= 16:
        _accumulate_across_slices(*arguments, _X16)
    elif slice_count >= 8:
        _accumulate_across_slices(*arguments, _X8)
    elif slice_count >= 4:
        _accumulate_across_slices(*arguments, _X4)
    elif slice_count >= 2:
        _accumulate_across_slices(*arguments, _X2)
    else:
        _accumulate_across_slices(*arguments, _X1)
