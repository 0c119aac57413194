"""Detector offsets are measured, removed by `prepare`, and solved for with the image."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_disk,
    make_ellipses,
    make_fan_beam,
    make_spheres,
    project_ellipses,
    project_spheres,
    rasterize_ellipses,
    rasterize_spheres,
)
from tomo_scmd.reconstruction.run import start_run

COLUMN_COUNT, NOISE_STD = 128, 0.01
HALF_TURN = tomo.ParallelBeam(make_angles(150), COLUMN_COUNT, center=64.2)
WHOLE_TURN = tomo.ParallelBeam(make_angles(150, 360), COLUMN_COUNT, center=64.2)
SAMPLE = make_ellipses(50, 0.01)
CONCENTRIC_PHANTOMS = {
    "tube": make_disk(0.03, 0, 0, 45) + make_disk(-0.03, 0, 0, 41),
    "wire": make_disk(0.01, 0, 0, 50) + make_disk(0.2, 0, 0, 1.2),
    "battery": make_disk(0.01, 0, 0, 56)
    + [make_disk((-1) ** index * 0.008, 0, 0, 52 - 3.3 * index)[0] for index in range(15)],
}
OFFSET_SETTINGS = "ring_spectrum", "ring_change_spectrum", "air_profile"


def add_noise(exact, seed=0):
    return exact + NOISE_STD * np.random.default_rng(seed).standard_normal(exact.shape)


def make_offsets(width, shape=COLUMN_COUNT, std=NOISE_STD, seed=1):
    offsets = gaussian_filter1d(np.random.default_rng(seed).standard_normal(shape), width / 2.5)
    return std * offsets / offsets.std()


def compute_error(data, geometry, truth, rings="auto", **settings):
    scan = tomo.prepare(tomo.Scan(data, geometry), rings=rings)
    return compute_relative_error(tomo.reconstruct(scan, **settings).image, truth)


@pytest.mark.parametrize(
    ("geometry", "width"),
    [
        (HALF_TURN, 1),
        (HALF_TURN, 3),
        (WHOLE_TURN, 8),
        (make_fan_beam(make_angles(150, 360), COLUMN_COUNT, center=64.2), 3),
    ],
    ids=["half turn, 1", "half turn, 3", "whole turn, 8", "fan, 3"],
)
def test_stripes_as_large_as_the_noise_cost_about_one_decibel_at_convergence(geometry, width):
    data = add_noise(project_ellipses(SAMPLE, geometry))
    truth = rasterize_ellipses(SAMPLE, COLUMN_COUNT, geometry.axis_pixel_size)
    striped_error = compute_error(data + make_offsets(width), geometry, truth, passes=20)
    assert striped_error < 1.15 * compute_error(data, geometry, truth)


def test_offsets_that_change_during_the_scan_are_removed():
    data, truth = add_noise(project_ellipses(SAMPLE, HALF_TURN)), rasterize_ellipses(SAMPLE, 128)
    striped = data + np.linspace(-2, 2, len(data))[:, None] * make_offsets(2)
    scan = tomo.prepare(tomo.Scan(striped, HALF_TURN))
    assert "changing_ring_offsets" in [diagnostic.code for diagnostic in scan.diagnostics]
    error = compute_relative_error(tomo.reconstruct(scan).image, truth)
    assert error < 1.2 * compute_error(data, HALF_TURN, truth)


def test_cone_beam_rings_are_removed():
    geometry, spheres = make_cone_beam(make_angles(90, 360), 48, 12), make_spheres(18, 0.03)
    data, truth = (
        add_noise(project_spheres(spheres, geometry)),
        rasterize_spheres(spheres, geometry),
    )
    striped = data + make_offsets(3, (12, 48), 3 * NOISE_STD)
    clean_error = compute_error(data, geometry, truth)
    excess, uncorrected_excess = (
        compute_error(striped, geometry, truth, rings) - clean_error for rings in ("auto", False)
    )
    assert excess < 0.5 * uncorrected_excess


@pytest.mark.parametrize("phantom_name", CONCENTRIC_PHANTOMS)
def test_concentric_object_is_not_taken_for_offsets(phantom_name):
    phantom = CONCENTRIC_PHANTOMS[phantom_name]
    for geometry in WHOLE_TURN, HALF_TURN:
        data = add_noise(project_ellipses(phantom, geometry))
        settings = tomo.prepare(tomo.Scan(data, geometry)).settings
        assert [settings[name] for name in OFFSET_SETTINGS] == [None] * 3
    striped, truth = data + make_offsets(2), rasterize_ellipses(phantom, COLUMN_COUNT)
    # Refinement restores concentric detail only without offsets, so the reference is unrefined.
    uncorrected_error = compute_error(striped, HALF_TURN, truth, rings=False, refine=False)
    assert compute_error(striped, HALF_TURN, truth) < 1.035 * uncorrected_error


def test_tube_wall_without_a_mirror_image_is_kept():
    geometry = tomo.ParallelBeam(make_angles(240, 360), 256, center=25.3)
    exact = project_ellipses(make_disk(0.015, 0, 0, 158) + make_disk(-0.015, 0, 0, 151), geometry)
    scan = tomo.Scan(add_noise(np.repeat(exact[:, None], 8, axis=1)), geometry)
    np.testing.assert_allclose(tomo.prepare(scan, air_offset=0).data, scan.data, atol=1e-6)


def test_white_spectrum_is_measured_and_reported():
    offsets = np.random.default_rng(2).normal(0, 0.02, (4, COLUMN_COUNT))
    data = add_noise(project_ellipses(SAMPLE, WHOLE_TURN)[:, None] + offsets)
    scan = tomo.prepare(tomo.Scan(data, WHOLE_TURN))
    np.testing.assert_allclose(scan.settings["ring_spectrum"][:4], 0.02, rtol=0.4)
    assert "ring_offsets" in [diagnostic.code for diagnostic in scan.diagnostics]
    disabled = tomo.prepare(tomo.Scan(data, WHOLE_TURN), rings=False, air_offset=0, drift=None)
    assert [disabled.settings[name] for name in OFFSET_SETTINGS] == [None] * 3
    np.testing.assert_array_equal(disabled.data, data.astype(np.float32))


@pytest.mark.parametrize(("tilt", "curvature"), [(0.05, 0), (0.02, 0.08)])
def test_uneven_air_level_is_removed(tilt, curvature):
    exact, positions = project_ellipses(make_ellipses(44, 0.01), HALF_TURN), np.linspace(-1, 1, 128)
    level = tilt * positions + curvature * positions**2
    scan = tomo.prepare(tomo.Scan(add_noise(exact) + level, HALF_TURN))
    assert "uneven_air_level" in [diagnostic.code for diagnostic in scan.diagnostics]
    assert np.abs((scan.data - exact).mean(axis=0)).max() < 0.15 * np.ptp(level)


def make_striped_stack():
    offsets = make_offsets(3, (3, COLUMN_COUNT), 2 * NOISE_STD)
    return tomo.Scan(add_noise(project_ellipses(SAMPLE, HALF_TURN)[:, None] + offsets), HALF_TURN)


def test_recipe_reproduces_the_image_and_each_row_alone():
    raw = make_striped_stack()
    scan = tomo.prepare(raw)
    result = tomo.reconstruct(scan)
    repeated = tomo.reconstruct(tomo.prepare(raw, recipe=result.recipe), recipe=result.recipe)
    np.testing.assert_array_equal(repeated.image, result.image)
    row = tomo.prepare(raw, recipe=result.recipe, rows=1)
    np.testing.assert_allclose(row.data[:, 0], scan.data[:, 1], atol=1e-6)


def test_residual_excludes_the_offsets():
    run = start_run(tomo.prepare(make_striped_stack()), None, {"strength": 2.0, "passes": 8})
    list(run)
    air_residual = run.compute_residual()[..., :10].mean(axis=0)
    assert air_residual.std() < 0.25 * NOISE_STD


@pytest.mark.gpu
def test_gpu_solves_for_the_same_offsets():
    geometry = tomo.ParallelBeam(make_angles(36, 360), 32, center=15.7)
    data = add_noise(project_ellipses(make_ellipses(12, 0.03), geometry)) + make_offsets(2, 32, 0.1)
    scan = tomo.prepare(tomo.Scan(data, geometry), ring_spectrum=0.1, ring_change_spectrum=0.1)
    settings = {"strength": 1.0, "passes": 2, "regularizer": "tv"}
    assert start_run(scan, None, settings).job.problem.offsets
    cpu, gpu = (tomo.reconstruct(scan, device=name, **settings).image for name in ("cpu", "cuda"))
    assert compute_relative_error(gpu, cpu) < 1e-3


def test_object_on_a_short_arc_is_not_taken_for_offsets(real_data):
    settings = tomo.load(real_data / "htc2022" / "htc2022_ta_sparse_example.mat").settings
    assert settings["ring_spectrum"] is None
    assert settings["air_offset"] == pytest.approx(0.011, abs=0.005)
