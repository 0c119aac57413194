import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.scan_files import write_hdf5
from tests.support.trajectories import BALLS, make_vectors, project_balls

HELIX_ANGLES, CIRCLE_ANGLES = np.arange(0, 1080, 10), np.arange(0, 360, 7.5)
CONE = {"source_to_axis": 70, "source_to_detector": 140, "pixel_size": 2}


def get_codes(scan):
    return {diagnostic.code for diagnostic in scan.diagnostics}


def load_array(tmp_path, data, angles_deg, **settings):
    np.save(tmp_path / "scan.npy", data)
    return tomo.load(tmp_path / "scan.npy", angles_deg=angles_deg.tolist(), **settings)


@pytest.mark.parametrize("row_offset", [0, 3])
def test_central_row_is_replaced_only_if_it_is_wrong(tmp_path, row_offset):
    data = project_balls(
        BALLS, make_vectors(CIRCLE_ANGLES, row_offset=row_offset), 32, 32, noise=0.01
    )
    scan = load_array(tmp_path, data, CIRCLE_ANGLES, **CONE)
    assert scan.geometry.center_row == pytest.approx(15.5 - row_offset, abs=0.15 * row_offset)
    assert ("calibrated_geometry" in get_codes(scan)) == bool(row_offset)


def test_undeclared_helix_is_found_with_its_center_and_direction(tmp_path):
    data = project_balls(BALLS, make_vectors(-HELIX_ANGLES, 9), 16, 35, noise=0.01)[..., :32]
    settings = load_array(tmp_path, data, HELIX_ANGLES, **CONE).settings
    assert settings["reverse"]
    assert settings["helical_pitch"] == pytest.approx(9, rel=0.015)
    assert settings["center"] == pytest.approx(17, abs=0.05)


def test_circle_of_several_turns_is_not_taken_for_a_helix(tmp_path):
    data = project_balls(BALLS, make_vectors(HELIX_ANGLES, is_cone=False), 16, 32, False, 0.05)
    assert type(load_array(tmp_path, data, HELIX_ANGLES).geometry) is tomo.ParallelBeam


def test_prepare_refines_the_inclination_and_roll_of_vectors():
    true = tomo.VectorGeometry(make_vectors(CIRCLE_ANGLES, 0, 30), rows=32, columns=32)
    data = project_balls(BALLS, true.rotate_detector(2).vectors, 32, 32, noise=0.01)
    scan = tomo.prepare(tomo.Scan(data, true.with_laminography(33)))
    assert scan.geometry.laminography_deg == pytest.approx(30, abs=0.3)
    assert scan.settings["tilt_deg"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("requested", ["auto", 25, -25])
def test_laminography_angle_or_its_sign_is_found(tmp_path, requested):
    data = project_balls(BALLS, make_vectors(CIRCLE_ANGLES, 0, -25, False), 24, 32, False, 0.01)
    scan = load_array(tmp_path, data, CIRCLE_ANGLES, laminography_deg=requested)
    tolerance = 0.3 if requested == "auto" else 0
    assert scan.settings["laminography_deg"] == pytest.approx(-25, abs=tolerance)
    assert ("negated_setting" in get_codes(scan)) == (requested == 25)


@pytest.mark.parametrize("format_name", ["tomoscan", "nexus"])
def test_pitch_is_read_from_the_file_and_refined(tmp_path, format_name):
    data = project_balls(BALLS, make_vectors(HELIX_ANGLES, -9, is_cone=False), 16, 32, False, 0.01)
    attributes = {}
    if format_name == "tomoscan":
        content = {"exchange/data": data, "exchange/theta": HELIX_ANGLES}
        content["process/acquisition/scan_type"] = "Helical"
        content["process/acquisition/pixels_y_per_360_deg"] = 9.45
    else:
        content = {
            "e/sample/y_translation": HELIX_ANGLES * 9.45 / 360,
            "e/sample/x_pixel_size": 1.0,
        }
        attributes = {key: {"units": "mm"} for key in content}
        content |= {"e/definition": "NXtomo", "e/sample/rotation_angle": HELIX_ANGLES}
        content["e/instrument/detector/data"] = data
    scan = tomo.load(write_hdf5(tmp_path / "scan.h5", content, attributes))
    assert scan.geometry.helical_pitch == pytest.approx(-9, rel=0.015)


@pytest.mark.parametrize(
    ("settings", "message_pattern"),
    [
        ({"helical_pitch": 1e9}, "helical_pitch.*unit of pixel_size"),
        ({"laminography_deg": 90}, "laminography_deg"),
        ({"laminography_deg": 30, "rows": "::2"}, "adjacent rows"),
        ({"helical_pitch": 3, "beam": "fan", **CONE}, "cannot be fan"),
    ],
)
def test_invalid_trajectory_settings_are_refused(tmp_path, settings, message_pattern):
    data = project_balls(BALLS, make_vectors(CIRCLE_ANGLES), 8, 32)
    with pytest.raises(tomo.InputError, match=message_pattern):
        load_array(tmp_path, data, CIRCLE_ANGLES, **settings)
