"""CVXPY expressions that several test modules use as independent references."""

import cvxpy as cp
import numpy as np
from scipy import sparse


def build_tv_penalty(w, shape):
    """Return the isotropic TV of the vector `w`, interpreted as a C-ordered array of `shape`."""

    def build_difference(axis):
        difference = sparse.diags([-1.0, 1.0], [0, 1], (shape[axis],) * 2).tolil()
        difference[-1] = 0
        leading, trailing = (
            sparse.eye(int(np.prod(sizes))) for sizes in (shape[:axis], shape[axis + 1 :])
        )
        return sparse.kron(sparse.kron(leading, difference), trailing) @ w

    gradient = cp.vstack([build_difference(axis) for axis in range(len(shape))])
    return cp.sum(cp.norm(gradient, 2, axis=0))
