"""Metadata that becomes settings: the axis direction, shifts, pixel size and central row."""

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tomo_scmd as tomo
from tests.support import scan_files
from tests.support.scan_files import write_hdf5

ANGLES = np.arange(45) * 4.0
SHIFTS = np.random.default_rng(0).normal(size=(45, 2)) * [1, 2]
SHIFTS -= np.median(SHIFTS, axis=0)
BLOBS = [(5, 2, 4), (-4, 3, -1), (0, -6, -5), (1, 0, 0)]
"""The (x, y, z) centers in pixels, in a chiral arrangement."""


def project_blobs(angles_deg=ANGLES, shifts=(0, 0), axis_angle_deg=0):
    angles, axis_angle = np.deg2rad(angles_deg)[:, None, None], np.deg2rad(axis_angle_deg)
    rows, columns = (
        np.indices((32, 32))[:, None] - 15.5 - np.reshape(shifts, (-1, 2)).T[..., None, None]
    )
    across = columns * np.cos(axis_angle) + rows * np.sin(axis_angle)
    along = rows * np.cos(axis_angle) - columns * np.sin(axis_angle)
    return sum(
        np.exp(-((across - x * np.cos(angles) - y * np.sin(angles)) ** 2 + (along - z) ** 2) / 8)
        for x, y, z in BLOBS
    )


def write_moving_scan(path, frame_shifts, stored_shifts, has_pixel_size=True):
    lengths = {"y_translation": -stored_shifts[:, 0], "x_translation": stored_shifts[:, 1]}
    lengths |= {"x_pixel_size": 1.0} if has_pixel_size else {}
    content = {f"e/sample/{name}": 2 * values for name, values in lengths.items()}
    attributes = {key: {"units": "um"} for key in content}
    noise = np.random.default_rng(1).normal(0, 0.01, (45, 32, 32))
    content |= {"e/definition": "NXtomo", "e/sample/rotation_angle": ANGLES}
    content["e/instrument/detector/data"] = project_blobs(shifts=frame_shifts) + noise
    return write_hdf5(path, content, attributes)


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (0, -1)])
def test_frames_determine_the_signs_of_stored_shifts(tmp_path, signs):
    scan = tomo.load(write_moving_scan(tmp_path / "a.nx", SHIFTS * signs, SHIFTS))
    assert_allclose(np.reshape(scan.settings["shifts"], (-1, 2)), SHIFTS * signs, atol=0.01)
    assert np.std(scan.data - project_blobs()) < 0.02


@pytest.mark.parametrize(
    ("scale", "has_pixel_size", "message_pattern"),
    [(20, True, "translation.*helical"), (1, False, "translation.*pixel size is unknown")],
)
def test_unusable_shifts_require_align_false(tmp_path, scale, has_pixel_size, message_pattern):
    path = write_moving_scan(tmp_path / "a.nx", (0, 0), scale * SHIFTS, has_pixel_size)
    with pytest.raises(tomo.TomoError, match=message_pattern):
        tomo.load(path)
    assert tomo.load(path, align=False).settings["shifts"] is None


def test_pixel_size_at_the_sample_is_magnified_by_explicit_distances(tmp_path):
    path = write_moving_scan(tmp_path / "a.nx", (0, 0), 0 * SHIFTS)
    scan = tomo.load(path, unit="um", source_to_axis=1e3, source_to_detector=3e3, reverse=False)
    assert scan.geometry.pixel_size == pytest.approx(6)


@pytest.mark.parametrize("axis_angle_deg", [-11.5, 84.7, -96, 170])
def test_axis_angle_gives_the_views_of_an_unmirrored_object(tmp_path, axis_angle_deg):
    with mrcfile.new(tmp_path / "a.st") as file:
        file.set_data(np.float32(project_blobs(axis_angle_deg=axis_angle_deg)))
        file.add_label(f"Tilt axis angle = {axis_angle_deg}, binning = 1")
    scan = tomo.load(tmp_path / "a.st", angles_deg="0:176", align=False, center=15.5)
    # The proper rotations that keep the axis: with z reversed, the angles must be negated.
    is_negated = scan.geometry.angles_deg[1] < 0
    candidates = (project_blobs(ANGLES + turn)[:, :: -1 if is_negated else 1] for turn in (0, 180))
    assert min(np.std(scan.data - expected) for expected in candidates) < 0.01


def test_flats_are_scaled_after_subtracting_the_dark(tmp_path):
    dark, flat = scan_files.DARK, scan_files.FLAT
    content = {
        "exchange/data_white": dark + (flat - dark) / 40,
        "measurement/instrument/detector/exposure_time": 0.4,
        "measurement/instrument/detector/exposure_time_flat": 0.01,
        "measurement/instrument/detector/different_flat_exposure": "Different",
    }
    path = write_hdf5(scan_files.write_data_exchange(tmp_path / "a.h5"), content)
    scan = tomo.load(path, air_offset=0, drift=None, open_columns=None, rings=False)
    assert scan.data.mean() == pytest.approx(scan_files.LINE_INTEGRALS.mean(), abs=0.01)


@pytest.mark.parametrize(
    ("true_row", "setting", "expected"), [(7, None, 7), (16, None, 16), (16, 7, 7)]
)
def test_data_determines_the_row_order_of_the_optical_axis(tmp_path, true_row, setting, expected):
    geometry = tomo.ConeBeam(
        np.arange(36) * 10.0, 24, rows=24, source_to_axis=10, source_to_detector=40,
        pixel_size=1, center_row=true_row,
    )  # fmt: skip
    centers = [(0.4, 0.1, 0.3), (-0.3, 0.4, 0), (0, -0.4, -0.3)]
    phantom = tomo.Phantom(
        ellipsoids=[
            {"value": 1, "center": (x, y), "height": z, "radii": (0.25, 0.25, 0.2)}
            for x, y, z in centers
        ]
    )
    data = tomo.simulate(phantom, geometry).data
    scan_files.write_frames(tmp_path, "a{:04}.tif", np.uint16(9e3 * np.exp(-data / data.max())))
    (tmp_path / "a.log").write_text(
        "Object to Source (mm)=10\nCamera to Source (mm)=40\nImage Pixel Size (um)=250\n"
        "Optical Axis (line)=7\nRotation Step (deg)=10\nReference Intensity=9000\n"
    )
    assert tomo.load(tmp_path, center_row=setting, align=False).geometry.center_row == expected
