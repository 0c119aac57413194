"""Tests of phantoms, noise models and image quality metrics."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data, metrics

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_fan_beam,
    project_ellipses,
)

GEOMETRY = tomo.ParallelBeam(make_angles(30), 64)


@pytest.mark.parametrize("name", tomo.phantom_names())
@pytest.mark.parametrize(
    "geometry",
    [tomo.ParallelBeam(make_angles(12), 200, center=101), make_fan_beam(make_angles(12, 360), 200)],
)
def test_exact_projections_approximate_but_differ_from_projector_output(name, geometry):
    scan = tomo.simulate(name, geometry, rows=2)
    assert scan.truth.shape == (2, 200, 200)
    assert scan.truth.min() > -1e-6
    assert (
        1e-4
        < compute_relative_error(tomo.projector(geometry).forward(scan.truth), scan.data)
        < 0.05
    )


def test_ellipse_projection_matches_analytic_formula():
    phantom = tomo.Phantom(
        ellipsoids=[{"value": 2, "center": (0.25, -0.5), "radii": (0.5, 0.25, 1)}]
    )
    geometry = make_fan_beam(make_angles(20, 360), 64, center=30)
    expected = project_ellipses([(2, 8, -16, 16, 8)], geometry)
    np.testing.assert_allclose(tomo.simulate(phantom, geometry).data, expected, atol=1e-4)


def test_polygon_and_pixel_squares_give_equal_scans():
    bar = {"value": 1, "center": (0.25, 0.5), "count": 1, "width": 0.5, "length": 0.5}
    pixels = np.zeros((8, 8))
    pixels[1:3, 4:6] = 1
    polygon_scan, pixel_scan = (
        tomo.simulate(phantom, GEOMETRY) for phantom in (tomo.Phantom(bars=[bar]), pixels)
    )
    np.testing.assert_allclose(polygon_scan.data, pixel_scan.data, atol=1e-4)
    np.testing.assert_allclose(polygon_scan.truth, pixel_scan.truth, atol=1e-6)
    np.testing.assert_allclose(polygon_scan.data[0], 16 * (abs(np.arange(64) - 39.5) < 8))


def test_shepp_logan_matches_scikit_image():
    truth = tomo.simulate("shepp-logan", tomo.ParallelBeam([0], 400)).truth
    assert np.mean(np.abs(truth - data.shepp_logan_phantom()) < 0.01) > 0.97


@pytest.mark.parametrize("blur", [0, 1])
def test_gaussian_noise_is_relative_and_seeded(blur):
    noise_free = tomo.simulate("shepp-logan", GEOMETRY, blur=blur).data
    noisy, same_seed, other_seed = (
        tomo.simulate("shepp-logan", GEOMETRY, noise=0.05, blur=blur, seed=seed).data
        for seed in (1, 1, 2)
    )
    assert compute_relative_error(noisy, noise_free) == pytest.approx(0.05, rel=0.02)
    np.testing.assert_array_equal(noisy, same_seed)
    assert compute_relative_error(noisy, other_seed) > 0.05
    noise = noisy - noise_free
    assert np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] == pytest.approx(
        0.78 * blur, abs=0.06
    )


def test_poisson_noise_variance_is_inverse_of_counts():
    image = np.full((64, 64), 0.03)
    noise_free, scan = (tomo.simulate(image, GEOMETRY, photons=photons) for photons in (None, 1e4))
    assert np.std(
        (scan.data - noise_free.data) * np.sqrt(1e4 * np.exp(-noise_free.data))
    ) == pytest.approx(1, abs=0.05)
    low_dose_scan = tomo.simulate("foam", GEOMETRY, photons=20)
    assert np.isfinite(low_dose_scan.data).all()
    assert low_dose_scan.weights.min() == 0


def test_image_files_load_as_phantoms(tmp_path):
    image = np.zeros((48, 64))
    image[10:20, 30:50] = 1
    np.save(tmp_path / "a.npy", image)
    tifffile.imwrite(tmp_path / "a.TIF", image)
    tifffile.imwrite(tmp_path / "color.tif", np.dstack([image] * 3), photometric="rgb")
    Image.fromarray(np.uint8(255 * image)).convert("RGB").save(tmp_path / "a.png")
    Image.fromarray(np.uint16(65535 * image)).save(tmp_path / "16_bit.png")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(tomo.simulate(path, GEOMETRY).truth[8:56], image, atol=1e-6)
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    with pytest.raises(tomo.TomoError, match="cannot be read"):
        tomo.simulate(tmp_path / "pickled.npy", GEOMETRY)


@pytest.mark.parametrize(
    ("phantom", "options", "message"),
    [
        ("shep", {}, "shepp-logan"),
        ("foam", {"noise": -1}, "noise"),
        ("foam", {"photons": 0}, "photons"),
        ("foam", {"rows": 60_000, "size": 9000}, "B of memory"),
        (np.ones(5), {}, r"\(y, x\)"),
        (np.ones((9, 9, 3)), {}, "color"),
    ],
)
def test_invalid_input_raises_error(phantom, options, message):
    with pytest.raises(tomo.TomoError, match=message):
        tomo.simulate(phantom, GEOMETRY, **options)


def test_metrics_match_scikit_image():
    truth = 3 * data.shepp_logan_phantom()[::4, ::4]
    image = truth + 0.1 * np.random.default_rng(0).standard_normal(truth.shape)
    options = {"data_range": np.ptp(truth)}
    assert tomo.psnr(image, truth) == pytest.approx(
        metrics.peak_signal_noise_ratio(truth, image, **options)
    )
    assert tomo.ssim(image, truth) == pytest.approx(
        metrics.structural_similarity(truth, image, **options)
    )
    assert tomo.relative_error(image, truth) == pytest.approx(
        metrics.normalized_root_mse(truth, image)
    )
