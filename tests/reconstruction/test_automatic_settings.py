"""The automatic strength, the default regularizer and the noise models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_disk,
    make_ellipse_scan,
    make_ellipses,
    project_ellipses,
    rasterize_ellipses,
)
from tomo_scmd.solvers.losses import PoissonLoss

GEOMETRY = tomo.ParallelBeam(make_angles(90), 64)


def compute_psnr(scan, **options):
    return tomo.psnr(tomo.reconstruct(scan, **options).image, scan.truth)


def make_poisson_scan(photons, max_line_integral, rows=None):
    line_integrals = project_ellipses(make_ellipses(32), GEOMETRY)
    scale = max_line_integral / line_integrals.max()
    if rows:
        line_integrals = line_integrals[:, None] * np.linspace(0.3, 1, rows)[:, None]
    counts = np.random.default_rng(0).poisson(photons * np.exp(-scale * line_integrals))
    scan = tomo.Scan.from_counts(counts, GEOMETRY, flats=photons)
    return scan.replace(truth=rasterize_ellipses(make_ellipses(32, scale), 64)), counts


@pytest.mark.parametrize(
    ("phantom", "noise", "blur", "regularizer"),
    [
        ("ellipses", 0, 0, "auto"),
        ("foam", 0.03, 0, "auto"),
        ("grains", 0.1, 1, "auto"),
        ("shepp-logan", 0.01, 0, "tv"),
        ("ellipses", 0.05, 0, "huber"),
        ("ellipses", 0.05, 0, "tgv"),
        ("ellipses", 0.05, 0, "l2"),
    ],
)
def test_automatic_strength_is_within_1_db_of_the_optimum(phantom, noise, blur, regularizer):
    scan = tomo.simulate(phantom, GEOMETRY, noise=noise, blur=blur, seed=11)
    recipe = tomo.reconstruct(scan, regularizer=regularizer).recipe
    scores = {k: compute_psnr(scan, recipe=recipe, smoothing=k) for k in (0.25, 0.5, 1, 2, 4)}
    assert scores[1] > max(scores.values()) - 1


@pytest.mark.parametrize("error_type", ["blur", "afterglow", "stripes", "center"])
def test_strength_search_is_robust_to_correlated_errors(error_type):
    scan = tomo.simulate("ellipses", tomo.ParallelBeam(make_angles(90), 128), seed=11)
    white_noise = np.random.default_rng(0).standard_normal(scan.data.shape).astype(np.float32)
    errors = {
        "blur": 2 * gaussian_filter1d(white_noise, 1.5, axis=1),
        "afterglow": gaussian_filter1d(white_noise, 1, axis=0),
        "stripes": 0.3 * white_noise + 0.2 * white_noise[0],
        "center": 0.3 * white_noise,
    }[error_type]
    scan = scan.replace(data=scan.data + errors)
    recipe = tomo.reconstruct(scan, center=63.5 + 0.7 * (error_type == "center")).recipe
    scores = {k: compute_psnr(scan, recipe=recipe, smoothing=k) for k in (0.5, 1, 2, 4)}
    assert scores[1] > max(scores.values()) - 1.5


def test_repeated_views_are_held_out_together():
    single_scan, _ = make_ellipse_scan(64, noise=0.05, geometry=GEOMETRY)
    repeated_scan = tomo.Scan(
        np.tile(single_scan.data, (2, 1)), GEOMETRY[np.tile(np.arange(90), 2)]
    )
    single, repeated = (tomo.reconstruct(scan).recipe for scan in (single_scan, repeated_scan))
    assert repeated.strength * repeated.strength_scale > single.strength * single.strength_scale


def test_smoothing_multiplies_the_automatic_strength_once():
    scan, _ = make_ellipse_scan(48, 45)
    default, smoothed = tomo.reconstruct(scan), tomo.reconstruct(scan, smoothing=2)
    assert (smoothed.recipe.strength, smoothed.recipe.smoothing) == (2 * default.recipe.strength, 1)
    for options in {"recipe": smoothed.recipe}, {"strength": smoothed.recipe.strength}:
        np.testing.assert_array_equal(tomo.reconstruct(scan, **options).image, smoothed.image)


@pytest.mark.parametrize("phantom", ["ellipses", "grains"])
def test_default_regularizer_outperforms_tv(phantom):
    scan = tomo.simulate(phantom, tomo.ParallelBeam(make_angles(90), 96), noise=0.04, seed=11)
    assert compute_psnr(scan) > compute_psnr(scan, regularizer="tv") + 0.3


@pytest.mark.parametrize("rows", [None, 4])
def test_image_border_has_no_bright_artifacts(rows):
    geometry = tomo.ParallelBeam(make_angles(120), 256)
    scan = tomo.simulate("ellipses", geometry, rows=rows, noise=0.04, seed=3)
    border = np.pad(np.zeros((254, 254), bool), 1, constant_values=True)
    assert not scan.truth[..., border].any()
    assert tomo.reconstruct(scan).image[..., border].max() < 0.04 * scan.truth.max()


@pytest.mark.parametrize(
    "geometry",
    [tomo.ParallelBeam(make_angles(120), 128), make_cone_beam(make_angles(90, 360), 48, 48)],
)
def test_two_passes_are_within_1_db_of_convergence_on_thin_walls(geometry):
    scan = tomo.simulate("shepp-logan", geometry, noise=0.02)
    assert compute_psnr(scan, strength=2, passes=2) > compute_psnr(scan, strength=2, passes=20) - 1


def test_adaptive_tv_preserves_more_contrast_of_a_small_feature_than_tv():
    scan = tomo.Scan(
        project_ellipses(make_disk(1, 0, 0, 28) + make_disk(0.5, 8.5, 4.5, 3), GEOMETRY), GEOMETRY
    )
    options = {"strength": 1, "strength_scale": 20, "passes": 15}
    contrast_losses = [
        1.5 - tomo.reconstruct(scan, regularizer=name, **options).image[26:29, 39:42].mean()
        for name in ("adaptive", "tv")
    ]
    assert abs(contrast_losses[0]) < 0.7 * contrast_losses[1]


def test_tgv_outperforms_tv_on_a_ramp():
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    scan = tomo.simulate(np.maximum(0.9 - np.hypot(x, y), 0), GEOMETRY, noise=0.04)
    assert compute_psnr(scan, regularizer="tgv") > compute_psnr(scan, regularizer="tv") + 2


def test_directional_tv_estimates_its_direction_from_a_limited_arc():
    scan = tomo.simulate("sparse", tomo.ParallelBeam(make_angles(60, 70) + 20, 64), noise=0.01)
    options = {"strength": 1, "passes": 30}
    wrong_direction_psnr = compute_psnr(
        scan, regularizer=tomo.DirectionalTV(angle_deg=145), **options
    )
    assert compute_psnr(scan, regularizer="directional", **options) > wrong_direction_psnr + 1


@pytest.mark.parametrize(
    ("photons", "max_line_integral", "min_gain_db"), [(1e6, 2, -0.1), (2000, 6, 0.3), (10, 3, 1)]
)
def test_count_weights_improve_psnr_and_low_counts_select_poisson_loss(
    photons, max_line_integral, min_gain_db
):
    scan, _ = make_poisson_scan(photons, max_line_integral)
    assert compute_psnr(scan) > compute_psnr(scan, count_weights=False) + min_gain_db
    assert tomo.reconstruct(scan, passes=1).recipe.loss == (
        "squared" if min_gain_db < 1 else "poisson"
    )


def test_poisson_loss_preserves_mass_with_zero_counts():
    scan, counts = make_poisson_scan(8, 3)
    assert np.mean(counts == 0) > 0.1
    poisson, squared = (
        tomo.reconstruct(scan, loss=loss).image.sum() / scan.truth.sum()
        for loss in ("poisson", "squared")
    )
    assert abs(poisson - 1) < 0.06 < 1 - squared


def test_image_is_invariant_to_detector_gain():
    scan, counts = make_poisson_scan(2000, 5)
    scaled_scan = tomo.Scan.from_counts(37.5 * counts, GEOMETRY, flats=37.5 * 2000)
    assert (
        compute_relative_error(tomo.reconstruct(scaled_scan).image, tomo.reconstruct(scan).image)
        < 1e-3
    )


def test_open_beam_and_opacity_recover_simulated_counts():
    scan = tomo.simulate("ellipses", GEOMETRY, photons=500)
    recipe = tomo.reconstruct(scan, passes=1).recipe
    counts = scan.open_beam * np.exp(-recipe.opacity * scan.data)
    np.testing.assert_allclose(counts, counts.round(), atol=0.01)
    assert recipe.count_weights is True
    assert 0.5 < recipe.count_per_photon < 2


def test_recipe_gives_the_same_slices_for_a_block_of_rows():
    scan, _ = make_poisson_scan(2000, 5, rows=3)
    uncoupled = {"regularizer": tomo.AdaptiveTV(across_slices=False), "passes": 40}
    full = tomo.reconstruct(scan, **uncoupled)
    block = tomo.reconstruct(scan.select_rows(slice(2, 3)), recipe=full.recipe, **uncoupled)
    assert block.recipe == full.recipe
    assert compute_relative_error(block.image[0], full.image[2]) < 5e-3


def test_robust_loss_suppresses_outliers():
    scan, rng = tomo.simulate("ellipses", GEOMETRY, noise=0.02), np.random.default_rng(0)
    spikes = (rng.random(scan.data.shape) < 0.01) * scan.data.max()
    corrupted = scan.replace(data=scan.data + spikes.astype(np.float32))
    assert (
        compute_psnr(corrupted, loss="robust")
        > compute_psnr(scan) - 1.5
        > compute_psnr(corrupted) + 3
    )


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(-3, 3), st.floats(0, 4), st.floats(0.1, 2), st.floats(0.2, 2))
def test_poisson_derivative_matches_finite_differences(residual, counts, opacity, sqrt_weight):
    loss, views = PoissonLoss(opacity, np.array([counts])), slice(None)
    above, below = (
        loss.compute_value(np.array([residual + k]), views, sqrt_weight) for k in (0.01, -0.01)
    )
    derivative = loss.compute_derivative(np.array([residual]), views, sqrt_weight)[0]
    assert derivative == pytest.approx((above - below) / 0.02, abs=0.05)


def test_strength_search_uses_rows_that_contain_the_object():
    data = np.zeros((90, 12, 64))
    data[:, 7:] = project_ellipses(make_ellipses(32), GEOMETRY)[:, None]
    scan = tomo.Scan(add_gaussian_noise(data, 0.05), GEOMETRY)
    full = tomo.reconstruct(scan, passes=1).recipe
    object_only = tomo.reconstruct(
        scan.select_rows(slice(7, 12)), recipe=full, strength="auto"
    ).recipe
    assert full.strength == pytest.approx(object_only.strength, rel=0.2)
