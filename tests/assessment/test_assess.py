"""`assess` against repeated scans, and against the closed forms that a linear method has."""

import math

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support import ground_truth, repeated_scans
from tests.support.ground_truth import make_angles
from tests.support.repeated_scans import add_noise

GEOMETRY = tomo.ParallelBeam(make_angles(72), 96)
CONE = tomo.ConeBeam(
    make_angles(40, 360), 32, rows=28, source_to_axis=90, source_to_detector=180, pixel_size=2
)
HELIX = (
    tomo.ConeBeam(
        make_angles(100, 720), 24, rows=12, source_to_axis=70, source_to_detector=140, pixel_size=2
    )
    .to_vectors()
    .with_helical_pitch(8)
)


@pytest.mark.parametrize(
    ("geometry", "detector", "settings"),
    [
        (GEOMETRY, {"noise": 0.02}, {}),
        (GEOMETRY, {"noise": 0.03, "blur": 1}, {"method": "fbp"}),
        (ground_truth.make_fan_beam(make_angles(90, 360), 64), {"photons": 2000}, {}),
        (CONE, {"noise": 0.03}, {}),
        (HELIX, {"noise": 0.08}, {}),
    ],
)
def test_standard_deviation_matches_repeated_scans(geometry, detector, settings):
    clean = tomo.simulate("ellipses", geometry)
    scan = add_noise(clean, 0, **detector)
    result = tomo.reconstruct(scan, **settings)
    predicted = tomo.assess(scan, result).standard_deviation
    images = [
        tomo.reconstruct(add_noise(clean, seed, **detector), recipe=result.recipe).image
        for seed in range(1, 7)
    ]
    variances, is_object = np.var(images, axis=0, ddof=1), clean.truth > 0
    assert predicted.shape == result.image.shape
    for mask in is_object & (predicted > np.median(predicted[is_object])), is_object:
        ratio = math.sqrt(np.mean(predicted[mask] ** 2) / variances[mask].mean())
        assert ratio == pytest.approx(1, abs=0.3)


def test_features_are_found_at_the_limit_and_not_at_a_third_of_it():
    clean = repeated_scans.simulate_cylinder(tomo.ParallelBeam(make_angles(90), 128))
    scan = add_noise(clean, 0, noise=0.03)
    result = tomo.reconstruct(scan)
    limits = tomo.assess(scan, result).detection_limits
    assert list(limits.values()) == sorted(limits.values(), reverse=True)
    at_limit, below = (
        repeated_scans.measure_found_fraction(
            clean, result.recipe, 2.5, factor * limits[2.5], 2, noise=0.03
        )
        for factor in (1, 1 / 3)
    )
    assert at_limit > 0.75
    assert below < 0.35


def test_resolution_of_fbp_matches_its_window():
    """Each of two linear interpolations has the variance 1/6, and the Hann window 1/2."""
    scan = add_noise(repeated_scans.simulate_cylinder(GEOMETRY), 0, noise=0.01)
    ramp, hann = (
        tomo.assess(scan, tomo.reconstruct(scan, method="fbp", window=window)).resolution
        for window in ("ramp", "hann")
    )
    expected = np.hypot(2.355 * np.sqrt([1 / 3, 1 / 3 + 1 / 2]), 1)
    assert [ramp, hann] == pytest.approx(expected, rel=0.12)


def test_residual_marks_only_the_feature_that_the_image_lacks():
    cylinder = repeated_scans.simulate_cylinder(GEOMETRY)
    disk = ground_truth.project_ellipses(ground_truth.make_disk(0.006, 20.5, 10.5, 3), GEOMETRY)
    scan = add_noise(tomo.Scan(cylinder.data + disk, GEOMETRY), 0, noise=0.02)
    result = tomo.reconstruct(scan, regularizer="tv", strength=4)
    scores = tomo.assess(scan, result).residual_significance
    y, x = np.indices(scores.shape)
    is_elsewhere = (np.hypot(y - 37, x - 68) > 12) & (np.hypot(y - 47.5, x - 47.5) < 34)
    assert scores[37, 68] > 4.5 > np.abs(scores[is_elsewhere]).max()


def test_residual_of_a_region_excludes_the_object_around_it():
    scan = tomo.simulate("ellipses", GEOMETRY, noise=0.01)
    result = tomo.reconstruct(scan, volume_shape=(24, 32), volume_center=(5, -3))
    assert tomo.assess(scan, result).residual_significance.std() < 1.5


def test_cone_from_arrays_gets_a_report_without_a_gap_in_its_radii(tmp_path):
    scan = tomo.simulate("ellipses", CONE, noise=0.02)
    assessment = tomo.assess(scan, tomo.reconstruct(scan))
    radii = list(assessment.detection_limits)
    assert radii == [1.5, 2.5, 4, 7][: len(radii)]
    assessment.save(tmp_path / "report.html")
    assert "90 from the axis" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("scale", [1e-6, 1e5])
def test_figures_follow_the_scale_of_the_data(scale):
    scan = tomo.simulate("ellipses", tomo.ParallelBeam(make_angles(48), 64), noise=0.03)
    plain, scaled = (
        tomo.assess(each, tomo.reconstruct(each))
        for each in (tomo.Scan(factor * scan.data, scan.geometry) for factor in (1, scale))
    )
    ratio = scaled.standard_deviation.mean() / plain.standard_deviation.mean()
    assert ratio == pytest.approx(scale, rel=0.1)
    assert scaled.detection_limits[2.5] == pytest.approx(scale * plain.detection_limits[2.5], 0.2)


@pytest.mark.parametrize(
    ("columns", "views", "noise", "value"), [(6, 9, 0.02, 1), (40, 3, 0, 1), (32, 24, 0, 0)]
)
def test_tiny_noiseless_and_empty_scans_get_a_report(columns, views, noise, value, tmp_path):
    scan = tomo.simulate("ellipses", tomo.ParallelBeam(make_angles(views), columns), noise=noise)
    scan = tomo.Scan(value * scan.data, scan.geometry)
    assessment = tomo.assess(scan, tomo.reconstruct(scan))
    assessment.save(tmp_path / "report.html")
    assert np.isfinite(assessment.standard_deviation).all()
    assert bool(assessment.detection_limits) == (columns > 6)


def test_arrays_must_be_passed_again_and_are_cut_to_the_slab():
    scan = tomo.simulate("ellipses", tomo.ParallelBeam(make_angles(24), 32), noise=0.03, rows=20)
    result = tomo.reconstruct(scan, mask=(mask := scan.truth > 0))
    with pytest.raises(tomo.InputError, match="Pass it as mask"):
        tomo.assess(scan, result)
    assessment = tomo.assess(scan, result, mask=mask)
    assert len(assessment.slices) == 16
    assert assessment.standard_deviation[~mask].mean() < 0.1 * assessment.standard_deviation.mean()


@pytest.mark.parametrize(("geometry", "rows"), [(GEOMETRY, 24), (CONE, None)])
def test_region_has_the_deviation_of_the_same_voxels_of_the_volume(geometry, rows):
    scan = tomo.simulate("ellipses", geometry, noise=0.03, rows=rows)
    whole, part = (
        tomo.assess(scan, tomo.reconstruct(scan, method="fbp", **settings))
        for settings in ({}, {"volume_shape": (18, 16, 20), "volume_center": (3, 0, 2)})
    )
    z, y, x = (length // 2 for length in whole.result.image.shape)
    voxels = np.s_[z - 7 : z + 11, y - 8 : y + 8, x - 7 : x + 13]
    expected = whole.result.image[voxels][part.slice_index]
    np.testing.assert_allclose(part.fbp_image, expected, atol=0.02 * expected.max())
    assert part.standard_deviation.mean() == pytest.approx(
        whole.standard_deviation[voxels].mean(), rel=0.2
    )


def test_result_of_another_scan_is_refused():
    scan, other = (tomo.simulate(name, GEOMETRY, noise=0.01) for name in ("foam", "shepp-logan"))
    result = tomo.reconstruct(scan)
    with pytest.raises(tomo.InputError, match="another image"):
        tomo.assess(other, result)
    with pytest.raises(tomo.InputError, match=r"\(views, slices, columns\)"):
        tomo.assess(tomo.Scan(scan.data[::2], GEOMETRY[::2]), result)
    with pytest.raises(tomo.InputError, match="takes strength from"):
        tomo.assess(scan, result, strength=2)
    with pytest.raises(tomo.InputError, match="must be a Result"):
        tomo.assess(scan, result.image)
