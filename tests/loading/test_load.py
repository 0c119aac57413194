"""`load` on Data Exchange files and real scans."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat
from scipy.ndimage import shift
from skimage.transform import iradon

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error, make_angles, write_exchange_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.h5"


def test_exchange_file_loads_and_reconstructs(path):
    data, truth = write_exchange_file(path)
    scan = tomo.load(path)
    np.testing.assert_allclose(scan.data, data, atol=2e-4)
    assert scan.geometry.center == pytest.approx(36.3, abs=0.1)
    assert scan.notes == ()
    assert compute_relative_error(tomo.reconstruct(scan).image, truth) < 0.07


@pytest.mark.parametrize(
    ("rows", "expected_rows"),
    [
        (1, [1]),
        (-1, [4]),
        (slice(1, 3), [1, 2]),
        (range(0, 5, 2), [0, 2, 4]),
        (np.array([0, 3]), [0, 3]),
        (" 0 , 3: ", [0, 3, 4]),
    ],
)
def test_rows_accepts_every_selection_format(path, rows, expected_rows):
    data, _ = write_exchange_file(path, rows=5)
    np.testing.assert_allclose(tomo.load(path, rows=rows).data, data[:, expected_rows], atol=2e-4)


def test_nonadjacent_rows_are_regularized_independently(path):
    write_exchange_file(path, rows=5)
    two_rows = tomo.reconstruct(tomo.load(path, rows=[0, 4]), strength=20, passes=60)
    single_row = tomo.reconstruct(tomo.load(path, rows=4), recipe=two_rows.recipe)
    assert compute_relative_error(two_rows.image[1], single_row.image[0]) < 0.004


@pytest.mark.parametrize("brightness", [0.9, 1.2])
def test_air_offset_is_removed_once(path, brightness):
    data, truth = write_exchange_file(
        path, data_white=lambda flats: 100 + (flats - 100) * brightness
    )
    scan = tomo.load(path)
    np.testing.assert_allclose(scan.data, data, atol=2e-3)
    result = tomo.reconstruct(scan)
    assert result.recipe.air_offset == pytest.approx(np.log(brightness), abs=1e-3)
    assert compute_relative_error(result.image, truth) < 0.07
    repeated = tomo.reconstruct(tomo.load(path, air_offset=0), recipe=result.recipe)
    np.testing.assert_array_equal(repeated.image, result.image)


def test_single_frame_flats_and_placeholder_darks_load(path):
    data, _ = write_exchange_file(
        path, data_white=lambda flats: flats[0], data_dark=np.zeros((1, 3, 64))
    )
    with h5py.File(path, "a") as file:
        file["process/acquisition/dark_fields/dark_field_value"] = 100
    np.testing.assert_allclose(tomo.load(path).data, data, atol=2e-4)


def test_signal_type_is_detected_and_reported_without_flats(path):
    data, _ = write_exchange_file(path)
    for values, signal_type in (data, "line integrals"), (900 * np.exp(-data), "intensities"):
        write_exchange_file(path, data=values, data_white=None, data_dark=None)
        scan = tomo.load(path)
        assert signal_type in scan.notes[0]
        np.testing.assert_allclose(scan.data, data, atol=1e-4)


def test_axis_order_compression_and_pixel_size_are_read(path):
    data, _ = write_exchange_file(path)
    with h5py.File(path, "a") as file:
        counts = file.pop("exchange/data")[()].swapaxes(0, 1)
        file.create_dataset("exchange/data", data=counts, **hdf5plugin.Blosc()).attrs["axes"] = (
            np.bytes_("y:theta:x")
        )
        file["measurement/instrument/detector/actual_pixel_size_x"] = 2e-6
    scan = tomo.load(path, rows=[0, 2])
    np.testing.assert_allclose(scan.data, data[:, [0, 2]], atol=2e-4)
    assert (scan.geometry.pixel_size, scan.settings["unit"]) == (pytest.approx(0.002), "mm")
    assert tomo.load(path, unit="um").geometry.pixel_size == pytest.approx(2)


def test_angle_units_are_detected_and_can_be_overridden(path):
    write_exchange_file(path, theta=np.deg2rad)
    scan = tomo.load(path)
    np.testing.assert_allclose(scan.geometry.angles_deg, make_angles(72))
    assert "radians" in scan.notes[0]
    with h5py.File(path, "a") as file:
        file["exchange/theta"].attrs["units"] = "Degrees"
    with pytest.raises(tomo.TomoError, match="probably in radians"):
        tomo.load(path)
    for angles in "0:177.5", make_angles(72):
        np.testing.assert_allclose(
            tomo.load(path, angles_deg=angles).geometry.angles_deg, make_angles(72)
        )


def test_missing_angles_are_assumed_and_reported(path):
    write_exchange_file(path, theta=None)
    scan = tomo.load(path)
    assert scan.geometry.angles_deg[-1] == 180
    assert "assumed" in scan.notes[0]


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({"data": None}, {}, "no /exchange/data"),
        ({"data": "text"}, {}, "real numbers"),
        ({"data": h5py.ExternalLink("frames.h5", "/data")}, {}, "frames.h5, which is missing"),
        ({"theta": np.arange(50.0)}, {}, "50 angles for 72 views.*angles_deg"),
        ({"theta": np.zeros(72)}, {}, "angles_deg"),
        ({"theta": lambda angles: np.deg2rad(np.deg2rad(angles))}, {}, "radians"),
        ({"data_white": np.ones((2, 3, 60))}, {}, "same crop"),
        ({}, {"rows": "2:9"}, "rows 0:3"),
        ({}, {"rows": 3}, "rows 0:3"),
        ({}, {"rows": "top"}, "such as 100:132"),
        ({}, {"strength": 2}, "reconstruct"),
    ],
)
def test_invalid_files_and_options_are_rejected(path, overrides, options, message):
    write_exchange_file(path, **overrides)
    with pytest.raises(tomo.TomoError, match=message):
        tomo.load(path, **options)


def test_missing_virtual_source_is_not_read_as_zeros(path):
    write_exchange_file(path, data=None)
    layout = h5py.VirtualLayout((72, 3, 64), np.uint16)
    layout[:] = h5py.VirtualSource("gone.h5", "data", (72, 3, 64))
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("exchange/data", layout)
    with pytest.raises(tomo.TomoError, match=r"gone\.h5, which is missing"):
        tomo.load(path)


def test_oversized_stack_is_rejected_before_reading(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("exchange/data", (50_000, 20_000, 20_000), np.uint16, chunks=(1, 1, 99))
    with pytest.raises(tomo.TomoError, match=r"B of memory.*rows"):
        tomo.load(path)


def test_missing_and_truncated_files_are_rejected(path):
    with pytest.raises(tomo.TomoError, match="does not exist"):
        tomo.load(path)
    write_exchange_file(path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(tomo.TomoError, match=r"scan\.h5.*copied completely"):
        tomo.load(path)


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_corrupted_file_gives_a_finite_image_or_tomo_error(tmp_path_factory, seed):
    path, rng = tmp_path_factory.mktemp("corrupted") / "scan.h5", np.random.default_rng(seed)
    write_exchange_file(path, views=20, rows=1, columns=24, center=12)
    content = np.fromfile(path, np.uint8)
    content[rng.integers(len(content), size=12)] = rng.integers(256, size=12)
    content.tofile(path)
    try:
        image = tomo.reconstruct(tomo.load(path), passes=2).image
    except tomo.TomoError:
        return
    assert np.isfinite(image).all()


def test_tooth_scan_matches_scikit_image(tooth_file):
    scan = tomo.load(tooth_file)
    assert scan.geometry.center == pytest.approx(296, abs=0.4)
    # scikit-image puts the axis at pixel 320 of both the detector and the image.
    centered = shift(scan.data[:, 0], (0, 320 - scan.geometry.center), mode="nearest")
    reference = iradon(centered.T, scan.geometry.angles_deg, filter_name="hann")
    reference = shift(reference, -0.5)[120:520, 120:520]
    fbp, scmd = (
        tomo.reconstruct(scan, method=m).image[0, 120:520, 120:520] for m in ("fbp", "scmd")
    )
    assert compute_relative_error(fbp, reference) < 0.02
    assert compute_relative_error(scmd, reference) < 0.12
    air, dentin = np.s_[10:60, 10:60], np.s_[160:195, 262:285]
    assert scmd[air].std() < 0.3 * reference[air].std()
    assert scmd[dentin].std() < 0.7 * reference[dentin].std()
    assert scmd[dentin].mean() == pytest.approx(reference[dentin].mean(), rel=0.02)


@pytest.mark.parametrize("method", ["fbp", "scmd"])
def test_real_fan_beam_scan_matches_the_published_segmentation(real_data, method):
    directory = real_data / "htc2022"
    record = loadmat(directory / "htc2022_ta_full.mat", simplify_cells=True)["CtDataFull"]
    expected = loadmat(directory / "htc2022_ta_full_recon_fbp_seg.mat")["reconFullFbpSeg"] > 0
    geometry = tomo.FanBeam(
        record["parameters"]["angles"],
        560,
        source_to_axis=410.66,
        source_to_detector=553.74,
        pixel_size=0.2,
    )
    image = tomo.reconstruct(
        tomo.Scan(record["sinogram"][::4], geometry[::4]), method=method, size=512
    ).image
    assert np.mean((image > 0.017) == expected) > 0.99
    assert image[expected].mean() == pytest.approx(0.033, abs=0.002)
