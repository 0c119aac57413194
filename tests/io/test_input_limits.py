"""Input beyond a limit is rejected before it is parsed or read."""

import os
import struct

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import savemat

import tomo_scmd as tomo
from tests.support.scan_files import (
    FIPS_PARAMETERS,
    LINE_INTEGRALS,
    NIKON_SETTINGS,
    VIEWS,
    read_source,
    write_nikon,
)
from tomo_scmd.io import frames
from tomo_scmd.io.formats import angle_files, beamline_logs, matlab5, tiff
from tomo_scmd.io.formats.hdf5 import open_hdf5
from tomo_scmd.io.formats.hdf5_frames import Hdf5Frames
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.reporting.summaries import describe_file
from tomo_scmd.runtime import memory


def forbid_call(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} ran before the limit check."))


def write_sparse_scan(path, **shapes):
    with h5py.File(path, "w") as file:
        for name, shape in shapes.items():
            file.create_dataset(f"exchange/{name}", shape, "u2", chunks=(1, 1, shape[2]))
    return path


@pytest.mark.parametrize(
    ("line", "repeat_count", "message"),
    [
        ("1.5\n", 200_001, "200,001 lines"),
        ("1.5\r", 200_001, "200,001 lines"),
        ("1.5\f", 200_001, "200,001 lines"),
        ("1.5 ", 1_000_001, "1,000,000 table cells"),
        (",", 1_000_001, "1,000,000 table cells"),
    ],
)
def test_long_angle_file_is_rejected(tmp_path, monkeypatch, line, repeat_count, message):
    forbid_call(monkeypatch, angle_files, "_detect_delimiter")
    np.save(tmp_path / "scan.npy", VIEWS)
    (tmp_path / "angles.txt").write_text(line * repeat_count)
    with pytest.raises(tomo.TomoError, match=rf"angles\.txt.*{message}"):
        read_source(tmp_path / "scan.npy")


def test_wide_angle_table_is_rejected(tmp_path):
    (path := tmp_path / "angles.txt").write_text(("1.5 " * 1001 + "\n") * 2)
    with pytest.raises(tomo.TomoError, match="1,001 columns"):
        angle_files.read_angles(path, ReadContext(), [])


def test_long_whitespace_runs_are_parsed(tmp_path):
    """With a pattern that backtracks over the run, each of these takes hours."""
    padding = " " * 2_000_000
    (path := tmp_path / "angles.txt").write_text(f"index,my{padding}angle\n0,10.5\n1,20.5\n")
    assert angle_files.read_angles(path, ReadContext(), []).tolist() == [10.5, 20.5]
    with pytest.raises(tomo.TomoError, match="lacks the number of projections"):
        beamline_logs._parse_aps_1id_log("scan.dat", f"tomography scan{padding}\n", [0])


def test_long_angle_array_is_rejected(tmp_path):
    np.lib.format.open_memmap(path := tmp_path / "angles.npy", "w+", np.uint8, (1_000_001,))
    with pytest.raises(tomo.TomoError, match="1,000,001 values"):
        angle_files.read_angles(path, ReadContext(), [])


def test_long_scanner_settings_are_rejected(tmp_path):
    write_nikon(tmp_path, NIKON_SETTINGS + "a=1\n" * 200_001)
    with pytest.raises(tomo.TomoError, match="limit for text is 200,000"):
        read_source(tmp_path)


@pytest.mark.parametrize("function", [describe_file, tomo.load])
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"data": (10**6, 1000, 65_536)}, "1,000,000 frames .* GB"),
        ({"data": (2000, 1000, 65_536)}, "2,000 frames .* GB"),
        ({"data": (9, 2, 65_536), "data_white": (20_000, 2, 65_536)}, "20,000 frames .* GB"),
        ({"data": (9, 65_537, 64)}, "at most 65,536 rows"),
    ],
)
def test_huge_sparse_hdf5_scan_is_rejected(tmp_path, monkeypatch, function, shapes, message):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 8e9)
    forbid_call(monkeypatch, Hdf5Frames, "read")
    with pytest.raises(tomo.TomoError, match=message):
        function(write_sparse_scan(tmp_path / "scan.h5", **shapes))


def test_load_checks_memory_for_the_selected_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 8e9)
    forbid_call(monkeypatch, Hdf5Frames, "read")
    with pytest.raises(tomo.TomoError, match="900 × 2,000 pixels"):
        tomo.load(write_sparse_scan(tmp_path / "scan.h5", data=(2000, 1000, 2000)), rows="0:900")


def test_hdf5_lists_and_strings_are_read_in_bounded_blocks(tmp_path):
    values = np.arange(45_000.0)
    with h5py.File(path := tmp_path / "scan.h5", "w") as file:
        file["row"], file["column"] = values[None], values[:, None]
        file["text"] = np.bytes_(b"x" * 70_000)
    with (context := ReadContext()).open_files:
        root = open_hdf5(path, context)
        for name in "row", "column":
            np.testing.assert_array_equal(root.get(name).read_values(), values)
        assert root.get_text("text") == ""


def test_tiff_that_declares_too_many_frames_is_rejected(tmp_path):
    description = "ImageJ=1.54\nimages=1000001\n"
    tifffile.imwrite(path := tmp_path / "a.tif", VIEWS[0], description=description, metadata=None)
    with pytest.raises(tomo.TomoError, match="1,000,001 frames"):
        read_source(path)


def test_too_many_tiff_pages_or_files_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_VIEWS", 25)
    for index in range(26):
        tifffile.imwrite(tmp_path / f"view_{index}.tif", VIEWS[0])
    with pytest.raises(tomo.TomoError, match="26 frames"):
        read_source(tmp_path)
    forbid_call(monkeypatch, tiff, "_split_planes")
    tifffile.imwrite(tmp_path / "stack.tif", VIEWS[[0] * 26])
    with pytest.raises(tomo.TomoError, match="26 frames"):
        read_source(tmp_path / "stack.tif")


def test_too_many_flat_files_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_REFERENCE_FRAMES", 3)
    forbid_call(monkeypatch, tiff, "parse_pages")
    np.save(tmp_path / "scan.npy", VIEWS)
    for index in range(4):
        (tmp_path / f"flat_{index}.tif").touch()
    with pytest.raises(tomo.TomoError, match="4 flats; the limit is 3"):
        read_source(tmp_path / "scan.npy")


def test_matlab_file_of_empty_elements_is_rejected(tmp_path):
    (path := tmp_path / "scan.mat").write_bytes(b" " * 124 + struct.pack("<H", 256) + b"IM")
    os.truncate(path, 2**21)
    with pytest.raises(tomo.TomoError, match="limit of 100,000 variables"):
        read_source(path)


def test_too_many_matlab_fields_or_angles_are_rejected(tmp_path, monkeypatch):
    parameters = FIPS_PARAMETERS | {"angles": np.zeros(1_000_001, np.uint8)}
    content = {"CtData": {"sinogram": LINE_INTEGRALS[:, 0], "parameters": parameters}}
    savemat(path := tmp_path / "scan.mat", content, do_compression=True)
    with pytest.raises(tomo.TomoError, match="angles has 1,000,001 values"):
        read_source(path)
    monkeypatch.setattr(matlab5, "_MAX_ARRAYS", len(parameters) + 1)
    with pytest.raises(tomo.TomoError, match="struct fields"):
        read_source(path)
