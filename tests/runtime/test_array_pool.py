"""Reuse of volume-sized arrays."""

import numpy as np

from tomo_scmd.runtime.memory import ArrayPool


def test_memory_is_reused_only_after_its_last_view_is_gone():
    pool, like = ArrayPool((1000, 1000)), np.empty(0, np.float32)
    array = pool.allocate_zeros(like)
    array += 1
    address, view = array.ctypes.data, array.reshape(-1)[5:].reshape(-1, 5)
    del array
    other = pool.allocate_zeros(like)
    assert other.ctypes.data != address
    assert (view == 1).all()
    del view
    reused = pool.allocate_zeros(like)
    assert reused.ctypes.data == address
    assert not reused.any()
