import struct

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.scan_files import ANGLES, VIEWS, read_source
from tomo_scmd import TomoError

TILTS = ANGLES - 80.25
MDOC = (
    "PixelSpacing = 5.4\nImageSize = 20 5\n\n[T =  Tilt axis angle = 85.3, binning = 4]\n"
    + "".join(
        f"\n[ZValue = {index}]\nTiltAngle = {TILTS[index]}\nRotationAngle = 175.3\n"
        for index in np.random.default_rng(0).permutation(12)
    )
)


def write_stack(path, frames=VIEWS, *, imod_flags=0, records=None, layout=(0, 0), labels=()):
    """Write a stack with IMOD's stamp and no exttyp. `layout` is (nint, nreal)."""
    with mrcfile.new(path, frames) as file:
        if records is not None:
            file.set_extended_header(records)
        for label in labels:
            file.add_label(label)
    content = bytearray(path.read_bytes())
    struct.pack_into("<2h", content, 128, *layout)
    struct.pack_into("<2i", content, 152, 1146047817, imod_flags)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("is_signed", [False, True])
def test_imod_bytes_represent_0_to_255(tmp_path, is_signed):
    counts = np.random.default_rng(0).integers(256, size=VIEWS.shape)
    stored = (counts - 128 * is_signed).astype(np.int8)
    source = read_source(write_stack(tmp_path / "a.mrc", stored, imod_flags=is_signed))
    assert_array_equal(source.projections, counts)


@pytest.mark.parametrize(("flags", "has_angles"), [(1 + 4, True), (4 + 8, False), (1, False)])
def test_serialem_records_are_recognized_by_their_size(tmp_path, flags, has_angles):
    records = np.int16([(100 * tilt, 7, 9) for tilt in TILTS])
    source = read_source(write_stack(tmp_path / "a.st", records=records, layout=(6, flags)))
    assert_array_equal(source.angles_deg, TILTS if has_angles else None)


def test_montage_is_rejected(tmp_path):
    path = write_stack(tmp_path / "a.st", records=np.ones((12, 4), np.int16), layout=(8, 1 + 2))
    with pytest.raises(TomoError, match="montage"):
        read_source(path)


def test_cell_size_overrides_the_fei_header_after_imod_binned_the_stack(tmp_path):
    records = np.zeros((12, 32), np.float32)
    records[:, 11] = 1e-9
    path = write_stack(tmp_path / "a.mrc", records=records, layout=(0, 32))
    assert read_source(path).pixel_size_mm == 1e-6
    with mrcfile.open(path, "r+") as file:
        file.voxel_size = 40
    assert read_source(path).pixel_size_mm == 4e-6


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrc.mdoc", MDOC),
        ("A.MDOC", "\ufeff" + MDOC.upper().replace("\n", "\r\n")),
        ("a.st.mdoc", MDOC.replace(".", ",")),
    ],
    ids=["plain", "windows", "decimal commas"],
)
def test_mdoc_gives_angles_pixel_size_and_axis_angle(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    source = read_source(write_stack(tmp_path / "a.mrc"))
    assert_allclose(source.angles_deg, TILTS)
    assert (source.pixel_size_mm, source.axis_angle_deg) == (5.4e-7, 85.3)


def test_mdoc_of_another_stack_is_rejected_only_if_its_angles_are_needed(tmp_path):
    (tmp_path / "a.mdoc").write_text(MDOC)
    path = write_stack(tmp_path / "a.mrc", VIEWS[:10, :, :10].copy())
    with pytest.raises(TomoError, match=r"a\.mdoc must have the ZValue sections 0 to 9"):
        read_source(path)
    assert read_source(path, angles_deg="-45:45").pixel_size_mm is None


def test_real_mdoc_is_read(real_data, tmp_path):
    (tmp_path / "a.mdoc").write_bytes((real_data / "serialem_mdoc/tilt_series.mdoc").read_bytes())
    source = read_source(write_stack(tmp_path / "a.mrc", np.ones((41, 2, 924), np.int16)))
    assert_allclose(np.sort(source.angles_deg), np.arange(-60, 61, 3), atol=0.01)
    assert (source.pixel_size_mm, source.axis_angle_deg) == (5.4e-7, 85.3)


@pytest.mark.parametrize(
    ("name", "is_transformed", "expected", "codes"),
    [
        ("a.st", False, -11.5, []),
        ("a_preali.mrc", True, -11.5, []),
        ("a_ali.mrc", True, None, []),
        ("a.ali", True, None, []),
        ("a.mrc", True, None, ["unused_axis_angle"]),
    ],
)
def test_axis_angle_is_not_applied_to_aligned_stacks(
    tmp_path, name, is_transformed, expected, codes
):
    labels = ["Tilt axis angle = -11.5, binning = 1"]
    labels += ["NEWSTACK: Images copied, transformed"] * is_transformed
    source = read_source(write_stack(tmp_path / name, labels=labels))
    assert (source.axis_angle_deg, [entry.code for entry in source.diagnostics]) == (
        expected,
        codes,
    )


def test_inverted_rows_are_reverted_or_reported(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", VIEWS[:, ::-1]) as file:
        file.header.mapr = -2
    assert_array_equal(read_source(tmp_path / "a.mrc").projections, VIEWS)
    with mrcfile.new(tmp_path / "b.mrc", VIEWS) as file:
        file.header.exttyp, file.header.nversion, file.voxel_size = b"FEI1", 20140, (2, 3, 2)
    codes = [entry.code for entry in read_source(tmp_path / "b.mrc").diagnostics]
    assert codes == ["non_square_pixels", "left_handed_axes"]


def test_packed_pixels_and_varying_magnification_are_rejected(tmp_path):
    with pytest.raises(TomoError, match="4-bit"):
        read_source(write_stack(tmp_path / "a.mrc", VIEWS.astype(np.int8), imod_flags=16))
    (tmp_path / "b.mdoc").write_text(
        MDOC.replace("Rot", "PixelSpacing = 5.4\nRot") + "PixelSpacing = 6"
    )
    with pytest.raises(TomoError, match=r"PixelSpacing in b\.mdoc ranges from 5\.4 to 6"):
        read_source(write_stack(tmp_path / "b.mrc"))
