"""The setting `refine`, and its network."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_disk,
    make_ellipse_scan,
    make_fan_beam,
    make_spheres,
    project_ellipses,
    project_spheres,
    rasterize_ellipses,
    rasterize_spheres,
)
from tomo_scmd.reconstruction.refinement import inference
from tomo_scmd.reconstruction.refinement.convolution import apply_layer
from tomo_scmd.reconstruction.refinement.network import Layer
from tomo_scmd.runtime.threads import limit_thread_count


def reconstruct_pair(scan, **options):
    """Return the default image without and with refinement."""
    result = tomo.reconstruct(scan, **options)
    return tomo.reconstruct(scan, recipe=result.recipe, refine=False).image, result.image


def compute_misfit(image, scan):
    return np.linalg.norm(tomo.projector(scan.geometry).forward(image) - scan.data)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"regularizer": "adaptive"}, False),
        ({"regularizer": "tv", "refine": True}, True),
        ({"mirror": "entropy"}, False),
    ],
)
def test_auto_is_on_only_under_the_automatic_regularizer(options, expected):
    scan, options = make_ellipse_scan(32, 30)[0], options | {"strength": 1, "passes": 2}
    result = tomo.reconstruct(scan, **options)
    minimizer = tomo.reconstruct(scan, **options | {"refine": False}).image
    assert result.recipe.refine is expected
    assert np.array_equal(result.image, minimizer) is not expected
    np.testing.assert_array_equal(tomo.reconstruct(scan, recipe=result.recipe).image, result.image)


def test_version_1_recipe_migrates_with_refine_off(tmp_path):
    (tmp_path / "recipe.toml").write_text("format_version = 1\nsmoothing = 2\n")
    assert tomo.load_recipe(tmp_path / "recipe.toml").refine is False


def test_faint_disks_regain_contrast_and_background_stays_flat():
    geometry, body = tomo.ParallelBeam(make_angles(120), 128), make_disk(1, 0, 0, 58)
    centers = [(x, y) for x in (-28, 0, 28) for y in (-28, 0, 28)]
    disks = [make_disk((-1) ** k * 0.07, x, y, 3)[0] for k, (x, y) in enumerate(centers)]
    data = add_gaussian_noise(project_ellipses(body + disks, geometry), 0.02)
    contrast, background = rasterize_ellipses(disks, 128), rasterize_ellipses(body, 128)
    images = reconstruct_pair(tomo.Scan(data, geometry))
    before, after = (
        np.vdot(x - background, contrast) / np.vdot(contrast, contrast) for x in images
    )
    assert after > before + 0.08
    is_flat = ndimage.binary_erosion((background == 1) & (contrast == 0), iterations=4)
    assert np.abs(ndimage.uniform_filter(images[1], 5) - 1)[is_flat].max() < 0.035


def test_texture_error_falls():
    field = ndimage.gaussian_filter(np.random.default_rng(5).standard_normal((288, 288)), 5)
    texture = (1 + 0.2 * field / field.std()) * rasterize_ellipses(make_disk(1, 0, 0, 125), 288)
    scan = tomo.simulate(texture, tomo.ParallelBeam(make_angles(80), 96), noise=0.02)
    before, after = (tomo.psnr(image, scan.truth) for image in reconstruct_pair(scan))
    assert after > before + 0.15


@settings(max_examples=12)
@given(st.integers(9, 50), st.integers(2, 60), st.sampled_from([0, 0.01, 0.1]), st.booleans())
def test_zeros_stay_and_fit_does_not_worsen(size, view_count, noise, is_fan):
    geometry = make_fan_beam(make_angles(view_count, 360), size) if is_fan else None
    scan = make_ellipse_scan(size, view_count, noise, geometry)[0]
    before, after = reconstruct_pair(scan, strength=1, object_width=0, nonnegative=True)
    assert not after[before == 0].any()
    assert after.min() >= 0
    assert compute_misfit(after, scan) <= (1 + 1e-5) * compute_misfit(before, scan)


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_result_is_independent_of_the_data_scale(scale):
    scan = make_ellipse_scan(32, 30, 0.03)[0]
    expected = tomo.reconstruct(scan).image
    image = tomo.reconstruct(tomo.Scan(scale * scan.data, scan.geometry)).image
    assert compute_relative_error(image / scale, expected) < 1e-3


def test_cone_beam_misfit_falls_and_little_accuracy_is_lost():
    geometry, spheres = make_cone_beam(make_angles(40, 360), 32, 24), make_spheres(16)
    scan = tomo.Scan(add_gaussian_noise(project_spheres(spheres, geometry), 0.05), geometry)
    truth, (before, after) = rasterize_spheres(spheres, geometry), reconstruct_pair(scan)
    assert tomo.psnr(after, truth) > tomo.psnr(before, truth) - 0.2
    assert compute_misfit(after, scan) < compute_misfit(before, scan)


def test_corrected_stripes_do_not_return_as_rings():
    geometry, body = tomo.ParallelBeam(make_angles(120), 96), make_disk(0.01, 3, -2, 40)
    rng = np.random.default_rng(0)
    data = project_ellipses(body, geometry) + 0.01 * rng.standard_normal((120, 96))
    scan = tomo.prepare(tomo.Scan(data + 0.01 * rng.standard_normal(96), geometry))
    radii = np.hypot(*(np.indices((96, 96)) - 47.5)).astype(int)
    before, after = (np.std(ndimage.mean(x, radii, range(2, 32))) for x in reconstruct_pair(scan))
    assert after < before + 2e-5  # FBP's rings have 4e-3.


def test_correction_is_independent_of_slab_strips_and_threads():
    image, total, noise = np.random.default_rng(0).standard_normal((3, 8, 260, 260), np.float32)
    whole = inference.predict_correction(image, total, noise, True)
    with limit_thread_count(1):  # Five slices are cut into strips, and eight are not.
        slab = inference.predict_correction(image[1:6], total[1:6], noise[1:6], True)
    np.testing.assert_allclose(slab[2], whole[3], atol=1e-5)
    assert np.abs(slab[1] - whole[2]).max() > 1e-2


@pytest.mark.parametrize("kernel_size", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (5, 16), (3, 47)])
def test_both_convolutions_match_scipy(kernel_size, shape):
    rng, layer = np.random.default_rng(0), Layer(3, 8, kernel_size)
    values = rng.standard_normal((2, 3, *shape), np.float32)
    weights = rng.standard_normal((8, 3, kernel_size, kernel_size), np.float32)
    bias = rng.standard_normal(8, np.float32)
    linear = bias[:, None, None] + [
        [ndimage.correlate(item, taps, mode="constant")[1] for taps in weights] for item in values
    ]
    for convolve in apply_layer, apply_layer.dispatch(object):
        output = convolve(weights.reshape(8, -1), bias, layer, [values[:, :1], values[:, 1:]])
        np.testing.assert_allclose(output, np.where(linear > 0, linear, 0.1 * linear), atol=1e-5)


def test_compare_has_separate_rows_for_the_minimizer_and_the_refined_image():
    scan = make_ellipse_scan(32, 30)[0]
    images = {trial.method: trial.image for trial in tomo.compare(scan, passes=3).trials}
    before, after = reconstruct_pair(scan, passes=3)
    np.testing.assert_array_equal(images["scmd"], before)
    np.testing.assert_array_equal(images["scmd:refine=true"], after)


@pytest.mark.parametrize(
    ("columns", "settings", "expected"),
    [
        (512, {}, True),
        (640, {}, False),
        (640, {"refine": True}, True),
        (640, {"size": 320, "voxel_size": 2}, True),
    ],
)
def test_auto_is_off_for_scans_much_wider_than_the_training_data(columns, settings, expected):
    scan = tomo.simulate("ellipses", tomo.ParallelBeam(np.arange(8) * 22.5, columns))
    assert tomo.reconstruct(scan, passes=1, **settings).recipe.refine is expected
