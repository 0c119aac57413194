"""`load` checks the angles and the center against the fit of a coarse reconstruction."""

import h5py
import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    make_angles,
    make_cone_beam,
    make_disk,
    make_ellipses,
    make_fan_beam,
    make_spheres,
    project_ellipses,
    project_spheres,
)

HALF_TURN, WHOLE_TURN = make_angles(90), make_angles(150, 360)
GOLDEN_ANGLES = np.arange(100) * 111.246
ELLIPSES = make_ellipses(44, 0.02)
TUBE = make_disk(0.015, 0, 0, 120) + make_disk(-0.015, 0, 0, 114)


def project_noisy(ellipses, angles_deg, center=50.2, column_count=96):
    geometry = tomo.ParallelBeam(angles_deg, column_count, center=center)
    return add_gaussian_noise(project_ellipses(ellipses, geometry), 0.005)


def get_codes(scan):
    return [diagnostic.code for diagnostic in scan.diagnostics]


@pytest.fixture
def write_scan(tmp_path):
    """Return a function that writes line integrals as counts, with angles that have no unit."""

    def write_counts(data, angles):
        data = data[:, None] if data.ndim == 2 else data
        with h5py.File(tmp_path / "scan.h5", "w") as file:
            file["exchange/data"] = 1e4 * np.exp(-data)
            file["exchange/data_white"] = np.full((1, *data.shape[1:]), 1e4)
            if angles is not None:
                file["exchange/theta"] = angles
        return tmp_path / "scan.h5"

    return write_counts


@pytest.mark.parametrize(
    ("angles_deg", "stated", "settings"),
    [
        (WHOLE_TURN, WHOLE_TURN / 2, {}),
        (WHOLE_TURN, WHOLE_TURN / 2, {"crop": "28:74"}),
        (WHOLE_TURN, np.linspace(0, 180, 150), {}),
        (HALF_TURN, HALF_TURN * 2, {}),
        (GOLDEN_ANGLES, np.deg2rad(GOLDEN_ANGLES), {}),
        (2 * WHOLE_TURN, np.deg2rad(2 * WHOLE_TURN), {}),
    ],
    ids=["whole as half", "crop", "end point", "half as whole", "golden radians", "two turns"],
)
def test_wrong_angles_are_scaled_and_stored(write_scan, angles_deg, stated, settings):
    path = write_scan(project_noisy(ELLIPSES, angles_deg), stated)
    scan = tomo.load(path, **settings)
    np.testing.assert_allclose(scan.geometry.angles_deg, angles_deg, atol=0.01)
    assert scan.settings["center"] == pytest.approx(50.2, abs=0.2)
    assert "scaled_angles" in get_codes(scan)
    repeated = tomo.load(path, recipe=tomo.reconstruct(scan, method="fbp", size=8).recipe)
    assert repeated.geometry == scan.geometry


@pytest.mark.parametrize("beam", ["fan", "cone"])
def test_wrong_arc_of_reversed_divergent_beam_is_scaled(write_scan, beam):
    if beam == "fan":
        geometry = make_fan_beam(-WHOLE_TURN, 64)
        data = project_ellipses(make_ellipses(28, 0.02), geometry)
    else:
        geometry = make_cone_beam(-WHOLE_TURN, 64, 24)
        data = project_spheres(make_spheres(24, 0.02), geometry)
    scan = tomo.load(
        write_scan(add_gaussian_noise(data, 0.005), WHOLE_TURN / 2),
        pixel_size=geometry.pixel_size,
        source_to_axis=geometry.source_to_axis,
        source_to_detector=geometry.source_to_detector,
    )
    np.testing.assert_allclose(scan.geometry.angles_deg, -WHOLE_TURN, atol=0.01)


def test_explicit_angles_are_obeyed(write_scan):
    path = write_scan(project_noisy(ELLIPSES, WHOLE_TURN), WHOLE_TURN / 2)
    for settings, has_warning in ({"angles_deg": "0:178.8"}, True), ({"angle_scale": 1}, False):
        scan = tomo.load(path, center=50.2, **settings)
        assert scan.geometry.angles_deg[-1] == pytest.approx(178.8)
        assert ("suspected_angles" in get_codes(scan)) == has_warning


@pytest.mark.parametrize(
    ("ellipses", "angles_deg", "drift"),
    [
        (make_disk(0.02, 0, 0, 30), HALF_TURN, 0),
        (make_disk(0.02, 0, 0, 30), WHOLE_TURN, 5),
        (ELLIPSES, make_angles(60, 90), 0),
        (make_ellipses(130, 0.005), HALF_TURN, 0),
        ([(0.004, 0, 0, 300, 15), (0.02, 11, 1, 5, 2)], HALF_TURN, 0),
    ],
    ids=["concentric", "drift", "limited angle", "interior", "plate"],
)
def test_correct_angles_are_kept(write_scan, ellipses, angles_deg, drift):
    centers = 47.5 + drift * np.linspace(-0.5, 0.5, len(angles_deg))
    geometries = map(lambda a, c: tomo.ParallelBeam([a], 96, center=c), angles_deg, centers)
    data = np.concatenate([project_ellipses(ellipses, geometry) for geometry in geometries])
    scan = tomo.load(write_scan(add_gaussian_noise(data, 0.005), angles_deg))
    np.testing.assert_array_equal(scan.geometry.angles_deg, angles_deg)


def test_incomplete_series_without_angles_raises(write_scan, real_data, tmp_path):
    with pytest.raises(tomo.TomoError, match=r"arc of .*1[23]0°.*angles_deg"):
        tomo.load(write_scan(project_noisy(ELLIPSES, make_angles(65, 130)), None))
    data = tomo.load(real_data / "dls_nxtomo" / "scan.nxs", rows=67).data
    np.save(tmp_path / "complete.npy", data)
    np.save(tmp_path / "incomplete.npy", data[:70])
    assert tomo.load(tmp_path / "complete.npy").geometry.angles_deg[-1] == 180
    with pytest.raises(tomo.TomoError, match="angles_deg"):
        tomo.load(tmp_path / "incomplete.npy")


def test_arc_does_not_depend_on_requested_rows(write_scan):
    rows = [project_noisy(each, WHOLE_TURN) for each in (make_disk(0.02, 0, 0, 30), ELLIPSES)]
    scan = tomo.load(write_scan(np.stack(rows, axis=1), None), rows=0)
    assert scan.geometry.angles_deg[-1] > 355


def test_tube_wall_is_not_taken_for_the_axis(write_scan):
    data = project_noisy(TUBE, WHOLE_TURN, 24.3, 192)
    assert tomo.load(write_scan(data, WHOLE_TURN)).geometry.center == pytest.approx(24.3, abs=0.5)
    stripes = np.random.default_rng(0).normal(0, 0.004, 192)
    with pytest.raises(tomo.TomoError, match="Pass center"):
        tomo.load(write_scan(data + stripes, WHOLE_TURN), rings=False)


@pytest.mark.parametrize("gap", [slice(14, 32), slice(42, 54), slice(62, 72)])
def test_center_is_estimated_across_a_gap(gap):
    data, weights = project_noisy(ELLIPSES, HALF_TURN), np.ones((90, 96))
    data[:, gap] = weights[:, gap] = 0
    scan = tomo.prepare(tomo.Scan(data, tomo.ParallelBeam(HALF_TURN, 96), weights=weights))
    assert scan.geometry.center == pytest.approx(50.2, abs=0.3)
