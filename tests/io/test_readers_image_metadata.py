"""FITS files, and the OME-XML of TIFF files."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.scan_files import (
    ANGLES,
    DARK,
    FLAT,
    VIEWS,
    read_source,
    write_fits,
    write_fits_series,
    write_frames,
)
from tomo_scmd import TomoError
from tomo_scmd.io.discovery.scans import find_scans


def test_fits_series_opens_with_its_references_and_header_angles(tmp_path):
    def get_cards(angle):
        cards = {"sry/value": f"{np.deg2rad(angle):.9f}", "sry/unit": "rad", "ROTATOR": 3}
        return cards | {"theta2/value": 1 + angle % 2 * 1e-4, "EXPOSURE": angle}

    write_fits_series(tmp_path / "oak", get_cards)
    assert list(map(str, find_scans(tmp_path))) == ["oak"]
    for path in tmp_path / "oak", tmp_path / "oak/oak_99.fits":
        source = read_source(path)
        assert (source.format, source.projections.dtype) == ("FITS series", np.uint16)
        assert_array_equal(source.projections, VIEWS)
        assert_array_equal([source.flats[0], source.darks[0]], [[FLAT], [DARK]])
        assert_allclose(source.angles_deg, ANGLES, atol=1e-6)


def test_conflicting_fits_angles_are_rejected_unless_a_file_replaces_them(tmp_path):
    write_fits_series(tmp_path, lambda angle: {"ANGLE": angle, "OMEGA": -angle})
    with pytest.raises(TomoError, match="keywords angle, omega"):
        read_source(tmp_path)
    np.savetxt(tmp_path / "angles.txt", ANGLES + 1)
    assert_array_equal(read_source(tmp_path).angles_deg, ANGLES + 1)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "u4", "f4", "f8"])
def test_fits_types_are_read(tmp_path, dtype):
    values = (VIEWS // 100).astype(dtype)
    assert_array_equal(read_source(write_fits(tmp_path / "a.fit", values)).projections, values)


def test_fits_scaling_blanks_and_extensions_are_read(tmp_path):
    unit = fits.ImageHDU(VIEWS[None].astype(np.int16))
    unit.header.update(BSCALE=0.5, BZERO=10, BLANK=int(VIEWS[3, 2, 1]))
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(tmp_path / "a.fits")
    expected = np.where(VIEWS[3, 2, 1] == VIEWS, np.nan, VIEWS / 2 + 10)
    assert_array_equal(read_source(tmp_path / "a.fits").projections, expected)
    with pytest.raises(TomoError, match=r"shape \(2, 6, 5, 20\)"):
        read_source(write_fits(tmp_path / "b.fits", VIEWS.reshape(2, 6, 5, 20)))


def test_ome_pixel_size_and_angles_are_read(tmp_path):
    sizes = {f"PhysicalSize{axis}": 650 for axis in "XY"}
    metadata = sizes | {f"{name}Unit": "nm" for name in sizes}
    modulo = {"axes": "AYX"}  # tifffile writes the angle axis as a Modulo annotation.
    tifffile.imwrite(tmp_path / "a.ome.tif", VIEWS, metadata=metadata | modulo)
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif")
    tifffile.tiffcomment(tmp_path / "a.ome.tif", xml.replace('End="11"', 'Step="15" End="165"'))
    source = read_source(tmp_path / "a.ome.tif")
    assert_array_equal(source.angles_deg, ANGLES)
    series = read_source(write_frames(tmp_path / "b", "p{}.ome.tif", VIEWS, metadata=metadata))
    assert (source.pixel_size_mm, series.pixel_size_mm) == pytest.approx((650e-6, 650e-6))


@pytest.mark.parametrize(
    ("name", "shape", "metadata", "message_pattern"),
    [
        ("a.ome.tif", (6, 2), {"axes": "ZCYX"}, "SizeC is 2"),
        ("a.ome.tif", (2, 6), {"axes": "TZYX"}, "SizeT is 2"),
        ("a.tif", (6, 2), {}, r"shape is \(6, 2, 5, 20\)"),
        (
            "a.ome.tif",
            (12,),
            {"axes": "ZYX", "PhysicalSizeX": 2, "Plane": {"PositionX": [0, 9] * 6}},
            "vary by 4.5 pixels",
        ),
    ],
)
def test_extra_tiff_axes_are_rejected(tmp_path, name, shape, metadata, message_pattern):
    tifffile.imwrite(tmp_path / name, VIEWS.reshape(*shape, 5, 20), metadata=metadata)
    with pytest.raises(TomoError, match=message_pattern):
        read_source(tmp_path / name)


def test_several_ome_images_are_rejected(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for _ in range(2):
            file.write(VIEWS, metadata={"axes": "ZYX"})
    with pytest.raises(TomoError, match="2 images"):
        read_source(tmp_path / "a.ome.tif")
