"""DICOM, NIfTI, MRC and raw outputs, read back with other libraries."""

import contextlib
import dataclasses
import io
import re
import warnings

import mrcfile
import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose

import tomo_scmd as tomo
from tests.support.ground_truth import make_cone_beam, project_spheres
from tests.support.results import make_random_image, make_result
from tests.support.vendor_files import RX_SETTINGS, make_rx_points, write_rx_solutions

# Each reader returns the (z, y, x) values, and the 3 × 4 affine from (i, j, k) to (x, y, z) in mm.


def read_dicom(path):
    sitk = pytest.importorskip("SimpleITK")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    matrix = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    lps_to_ras = np.diag([-1, -1, 1])
    return sitk.GetArrayFromImage(image), lps_to_ras @ np.c_[matrix, image.GetOrigin()]


def read_nifti(path):
    image = nibabel.load(path)
    assert image.header.get_xyzt_units()[0] == "mm"
    assert_allclose(image.get_qform(), image.get_sform(), atol=1e-7)
    return image.get_fdata().T, image.affine[:3]


def read_mrc(path):
    assert mrcfile.validate(path, io.StringIO())
    with mrcfile.open(path) as file:
        match = re.search(rb"= (\S+) \+ (\S+) \*", file.header.label[0])
        offset, step = map(float, match.groups()) if match else (0, 1)
        affine = np.c_[np.diag(file.voxel_size.item()), file.header.origin.item()]
        return offset + step * file.data, affine / 1e7


def read_raw(path):
    entries = dict(re.findall(r"(\w+) = (.*)", path.with_suffix(".vgi").read_text()))
    size, spacing, center = (
        np.array(entries[key].split(), float) for key in ("Size", "resolution", "position")
    )
    dtype = f"<{entries['Datatype'][0]}{int(entries['BitsPerElement']) // 8}"
    values = np.fromfile(path.with_name(entries["Name"]), dtype).reshape(size[::-1].astype(int))
    match = re.search(r"is (\S+) \+ (\S+) \*", entries["text"])
    offset, step = map(float, match.groups()) if match else (0, 1)
    assert entries["unit"] == "mm"
    return offset + step * values, np.c_[np.diag(spacing), center - spacing * (size - 1) / 2]


READERS = {
    "a.dcm": read_dicom,
    "a.nii": read_nifti,
    "a.nii.gz": read_nifti,
    "a.mrc": read_mrc,
    "a.raw": read_raw,
    "a.vgi": read_raw,
}


@pytest.mark.parametrize("bits", [8, 16, 32])
@pytest.mark.parametrize("name", READERS)
def test_every_voxel_is_at_its_position(tmp_path, name, bits):
    image = make_random_image(3, 4, 5)
    result = dataclasses.replace(make_result(image, "um"), volume_center=(10, -20, 30))
    result.save(tmp_path / name, bits=bits)
    values, affine = READERS[name](tmp_path / name)
    k, j, i = np.indices(values.shape)
    x, y, z = 1e3 * np.tensordot(affine, [i, j, k, np.ones_like(i)], 1)
    indices = np.array([(z - 30) / 1.5 + 1, 1.5 - (y + 20) / 2, (x - 10) / 2 + 2])
    assert_allclose(indices, indices.round(), atol=1e-4)
    assert (values.shape, indices.round().min()) == (image.shape, 0)
    expected = image[*indices.round().astype(int)]
    assert_allclose(values, expected, atol=5e-3 if bits == 8 else 2e-5)


@pytest.fixture(scope="module")
def scanned_marker(tmp_path_factory):
    """Reconstruct a sphere whose scanner coordinates, with z up, are (0.4, 0.25, 0.3) mm."""
    angles = np.arange(24) * 15
    geometry = make_cone_beam(
        angles, 32, 32, source_to_axis=10, source_to_detector=20, pixel_size=0.1
    )
    # The frames are saved with their top row first.
    line_integrals = project_spheres([(1, 0.4, 0.25, 0.3, 0.2)], geometry)[:, ::-1]
    directory = write_rx_solutions(
        tmp_path_factory.mktemp("rx"),
        RX_SETTINGS.replace('"12"', '"24"'),
        make_rx_points(angles, (10, 20), (3.2, 3.2), 0),
        np.uint16(50_000 * np.exp(-line_integrals)),
    )
    settings = {"center": 15.5, "tilt_deg": 0, "align": False, "rings": False, "reverse": False}
    return tomo.reconstruct(directory, method="fbp", axis="vertical", **settings)


@pytest.mark.parametrize("name", ["a.dcm", "a.nii", "a.mrc", "a.raw"])
def test_a_scanner_with_known_axes_is_not_mirrored(tmp_path, scanned_marker, name):
    scanned_marker.save(tmp_path / name)
    values, affine = READERS[name](tmp_path / name)
    centroid = np.mean(np.nonzero(values > values.max() / 2), axis=1)[::-1]
    # Half a turn about x is not a reflection.
    assert_allclose(affine @ [*centroid, 1], [0.4, -0.25, -0.3], atol=0.02)
    loaded = tomo.load_result(tmp_path / name).image
    assert_allclose(loaded, scanned_marker.image, atol=1e-4)


def test_dicom_slices_form_one_valid_series(tmp_path):
    make_result(make_random_image(3, 4, 5)).save(tmp_path / "größe^1", format="dicom")
    with pydicom.config.strict_reading():
        slices = [pydicom.dcmread(path) for path in sorted((tmp_path / "größe^1").iterdir())]
        assert all(element.value is not ... for dataset in slices for element in dataset)
    assert len({dataset.SOPInstanceUID for dataset in slices}) == 3
    assert len({(dataset.SeriesInstanceUID, dataset.PatientID) for dataset in slices}) == 1
    assert (slices[2].PatientID, slices[2].pixel_array.shape) == ("größe_1", (4, 5))


@pytest.mark.parametrize("user_file", ["a.raw", "a.vgi"])
@pytest.mark.parametrize("name", ["a.raw", "a.vgi"])
def test_neither_file_of_a_raw_output_replaces_a_user_file(tmp_path, name, user_file):
    result = make_result(make_random_image(3, 4, 5))
    for _ in range(2):
        result.save(tmp_path / name, overwrite=True)
    (tmp_path / user_file).write_bytes(b"x" * 240)
    with pytest.raises(tomo.TomoError, match="never replaced"):
        result.save(tmp_path / name, overwrite=True)
    assert (tmp_path / user_file).read_bytes() == b"x" * 240


def test_a_foreign_dicom_slice_is_not_replaced(tmp_path):
    result = make_result(make_random_image(3, 4, 5))
    for name in "a.dcm", "b.dcm":
        result.save(tmp_path / name)
    (tmp_path / "b.dcm/slice_0001.dcm").replace(tmp_path / "a.dcm/slice_0001.dcm")
    with pytest.raises(tomo.TomoError, match=r"slice_0001\.dcm.*never replaced"):
        result.save(tmp_path / "a.dcm", overwrite=True)


@pytest.mark.parametrize("name", READERS)
def test_corrupt_output_loads_or_raises_tomo_error(tmp_path, name):
    make_result(make_random_image(3, 4, 5)).save(tmp_path / name)
    rng, paths = (
        np.random.default_rng(0),
        sorted(filter(lambda p: p.is_file(), tmp_path.rglob("*"))),
    )
    for trial in range(20):
        original = (path := rng.choice(paths)).read_bytes()
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(min(len(content), 1024), size=2)] = rng.integers(256, size=2)
        content[: rng.integers(len(content)) if trial % 4 == 0 else None].tofile(path)
        with contextlib.suppress(tomo.TomoError), warnings.catch_warnings(action="ignore"):
            assert tomo.load_result(tmp_path / name).image.shape == (3, 4, 5)
        path.write_bytes(original)
