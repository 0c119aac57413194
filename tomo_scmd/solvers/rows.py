"""Stochastic gradient estimators that sample single rows or mini-batches of a sparse matrix."""

import functools
import math

import numpy as np
from scipy.sparse import csr_array

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.objective.formulas import Loss, compute_loss_derivative
from tomo_scmd.solvers.norms import estimate_max_eigenvalue
from tomo_scmd.solvers.row_kernels import PairedRows, build_paired_rows


class RandomRowEstimator:
    """The gradient of the mean loss on `batch_size` rows, sampled with replacement.

    Args:
        matrix: The system matrix, shape (rows, unknowns), with sorted column indices.
        targets: The target of each row, shape (rows,).
        loss: The loss of a row's prediction and target.
        batch_size: Number of rows per step.
        rng: The generator that samples the rows.
    """

    def __init__(
        self, matrix: csr_array, targets: Doubles, loss: Loss, batch_size: int,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.matrix, self.targets, self.loss, self.batch_size = matrix, targets, loss, batch_size
        self._rng = rng
        row_count, unknown_count = matrix.shape
        self.steps_per_pass = -(-row_count // batch_size)
        lipschitz = self.max_squared_row_norm = float(compute_squared_row_norms(matrix).max())
        if batch_size > 1:
            initial = np.random.default_rng(0).random(unknown_count)
            full_lipschitz = (
                estimate_max_eigenvalue(lambda w: matrix.T @ (matrix @ w), initial, 8) / row_count
            )
            lipschitz = lipschitz / batch_size + full_lipschitz * (1 - 1 / batch_size)
        self.safe_step = (4 if loss == Loss.LOGISTIC else 1) / lipschitz
        # Approaching the solution takes about one single-row step per unknown. A batch needs fewer
        # steps in proportion to its larger safe step, which grows more slowly than `batch_size`.
        step_ratio = lipschitz / self.max_squared_row_norm
        self.capped_steps = math.ceil(min(unknown_count, row_count) * step_ratio)

    @functools.cached_property
    def paired_rows(self) -> PairedRows:
        return build_paired_rows(self.matrix)

    def sample_rows(self, count: int) -> Indices:
        # Sampling through floats makes the sequence independent of the `count` of each call.
        return (self._rng.random(count) * len(self.targets)).astype(np.intp)

    def estimate_gradient(self, w: Array) -> Array:
        rows = self.sample_rows(self.batch_size)
        starts = self.matrix.indptr[rows]
        lengths = self.matrix.indptr[rows + 1] - starts
        batch_index = np.repeat(np.arange(self.batch_size), lengths)  # For each nonzero.
        entries = np.arange(len(batch_index)) + (starts - np.cumsum(lengths) + lengths)[batch_index]
        columns, values = self.matrix.indices[entries], self.matrix.data[entries]
        predictions = np.bincount(batch_index, values * w.reshape(-1)[columns], self.batch_size)
        derivatives = (
            compute_loss_derivative(self.loss, predictions, self.targets[rows]) / self.batch_size
        )
        gradient = np.bincount(columns, values * derivatives[batch_index], w.size)
        return gradient.astype(w.dtype, copy=False).reshape(w.shape)


class ShuffledRowEstimator(RandomRowEstimator):
    """A row estimator that samples without replacement: each row once per pass."""

    _queue = np.zeros(0, np.intp)

    def sample_rows(self, count: int) -> Indices:
        while len(self._queue) < count:
            self._queue = np.append(self._queue, self._rng.permutation(len(self.targets)))
        rows, self._queue = self._queue[:count], self._queue[count:]
        return rows


def compute_squared_row_norms(matrix: csr_array) -> Doubles:
    squared_entries = csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
    return np.asarray(squared_entries @ np.ones(matrix.shape[1], matrix.dtype), float)
