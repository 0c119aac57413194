"""Tescan, North Star and RX Solutions."""

import itertools
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.scan_files import ANGLES, DARK, FLAT, VIEWS, read_source, write_frames
from tests.support.vendor_files import (
    NORTH_STAR_SETTINGS,
    RX_SETTINGS,
    TESCAN_NAME,
    TESCAN_SETTINGS,
    make_rx_points,
    write_north_star,
    write_rx_solutions,
    write_tescan,
)
from tomo_scmd import TomoError
from tomo_scmd.io.discovery.scans import find_scans

SCANNERS = {
    TESCAN_NAME: write_tescan,
    "oak 2.nsipro": write_north_star,
    "unireconstruction.xml": write_rx_solutions,
    "geom.csv": write_rx_solutions,
}


def assert_matches_reference_scan(source):
    assert_array_equal(source.projections, VIEWS)
    assert_allclose(source.angles_deg - source.angles_deg[0], ANGLES, atol=1e-6)
    assert (*source.source_distances_mm, source.pixel_size_mm) == pytest.approx((100.5, 402, 0.2))
    assert (source.center, source.center_row) == pytest.approx((9.5, 1))
    assert (source.shifts, source.axis_angle_deg) == (None, None)
    assert [entry.code for entry in source.diagnostics] == ["left_handed_axes"]
    if source.format == "RX Solutions":
        assert source.flats == source.darks == {}
    else:
        assert_array_equal([source.flats[0], source.darks[0]], [[FLAT], [DARK]])


@pytest.mark.parametrize("name", SCANNERS)
def test_scan_opens_from_settings_file_directory_or_frame(tmp_path, name):
    frame = next(SCANNERS[name](tmp_path).rglob("*0003.tif"))
    for path in tmp_path / name, tmp_path, frame, frame.parent:
        assert_matches_reference_scan(read_source(path))


@pytest.mark.parametrize("name", SCANNERS)
def test_windows_text_is_accepted(tmp_path, name):
    path = SCANNERS[name](tmp_path) / name
    text = re.sub(r"(?<=\d)\.(?=\d)", ",", re.sub(r"<\?.*", "", path.read_text())).upper()
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert_matches_reference_scan(read_source(tmp_path))


@pytest.mark.parametrize("name", SCANNERS)
def test_corrupt_settings_give_a_valid_scan_or_a_specific_error(tmp_path, name):
    path, rng = SCANNERS[name](tmp_path) / name, np.random.default_rng(0)
    original = path.read_bytes()
    for trial in range(40):
        content = bytearray(original)
        for offset in rng.integers(len(content), size=2):
            content[offset] = rng.choice([*b"0-e,.=[<\n9", rng.integers(256)])
        path.write_bytes(content[: rng.integers(len(content)) if trial % 4 == 0 else None])
        try:
            source = read_source(tmp_path)
        except TomoError as error:
            if "cannot be read as" in str(error):  # The generic message, without a specific cause.
                raise
            continue
        assert np.isfinite([*source.angles_deg, source.center, source.center_row]).all()
        assert 0 < source.source_distances_mm[0] <= source.source_distances_mm[1]


@pytest.mark.parametrize(
    ("name", "old", "new", "message_pattern"),
    [
        (TESCAN_NAME, "Cone beam", "Helical", "Vertical mode.*helical"),
        (TESCAN_NAME, "Columns = 20", "Columns = 40", "Columns.*5 × 20"),
        (TESCAN_NAME, "projections = 12", "projections = 13", r"lacks scan_000012\.tif"),
        ("oak 2.nsipro", ">step", ">VorteX", "Scan Type.*vortex"),
        ("oak 2.nsipro", ">270", ">45", "rotate.*multiple of 90"),
        ("oak 2.nsipro", "</NSI", "", "truncated"),
        ("unireconstruction.xml", '"12"', '"11"', r"images.*geom\.csv lists 12"),
        ("unireconstruction.xml", "</conebeam>", "", "not valid XML.*line"),
        ("geom.csv", "00003.tif;", "00003.tif;x", r"line 6 of geom\.csv"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, name, old, new, message_pattern):
    path = SCANNERS[name](tmp_path) / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(TomoError, match=message_pattern):
        read_source(tmp_path)


def test_each_scan_is_listed_once_without_its_calibrations_and_slices(tmp_path):
    tescan = write_tescan(tmp_path / "t")
    shutil.copy(tescan / TESCAN_NAME, tescan / "data settings XRE.txt")
    write_frames(tescan, "recon/recon_oak_{:05}.tif", VIEWS)
    shutil.copy(tescan / TESCAN_NAME, tescan / "recon/data settings xre recon.txt")
    write_frames(write_north_star(tmp_path / "n"), "Geometry/geom{}.tif", VIEWS)
    write_frames(write_rx_solutions(tmp_path / "r"), "SlicesY/slice{:05}.tif", VIEWS)
    assert [path.as_posix() for path in find_scans(tmp_path)] == ["n/oak 2.nsipro", "r", "t"]
    with pytest.raises(TomoError, match="a reconstruction"):
        read_source(tescan / "recon")
    with pytest.raises(TomoError, match=r"oak 2\.nsipro.*source_to_axis"):
        read_source(tmp_path / "n/Geometry")
    geometry = {"source_to_axis": 10, "source_to_detector": 50, "pixel_size": 1}
    assert_array_equal(read_source(tmp_path / "n/Geometry", **geometry).projections, VIEWS)


def test_tescan_includes_the_stop_angle_if_there_is_an_extra_view(tmp_path):
    text = TESCAN_SETTINGS.replace("180.0", "165.0") + "[Other]\nnr FF after = 30\n"
    source = read_source(write_frames(write_tescan(tmp_path, text), "io000001.tif", [FLAT + 1]))
    assert_allclose(source.angles_deg, ANGLES)
    assert_array_equal([source.flats[0], source.flats[12]], [[FLAT], [FLAT + 1]])


@pytest.mark.parametrize(
    ("turns", "flips"), [*itertools.product(range(4), [(), (0,), (1,)]), (1, (0, 1))]
)
def test_north_star_frames_are_flipped_and_then_rotated_clockwise(tmp_path, turns, flips):
    text = NORTH_STAR_SETTINGS.replace("270", str(90 * turns))
    for axis in flips:
        text = text.replace(f"<flip{'VH'[axis]}>False", f"<flip{'VH'[axis]}>True")
    write_north_star(tmp_path, text, store=lambda frame: np.flip(np.rot90(frame, turns), flips))
    assert_matches_reference_scan(read_source(tmp_path, darks="Corrections/offset.tif"))


def test_north_star_axis_and_geometry_report_are_used(tmp_path):
    # The axis descends toward -x, which is the direction of increasing columns.
    write_north_star(tmp_path, NORTH_STAR_SETTINGS.replace(">0 -1 0", ">-0.0523360 -0.9986295 0"))
    (tmp_path / "Geometry Report.rtf").write_text(r"{\b Image center}\cell (2.1, 0.4) [mm]")
    source = read_source(tmp_path)
    assert (source.center, source.center_row) == pytest.approx((10.5, 2))
    assert source.axis_angle_deg == pytest.approx(-3, abs=1e-4)


def test_rx_detector_shifts_and_offsets_are_used(tmp_path):
    points, column_shifts = make_rx_points(), np.resize([0, 1, -1], 12)
    points[:, 1:] -= (points[:, 3:] - points[:, 1:2]) / 10 * column_shifts[:, None, None]
    text = RX_SETTINGS.replace('X="0" offsetY="0"', 'X="1.5" offsetY="-1"')
    source = read_source(write_rx_solutions(tmp_path, text, points))
    assert_allclose(source.shifts.values, np.c_[0 * ANGLES, column_shifts], atol=1e-5)
    assert (source.center, source.center_row) == pytest.approx((11, 2))


def test_rx_helix_keeps_its_vectors(tmp_path):
    points = make_rx_points(4 * ANGLES)
    points[..., 1] += 50 + 2 * np.arange(12)[:, None] / 6
    vectors = read_source(write_rx_solutions(tmp_path, points=points)).vectors
    # z follows the rows, which run down.
    assert (vectors.helical_pitch, vectors.center, vectors.center_row) == pytest.approx(
        (-2, 9.5, 1)
    )
    assert_allclose(vectors.angles_deg, 4 * ANGLES, atol=1e-5)
    assert read_source(tmp_path, source_to_axis=100, source_to_detector=400).vectors is None
    (tmp_path / "Proj/proj_00004.tif").unlink()
    with pytest.raises(TomoError, match=r"lacks proj_00004\.tif"):
        read_source(tmp_path)
    assert read_source(tmp_path, angles_deg="0:660").vectors.views == 11


def test_rx_without_a_table_needs_a_pixel_size(tmp_path):
    (write_rx_solutions(tmp_path) / "geom.csv").unlink()
    source = read_source(tmp_path)
    assert_allclose(source.angles_deg, 2 * ANGLES)
    assert (source.pixel_size_mm, source.diagnostics[0].code) == (0.2, "assumed_pixel_size")
    (tmp_path / "unireconstruction.xml").write_text(re.sub("<volume>.*", "", RX_SETTINGS))
    with pytest.raises(TomoError, match="pixel_size"):
        read_source(tmp_path)
    assert read_source(tmp_path, pixel_size=0.2).source_distances_mm == (100.5, 402)
