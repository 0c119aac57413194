import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tomo_scmd as tomo
from tests.support.scan_files import (
    ANGLES,
    FLAT,
    VIEWS,
    WAYGATE_SETTINGS,
    read_source,
    write_frames,
    write_waygate,
)


@pytest.mark.parametrize(
    "text",
    [WAYGATE_SETTINGS, WAYGATE_SETTINGS.upper().replace(".", ",").replace("\n", "\r\n")],
    ids=["plain", "windows"],
)
def test_geometry_is_read_and_calibration_images_are_not_applied_again(tmp_path, text):
    write_frames(write_waygate(tmp_path, text), "oak2_bright.tif", [FLAT])
    for path in tmp_path, tmp_path / "oak2.pca", tmp_path / "oak200003.tif":
        source = read_source(path)
        assert_array_equal(source.projections, VIEWS)
        assert_array_equal(source.angles_deg, -ANGLES)
        assert_array_equal(source.flats[0], np.full((1, 5, 20), 9100))
        lengths = *source.source_distances_mm, source.pixel_size_mm
        assert lengths == pytest.approx((100.5, 402, 0.2))
        assert (source.center, source.center_row, source.diagnostics) == (9.5, 2, [])


@pytest.mark.parametrize(
    ("old", "new", "message_pattern"),
    [
        ("[Trajectory]\nActive=0", "[Trajectory]\nActive=1", r"\[Trajectory] Active.*circular"),
        ("Tilt=0", "Tilt=1.5", r"Tilt in oak2\.pca is 1\.5"),
        ("DimX=20", "DimX=40", "DimX.*5 × 20"),
        ("NumberImages=12", "NumberImages=14", r"lacks oak200014\.tif"),
        ("FOD=100.5", "", "FOD.*missing"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, old, new, message_pattern):
    with pytest.raises(tomo.TomoError, match=message_pattern):
        read_source(write_waygate(tmp_path, WAYGATE_SETTINGS.replace(old, new)))


def test_real_settings_with_walnut_projections_give_the_walnut_geometry(real_data, tmp_path):
    text = (real_data / "vendor_metadata/waygate/scan.pca").read_bytes().decode("latin-1")
    changes = {"FDD": 553.74, "FOD": 210.66, "DimX": 64, "DimY": 48, "cx": 31.5, "cy": 15.5}
    changes |= {"NumberImages": 60, "FreeRay": 50_000, "VoxelSizeX": 0.60869, "VoxelSizeY": 0.60869}
    for key, value in changes.items():
        text = re.sub(rf"(?m)^{key}=[^\r]*", f"{key}={value}", text, count=1)
    (tmp_path / "scan.pca").write_bytes(text.encode("latin-1"))
    views = np.load(next((real_data / "helsinki_walnut").glob("*.npy")))[::4].astype(float)
    # Without the last 16 binned rows, the central ray is at row 31.5, or 15.5 from the end.
    views = views.reshape(61, 64, 2, 64, 2).mean(axis=(2, 4))[:, :48]
    write_frames(tmp_path, "scan{:05}.tif", np.uint16(50_000 * np.exp(-views)), range(1, 62))
    geometry = tomo.load(tmp_path, align=False).geometry
    assert (geometry.views, geometry.center_row) == (60, 31.5)
    assert (geometry.center, geometry.pixel_size) == pytest.approx((31.5, 1.6), rel=0.01)
