"""`load` and `prepare` estimate the geometry and signal type, and correct the frames."""

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_centroid,
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
    project_rod_phantom,
    rasterize_ellipses,
)
from tomo_scmd.loading import estimation


@pytest.fixture
def save_npy(tmp_path):
    """Return a function that writes an array to an NPY file without angles and returns its path."""

    def save_array(values):
        np.save(tmp_path / "scan.npy", values)
        return tmp_path / "scan.npy"

    return save_array


@pytest.mark.parametrize("last_angle_deg", [180, 178, 360, 356])
@pytest.mark.parametrize("as_counts", [False, True])
def test_angles_signal_type_and_center_are_estimated_without_metadata(
    save_npy, last_angle_deg, as_counts
):
    geometry = tomo.ParallelBeam(np.linspace(0, last_angle_deg, 90), 96, center=54.5)
    data = add_gaussian_noise(project_ellipses(make_ellipses(44, 0.02), geometry), 0.003)
    scan = tomo.load(save_npy(30_000 * np.exp(-data) if as_counts else data))
    np.testing.assert_allclose(scan.geometry.angles_deg, geometry.angles_deg, atol=1e-3)
    assert scan.geometry.center == pytest.approx(54.5, abs=0.15)
    np.testing.assert_allclose(scan.data[:, 0], data, atol=0.005)
    assert ("intensities" if as_counts else "line integrals") in scan.notes[0]


def test_limited_angle_scan_without_angles_raises(save_npy):
    path = save_npy(
        project_ellipses(make_ellipses(44), tomo.ParallelBeam(make_angles(90, 120), 96))
    )
    with pytest.raises(tomo.TomoError, match="Pass angles_deg"):
        tomo.load(path)


@pytest.mark.parametrize("as_counts", [False, True])
@pytest.mark.parametrize("center", [9.2, 85.3])
def test_offset_scan_is_reconstructed_at_full_diameter_without_seam(save_npy, center, as_counts):
    geometry, ellipses = (
        tomo.ParallelBeam(make_angles(240, 360), 96, center=center),
        make_ellipses(100, 0.01),
    )
    data = add_gaussian_noise(project_ellipses(ellipses, geometry), 0.003)
    scan = tomo.load(save_npy(5000 * np.exp(-data) if as_counts else data))
    assert scan.geometry.center == pytest.approx(center, abs=0.25)
    for options in {"method": "fbp"}, {"passes": 3}:
        image = tomo.reconstruct(scan, **options).image[0]
        assert len(image) in (172, 173)
        truth, central_region = rasterize_ellipses(ellipses, len(image)), np.s_[72:100, 72:100]
        assert compute_relative_error(image, truth) < 0.12
        assert np.abs(gaussian_filter(image - truth, 2)[central_region]).max() < 0.0007
    assert "full diameter" in tomo.reconstruct(tomo.Scan(data, geometry), method="fbp").notes[0]


@pytest.mark.parametrize("method", ["fbp", "scmd"])
def test_interior_scan_has_no_truncation_artifact(save_npy, method):
    geometry = tomo.ParallelBeam(make_angles(120), 96, center=50)
    data = project_ellipses(
        make_disk(0.01, 0, 0, 72) + make_disk(0.01, 12, 9, 8) + make_disk(-0.01, -20, 4, 5),
        geometry,
    )
    path = save_npy(np.random.default_rng(0).poisson(1e5 * np.exp(-data)))
    result = tomo.reconstruct(path, method=method, flats=1e5, angles_deg=geometry.angles_deg)
    assert result.recipe.center == pytest.approx(50, abs=0.25)
    central_mean, edge_mean = (
        result.image[0, 55:60, 45:50].mean(),
        result.image[0, 88:92, 44:52].mean(),
    )
    assert edge_mean == pytest.approx(central_mean, rel=0.15)


@pytest.mark.parametrize(("tilt_deg", "range_deg"), [(1, 180), (-2.5, 360), (0, 180)])
def test_axis_tilt_is_estimated_and_corrected(save_npy, tilt_deg, range_deg):
    geometry = tomo.ParallelBeam(make_angles(72, range_deg), 80, center=42.2)
    path = save_npy(add_gaussian_noise(project_rod_phantom(geometry, 64, tilt_deg=tilt_deg), 0.003))
    scan = tomo.load(path, angles_deg=geometry.angles_deg)
    assert scan.settings["tilt_deg"] == pytest.approx(tilt_deg, abs=0.1)
    assert scan.geometry.center == pytest.approx(42.2, abs=0.15)
    assert (
        compute_relative_error(scan.data[:, 4:-4], project_rod_phantom(geometry, 64)[:, 4:-4])
        < 0.015
    )
    recipe = tomo.reconstruct(scan, method="fbp", size=8).recipe
    row_subset = tomo.load(path, recipe=recipe, rows="3,50:53")
    np.testing.assert_allclose(row_subset.data, scan.data[:, [3, 50, 51, 52]], atol=1e-6)


def test_horizontal_axis_is_detected(save_npy):
    geometry = tomo.ParallelBeam(make_angles(40), 48, center=25)
    data = project_rod_phantom(geometry, 36)
    path = save_npy(data.swapaxes(1, 2))
    for options, rows in ({}, np.s_[:]), ({"axis": "horizontal", "rows": "20:22"}, np.s_[20:22]):
        scan = tomo.load(path, angles_deg=geometry.angles_deg, **options)
        np.testing.assert_allclose(scan.data, data[:, rows], atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"crop": "10:"}, {"binning": 2}, {"crop": slice(7, -3), "binning": 3}]
)
def test_crop_and_binning_preserve_object_position_and_size(save_npy, options):
    geometry = tomo.ParallelBeam(make_angles(90), 97, pixel_size=0.5, center=51.4)
    path = save_npy(np.stack([project_ellipses(make_disk(0.02, 5, -3, 9), geometry)] * 7, axis=1))
    result = tomo.reconstruct(path, angles_deg=geometry.angles_deg, pixel_size=0.5, **options)
    voxel_size, image = result.recipe.voxel_size, result.image[0]
    assert (voxel_size, len(result.image)) == (
        0.5 * result.recipe.binning,
        7 // result.recipe.binning,
    )
    assert result.recipe.center == pytest.approx(51.4, abs=0.1)
    np.testing.assert_allclose(compute_centroid(image) * voxel_size, [5, -3], atol=0.05)
    assert image.sum() * voxel_size**2 == pytest.approx(0.02 * np.pi * 81, rel=0.01)
    repeated = tomo.reconstruct(tomo.load(path, recipe=result.recipe), recipe=result.recipe)
    np.testing.assert_array_equal(repeated.image, result.image)


@pytest.mark.parametrize("direction", [1, -1])
def test_fan_beam_rotation_direction_is_estimated(save_npy, direction):
    geometry, ellipses = (
        make_fan_beam(direction * make_angles(150, 360), 96, center=50.2),
        make_ellipses(44),
    )
    data = add_gaussian_noise(project_ellipses(ellipses, geometry), 0.005)
    lengths = {"pixel_size": 1.5, "source_to_axis": 192, "source_to_detector": 288}
    result = tomo.reconstruct(save_npy(data), angles_deg=make_angles(150, 360), **lengths)
    assert result.recipe.reverse is (direction < 0)
    assert compute_relative_error(result.image[0], rasterize_ellipses(ellipses, 96)) < 0.06
    array_result = tomo.reconstruct(
        tomo.Scan(data, make_fan_beam(make_angles(150, 360), 96, center=50.2)), method="fbp"
    )
    assert any("negated" in note for note in array_result.notes) == (direction < 0)


def test_flats_are_interpolated_over_time(tmp_path):
    geometry = tomo.ParallelBeam(make_angles(60), 48)
    data = project_rod_phantom(geometry, 4)
    drift_rates = np.linspace(-0.2, 0.2, 48) * np.ones((4, 1))
    times = np.array([0, *(np.arange(60) + 0.5) / 60, 1])[:, None, None]
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        file["data"] = (
            1e4 * (1 + times * drift_rates) * np.exp(-np.pad(data, [(1, 1), (0, 0), (0, 0)]))
        )
        file["image_key"] = [1, *[0] * 60, 1]
        file["rotation_angle"] = [0, *geometry.angles_deg, 177]
    np.testing.assert_allclose(tomo.load(tmp_path / "scan.nxs").data, data, atol=1e-4)
    assert (
        np.abs(tomo.load(tmp_path / "scan.nxs", interpolate_flats=False).data - data).max() > 0.05
    )


def test_paganin_filter_inverts_fresnel_diffraction(save_npy):
    """The frames are simulated by Fresnel propagation, which Paganin's filter approximates."""
    geometry, delta_beta, wavelength, distance = (
        tomo.ParallelBeam(make_angles(24), 96),
        200,
        6.2e-5,
        4e3,
    )
    exact = gaussian_filter(0.02 * project_rod_phantom(geometry, 96, rod=0), (0, 1.2, 1.2))
    squared_frequencies = np.fft.fftfreq(96) ** 2 + np.fft.fftfreq(96)[:, None] ** 2
    wave_spectra = np.fft.fft2(np.exp(-exact / 2 * (1 + 1j * delta_beta)))
    path = save_npy(
        np.abs(
            np.fft.ifft2(
                wave_spectra * np.exp(-1j * np.pi * wavelength * distance * squared_frequencies)
            )
        )
        ** 2
    )
    options = {"angles_deg": geometry.angles_deg, "flats": 1, "pixel_size": 1, "unit": "um"}
    assert compute_relative_error(tomo.load(path, **options).data, exact) > 0.5
    options |= {"delta_beta": delta_beta, "energy_kev": 20, "distance": distance, "air_offset": 0}
    scan = tomo.load(path, **options)
    assert compute_relative_error(scan.data, exact) < 0.01
    np.testing.assert_allclose(
        tomo.load(path, rows=40, **options).data[:, 0], scan.data[:, 40], atol=1e-5
    )


def test_beam_hardening_is_corrected_after_air_offset():
    geometry = tomo.ParallelBeam(make_angles(60), 64)
    exact = project_ellipses(make_ellipses(30, 0.04), geometry)
    hardened = (np.sqrt(1 + 4 * 0.2 * exact) - 1) / (2 * 0.2)
    scan = tomo.prepare(tomo.Scan(hardened + 0.3, geometry), beam_hardening=0.2)
    np.testing.assert_allclose(scan.data, exact, atol=1e-4)


def write_tilt_series(directory, values, angles):
    mrcfile.write(directory / "series.mrc", values.astype(np.float32), voxel_size=25)
    np.savetxt(directory / "series.tlt", angles)
    return directory / "series.mrc"


TILT_ANGLES_DEG = np.arange(-66, 67, 3.0)


@pytest.mark.parametrize("is_horizontal", [False, True])
@pytest.mark.parametrize("is_bright_field", [False, True])
def test_tilt_series_is_transposed_and_aligned(tmp_path, is_horizontal, is_bright_field):
    geometry = tomo.ParallelBeam(TILT_ANGLES_DEG, 96)
    shifts = np.random.default_rng(0).uniform(-7, 7, (len(TILT_ANGLES_DEG), 2))
    data = add_gaussian_noise(project_rod_phantom(geometry, 80, shifts=shifts), 0.003)
    values = 900 * np.exp(-data) if is_bright_field else 500 * data - 31_000
    scan = tomo.load(
        write_tilt_series(
            tmp_path, values.swapaxes(1, 2) if is_horizontal else values, TILT_ANGLES_DEG
        )
    )
    assert (scan.data.shape, scan.settings["logarithm"]) == (data.shape, is_bright_field)
    assert (scan.geometry.pixel_size, scan.settings["unit"]) == (pytest.approx(2.5), "nm")
    # Ignore a translation of the object: a constant row shift and a sinusoidal column shift.
    shift_errors = np.reshape(scan.settings["shifts"], (-1, 2)) - shifts
    sinusoid_basis = np.stack(
        [np.cos(np.deg2rad(TILT_ANGLES_DEG)), np.sin(np.deg2rad(TILT_ANGLES_DEG))], axis=1
    )
    column_errors = shift_errors[:, 1] + scan.geometry.center - geometry.center
    assert shift_errors[:, 0].std() < 0.15
    assert (
        np.abs(
            column_errors - sinusoid_basis @ np.linalg.lstsq(sinusoid_basis, column_errors)[0]
        ).max()
        < 0.25
    )


@pytest.mark.parametrize("row", [3, 20, 60])
def test_single_row_of_tilt_series_matches_full_load(tmp_path, row):
    shifts = np.random.default_rng(0).uniform(-3, 3, (len(TILT_ANGLES_DEG), 2))
    data = add_gaussian_noise(
        project_rod_phantom(tomo.ParallelBeam(TILT_ANGLES_DEG, 96), 80, shifts=shifts, tilt_deg=3),
        0.003,
    )
    path = write_tilt_series(tmp_path, 500 * data.swapaxes(1, 2) - 31_000, TILT_ANGLES_DEG)
    full_scan, single_row = tomo.load(path), tomo.load(path, rows=str(row))
    assert full_scan.settings["tilt_deg"]
    assert single_row.settings | {"rows": None} == full_scan.settings
    np.testing.assert_allclose(single_row.data[:, 0], full_scan.data[:, row], atol=0.1)


def test_tilt_series_respects_explicit_crop_and_center(real_data):
    path = real_data / "etspy_haadf" / "HAADF.mrc"
    full_scan, cropped = (tomo.load(path, rows="126:128", crop=crop) for crop in (None, "80:176"))
    np.testing.assert_array_equal(cropped.data, full_scan.data[..., 80:176])
    assert cropped.geometry.center + 80 == pytest.approx(full_scan.geometry.center)
    for rows in "20:22", "126:130":
        assert tomo.load(path, rows=rows, center=124).geometry.center == 124


def test_aligned_tilt_series_is_not_resampled(tmp_path):
    data = project_rod_phantom(tomo.ParallelBeam(TILT_ANGLES_DEG, 64), 48)
    np.testing.assert_allclose(
        tomo.load(write_tilt_series(tmp_path, data, TILT_ANGLES_DEG)).data, data, atol=1e-6
    )


def test_planar_specimen_is_aligned_using_adjacent_views(tmp_path):
    rng, angles_rad = np.random.default_rng(0), np.deg2rad(TILT_ANGLES_DEG)[:, None, None]
    shifts = rng.uniform(-6, 6, (len(TILT_ANGLES_DEG), 2)) * (TILT_ANGLES_DEG != 0)[:, None]
    row_offsets, column_offsets = (np.arange(96) - 47.5 - shifts[:, k, None] for k in (0, 1))
    data = 1 / np.cos(angles_rad) + np.zeros((96, 96))
    for x, y, z in rng.uniform(-1, 1, (150, 3)) * [130, 4, 60]:
        distances = column_offsets[:, None] - x * np.cos(angles_rad) - y * np.sin(angles_rad)
        data += 0.5 * np.exp(-(distances**2) / 8) * np.exp(-((row_offsets[..., None] - z) ** 2) / 8)
    scan = tomo.load(write_tilt_series(tmp_path, 1e4 * np.exp(-data), TILT_ANGLES_DEG))
    assert (scan.settings["logarithm"], scan.settings["axis"]) == (True, "vertical")
    assert np.abs(np.reshape(scan.settings["shifts"], (-1, 2)) - shifts).max() < 1.5


def test_neutron_sinogram_is_loaded_and_corrected(real_data):
    path = real_data / "sarepy_neutron" / "sinogram_360_neutron_image.tif"
    scan = tomo.load(path, beam_hardening=None, metal=False)
    assert scan.geometry.angles_deg[-1] == 360
    assert scan.geometry.center == pytest.approx(244.85, abs=0.3)
    assert np.flatnonzero(~scan.weights.any(axis=(0, 1))).tolist() == [139, 314, 346]
    expected = np.log(46_904 / tifffile.imread(path)[:, 100:300])
    assert np.median(np.abs(scan.data[:, 0, 100:300] - expected)) < 0.005


def test_i13_tiff_and_nexus_files_load_equal_scans(real_data):
    tiff_scan = tomo.load(real_data / "dls_i13_tiff", angles_deg="-88.2:91.8")
    nexus_scan = tomo.load(real_data / "dls_nxtomo" / "scan.nxs")
    assert tiff_scan.geometry.center == pytest.approx(85.8, abs=0.3)
    assert compute_relative_error(tiff_scan.data, nexus_scan.data) < 0.001
    image = tomo.reconstruct(nexus_scan.select_rows(slice(67, 68))).image[0]
    assert 15 < np.ptp(np.nonzero(image > image.max() / 2), axis=1).max() < 25
    assert image[:5].max() < 0.02 * image.max()


@pytest.mark.parametrize("rows", ["100:130", "0:15"])
def test_haadf_tilt_series_is_loaded_and_aligned(real_data, rows):
    scan = tomo.load(real_data / "etspy_haadf" / "HAADF.mrc", rows=rows)
    assert (scan.settings["axis"], scan.settings["logarithm"]) == ("horizontal", False)
    assert scan.settings["air_offset"] == pytest.approx(-31_880, abs=30)
    assert scan.geometry.pixel_size == pytest.approx(3.36)
    # After alignment, the views of a slice are consistent, so the residual is small.
    assert tomo.reconstruct(scan.select_rows(slice(14, 15))).history[-1].residual < 0.06


@pytest.mark.parametrize("dataset_name", ["ta_full", "ta_sparse_example"])
def test_htc2022_fan_beam_geometry_is_loaded(real_data, dataset_name):
    geometry = tomo.load(real_data / "htc2022" / f"htc2022_{dataset_name}.mat").geometry
    assert geometry.center == pytest.approx(279.5, abs=0.3)
    assert geometry.axis_pixel_size == pytest.approx(0.148322, rel=1e-5)
    assert geometry.angles_deg[-1] > 0


@pytest.mark.parametrize(
    "geometry",
    [
        make_fan_beam(-make_angles(30, 360), 96),
        make_fan_beam(-make_angles(90), 96, source_to_axis=120, source_to_detector=180),
        make_fan_beam(-make_angles(180, 360), 96, center=14),
    ],
    ids=["few views", "half turn", "offset"],
)
def test_reversed_rotation_is_detected_from_conjugate_rays(geometry):
    data = add_gaussian_noise(project_ellipses(make_ellipses(44), geometry), 0.002)
    for direction in 1, -1:
        scan = tomo.Scan(data, geometry.with_angles(direction * geometry.angles_deg))
        assert tomo.prepare(scan, center=geometry.center).settings["reverse"] is (direction < 0)


def test_signal_type_without_air_is_inferred_from_value_range_or_raises(save_npy):
    geometry = tomo.ParallelBeam(make_angles(90), 64)
    data = project_ellipses(
        make_disk(0.002, 0, 0, 160) + make_disk(0.004, 90, 9, 30) + make_disk(-0.002, -9, 4, 20),
        geometry,
    )
    options = {"angles_deg": geometry.angles_deg, "center": 31.5}
    assert tomo.load(save_npy(np.round(9000 * np.exp(-data))), **options).settings["logarithm"]
    assert not tomo.load(save_npy(4 * data), **options).settings["logarithm"]
    with pytest.raises(tomo.TomoError, match="transmissions or line integrals"):
        tomo.load(save_npy(data), **options)


@pytest.mark.parametrize("row_count", [40, 30])
def test_swapped_axes_raise_even_if_angle_count_matches(save_npy, row_count):
    data = project_rod_phantom(tomo.ParallelBeam(make_angles(40), 48), row_count, rod=0)
    with pytest.raises(tomo.TomoError, match="swapped"):
        tomo.load(save_npy(data.swapaxes(0, 1)), angles_deg="0:175.5")


def test_vertical_rod_with_vertical_beam_drift_is_not_transposed(save_npy):
    geometry = tomo.ParallelBeam(make_angles(60), 64)
    row_offsets = np.arange(32)[:, None] - 15.5
    beam_drift = (row_offsets - np.linspace(0, 2, 60)[:, None, None]) ** 2 - row_offsets**2
    data = project_ellipses(make_disk(0.02, 0.3, 0, 18), geometry)[:, None] + beam_drift / 800
    assert tomo.load(save_npy(data), angles_deg=geometry.angles_deg).settings["axis"] == "vertical"


@pytest.mark.parametrize("offset", [32_768, 9000])
def test_bright_field_images_with_zero_offset_are_converted(tmp_path, offset):
    data = project_rod_phantom(tomo.ParallelBeam(TILT_ANGLES_DEG, 64), 48) / 4
    values = (10_000 * np.exp(-data) - offset).astype(np.int16)
    mrcfile.write(tmp_path / "series.mrc", values)
    scan = tomo.load(tmp_path / "series.mrc", angles_deg=TILT_ANGLES_DEG)
    assert np.corrcoef(scan.data.ravel(), data.ravel())[0, 1] > 0.998


@pytest.mark.parametrize(
    ("angles", "message_pattern"),
    [
        (np.rad2deg(make_angles(180)), "taken for radians"),
        (np.linspace(0, 2 * np.pi, 90).round(4), "in radians"),
    ],
)
def test_angles_in_wrong_unit_raise(angles, message_pattern):
    with pytest.raises(tomo.TomoError, match=message_pattern):
        tomo.ParallelBeam(angles, 16)


@pytest.mark.parametrize("stripe_amplitude", [0, 0.3])
def test_center_is_refitted_without_ring_removal_only_if_stripes_were_removed(
    monkeypatch, stripe_amplitude
):
    data = add_gaussian_noise(
        project_ellipses(
            make_ellipses(40, 0.02), tomo.ParallelBeam(make_angles(90), 96, center=50.2)
        ),
        0.005,
    )
    data[:, 30] += stripe_amplitude
    rings_settings, read_block = [], estimation.read_block

    def record_read(steps, reader, rows, stage):
        rings_settings.append(reader.recipe.rings)
        return read_block(steps, reader, rows, stage)

    monkeypatch.setattr(estimation, "read_block", record_read)
    scan = tomo.prepare(tomo.Scan(data, tomo.ParallelBeam(make_angles(90), 96)))
    assert scan.geometry.center == pytest.approx(50.2, abs=0.1)
    assert (False in rings_settings) == bool(stripe_amplitude)
