"""Convolution layers: a SIMD kernel on the CPU, and matrix products on any other device."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.reconstruction.refinement.network import Layer
from tomo_scmd.runtime import simd
from tomo_scmd.runtime.jit import kernel

# The kernel keeps two vectors of pixels of each of four output channels in registers.
_LANE_COUNT, _GROUP_SIZE = simd.MAX_LANE_COUNT, 4
_LANES = simd.make_lanes(_LANE_COUNT)


@functools.singledispatch
def apply_layer(weights: Array, bias: Array, layer: Layer, inputs: Sequence[Array]) -> Array:
    """Convolve the concatenated channels of `inputs`, each of shape (batch, channels, y, x).

    `weights` has the shape (output channels, input channels · kernel area).
    """
    values, size = np.concatenate(inputs, axis=1), layer.kernel_size
    batch, _, height, width = values.shape
    padded = np.pad(values, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2])
    taps = weights.reshape(layer.output_channels, -1, size, size)
    output = bias[:, None]
    for y, x in itertools.product(range(size), repeat=2):
        shifted = padded[:, :, y : y + height, x : x + width].reshape(batch, -1, height * width)
        output = output + taps[:, :, y, x] @ shifted
    return np.maximum(output, layer.negative_slope * output).reshape(batch, -1, height, width)


@apply_layer.register(np.ndarray)
def _apply_layer_on_host(
    weights: Array, bias: Array, layer: Layer, inputs: Sequence[Array]
) -> Array:
    values = np.concatenate(inputs, axis=1) if len(inputs) > 1 else np.ascontiguousarray(inputs[0])
    output = np.empty((len(values), layer.output_channels, *values.shape[2:]), np.float32)
    grouped = weights.reshape(-1, _GROUP_SIZE, weights.shape[1]).swapaxes(1, 2).ravel()
    slope = np.float32(layer.negative_slope)
    _convolve_rows(values, grouped, bias, layer.kernel_size, slope, output)
    return output


@kernel
def _convolve_rows(
    values: Array, weights: Array, bias: Array, size: int, slope: Any, output: Array
) -> None:
    """`weights` is flat, in the order (group, input channel, y tap, x tap, channel in group)."""
    batch, channel_count, height, width = values.shape
    radius, block_width = size // 2, 2 * _LANE_COUNT
    # An odd number of cache lines, so that the rows of the buffers do not compete for cache sets.
    stride = (width + 31) // 32 * 32 + 16
    # The zero-padded input rows of one output row, in a ring; and that output row.
    rows = np.zeros(size * channel_count * stride, np.float32)
    sums = np.empty(len(bias) * stride, np.float32)
    offsets = np.empty(channel_count * size * size, np.int64)
    for item in range(batch):
        rows[:] = 0
        for y in range(-radius, height):
            for channel in range(channel_count):
                target = rows[((y + radius) % size * channel_count + channel) * stride + radius :]
                if y + radius < height:
                    source = values[item, channel, y + radius]
                    for x in range(width):
                        target[x] = source[x]
                else:
                    target[:width] = 0
            if y < 0:
                continue
            for dy in range(size):
                first_row = (y + dy - radius + size) % size * channel_count
                for channel in range(channel_count):
                    for dx in range(size):
                        offsets[(channel * size + dy) * size + dx] = (
                            first_row + channel
                        ) * stride + dx
            for x in range(0, width, block_width):
                for first in range(0, len(bias), _GROUP_SIZE):
                    zero = simd.zeros(rows, _LANES)
                    a0 = a1 = zero + bias[first]
                    b0 = b1 = zero + bias[first + 1]
                    c0 = c1 = zero + bias[first + 2]
                    d0 = d1 = zero + bias[first + 3]
                    index = np.uint64(first * len(offsets))
                    for offset in offsets:
                        left = simd.load(rows, offset + x, _LANES)
                        right = simd.load(rows, offset + x + _LANE_COUNT, _LANES)
                        a, b = weights[index], weights[index + np.uint64(1)]
                        c, d = weights[index + np.uint64(2)], weights[index + np.uint64(3)]
                        a0, a1, b0, b1 = (
                            a0 + left * a,
                            a1 + right * a,
                            b0 + left * b,
                            b1 + right * b,
                        )
                        c0, c1, d0, d1 = (
                            c0 + left * c,
                            c1 + right * c,
                            d0 + left * d,
                            d1 + right * d,
                        )
                        index += np.uint64(_GROUP_SIZE)
                    for k, vector in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
                        position = (first + k // 2) * stride + x + k % 2 * _LANE_COUNT
                        simd.store(sums, position, np.maximum(vector, vector * slope))
            for channel in range(len(bias)):
                source, target = sums[channel * stride :], output[item, channel, y]
                for x in range(width):
                    target[x] = source[x]
