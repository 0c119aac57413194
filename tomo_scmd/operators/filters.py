"""FFT filters along the column axis of (views, columns, slices) data."""

import numpy as np
from scipy import fft

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.operators.cpu import vector_fft
from tomo_scmd.operators.cpu.convolution import SIGNAL_COUNT, convolve_signals
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import get_scipy_module, is_gpu_array
from tomo_scmd.runtime.chunks import run_on_view_chunks
from tomo_scmd.runtime.threads import run_parallel_for


def compute_ramp_response(length: int) -> Doubles:
    """Return the frequency response of FBP's ramp filter, ½ at Nyquist, for a real FFT of `length`.

    The filter is sampled in the spatial domain. This gives it the small DC term without which the
    reconstruction would have a constant offset.
    """
    lags = np.minimum(np.arange(length), length - np.arange(length))
    taps = -(lags % 2) / (np.pi * np.maximum(lags, 1)) ** 2
    taps[0] = 0.25
    return np.asarray(fft.rfft(taps).real)


def choose_fft_length(min_length: int) -> int:
    """Return an even length of at least `min_length` for which the real FFT is fast."""
    return vector_fft.choose_length(min_length, 2)


def apply_filter(data: Array, response: Array) -> Array:
    """Zero-pad `data`, filter it along its column axis, and crop it to its shape.

    Args:
        data: Projections, (views, columns, slices), on any device.
        response: Frequency response for a real FFT of `choose_fft_length`, (length / 2 + 1,).
    """
    result, length = memory.allocate_empty(data.shape, data), 2 * (len(response) - 1)
    if is_gpu_array(data):
        fft_module = get_scipy_module(data).fft

        def filter_views(views: slice) -> None:
            spectrum = fft_module.rfft(data[views], length, axis=1)
            spectrum *= np.asarray(response, like=data)[:, None]
            filtered = fft_module.irfft(spectrum, length, axis=1, overwrite_x=True)
            result[views] = filtered[:, : data.shape[1]]

        run_on_view_chunks(filter_views, data)
        return result
    group_count = -(-((len(data) + 1) // 2 * data.shape[2]) // SIGNAL_COUNT)
    full_response = np.concatenate([response, response[-2:0:-1]], dtype=np.float32) / length
    run_parallel_for(
        convolve_signals, group_count, np.require(data, np.float32, ["C", "W"]), full_response,
        vector_fft.create_plan(length), result, work=data.size,
    )  # fmt: skip
    return result
