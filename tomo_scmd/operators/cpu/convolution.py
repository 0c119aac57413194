"""The CPU kernel of the FFT filters along the detector.

Two adjacent views are the real and the imaginary part of one signal. So round-off mixes views, but
never slices: a row's result does not depend on the other rows of the block.
"""

from typing import Any

from tomo_scmd.array_types import Array
from tomo_scmd.operators.cpu.vector_fft import (
    LANE_COUNT,
    LANES,
    FftPlan,
    allocate_aligned,
    fill_zeros,
    transform,
)
from tomo_scmd.runtime import simd
from tomo_scmd.runtime.jit import inline_function, kernel

SIGNAL_COUNT = LANE_COUNT // 2
"""The signals in one transform."""

_SIGNALS, _X1 = simd.make_lanes(SIGNAL_COUNT), simd.make_lanes(1)


@inline_function
def _locate_signal(signal: int, shape: Any) -> tuple[int, int]:
    """Return the offsets of a signal's two views. An unpaired last view is its own partner."""
    view_count, column_count, slice_count = shape
    view, view_size = signal // slice_count * 2, column_count * slice_count
    first = view * view_size + signal % slice_count
    return first, first + view_size * (view + 1 < view_count)


@inline_function
def _is_contiguous(first_signal: int, slice_count: int) -> bool:
    return first_signal % slice_count + SIGNAL_COUNT <= slice_count


@kernel
def convolve_signals(
    start: int, stop: int, data: Array, response: Array, plan: FftPlan, result: Array
) -> None:
    """Filter groups of SIGNAL_COUNT signals, numbered by view pair and then by slice.

    `response` holds all frequencies, divided by their number.
    """
    length, slice_count = len(plan.offsets), data.shape[2]
    signal_count = (len(data) + 1) // 2 * slice_count
    source, target = data.reshape(-1), result.reshape(-1)
    values, spectrum = allocate_aligned(length * LANE_COUNT), allocate_aligned(length * LANE_COUNT)
    for group in range(start, stop):
        first = group * SIGNAL_COUNT
        signals = range(first, min(first + SIGNAL_COUNT, signal_count))
        if _is_contiguous(first, slice_count):
            real, imaginary = _locate_signal(first, data.shape)
            for column in range(data.shape[1]):
                even = simd.load(source, real + column * slice_count, _SIGNALS)
                odd = simd.load(source, imaginary + column * slice_count, _SIGNALS)
                simd.store(values, column * LANE_COUNT, simd.interleave(even, odd))
            fill_zeros(values[data.shape[1] * LANE_COUNT :])
        else:
            fill_zeros(values)
            for signal in signals:
                real, imaginary = _locate_signal(signal, data.shape)
                for column in range(data.shape[1]):
                    even = simd.load(source, real + column * slice_count, _X1)
                    odd = simd.load(source, imaginary + column * slice_count, _X1)
                    lane = column * LANE_COUNT + 2 * (signal - first)
                    simd.store(values, lane, simd.interleave(even, odd))
        transform(values, plan)
        for k in range(length):
            simd.store(
                spectrum, k * LANE_COUNT, simd.load(values, plan.offsets[k], LANES) * response[k]
            )
        transform(spectrum, plan)
        if _is_contiguous(first, slice_count):
            real, imaginary = _locate_signal(first, result.shape)
            for column in range(result.shape[1]):
                pairs = simd.load(spectrum, plan.inverse_offsets[column], LANES)
                even, odd = simd.deinterleave(pairs)
                simd.store(target, imaginary + column * slice_count, odd)
                simd.store(target, real + column * slice_count, even)
        else:
            for signal in signals:
                real, imaginary = _locate_signal(signal, result.shape)
                for column in range(result.shape[1]):
                    lane = plan.inverse_offsets[column] + 2 * (signal - first)
                    odd_value = simd.load(spectrum, lane + 1, _X1)
                    simd.store(target, imaginary + column * slice_count, odd_value)
                    simd.store(target, real + column * slice_count, simd.load(spectrum, lane, _X1))
