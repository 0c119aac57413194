"""A complex FFT of eight signals at once, for kernels that fuse it with their other work.

SciPy's FFT cannot be called from a kernel, so each use of it costs extra passes over memory, and
its vectors have only four lanes. Here an element of a signal is one cache line: eight pairs of a
real and an imaginary part. The transform is in place and leaves the frequencies permuted, which
costs its callers nothing, since they copy the result anyway. There is no inverse: its element k is
element -k of the forward transform.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.runtime import simd
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel

LANE_COUNT = 16
LANES = simd.make_lanes(LANE_COUNT)
_L1_CACHE_ELEMENTS = 400


class FftPlan(NamedTuple):
    """The tables of a decimation-in-frequency FFT.

    Attributes:
        stages: The rows (start, stop, span, radix), in elements and in depth-first order.
        twiddles: The cosine and the sine of 2π k / length for each k, interleaved.
        offsets: The offset in floats of each frequency k after the transform.
        inverse_offsets: The same for the frequency -k.
    """

    stages: Indices
    twiddles: Array
    offsets: Indices
    inverse_offsets: Indices


def choose_length(min_length: int, multiple: int = 1) -> int:
    """Return a supported length of at least `min_length`. `multiple` must be a power of two."""
    return multiple * int(fft.next_fast_len(-(-min_length // multiple), real=True))


@functools.lru_cache(32)
def create_plan(length: int) -> FftPlan:
    """`length` must have no prime factors but 2, 3 and 5."""
    radices, remainder = [], length
    for radix in 5, 3, 4, 2:
        while remainder % radix == 0:
            radices.append(radix)
            remainder //= radix
    assert remainder == 1

    def list_stages(start: int, span: int, radices: list[int]) -> list[tuple[int, ...]]:
        if span <= _L1_CACHE_ELEMENTS:
            return [
                (start, start + span, math.prod(radices[level:]), radix)
                for level, radix in enumerate(radices)
            ]
        stages, part = [(start, start + span, span, radices[0])], span // radices[0]
        for part_start in range(start, start + span, part):
            stages += list_stages(part_start, part, radices[1:])  # type: ignore[arg-type]
        return stages  # type: ignore[return-value]

    angles = 2 * np.pi * np.arange(length) / length
    offsets = LANE_COUNT * np.arange(length).reshape(radices).T.ravel()
    return FftPlan(
        np.array(list_stages(0, length, radices), np.int64).reshape(-1, 4),
        np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32).ravel(),
        offsets,
        offsets[-np.arange(length)],
    )


@kernel
def allocate_aligned(count: int) -> Array:
    """Return `count` zeros that start on a cache line."""
    buffer = np.zeros(count + LANE_COUNT, np.float32)
    offset = (LANE_COUNT - np.int64(buffer.ctypes.data) // 4) % LANE_COUNT
    return buffer[offset : offset + count]


@inner_kernel
def fill_zeros(values: Array) -> None:
    for k in range(len(values)):
        values[k] = 0


@inline_function
def multiply_complex(value: Any, real: float, negated_imaginary: float) -> Any:
    return value * real + simd.rotate_pairs(value) * negated_imaginary


@inline_function
def _store_rotated(values: Array, index: int, value: Any, twiddles: Array, power: int) -> None:
    if power:
        cosine, sine = twiddles[np.uint64(2 * power)], twiddles[np.uint64(2 * power + 1)]
        value = multiply_complex(value, cosine, sine)
    simd.store(values, index, value)


@inline_function
def _run_radix_2(values: Array, index: int, stride: int, twiddles: Array, power: int) -> None:
    a, b = simd.load(values, index, LANES), simd.load(values, index + stride, LANES)
    simd.store(values, index, a + b)
    _store_rotated(values, index + stride, a - b, twiddles, power)


@inline_function
def _run_radix_3(values: Array, index: int, stride: int, twiddles: Array, power: int) -> None:
    a = simd.load(values, index, LANES)
    b, c = simd.load(values, index + stride, LANES), simd.load(values, index + 2 * stride, LANES)
    even, odd = a - (b + c) * 0.5, simd.rotate_pairs(b - c) * math.sin(math.pi / 3)
    simd.store(values, index, a + (b + c))
    _store_rotated(values, index + stride, even + odd, twiddles, power)
    _store_rotated(values, index + 2 * stride, even - odd, twiddles, 2 * power)


@inline_function
def _run_radix_4(values: Array, index: int, stride: int, twiddles: Array, power: int) -> None:
    a, c = simd.load(values, index, LANES), simd.load(values, index + 2 * stride, LANES)
    b, d = simd.load(values, index + stride, LANES), simd.load(values, index + 3 * stride, LANES)
    even, odd = a - c, simd.rotate_pairs(b - d)
    simd.store(values, index, (a + c) + (b + d))
    _store_rotated(values, index + 2 * stride, (a + c) - (b + d), twiddles, 2 * power)
    _store_rotated(values, index + stride, even + odd, twiddles, power)
    _store_rotated(values, index + 3 * stride, even - odd, twiddles, 3 * power)


_COS_1, _COS_2 = math.cos(0.4 * math.pi), math.cos(0.8 * math.pi)
_SIN_1, _SIN_2 = math.sin(0.4 * math.pi), math.sin(0.8 * math.pi)


@inline_function
def _run_radix_5(values: Array, index: int, stride: int, twiddles: Array, power: int) -> None:
    a = simd.load(values, index, LANES)
    b, e = simd.load(values, index + stride, LANES), simd.load(values, index + 4 * stride, LANES)
    c = simd.load(values, index + 2 * stride, LANES)
    d = simd.load(values, index + 3 * stride, LANES)
    simd.store(values, index, a + (b + e) + (c + d))
    even = a + (b + e) * _COS_1 + (c + d) * _COS_2
    odd = simd.rotate_pairs((b - e) * _SIN_1 + (c - d) * _SIN_2)
    _store_rotated(values, index + stride, even + odd, twiddles, power)
    _store_rotated(values, index + 4 * stride, even - odd, twiddles, 4 * power)
    even = a + (b + e) * _COS_2 + (c + d) * _COS_1
    odd = simd.rotate_pairs((b - e) * _SIN_2 - (c - d) * _SIN_1)
    _store_rotated(values, index + 2 * stride, even + odd, twiddles, 2 * power)
    _store_rotated(values, index + 3 * stride, even - odd, twiddles, 3 * power)


@inner_kernel
def transform(values: Array, plan: FftPlan) -> None:
    """Apply the unnormalized forward FFT to `values`, of length · LANE_COUNT floats, in place."""
    stages, twiddles = plan.stages, plan.twiddles
    for stage in range(len(stages)):
        span, radix = stages[stage, 2], stages[stage, 3]
        count, power_step = span // radix, len(plan.offsets) // span
        stride = count * LANE_COUNT
        for start in range(stages[stage, 0], stages[stage, 1], span):
            for k in range(count):
                index = (start + k) * LANE_COUNT
                if radix == 4:
                    _run_radix_4(values, index, stride, twiddles, k * power_step)
                elif radix == 2:
                    _run_radix_2(values, index, stride, twiddles, k * power_step)
                elif radix == 5:
                    _run_radix_5(values, index, stride, twiddles, k * power_step)
                else:
                    _run_radix_3(values, index, stride, twiddles, k * power_step)
