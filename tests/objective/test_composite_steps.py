"""Compare the composite step of each mirror map and regularizer with CVXPY's minimizer."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import wrightomega

import tomo_scmd as tomo
from tests.support.cvxpy_models import build_tv_penalty
from tomo_scmd.objective.mirrors import Point
from tomo_scmd.objective.regularizers import create_composite_step

SHAPE = (4, 5, 2)
PRIOR = np.random.default_rng(0).uniform(0.2, 2, SHAPE)
MIRROR_MAPS = {
    "euclidean": (tomo.EuclideanMirror(), lambda w: cp.sum_squares(w) / 2),
    "entropy": (tomo.EntropyMirror(), lambda w: -cp.sum(cp.entr(w) + w)),
    "sparse": (
        tomo.SparseMirror(threshold=0.7, epsilon=0.05),
        lambda w: 0.7 * cp.sum(cp.huber(w, 0.05)) / 0.1 + cp.sum_squares(w) / 2,
    ),
    "pnorm": (tomo.PNormMirror(1.5), lambda w: cp.square(cp.pnorm(w, 1.5)) / 2),
}
REGULARIZERS = {
    "none": (None, lambda w: 0),
    "l1": (tomo.L1(), cp.norm1),
    "l2": (tomo.L2(), lambda w: cp.sum_squares(w) / 2),
    "entropy": (tomo.Entropy(PRIOR), lambda w: cp.sum(cp.kl_div(w, PRIOR.ravel()))),
    "tv": (tomo.TotalVariation(iterations=3000), lambda w: build_tv_penalty(w, SHAPE)),
}
UNSUPPORTED_PAIRS = {("sparse", "entropy"), ("pnorm", "entropy"), ("pnorm", "l2")}


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("regularizer_name", REGULARIZERS)
@pytest.mark.parametrize("mirror_name", MIRROR_MAPS)
def test_composite_step_matches_cvxpy_minimizer(mirror_name, regularizer_name, nonnegative):
    (mirror, build_potential), (regularizer, build_penalty) = (
        MIRROR_MAPS[mirror_name],
        REGULARIZERS[regularizer_name],
    )
    rng, step_size, strength = np.random.default_rng(1), 0.6, 0.5
    initial, gradient = rng.uniform(0.05, 1.5, SHAPE), rng.normal(0.5, 2, SHAPE)
    if (mirror_name, regularizer_name) in UNSUPPORTED_PAIRS:
        with pytest.raises(tomo.TomoError, match="cannot be paired"):
            create_composite_step(mirror, regularizer, strength, nonnegative)
        return
    point = Point(initial, mirror.to_dual(initial))
    step = create_composite_step(mirror, regularizer, strength, nonnegative)
    w = cp.Variable(initial.size, nonneg=nonnegative)
    linear_term = (step_size * gradient - point.dual).ravel() @ w
    cp.Problem(
        cp.Minimize(linear_term + step_size * strength * build_penalty(w) + build_potential(w))
    ).solve(cp.CLARABEL)
    actual = step(point, gradient, step_size).w
    np.testing.assert_allclose(actual.ravel(), w.value, atol=2e-3, rtol=1e-3)
    w.value = np.abs(actual.ravel())
    assert mirror.potential(np.abs(actual)) == pytest.approx(build_potential(w).value)
    if regularizer:
        assert regularizer.value(np.abs(actual)) == pytest.approx(build_penalty(w).value)


def expand_to_axis(matrix, axis, shape):
    """Return the operator that applies `matrix` along `axis` of a flattened array of `shape`."""
    leading, trailing = (
        sparse.eye(int(np.prod(sizes))) for sizes in (shape[:axis], shape[axis + 1 :])
    )
    return sparse.kron(sparse.kron(leading, matrix), trailing)


def build_huber_penalty(w, shape):
    """Return Huber TV as the infimal convolution of TV and a quadratic."""
    v = cp.Variable((3, w.size))
    differences = [np.diff(np.eye(n), axis=0, append=np.eye(n)[-1:]) for n in shape]
    gradient = cp.vstack(
        [expand_to_axis(matrix, axis, shape) @ w for axis, matrix in enumerate(differences)]
    )
    return cp.sum(cp.norm(gradient - v, 2, axis=0)) + cp.sum_squares(v) / (2 * 0.4)


def build_tgv_penalty(w, shape):
    axes = range(2 + (shape[2] > 1))
    v = cp.Variable((len(axes), w.size))
    backward = [
        expand_to_axis(np.eye(n) - np.eye(n, k=-1), axis, shape) for axis, n in enumerate(shape)
    ]
    masks = [
        expand_to_axis(np.diag([1] * (n - 1) + [0]), axis, shape) for axis, n in enumerate(shape)
    ]
    residuals = cp.vstack([masks[i] @ (-backward[i].T @ w - v[i]) for i in axes])
    sym_gradient = cp.vstack(
        [(backward[j] @ v[i] + backward[i] @ v[j]) / 2 for i in axes for j in axes]
    )
    return cp.sum(cp.norm(residuals, 2, axis=0)) + 0.3 * cp.sum(cp.norm(sym_gradient, 2, axis=0))


def build_directional_penalty(w, shape):
    """Edges at 30° from +x have 1/3 of the penalty. y points up, opposite to the row index."""
    indices = np.arange(w.size).reshape(shape)
    voxel, right, below, diagonal = (
        w[block.ravel()]
        for block in (indices[:-1, :-1], indices[:-1, 1:], indices[1:, :-1], indices[1:, 1:])
    )
    x, y = (right - voxel + diagonal - below) / 2, (voxel - below + right - diagonal) / 2
    cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
    next_slice = indices[:-1, :-1, np.minimum(np.arange(shape[2]) + 1, shape[2] - 1)]
    dxy, dz = 0.33 * (voxel + diagonal - right - below), w[next_slice.ravel()] - voxel
    components = [cos * x + sin * y, (cos * y - sin * x) / 3, dxy, dz]
    corner_weights = np.full(next_slice.shape, 2)
    corner_weights[1:-1, 1:-1] = 1
    return corner_weights.ravel() @ cp.norm(cp.vstack(components), 2, axis=0)


@pytest.mark.parametrize("shape", [(5, 6, 1), (4, 5, 3)])
@pytest.mark.parametrize(
    ("regularizer", "build_penalty"),
    [
        (tomo.Huber(iterations=500, knee=0.4), build_huber_penalty),
        (tomo.TGV(iterations=1500, bend=0.3), build_tgv_penalty),
        (tomo.DirectionalTV(iterations=1000, angle_deg=30, ratio=3), build_directional_penalty),
    ],
)
def test_tv_variant_step_matches_cvxpy_minimizer(regularizer, build_penalty, shape):
    initial = np.random.default_rng(1).normal(0.5, 1, shape).astype(np.float32)
    step = create_composite_step(tomo.EuclideanMirror(), regularizer, 0.5, True)
    w = cp.Variable(initial.size, nonneg=True)
    penalty_term = build_penalty(w, shape)
    cp.Problem(cp.Minimize(cp.sum_squares(w - initial.ravel()) / 2 + 0.3 * penalty_term)).solve(
        cp.CLARABEL
    )
    actual = step(Point(initial, initial), 0 * initial, 0.6).w
    np.testing.assert_allclose(actual.ravel(), w.value, atol=3e-3)
    assert regularizer.value(actual) == pytest.approx(penalty_term.value, rel=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_entropy_resolvent_matches_wright_omega(dtype):
    dual = np.r_[np.linspace(-25, 25, 999), 1e3, 1e8].astype(dtype)
    actual = tomo.Entropy().resolve(tomo.EuclideanMirror(), dual, 1.0)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, wrightomega(dual.astype(float)), rtol=1e-5)
