import numpy as np
import olefile
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tomo_scmd as tomo
from tests.support.ole_files import write_txrm
from tests.support.scan_files import ANGLES, FLAT, VIEWS, read_source
from tomo_scmd.io.readers import open_source
from tomo_scmd.recipe import Recipe


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.TXRM"


def test_cone_geometry_and_flat_are_read(path):
    source = read_source(write_txrm(path, changes={"ReconSettings/CenterShift": np.float32(2)}))
    assert_array_equal(source.angles_deg, ANGLES)
    assert_array_equal(source.flats[0], [FLAT])
    assert (*source.source_distances_mm, source.pixel_size_mm) == pytest.approx((100.5, 402, 0.2))
    assert "7.50 or 11.50" in source.diagnostics[0].message


def test_rows_are_read_across_fragmented_sectors_and_storages(path):
    views = np.random.default_rng(0).integers(2**16, size=(101, 70, 90), dtype=np.uint16)
    rows = np.array([0, 22, 23, 45, 67, 68, 69])
    with open_source(write_txrm(path, views, views[0]), Recipe()) as source:
        assert_array_equal(source.projections.read(rows), views[:, rows])


def test_multiple_references_take_precedence(path):
    changes = {f"MultiReferenceData/Image{k}": FLAT + k for k in (1, 2)}
    changes["MultiReferenceData/DataType"] = np.uint32(5)
    source = read_source(write_txrm(path, changes=changes))
    assert_array_equal(source.flats[0], [FLAT + 1, FLAT + 2])


def test_interrupted_scan_keeps_the_acquired_views(path):
    changes = {"ImageInfo/ImagesTaken": np.uint32(11), "ImageData1/Image12": None}
    source = read_source(write_txrm(path, changes=changes))
    assert_array_equal(source.projections, VIEWS[:11])
    assert [entry.code for entry in source.diagnostics] == ["incomplete_scan"]


@pytest.mark.parametrize(
    ("name", "value", "message_pattern"),
    [
        ("ImageInfo/AcquisitionMode", np.uint32(1), "a reconstruction"),
        ("ImageInfo/DataType", np.uint32(3), "DataType is 3"),
        ("ImageInfo/Angles", np.float32([0, 15]), "Angles is truncated"),
        ("ImageInfo/StoRADistance", np.float32(100 + ANGLES), "change the magnification"),
        ("ImageData1/Image7", None, "no ImageData1/Image7"),
        ("ReferenceData/Image", FLAT, "200 bytes.*5 × 20 pixels of float32"),
    ],
)
def test_invalid_streams_are_rejected(path, name, value, message_pattern):
    with pytest.raises(tomo.TomoError, match=message_pattern):
        read_source(write_txrm(path, changes={name: value}))


def test_real_scan_matches_olefile(real_data):
    path = real_data / "zeiss_chip/chip.txrm"
    source = read_source(path)
    with olefile.OleFileIO(str(path)) as file:
        streams = [file.openstream(f"ImageData1/Image{k}").read() for k in range(1, 8)]
    assert (source.projections.shape, source.source_distances_mm) == ((7, 256, 256), None)
    assert source.projections.tobytes() == b"".join(streams)
    assert_allclose(source.angles_deg, np.arange(-45, 46, 15), atol=0.02)
    assert source.pixel_size_mm == pytest.approx(1.5579e-4, rel=1e-4)
    assert_allclose(source.shifts.values[0], [-0.244, -0.259], atol=1e-3)


def test_dithered_walnut_is_aligned_by_the_stored_shifts(real_data, path):
    views = np.load(next((real_data / "helsinki_walnut").glob("*.npy")))[:240:4].astype(float)
    views = views.reshape(60, 64, 2, 64, 2).mean(axis=(2, 4))
    offsets = np.random.default_rng(0).integers(-2, 3, (60, 2))
    moved = np.array([np.roll(*pair, axis=(0, 1)) for pair in zip(views, offsets, strict=True)])
    floats = {"Alignment/Y-Shifts": -offsets[:, 0], "Alignment/X-Shifts": -offsets[:, 1]}
    floats |= {"ImageInfo/Angles": np.arange(60) * 6, "ImageInfo/PixelSize": 608.69}
    floats |= {"ImageInfo/StoRADistance": [210.66] * 60, "ImageInfo/DtoRADistance": [343.08] * 60}
    changes = {name: np.float32(values) for name, values in floats.items()}
    write_txrm(path, np.uint16(5e4 * np.exp(-moved)), np.full((64, 64), 5e4), changes)
    scan = tomo.load(path)
    assert_array_equal(scan.settings["shifts"], offsets.ravel())
    assert (scan.geometry.center, scan.geometry.pixel_size) == pytest.approx((31.5, 1.6), rel=0.01)


def test_real_scan_without_flats_is_taken_as_intensities(real_data):
    scan = tomo.load(real_data / "zeiss_chip/chip.txrm", center=127.5)
    assert scan.settings["logarithm"] is True
