import re
import shutil

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tomo_scmd as tomo
from tests.support import scan_files
from tests.support.scan_files import (
    ANGLES,
    BRUKER_SETTINGS,
    FLAT,
    NIKON_SETTINGS,
    VIEWS,
    read_source,
    write_bruker,
    write_nikon,
)
from tomo_scmd import TomoError
from tomo_scmd.io.discovery.scans import find_scans
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.readers.data_exchange import write_simulated_scan
from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.diagnostics import get_messages

SCANNERS = {
    "scan.xtekct": (write_nikon, NIKON_SETTINGS),
    "scan.log": (write_bruker, BRUKER_SETTINGS),
}


def override_settings(text, changes):
    """Return `text` with `changes` in the section that describes the acquisition."""
    for key, value in changes.items():
        text = re.sub(rf"(?m)^{re.escape(key)}=.*\n", "", text)
        text = re.sub(r"(\[XTekCT]|\[Acquisition])", rf"\1\n{key}={value}", text)
    return text


def write_scanner_scan(directory, name, changes=()):
    write, text = SCANNERS[name]
    return write(directory, override_settings(text, dict(changes))) / name


def assert_matches_reference_scan(source):
    assert_array_equal(source.projections, VIEWS)
    assert_allclose(source.angles_deg, 174.5 - ANGLES if source.format == "Nikon" else ANGLES)
    assert_array_equal(source.flats[0], np.full((1, 5, 20), 9100))
    assert (*source.source_distances_mm, source.pixel_size_mm) == pytest.approx((100.5, 402, 0.2))
    assert (source.darks, source.diagnostics) == ({}, [])


@pytest.mark.parametrize("name", SCANNERS)
def test_scan_opens_from_settings_file_directory_or_frame(tmp_path, name):
    path = write_scanner_scan(tmp_path / "a", name)
    frame = next(path.parent.glob("*0003.tif"))
    for entry_path in path, path.parent, tmp_path, frame:
        source = read_source(entry_path, tmp_path)
        assert_matches_reference_scan(source)
        assert (source.files[0], len(source.files)) == (path, 13)
    expected_centers = {"scan.xtekct": (9.5, None), "scan.log": (None, 1)}
    assert (source.center, source.center_row) == expected_centers[name]


@pytest.mark.parametrize("name", SCANNERS)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.upper().replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: ("Öl 100%\n" + text.replace(".", ",") + "Note=5 µm").encode("cp1252"),
        lambda text: text.replace("\n", "  # checked\n; SrcToObject=1\n").encode(),
        lambda text: text.replace("=", " =\t").replace("\n", "  \n\n ").encode(),
    ],
)
def test_settings_encodings_and_whitespace_are_accepted(tmp_path, name, encode):
    write_scanner_scan(tmp_path, name).write_bytes(encode(SCANNERS[name][1]))
    assert_matches_reference_scan(read_source(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_non_ascii_frames_are_found_in_a_subdirectory(tmp_path, encoding):
    text = override_settings(
        NIKON_SETTINGS, {"Name": "Öl (1) #2", "InputFolderName": r"D:\\CT\\Raw"}
    )
    write_nikon(tmp_path, pattern="Raw/Öl (1) #2_{:04}.TIF")
    (tmp_path / "scan.xtekct").write_text(text, encoding)
    for entry_path in tmp_path, tmp_path / "Raw":
        assert_matches_reference_scan(read_source(entry_path))
    assert [str(path) for path in find_scans(tmp_path)] == ["scan.xtekct"]


@pytest.mark.parametrize(
    ("changes", "center", "row"),
    [
        ({"CentreOfRotationTop": 0.3, "CentreOfRotationBottom": 0.5}, 11.5, None),
        ({"ObjectOffsetX": -0.05, "CentreOfRotationTop": 3}, 8.5, None),
        ({"DetectorOffsetX": 0.4, "DetectorOffsetY": 0.2}, 7.5, 3),
    ],
)
def test_nikon_offsets_set_the_center_and_center_row(tmp_path, changes, center, row):
    source = read_source(write_scanner_scan(tmp_path, "scan.xtekct", changes))
    assert (source.center, source.center_row) == pytest.approx((center, row))


@pytest.mark.parametrize(
    ("name", "changes", "code", "fragment"),
    [
        ("scan.xtekct", {"DetectorPixelSizeY": 0.3}, "non_square_pixels", "1.5 times the voxel"),
        ("scan.xtekct", {"ObjectTilt": 1}, "ignored_tilt", "ObjectTilt, 1°"),
        ("scan.xtekct", {"ObjectRoll": 0.2}, "ignored_roll", "ObjectRoll, 0.2°"),
        ("scan.xtekct", {"Projections": 11}, "excluded_files", "Oak 2_0012.tif"),
        (
            "scan.log",
            {"Number of connected scans": 3},
            "connected_scans",
            "one of 3 connected scans",
        ),
        ("scan.log", {"Number Of Files": 20}, "file_count_mismatch", "end at Oak20011.tif"),
        ("scan.log", {"Flat Field Correction": "OFF"}, "missing_flats", "no flats were found"),
    ],
)
def test_unusual_settings_produce_diagnostics(tmp_path, name, changes, code, fragment):
    (diagnostic,) = read_source(write_scanner_scan(tmp_path, name, changes)).diagnostics
    assert diagnostic.code == code
    assert fragment in diagnostic.message


def test_nikon_object_tilt_is_the_laminography_angle(tmp_path):
    path = write_scanner_scan(tmp_path, "scan.xtekct", {"ObjectTilt": 30})
    assert read_source(path).laminography_deg == 30


@pytest.mark.parametrize(
    ("name", "changes", "message_pattern"),
    [
        ("scan.xtekct", {"ObjectTilt": 90}, "ObjectTilt.*85°"),
        ("scan.xtekct", {"SrcToObject": -3}, "SrcToObject.*positive"),
        ("scan.xtekct", {"SrcToObject": 500}, "SrcToDetector.*less than SrcToObject"),
        ("scan.xtekct", {"SrcToObject": "nan"}, "SrcToObject.*plain number"),
        ("scan.xtekct", {"SrcToObject": "9\nSrcToObject=8"}, "both '8' and '9'"),
        ("scan.xtekct", {"WhiteLevel": "60,000"}, "WhiteLevel.*decimal mark"),
        ("scan.xtekct", {"Projections": "1.000"}, "an integer"),
        ("scan.xtekct", {"Projections": 10**9}, "1 to 1,000,000"),
        ("scan.xtekct", {"DetectorPixelsX": 40}, "40, but the frames are 5 × 20"),
        ("scan.xtekct", {"Name": "elm"}, r"missing: elm_0001\.tif"),
        ("scan.log", {"Scanning Trajectory": "SPIRAL"}, "circular orbit"),
        ("scan.log", {"Camera to Source (mm)": ""}, "Camera to Source.*missing"),
        ("scan.log", {"Filename Prefix": "Oak"}, r"missing: oak0000\.tif"),
        ("scan.log", {"Filename Prefix": "a", "Number of connected scans": 2}, "joins 2"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, name, changes, message_pattern):
    with pytest.raises(TomoError, match=message_pattern):
        read_source(write_scanner_scan(tmp_path, name, changes))


@pytest.mark.parametrize("name", SCANNERS)
def test_scanner_frames_never_load_as_parallel_beam(tmp_path, name):
    path = write_scanner_scan(tmp_path, name, {"Name": "elm", "Filename Prefix": "elm"})
    frame = next(tmp_path.glob("*.tif"))
    with pytest.raises(TomoError, match=rf"next to {name}.*begin with elm"):
        read_source(frame)
    path.write_text(SCANNERS[name][1], "utf-16")
    for entry_path in tmp_path, frame:
        with pytest.raises(TomoError, match="not UTF-8"):
            read_source(entry_path)


@pytest.mark.parametrize("name", SCANNERS)
def test_missing_frame_preserves_the_other_angles(tmp_path, name):
    expected = read_source(write_scanner_scan(tmp_path, name)).angles_deg
    (frame := sorted(tmp_path.glob("*.tif"))[4]).unlink()
    with pytest.raises(TomoError, match=f"lacks {frame.name}") as error:
        read_source(tmp_path)
    source = read_source(
        tmp_path, angles_deg=re.search(r"--angles-deg=(.*)\.$", str(error.value))[1]
    )
    assert_array_equal(source.projections, np.delete(VIEWS, 4, 0))
    assert_allclose(source.angles_deg, np.delete(expected, 4))


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("Oak 2.ang", "Proj Angle\n", "{}: {}\n"), ("_ctdata.txt", "a\n12\t1\nb\n", "{}\t{}\t7\n\n")],
)
def test_nikon_angle_files_are_only_compared(tmp_path, name, header, line):
    path = write_nikon(tmp_path) / name
    for angles, expected in ((350 + ANGLES) % 360, []), (1.2 * ANGLES, ["differ by up to 33°"]):
        path.write_text(header + "".join(line.format(*row) for row in enumerate(angles, 1)))
        source = read_source(tmp_path)
        assert (
            re.findall(r"differ.*°|ignored", "".join(get_messages(source.diagnostics))) == expected
        )
        assert_allclose(source.angles_deg, 174.5 - ANGLES)


def test_flat_files_override_the_white_level_unless_already_applied(tmp_path):
    for index, (name, correction, flat) in enumerate(
        [("scan.xtekct", "", FLAT), ("scan.log", "OFF", FLAT), ("scan.log", "ON", 9100)]
    ):
        path = write_scanner_scan(
            tmp_path / str(index), name, {"Flat Field Correction": correction}
        )
        tifffile.imwrite(path.with_name("flat.tif"), FLAT)
        assert (read_source(path).flats[0] == flat).all()
        assert (read_source(path, flats=7000).flats[0] == 7000).all()


def test_bruker_clockwise_parallel_beam_is_read(tmp_path):
    changes = {"Rotation Direction": "CW ; seen from above", "Object to Source (mm)": 10**5}
    source = read_source(
        write_scanner_scan(tmp_path, "scan.log", changes | {"Camera to Source (mm)": ""})
    )
    assert_array_equal(source.angles_deg, -ANGLES)
    assert (source.source_distances_mm, source.center_row, source.pixel_size_mm) == (
        None,
        None,
        0.05,
    )


def test_each_scan_is_listed_once(tmp_path):
    write_nikon(tmp_path / "n")
    (scan_files.write_series(tmp_path / "t") / "tomo.log").write_text("Beam energy [keV] : 20")
    bruker = write_bruker(tmp_path / "b")
    for directory in bruker, bruker / "Oak2_Rec":
        scan_files.write_frames(directory, "Oak2_rec{:04}.tif", VIEWS)
        shutil.copy(bruker / "scan.log", directory / "Oak2_rec.log")
    scan_files.write_frames(bruker, "Oak2_{}.tif", [FLAT[:2]] * 3, ["arc", "spr", "pp1"])
    assert [path.as_posix() for path in find_scans(tmp_path)] == [
        "b/scan.log",
        "n/scan.xtekct",
        "t",
    ]
    assert_matches_reference_scan(read_source(bruker))
    with pytest.raises(TomoError, match="a reconstruction"):
        read_source(bruker / "Oak2_Rec")
    scan_files.write_frames(bruker, "Oak3{:04}.tif", VIEWS[::-1])
    (bruker / "other.log").write_text(
        override_settings(BRUKER_SETTINGS, {"Filename Prefix": "Oak3"})
    )
    with pytest.raises(TomoError, match=r"2 scans: other\.log, scan\.log"):
        read_source(bruker)
    assert_array_equal(read_source(bruker / "Oak30002.tif").projections, VIEWS[::-1])


@pytest.mark.parametrize("name", SCANNERS)
@pytest.mark.parametrize("link", ["scan.*", "*0003.tif"])
def test_files_outside_within_are_rejected(tmp_path, name, link):
    path = write_scanner_scan(tmp_path / "in", name)
    moved = next(path.parent.glob(link))
    moved.symlink_to(moved.rename(tmp_path / moved.name))
    with pytest.raises(TomoError, match="outside the directory"):
        read_source(path, path.parent)


@pytest.fixture(scope="module")
def settings_paths(tmp_path_factory):
    return {name: write_scanner_scan(tmp_path_factory.mktemp("scan"), name) for name in SCANNERS}


@pytest.mark.parametrize("name", SCANNERS)
@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_corrupt_settings_give_a_valid_scan_or_a_specific_error(settings_paths, name, seed):
    rng, content = np.random.default_rng(seed), bytearray(SCANNERS[name][1].encode())
    for offset in rng.integers(len(content), size=2):
        content[offset] = rng.choice([*b"0-e,.=[\n9", rng.integers(256)])
    settings_paths[name].write_bytes(content)
    try:
        source = read_source(settings_paths[name].parent)
    except TomoError as error:
        if "cannot be read as" in str(error):  # The generic message, without a specific cause.
            raise
        return
    assert np.isfinite(source.angles_deg).all()
    assert (
        source.source_distances_mm is None
        or 0 < source.source_distances_mm[0] <= source.source_distances_mm[1]
    )


def test_real_nikon_settings_give_the_vendor_voxel_size(real_data, tmp_path):
    with pytest.raises(TomoError, match=r"missing: sno20160707_r02_01_cu025_0001\.tif"):
        read_source(real_data / "nikon")
    text = (real_data / "nikon/settings.xtekct").read_text()
    text = override_settings(text, {"Projections": 12, "DetectorPixelsX": 20, "DetectorPixelsY": 5})
    source = read_source(write_nikon(tmp_path, text, "SNO20160707_R02_01_Cu025_{:04}.tif"))
    assert_array_equal(source.projections, VIEWS)
    voxel = source.pixel_size_mm * source.source_distances_mm[0] / source.source_distances_mm[1]
    assert voxel == pytest.approx(0.0136091712918298)  # The VoxelSizeX in the file.
    assert_allclose(np.diff(source.angles_deg), -360 / 3142)
    assert (source.flats[0].mean(), source.center, source.diagnostics) == (60000, 9.5, [])


@pytest.mark.parametrize("write", [scan_files.write_mat, scan_files.write_mat73])
def test_fips_3d_axes_are_reordered(tmp_path, write):
    source = read_source(write(tmp_path / "a.mat", scan_files.FIPS_CONE_SINOGRAM))
    assert_array_equal(source.projections, VIEWS)
    assert (source.source_distances_mm, source.pixel_size_mm, source.center) == (
        (400, 550),
        0.2,
        9.5,
    )


def test_simulated_file_preserves_open_beam_and_opacity(tmp_path):
    base_scan = tomo.Scan(scan_files.LINE_INTEGRALS, tomo.ParallelBeam(ANGLES, 20))
    base_scan = base_scan.replace(truth=np.zeros((5, 20, 20)))
    write_simulated_scan(tmp_path / "a.h5", base_scan, False)
    assert (read_source(tmp_path / "a.h5").open_beam, read_source(tmp_path / "a.h5").opacity) == (
        None,
        None,
    )
    with_counts = base_scan.replace(open_beam=FLAT.astype(np.float32), settings={"opacity": 0.25})
    write_simulated_scan(tmp_path / "b.h5", with_counts, False)
    with open_source(tmp_path / "b.h5", Recipe()) as source:
        assert_array_equal(scan_files.read_all_rows(source.open_beam), [FLAT])
        assert (source.opacity, source.flats) == (0.25, [])


def test_nikon_settings_copies_are_one_scan_unless_the_geometry_differs(tmp_path):
    write_nikon(tmp_path)
    copy = tmp_path / "scan_01.xtekct"
    copy.write_text(override_settings(NIKON_SETTINGS, {"OutputName": "b", "VoxelsX": 8}))
    assert list(map(str, find_scans(tmp_path))) == ["scan.xtekct"]
    for path in tmp_path, copy, tmp_path / "Oak 2_0003.tif":
        assert_matches_reference_scan(read_source(path))
    copy.write_text(override_settings(NIKON_SETTINGS, {"SrcToObject": 90.5}))
    with pytest.raises(TomoError, match="2 scans"):
        read_source(tmp_path)
