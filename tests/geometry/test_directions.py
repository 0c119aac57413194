import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomo_scmd.geometry.directions import covers_all_directions, find_widest_gap


@given(start=st.integers(-720, 720), span=st.integers(20, 165), seed=st.integers(0, 99))
def test_widest_gap_is_invariant_to_view_order_and_180_degree_shifts(start, span, seed):
    rng = np.random.default_rng(seed)
    angles = rng.permutation(start + np.arange(span + 1.0)) + 180 * rng.integers(-2, 3, span + 1)
    assert find_widest_gap(angles) == pytest.approx(((start + span) % 180, 180 - span))
    assert not covers_all_directions(angles)


@pytest.mark.parametrize("step", [1, 5, 137.508])
def test_uniform_and_golden_angle_steps_cover_all_directions(step):
    assert covers_all_directions(step * np.arange(200.0))
