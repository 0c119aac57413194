"""Compare converged reconstructions with CVXPY's minimizer of the documented objective."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import tomo_scmd as tomo
from tests.support.cvxpy_models import build_tv_penalty
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
)


def solve_with_cvxpy(scan, recipe, prior=None):
    shape = (scan.rows, recipe.size, recipe.size)
    matrix = sparse.kron(sparse.eye(scan.rows), tomo.projector(scan.geometry).matrix())
    data = scan.stack.swapaxes(0, 1).ravel()
    weights = np.ones_like(data)
    if scan.weights is not None:
        weights = scan.weights.reshape(scan.stack.shape).swapaxes(0, 1).ravel()
    w = cp.Variable(np.prod(shape), nonneg=recipe.nonnegative)
    x = w / recipe.level
    penalty = {
        "tv": lambda: build_tv_penalty(x, shape),
        "l1": lambda: cp.norm1(x),
        "l2": lambda: cp.sum_squares(x) / 2,
        "entropy": lambda: cp.sum(
            cp.kl_div(x, 1 if prior is None else prior.ravel() / recipe.level)
        ),
    }[recipe.regularizer if prior is None else "entropy"]()
    weight = recipe.strength * recipe.strength_scale * recipe.voxel_size * recipe.level
    sqrt_weights = np.sqrt(weights / weights[weights > 0].mean())
    data_term = cp.sum_squares(cp.multiply(sqrt_weights, matrix @ w - data)) / 2
    cp.Problem(cp.Minimize(data_term + weight * penalty)).solve(solver=cp.CLARABEL)
    return w.value.reshape(shape).squeeze()


def make_small_scan(geometry=None, rows=1, weighted=False):
    geometry = geometry or tomo.ParallelBeam(make_angles(24), 16, pixel_size=0.5)
    radius = 8 * geometry.axis_pixel_size
    data = np.stack(
        [project_ellipses(make_ellipses(radius, 1 + row / 3), geometry) for row in range(rows)],
        axis=1,
    )
    weights = np.random.default_rng(1).choice([0, 0.3, 1, 4], data.shape) if weighted else None
    return tomo.Scan(add_gaussian_noise(data, 0.05), geometry, weights=weights)


BASE_SETTINGS = {"air_offset": 0, "object_width": 0, "regularizer": "tv"}


@pytest.mark.parametrize(
    ("scan", "settings"),
    [
        (make_small_scan(), {}),
        (make_small_scan(), {"nonnegative": False}),
        (make_small_scan(), {"strength": 8}),
        (make_small_scan(), {"backend": "sparse", "batch": 6}),
        (make_small_scan(make_fan_beam(make_angles(30, 360), 16, center=8.1)), {}),
        (make_small_scan(rows=3), {}),
        (make_small_scan(rows=2, weighted=True), {}),
        (make_small_scan(weighted=True), {"method": "fista", "passes": 300}),
        (make_small_scan(), {"mirror": "sparse"}),
        (make_small_scan(), {"mirror": "pnorm"}),
        (
            make_small_scan(tomo.ParallelBeam(make_angles(61, 360), 16, center=7.25)),
            {"regularizer": "l1", "strength": 10},
        ),
        (make_small_scan(), {"regularizer": "l2"}),
        (make_small_scan(), {"regularizer": "entropy"}),
        (make_small_scan(), {"regularizer": "entropy", "mirror": "entropy"}),
    ],
)
def test_solver_converges_to_minimizer(scan, settings):
    result = tomo.reconstruct(scan, **{"passes": 40, **BASE_SETTINGS, **settings})
    assert (
        compute_relative_error(result.image.squeeze(), solve_with_cvxpy(scan, result.recipe)) < 2e-3
    )


@pytest.mark.parametrize("mirror", ["euclidean", "sparse"])
@pytest.mark.parametrize("iterations", [1, 3])
def test_odd_dual_iteration_counts_converge_to_minimizer(iterations, mirror):
    scan = make_small_scan()
    recipe = tomo.reconstruct(scan, **BASE_SETTINGS, strength=3, passes=120, mirror=mirror).recipe
    regularizer = tomo.TotalVariation(iterations=iterations)
    image = tomo.reconstruct(scan, recipe=recipe, regularizer=regularizer).image
    assert compute_relative_error(image.squeeze(), solve_with_cvxpy(scan, recipe)) < 2e-3


@pytest.mark.parametrize("batch", [1, 2, 6, 24])
@pytest.mark.parametrize("strength", [1e-3, 30])
@pytest.mark.parametrize(
    "angles",
    [make_angles(24), make_angles(24, 20), np.arange(24) % 2 * 90],
    ids=["180 degrees", "20 degrees", "2 directions"],
)
def test_automatic_step_size_is_stable_without_constraints(angles, strength, batch):
    scan = make_small_scan(tomo.ParallelBeam(angles, 16))
    settings = BASE_SETTINGS | {"regularizer": "huber", "nonnegative": False, "strength": strength}
    history = tomo.reconstruct(scan, **settings, batch=batch, passes=150).history
    assert history[-1].change < 0.005


@pytest.mark.parametrize(
    "settings",
    [
        {"estimator": "views"},
        {"estimator": "rays", "batch": 32},
        {"estimator": "rays", "regularizer": "l2", "schedule": "strong"},
    ],
)
def test_estimators_without_variance_reduction_approach_minimizer(settings):
    scan = make_small_scan(weighted=True)
    result = tomo.reconstruct(scan, passes=300, output_rule="suffix", **BASE_SETTINGS | settings)
    assert (
        compute_relative_error(result.image.squeeze(), solve_with_cvxpy(scan, result.recipe)) < 0.02
    )


@pytest.mark.parametrize("method", ["scmd", "fista"])
@pytest.mark.parametrize("loss", ["squared", "robust"])
def test_solver_converges_with_bounds_mask_and_prior_image(method, loss):
    scan, rng = make_small_scan(rows=2, weighted=True), np.random.default_rng(2)
    scan.data[3, 0, 8] += 20
    upper, mask, prior = rng.uniform(0.8, 2, (2, 16, 16)), rng.random((16, 16)) > 0.1, np.eye(16)
    prior_inputs = {"lower": 0.05, "upper": upper, "mask": mask, "prior": prior}
    passes = {"scmd": 60, "fista": 250}[method]
    result = tomo.reconstruct(
        scan, method=method, loss=loss, passes=passes, **prior_inputs, **BASE_SETTINGS
    )
    recipe, w = result.recipe, cp.Variable(512)
    matrix = sparse.kron(sparse.eye(2), tomo.projector(scan.geometry).matrix())
    data, weights = (array.swapaxes(0, 1).ravel() for array in (scan.data, scan.weights))
    residuals = cp.multiply(np.sqrt(weights / recipe.weight_scale), matrix @ w - data)
    threshold = 2 * recipe.noise + 6 * recipe.model_error if loss == "robust" else 1e3
    penalty = build_tv_penalty(w - np.tile(prior.ravel(), 2), (2, 16, 16))
    weight = recipe.strength * recipe.strength_scale * recipe.voxel_size
    constraints = [w >= 0.05 * np.tile(mask.ravel(), 2), w <= (upper * mask).ravel()]
    objective = cp.sum(cp.huber(residuals, threshold)) / 2 + weight * penalty
    cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)
    assert compute_relative_error(result.image.ravel(), w.value) < 3e-3


def test_entropy_prior_uses_image_layout_and_units():
    scan, prior = make_small_scan(), np.random.default_rng(0).uniform(0.1, 2, (16, 16))
    result = tomo.reconstruct(
        scan, strength=3, passes=40, **BASE_SETTINGS | {"regularizer": tomo.Entropy(prior)}
    )
    assert (
        compute_relative_error(result.image.squeeze(), solve_with_cvxpy(scan, result.recipe, prior))
        < 2e-3
    )
    with pytest.raises(tomo.TomoError, match=r"made with Entropy\(\). Pass it"):
        tomo.reconstruct(scan, recipe=result.recipe)
