"""The CPU's FFT filter, against NumPy's FFT."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tomo_scmd.operators.filters import apply_filter, choose_fft_length


@given(st.integers(1, 5), st.integers(1, 700), st.sampled_from([1, 3, 8, 13]), st.integers(0, 600))
def test_filter_matches_numpy(view_count, column_count, slice_count, padding):
    rng, length = np.random.default_rng(0), choose_fft_length(column_count + padding)
    data = rng.standard_normal((view_count, column_count, slice_count), np.float32)
    response = rng.random(length // 2 + 1, np.float32)
    spectrum = np.fft.rfft(data.astype(float), length, axis=1) * response[:, None]
    expected = np.fft.irfft(spectrum, length, axis=1)[:, :column_count]
    np.testing.assert_allclose(apply_filter(data, response), expected, atol=3e-6)


def test_slices_do_not_affect_each_other():
    rng = np.random.default_rng(0)
    data, response = rng.random((7, 50, 19), np.float32), rng.random(61, np.float32)
    data[..., 4] = np.nan
    single_slices = [apply_filter(data[..., [z]], response) for z in range(19)]
    np.testing.assert_array_equal(apply_filter(data, response), np.dstack(single_slices))
