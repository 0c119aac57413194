"""Automatic reconstruction settings and input validation on edge-case scans."""

import math

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipse_scan,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
    rasterize_ellipses,
)

GEOMETRY = tomo.ParallelBeam(make_angles(120), 96)


def make_noisy_scan(ellipses, noise=0.01, offset=0, geometry=GEOMETRY):
    return tomo.Scan(
        add_gaussian_noise(project_ellipses(ellipses, geometry), noise) + offset, geometry
    )


@pytest.mark.parametrize(("photon_count", "max_line_integral"), [(1e3, 7), (1e4, 8), (200, 2)])
def test_regularization_of_dense_object_uses_noise_of_attenuated_rays(
    photon_count, max_line_integral
):
    ellipses = make_ellipses(
        48, max_line_integral / project_ellipses(make_ellipses(48), GEOMETRY).max()
    )
    counts = np.random.default_rng(0).poisson(
        photon_count * np.exp(-project_ellipses(ellipses, GEOMETRY))
    )
    scan = tomo.Scan.from_counts(counts, GEOMETRY, flats=photon_count)
    scmd_error, fbp_error = (
        compute_relative_error(
            tomo.reconstruct(scan, method=method).image, rasterize_ellipses(ellipses, 96)
        )
        for method in ("scmd", "fbp")
    )
    assert scmd_error < 0.65 * fbp_error


@pytest.mark.parametrize(("radius", "noise"), [(105, 0.02), (86, 0.05)])
def test_interior_of_truncated_object_is_not_classified_as_air(radius, noise):
    result = tomo.reconstruct(
        make_noisy_scan(make_disk(1, 0, 0, radius) + make_ellipses(48)[1:], noise)
    )
    assert result.recipe.air_offset == 0
    assert np.median(result.image[30:66, 30:66]) == pytest.approx(1, abs=0.3)
    assert "wider than the detector" in result.notes[0]


def test_air_offset_is_estimated_when_object_touches_detector_edges():
    result = tomo.reconstruct(make_noisy_scan([(1, 7, 0, 42, 24), (0.5, 0, 5, 9, 9)], offset=-8))
    assert result.recipe.air_offset == pytest.approx(-8, abs=0.3)
    assert result.recipe.nonnegative is True


@pytest.mark.parametrize("geometry", [GEOMETRY, make_fan_beam(make_angles(180, 360), 96)])
def test_negative_region_inside_positive_object_is_reconstructed(geometry):
    ellipses = make_disk(1, 0, 0, 38) + make_disk(-2, -14, -5, 10)
    assert project_ellipses(ellipses, geometry).min() >= 0
    assert (
        compute_relative_error(
            tomo.reconstruct(make_noisy_scan(ellipses, geometry=geometry)).image,
            rasterize_ellipses(ellipses, 96),
        )
        < 0.08
    )


@pytest.mark.parametrize("phantom", tomo.phantom_names())
@pytest.mark.parametrize(
    ("view_count", "range_deg", "noise"),
    [(30, 180, 0), (30, 180, 0.2), (12, 180, 0.01), (90, 90, 0.01), (90, 360, 0.1)],
)
def test_streaks_and_noise_do_not_affect_nonnegative_or_air_offset(
    phantom, view_count, range_deg, noise
):
    scan = tomo.simulate(
        phantom, tomo.ParallelBeam(make_angles(view_count, range_deg), 64), noise=noise
    )
    recipe = tomo.reconstruct(scan, passes=1, strength=1).recipe
    assert (recipe.nonnegative, recipe.air_offset) == (True, 0)


def test_object_in_single_row_determines_center_and_level():
    data = np.zeros((120, 40, 96))
    data[:, 6] = 1000 * project_ellipses(
        make_ellipses(40), tomo.ParallelBeam(make_angles(120), 96, center=51.3)
    )
    recipe = tomo.reconstruct(
        tomo.Scan(add_gaussian_noise(data, 0.05), GEOMETRY), center="auto", passes=1, strength=1
    ).recipe
    assert recipe.center == pytest.approx(51.3, abs=0.2)
    assert recipe.level == pytest.approx(1000, rel=0.3)


@pytest.mark.parametrize("phantom", ["ellipses", "grains", "foam", "shepp-logan", "sparse"])
def test_cubic_data_raises_only_if_axes_are_swapped(phantom):
    scan = tomo.simulate(phantom, tomo.ParallelBeam(make_angles(48), 48), rows=48, noise=0.002)
    with pytest.raises(tomo.TomoError, match="swapped"):
        tomo.Scan(scan.data.swapaxes(0, 1), scan.geometry)


def test_square_sinogram_of_truncated_plate_is_accepted():
    geometry = tomo.ParallelBeam(make_angles(64), 64)
    assert make_noisy_scan([(1, 0, 0, 250, 38)], geometry=geometry).data.shape == (64, 64)


def test_nan_flat_and_masked_value_do_not_affect_other_rays():
    exact = project_ellipses(make_ellipses(48, 0.02), GEOMETRY)
    counts, flats = np.ma.array(100 * np.exp(-exact)), np.full((3, 96), 100.0)
    counts[5, 40], flats[1] = np.ma.masked, np.nan
    scan = tomo.Scan.from_counts(counts, GEOMETRY, flats=flats)
    assert np.argwhere(scan.weights == 0).tolist() == [[5, 40]]
    np.testing.assert_allclose(scan.data, exact, atol=0.01)


def test_fbp_recipe_does_not_override_scmd_defaults():
    scan, _ = make_ellipse_scan(48, 45)
    recipe = tomo.reconstruct(scan, method="fbp").recipe
    np.testing.assert_array_equal(
        tomo.reconstruct(scan, recipe=recipe, method="scmd").image, tomo.reconstruct(scan).image
    )
    assert tomo.reconstruct(scan, method="fbp", nonnegative=True).image.min() == 0


def test_comparison_uses_ground_truth_grid():
    scan = tomo.simulate("ellipses", tomo.ParallelBeam(make_angles(60), 64), size=32, voxel_size=2)
    assert tomo.compare(scan, "fbp").table[0]["error"] < 0.2


def test_very_small_voxel_size_round_trips_through_tiff(tmp_path):
    scan = tomo.simulate("sparse", tomo.ParallelBeam(make_angles(9), 16, pixel_size=2e-10))
    tomo.reconstruct(scan).save(tmp_path / "image.tif")
    assert tomo.load_result(tmp_path / "image.tif").recipe.voxel_size == 2e-10


@pytest.mark.parametrize(
    ("call", "message_pattern"),
    [
        (lambda scan: tomo.reconstruct(scan, schedule=lambda t: 1 / math.sqrt(t)), "NumPy"),
        (lambda scan: tomo.reconstruct(scan, regularizer="entropy", nonnegative=False), "negative"),
        (
            lambda scan: tomo.reconstruct(scan, regularizer="l2", schedule="strong", step_size=2),
            "no μ",
        ),
        (lambda scan: tomo.reconstruct(scan, method="kaczmarz", center=-32), "off a detector"),
        (lambda scan: tomo.compare(scan, {"a": "fbp"}), "mapping"),
        (lambda scan: scan.geometry[100], "30 views"),
        (lambda scan: tomo.load("a.h5", recipe="a.tif"), "load_recipe"),
        (lambda scan: tomo.TotalVariation(shape=(25,)), "rows, columns"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(call, message_pattern):
    with pytest.raises(tomo.TomoError, match=message_pattern):
        call(make_ellipse_scan(32, 30)[0])


@pytest.mark.parametrize("view_count", [60, 180])
def test_fine_texture_does_not_inflate_noise_estimate(view_count):
    scan = tomo.simulate("foam", tomo.ParallelBeam(make_angles(view_count), 256), noise=0.03)
    true_noise = 0.03 * np.sqrt(np.mean(scan.data**2))
    assert 0.9 < tomo.reconstruct(scan, passes=1, strength=1).recipe.noise / true_noise < 1.6


def test_repeated_angles_do_not_slow_convergence():
    angles = np.r_[make_angles(40), np.zeros(40)]
    repeated_scan, uniform_scan = (
        tomo.simulate("grains", tomo.ParallelBeam(angles_deg, 96), noise=0.01)
        for angles_deg in (angles, angles[:40])
    )
    errors = [
        compute_relative_error(tomo.reconstruct(scan, passes=6).image, scan.truth)
        for scan in (repeated_scan, uniform_scan)
    ]
    assert errors[0] < 1.03 * errors[1]


def test_fista_does_not_stop_during_initial_momentum_growth():
    scan = tomo.simulate("grains", tomo.ParallelBeam(make_angles(180), 192), noise=0.01)
    result = tomo.reconstruct(scan, method="fista", strength=1)
    converged_image = tomo.reconstruct(scan, recipe=result.recipe, passes=100).image
    assert compute_relative_error(result.image, converged_image) < 0.5 * compute_relative_error(
        converged_image, scan.truth
    )
