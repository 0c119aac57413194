"""Random linear systems for the tests of `solve`."""

import numpy as np


def create_linear_system(seed=0, row_count=30, unknown_count=9, noise=0.1):
    """Return a nonnegative matrix of 60% density, and the noisy targets of a sparse solution."""
    rng = np.random.default_rng(seed)
    matrix = rng.random((row_count, unknown_count)) * (rng.random((row_count, unknown_count)) < 0.6)
    truth = rng.uniform(1, 2, unknown_count) * (np.arange(unknown_count) % 3 > 0)
    return matrix, matrix @ truth + noise * rng.standard_normal(row_count)
