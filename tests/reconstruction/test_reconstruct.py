"""`reconstruct` and `iterate` on parallel-beam and fan-beam scans."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_centroid,
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipse_scan,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
    rasterize_ellipses,
)
from tomo_scmd.preprocess.estimators.negative_values import has_negative_values

METHODS = ["scmd", "fbp", "sirt", "sart", "kaczmarz", "cgls", "mlem", "fista"]


@pytest.mark.parametrize("method", ["scmd", "fbp"])
@pytest.mark.parametrize("columns", [64, 65])
@pytest.mark.parametrize("size", [64, 65])
def test_image_has_no_half_pixel_shift(method, columns, size):
    geometry = tomo.ParallelBeam(make_angles(90), columns)
    scan = tomo.Scan(project_ellipses(make_disk(1, 11.3, -7.6, 4), geometry), geometry)
    image = tomo.reconstruct(scan, method=method, size=size).image
    np.testing.assert_allclose(compute_centroid(np.maximum(image - 0.1, 0)), [11.3, -7.6], atol=0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "geometry",
    [tomo.ParallelBeam(make_angles(60), 70, center=36.2), make_fan_beam(make_angles(90, 360), 70)],
)
def test_every_method_reconstructs_with_the_correct_orientation(method, backend_settings, geometry):
    scan, truth = make_ellipse_scan(64, geometry=geometry)
    image = tomo.reconstruct(scan, method=method, size=64, **backend_settings).image
    assert (image.shape, image.dtype) == ((64, 64), np.float32)
    assert compute_relative_error(image, truth) < (0.05 if method in ("scmd", "fista") else 0.13)
    flipped_images = image[::-1], image[:, ::-1], image.T
    assert min(compute_relative_error(flipped, truth) for flipped in flipped_images) > 0.3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("pixel_size", [0.01, 1])
@pytest.mark.parametrize("magnification", [1, 4])
def test_values_are_attenuation_per_unit_length(method, pixel_size, magnification):
    geometry = tomo.ParallelBeam(make_angles(60), 48, pixel_size=pixel_size)
    if magnification > 1:
        distances = {"source_to_axis": 30 * pixel_size, "source_to_detector": 120 * pixel_size}
        geometry = make_fan_beam(make_angles(90, 360), 48, pixel_size=pixel_size, **distances)
    voxel_size = pixel_size / magnification
    scan = tomo.Scan(
        project_ellipses(make_disk(0.02, 2 * voxel_size, 0, 16 * voxel_size), geometry), geometry
    )
    result = tomo.reconstruct(scan, method=method)
    assert result.recipe.voxel_size == pytest.approx(voxel_size)
    assert result.image[16:32, 18:34].mean() == pytest.approx(0.02, rel=0.03)


@pytest.mark.parametrize("method", ["scmd", "fbp"])
@pytest.mark.parametrize(
    "geometry",
    [
        tomo.ParallelBeam(np.arange(90) * 111.246, 64),
        tomo.ParallelBeam(np.linspace(0, 720, 241), 64),
        tomo.ParallelBeam(np.linspace(90, -180, 136), 64),
        tomo.ParallelBeam(np.r_[np.arange(0, 60, 0.5), np.arange(60, 180, 3)], 64),
        tomo.ParallelBeam(make_angles(180, 360), 44, center=7.3),
        make_fan_beam(np.arange(0, 214, 2), 68),
        make_fan_beam(make_angles(180, 360), 48, center=38),
    ],
    ids=["golden", "two turns", "descending", "nonuniform", "offset", "short fan", "offset fan"],
)
def test_irregular_angles_and_offset_centers_reconstruct(method, geometry):
    scan, truth = make_ellipse_scan(64, noise=0, geometry=geometry)
    image = tomo.reconstruct(scan, method=method, size=64).image
    assert compute_relative_error(image, truth) < (0.06 if method == "scmd" else 0.12)
    assert image.sum() == pytest.approx(truth.sum(), rel=0.01)


@pytest.mark.parametrize("method", ["scmd", "fbp"])
@pytest.mark.parametrize(("size", "voxel_size"), [(24, 1), (32, 2), (128, 0.5), (90, 1)])
def test_any_grid_reconstructs_even_if_smaller_than_the_object(method, size, voxel_size):
    scan, _ = make_ellipse_scan(64, 90)
    image = tomo.reconstruct(scan, method=method, size=size, voxel_size=voxel_size).image
    assert compute_relative_error(
        image, rasterize_ellipses(make_ellipses(32), size, voxel_size)
    ) < (0.08 if method == "scmd" else 0.16)


def test_truncated_object_has_no_bright_rim():
    geometry = tomo.ParallelBeam(make_angles(90), 64)
    result = tomo.reconstruct(
        tomo.Scan(project_ellipses(make_disk(1, 2, 1, 48), geometry), geometry)
    )
    field_of_view = result.image[np.hypot(*(np.indices((64, 64)) - 31.5)) < 31]
    assert result.recipe.air_offset == 0
    np.testing.assert_allclose(field_of_view, 1, atol=0.15)


@pytest.mark.parametrize("regularizer", ["auto", "tv", "entropy", "l2"])
@pytest.mark.parametrize(
    ("gain", "pixel_size"), [(100, 1), (1e-12, 1), (1e20, 1), (1, 1e3), (7, 1e-6)]
)
def test_image_is_equivariant_to_data_scale_and_length_unit(regularizer, gain, pixel_size):
    scan, _ = make_ellipse_scan(48, 45, noise=0.03)
    scaled = tomo.Scan(
        scan.data * gain, tomo.ParallelBeam(make_angles(45), 48, pixel_size=pixel_size)
    )
    first, second = (tomo.reconstruct(source, regularizer=regularizer) for source in (scan, scaled))
    assert first.recipe.passes == second.recipe.passes
    assert compute_relative_error(second.image * (pixel_size / gain), first.image) < 1e-4


@pytest.mark.parametrize(("size", "views"), [(32, 8), (32, 400), (256, 20), (256, 180)])
def test_defaults_outperform_fbp_at_every_size(size, views):
    scan, truth = make_ellipse_scan(size, views, noise=0.03)
    result, fbp = tomo.reconstruct(scan), tomo.reconstruct(scan, method="fbp")
    assert compute_relative_error(result.image, truth) < 0.6 * compute_relative_error(
        fbp.image, truth
    )
    assert result.recipe.passes < 25
    assert result.image.min() >= 0


def test_stack_keeps_slice_order_and_outperforms_independent_slices():
    geometry = tomo.ParallelBeam(make_angles(40), 48)
    shapes = [make_ellipses(24, 1 + row / 40) for row in range(9)]
    data = add_gaussian_noise(
        np.stack([project_ellipses(ellipses, geometry) for ellipses in shapes], axis=1), 0.08
    )
    truth = np.array([rasterize_ellipses(ellipses, 48) for ellipses in shapes])
    coupled = tomo.reconstruct(tomo.Scan(data, geometry)).image
    independent = np.array(
        [tomo.reconstruct(tomo.Scan(data[:, row], geometry)).image for row in range(9)]
    )
    assert compute_relative_error(coupled, truth) < 0.85 * compute_relative_error(
        independent, truth
    )
    assert coupled[0].sum() < coupled[4].sum() < coupled[8].sum()


def test_sinogram_equals_single_row_stack_in_any_memory_layout():
    scan, _ = make_ellipse_scan(48, 45)
    expected = tomo.reconstruct(scan, center="auto").image
    flipped = np.ascontiguousarray(scan.data[::-1, ::-1])[::-1, ::-1]
    for data in scan.data[:, None], flipped, np.asfortranarray(scan.data), scan.data.astype(float):
        data.flags.writeable = False
        actual = tomo.reconstruct(tomo.Scan(data, scan.geometry), center="auto").image
        assert actual.ndim == data.ndim
        np.testing.assert_allclose(actual.squeeze(), expected, atol=1e-5)


def test_signed_data_disables_nonnegativity():
    geometry = tomo.ParallelBeam(make_angles(60), 64)
    shapes = make_disk(1, -12, 5, 10) + make_disk(-0.4, 13, -8, 7)
    result = tomo.reconstruct(
        tomo.Scan(add_gaussian_noise(project_ellipses(shapes, geometry), 0.03), geometry)
    )
    assert result.recipe.nonnegative is False
    assert compute_relative_error(result.image, rasterize_ellipses(shapes, 64)) < 0.1


@pytest.mark.parametrize("rows", [[0, 1], [5, 6], [10, 11]])
def test_negative_values_in_few_rows_of_a_large_stack_are_detected(rows):
    geometry = tomo.ParallelBeam(make_angles(720), 256)
    for x, y in (80, 0), (57, 57), (0, 80), (-57, 57):
        data = project_ellipses(make_disk(0.01, 0, 0, 50), geometry)[:, None].repeat(12, axis=1)
        data[:, rows] += project_ellipses(make_disk(-0.01, x, y, 15), geometry)[:, None]
        assert has_negative_values(
            add_gaussian_noise(data, 0.01).astype(np.float32), geometry, 0.005
        )


@pytest.mark.parametrize("offset", [-4, 4])
def test_air_offset_is_removed_and_keeps_nonnegativity(offset):
    scan, truth = make_ellipse_scan(64, 60, noise=0.05)
    result = tomo.reconstruct(tomo.Scan(scan.data + offset, scan.geometry))
    assert result.recipe.air_offset == pytest.approx(offset, abs=0.4)
    assert result.recipe.nonnegative is True
    assert compute_relative_error(result.image, truth) < 1.2 * compute_relative_error(
        tomo.reconstruct(scan).image, truth
    )


@pytest.mark.parametrize("blur", [0, 1])
def test_noise_estimate_is_accurate_for_white_and_blurred_noise(blur):
    scan, _ = make_ellipse_scan(128, 120, noise=0)
    noise = np.random.default_rng(0).standard_normal(scan.data.shape)
    noise = gaussian_filter1d(noise, blur) if blur else noise
    recipe = tomo.reconstruct(tomo.Scan(scan.data + 2 * noise / noise.std(), scan.geometry)).recipe
    assert recipe.noise == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("method", METHODS)
def test_zero_scan_gives_zero_image(method):
    scan = tomo.Scan(np.zeros((20, 16)), tomo.ParallelBeam(make_angles(20), 16))
    assert np.abs(tomo.reconstruct(scan, method=method).image).max() < 1e-5


@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "sart"}, {"estimator": "views", "output_rule": "random"}, {"schedule": "sqrt"}],
)
def test_recipe_reproduces_its_image(settings):
    scan, _ = make_ellipse_scan(48, 45)
    first = tomo.reconstruct(scan, seed=3, **settings)
    np.testing.assert_array_equal(tomo.reconstruct(scan, recipe=first.recipe).image, first.image)
    assert (
        compute_relative_error(
            tomo.reconstruct(scan, recipe=first.recipe, seed=4).image, first.image
        )
        > 0
    )


def test_strength_round_trips_and_larger_strength_is_smoother():
    scan, _ = make_ellipse_scan(48, 45, noise=0)
    first = tomo.reconstruct(scan, refine=False)
    assert first.recipe.strength_scale > 0
    repeated, smoothed = (
        tomo.reconstruct(scan, strength=k * first.recipe.strength, refine=False) for k in (1, 30)
    )
    np.testing.assert_array_equal(repeated.image, first.image)
    assert tomo.TotalVariation().value(smoothed.image) < 0.95 * tomo.TotalVariation().value(
        first.image
    )


def test_iterate_equals_reconstruct_and_excludes_time_between_passes():
    scan, _ = make_ellipse_scan(48, 45)
    final, results, sleep_seconds = tomo.reconstruct(scan), [], 0
    start_time = time.perf_counter()
    for result in tomo.iterate(scan):
        results.append(result)
        time.sleep(0.02)
        sleep_seconds += 0.02
    assert results[-1].history[-1].seconds <= time.perf_counter() - start_time - sleep_seconds
    assert [len(result.history) for result in results] == list(range(1, final.recipe.passes + 1))
    np.testing.assert_array_equal(results[-1].image, final.image)
    np.testing.assert_array_equal(results[1].image, tomo.reconstruct(scan, passes=2).image)
    assert final.steps / 2 < final.selected_step <= final.steps


def test_image_is_independent_of_thread_count():
    script = (
        "import hashlib, tomo_scmd as tomo;"
        " from tests.support.ground_truth import make_angles, make_fan_beam\n"
        "for geometry, rows in (tomo.ParallelBeam(make_angles(90), 450), None),"
        " (make_fan_beam(make_angles(90), 128), 17):\n"
        "    scan = tomo.simulate('sparse', geometry, noise=0.02, rows=rows)\n"
        "    print(hashlib.sha256(tomo.reconstruct(scan, passes=2).image).hexdigest())"
    )
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"NUMBA_NUM_THREADS": thread_count}
        )
        for thread_count in "125"
    }
    assert len(digests) == 1


def test_concurrent_calls_give_the_serial_image():
    scan, _ = make_ellipse_scan(200, 90)
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda _: tomo.reconstruct(scan, passes=2).image, range(4)))
    np.testing.assert_array_equal(images, [tomo.reconstruct(scan, passes=2).image] * 4)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "mlem"},
        {"mirror": "entropy"},
        {"mirror": "entropy", "regularizer": "entropy", "batch": 1},
    ],
)
def test_multiplicative_methods_handle_negative_data_and_voxels_without_rays(settings):
    scan, _ = make_ellipse_scan(48, noise=0.1, geometry=tomo.ParallelBeam(make_angles(60, 120), 48))
    image = tomo.reconstruct(scan, size=80, **settings).image
    assert (scan.data < 0).any()
    assert 0 <= image.min() <= image.max() < 4
    assert (
        compute_relative_error(image[16:64, 16:64], rasterize_ellipses(make_ellipses(24), 48))
        < 0.45
    )


@pytest.mark.parametrize("step_size", [6, 1e4])
@pytest.mark.parametrize(
    ("mirror", "nonnegative"), [("euclidean", True), ("euclidean", False), ("entropy", True)]
)
def test_divergent_step_size_raises_divergence_error(step_size, mirror, nonnegative):
    scan, _ = make_ellipse_scan(64, 90)
    with pytest.raises(tomo.DivergenceError, match="step_size"):
        tomo.reconstruct(
            scan, step_size=step_size, nonnegative=nonnegative, mirror=mirror, passes=8
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "art"}, "scmd, fbp, sirt"),
        ({"strenght": 1}, "Did you mean strength"),
        ({"strength": -1}, "a number from 0"),
        ({"strength": float("nan")}, "strength"),
        ({"passes": 0}, "integer from 1"),
        ({"rows": 1}, "setting of load"),
        ({"size": 60_000}, "B of memory"),
        ({"center": 1e6}, "middle is 15.5"),
        ({"regularizer": "entropy", "mirror": "sparse"}, "cannot be paired"),
        ({"schedule": "strong"}, "strongly convex"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(tomo.TomoError, match=message):
        tomo.iterate(make_ellipse_scan(32, 30)[0], **settings)


@pytest.mark.parametrize(
    ("name", "instance"),
    [("tv", tomo.TotalVariation()), ("l2", tomo.L2()), ("entropy", tomo.Entropy())],
)
def test_regularizer_instance_and_name_give_the_same_image(name, instance):
    scan, _ = make_ellipse_scan(32, 30)
    from_name, from_instance = (
        tomo.reconstruct(scan, regularizer=value).image for value in (name, instance)
    )
    np.testing.assert_array_equal(from_name, from_instance)
