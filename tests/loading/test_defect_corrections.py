"""Each correction removes its defect, and does not change a scan without that defect."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipses,
    project_ellipses,
)

GEOMETRY = tomo.ParallelBeam(make_angles(180), 128, center=65.3)
EXACT_SINOGRAM = project_ellipses(make_ellipses(56, 0.02), GEOMETRY)
PHOTON_COUNT = 20_000


def simulate_counts(line_integrals=EXACT_SINOGRAM, seed=0):
    return np.random.default_rng(seed).poisson(PHOTON_COUNT * np.exp(-line_integrals)).astype(float)


def make_scan_from_counts(counts, geometry=GEOMETRY):
    return tomo.Scan.from_counts(counts, geometry, flats=PHOTON_COUNT)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


# Objects whose sinograms resemble stripes, zingers, dead pixels or blank views.
DEFECT_LIKE_PHANTOMS = {
    "plate and on-axis wire": [(1, 0, 0, 50, 1.5), *make_disk(5, 0, 0, 1)],
    "wire in rod": make_disk(1, 0, 0, 50) + make_disk(20, 0, 0, 1.2),
    "wire near axis": make_disk(20, 1.5, 1, 1.2),
    "wire far from axis": make_disk(20, 40, 1, 0.8),
    "thin tube": make_disk(1, 0, 0, 45) + make_disk(-1, 0, 0, 43),
    "off-axis thin tube": make_disk(1, 1, 2, 45) + make_disk(-1, 1, 2, 43),
    "pore": make_disk(1, 0, 0, 58) + make_disk(-1, 32, 3, 1.5),
    "truncated plate": [(1, 0, 0, 380, 19), *make_disk(1, 9, 3, 5)],
}


@pytest.mark.parametrize("phantom_name", DEFECT_LIKE_PHANTOMS)
@pytest.mark.parametrize(("view_count", "range_deg"), [(180, 180), (40, 180), (120, 360)])
def test_defect_free_scan_is_unchanged(phantom_name, view_count, range_deg):
    geometry = tomo.ParallelBeam(make_angles(view_count, range_deg), 128, center=65.3)
    line_integrals = project_ellipses(DEFECT_LIKE_PHANTOMS[phantom_name], geometry)
    line_integrals *= 2 / line_integrals.max()
    for counts in PHOTON_COUNT * np.exp(-line_integrals), simulate_counts(line_integrals):
        scan = make_scan_from_counts(counts, geometry)
        np.testing.assert_allclose(tomo.prepare(scan, air_offset=0).data, scan.data, atol=0.004)


def test_tube_with_one_wall_off_the_detector_is_unchanged():
    geometry = tomo.ParallelBeam(make_angles(180, 360), 128, center=13.2)
    scan = make_scan_from_counts(
        simulate_counts(
            project_ellipses(make_disk(0.05, 0, 0, 90) + make_disk(-0.05, 0, 0, 88), geometry)
        ),
        geometry,
    )
    np.testing.assert_allclose(tomo.prepare(scan, air_offset=0).data, scan.data, atol=1e-6)


def test_strong_stripes_are_removed_unless_disabled():
    clean_counts = simulate_counts()
    gains = np.ones(128)
    gains[[20, 47, 90]], gains[72:77] = [1.1, 0.85, 1.2], 0.9
    scan = make_scan_from_counts(clean_counts * gains)
    prepared = tomo.prepare(scan)
    assert compute_rms(
        prepared.data - make_scan_from_counts(clean_counts).data
    ) < 0.1 * compute_rms(np.log(gains))
    assert "stripes were removed: 1" in prepared.notes[0]
    np.testing.assert_array_equal(tomo.prepare(scan, rings=False, air_offset=0).data, scan.data)


def test_rings_from_noisy_flat_are_reduced():
    clean_counts = simulate_counts()
    scan = make_scan_from_counts(clean_counts * np.random.default_rng(1).normal(1, 0.02, 128))
    reference, uncorrected, corrected = (
        tomo.reconstruct(input_scan, method="fbp").image
        for input_scan in (make_scan_from_counts(clean_counts), scan, tomo.prepare(scan))
    )
    assert compute_relative_error(corrected, reference) < 0.7 * compute_relative_error(
        uncorrected, reference
    )


@given(st.integers(0, 10**6))
def test_zingers_get_zero_weight(seed):
    counts, rng = simulate_counts(), np.random.default_rng(seed)
    is_zinger = rng.random(counts.shape) < 0.002
    prepared = tomo.prepare(
        make_scan_from_counts(counts + is_zinger * PHOTON_COUNT * rng.uniform(1, 3, counts.shape))
    )
    assert np.mean(prepared.weights[is_zinger] == 0) > 0.9
    assert np.count_nonzero(prepared.weights[~is_zinger] == 0) <= 2


def test_zinger_in_flat_causes_no_stripe():
    flats = np.random.default_rng(0).poisson(PHOTON_COUNT, (5, 128))
    flats_with_zinger = flats.copy()
    flats_with_zinger[2, 40] = 65_535
    expected, actual = (
        tomo.Scan.from_counts(simulate_counts(), GEOMETRY, flats=flat_frames).data
        for flat_frames in (flats, flats_with_zinger)
    )
    np.testing.assert_allclose(expected, np.log(flats.mean(axis=0) / simulate_counts()), atol=1e-5)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_dead_pixels_get_zero_weight():
    counts = simulate_counts()
    counts[:, 30], counts[:, 55] = PHOTON_COUNT, 65_535
    counts[:, 84] *= np.random.default_rng(0).uniform(0.6, 1.4, 180)
    prepared = tomo.prepare(make_scan_from_counts(counts))
    assert np.flatnonzero(~prepared.weights.any(axis=0)).tolist() == [30, 55, 84]
    assert compute_rms(prepared.data - EXACT_SINOGRAM) < 0.015
    assert (
        tomo.prepare(make_scan_from_counts(counts), dead_pixels=False, zingers=None).weights is None
    )


def test_blank_views_get_zero_weight():
    counts, rng = simulate_counts(), np.random.default_rng(0)
    counts[7], counts[20:40], counts[90] = (
        0,
        rng.normal(0, 3, (20, 128)),
        rng.poisson(PHOTON_COUNT, 128),
    )
    prepared = tomo.prepare(make_scan_from_counts(counts))
    assert prepared.settings["blank_views"] == "7,20:40,90"
    assert np.flatnonzero(~prepared.weights.any(axis=1)).tolist() == [7, *range(20, 40), 90]
    assert (
        not tomo.prepare(make_scan_from_counts(simulate_counts()), blank_views=[3, 5])
        .weights[[3, 5]]
        .any()
    )


@pytest.mark.parametrize("open_columns", ["auto", "0:8", range(120, 128)])
def test_beam_drift_is_corrected(open_columns):
    beam_intensity = np.linspace(1, 0.75, 180) * np.random.default_rng(0).normal(1, 0.03, 180)
    scan = make_scan_from_counts(simulate_counts() * beam_intensity[:, None])
    prepared = tomo.prepare(scan, open_columns=open_columns)
    assert np.abs((prepared.data - EXACT_SINOGRAM).mean(axis=1)).max() < 0.01
    assert "drifted" in prepared.notes[0]
    assert compute_rms((tomo.prepare(scan, drift=None).data - EXACT_SINOGRAM).mean(axis=1)) > 0.05


def test_user_weights_and_data_shape_are_preserved():
    weights = np.random.default_rng(0).uniform(1, 3, EXACT_SINOGRAM.shape)
    prepared = tomo.prepare(tomo.Scan(EXACT_SINOGRAM, GEOMETRY, weights=weights))
    np.testing.assert_allclose(prepared.weights, weights, rtol=1e-6)
    assert tomo.reconstruct(prepared, passes=1).image.shape == (128, 128)


@pytest.mark.parametrize(
    ("settings", "message_pattern"),
    [
        ({"drift": [0.1, 0.2]}, "180 views need 180"),
        ({"blank_views": "170:190"}, "views 0:180"),
        ({"crop": "20:100", "open_columns": "0:5"}, "within the crop"),
        ({"crop": "0:500"}, "columns 0:128"),
        ({"binning": 100}, "too few"),
        ({"tilt_deg": 1}, "single sinogram"),
        ({"delta_beta": 100}, "pixel_size and unit, energy_kev, distance"),
        ({"flats": 5}, "for files"),
        ({"strength": 5}, "reconstruct"),
    ],
)
def test_invalid_settings_raise(settings, message_pattern):
    with pytest.raises(tomo.TomoError, match=message_pattern):
        tomo.prepare(tomo.Scan(EXACT_SINOGRAM, GEOMETRY), **settings)


@pytest.mark.parametrize("phantom_name", ["plate and on-axis wire", "wire in rod"])
def test_wire_on_axis_is_preserved_when_center_is_estimated(phantom_name):
    line_integrals = project_ellipses(DEFECT_LIKE_PHANTOMS[phantom_name], GEOMETRY)
    scan = make_scan_from_counts(
        simulate_counts(line_integrals * 2 / line_integrals.max()),
        tomo.ParallelBeam(make_angles(180), 128),
    )
    prepared = tomo.prepare(scan, air_offset=0)
    assert prepared.geometry.center == pytest.approx(65.3, abs=0.25)
    np.testing.assert_allclose(prepared.data, scan.data, atol=0.004)


@pytest.mark.parametrize("views", [np.s_[0:3], np.s_[60:72], np.s_[170:180]])
@pytest.mark.parametrize("mean_count", [3, PHOTON_COUNT])
def test_consecutive_views_without_beam_or_sample_are_blank(views, mean_count):
    counts = simulate_counts()
    counts[views] = np.random.default_rng(0).poisson(mean_count, counts[views].shape) + 0.5
    assert (
        tomo.prepare(make_scan_from_counts(counts)).settings["blank_views"]
        == f"{views.start}:{views.stop}"
    )


@pytest.mark.parametrize("dark_error", [0, 0.015])
def test_pixel_with_a_wrong_dark_level_is_found_behind_a_dense_rod(dark_error):
    geometry = tomo.ParallelBeam(make_angles(120, 360), 96)
    phantom = make_disk(0.004, 0, 0, 42) + make_disk(0.14, 26, 0, 10)
    counts = simulate_counts(project_ellipses(phantom, geometry)).astype(float)
    counts[:, 21] -= dark_error * PHOTON_COUNT
    weights = tomo.prepare(make_scan_from_counts(counts, geometry), metal=False).weights
    dead_columns = [] if weights is None else np.flatnonzero(~weights.any(axis=0)).tolist()
    assert dead_columns == [21] * bool(dark_error)
