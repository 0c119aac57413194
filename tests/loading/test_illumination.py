"""`load` on scans with partial illumination, or with little or no object in the requested rows."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipses,
    project_ellipses,
    rasterize_ellipses,
)
from tests.support.scan_files import write_hdf5

GEOMETRY = tomo.ParallelBeam(make_angles(120), 96)
OFF_CENTER_GEOMETRY = tomo.ParallelBeam(make_angles(90), 96, center=50.3)


def write_counts_file(path, line_integrals, beam):
    """Write a Data Exchange file of counts with Poisson and read noise, and return `path`."""
    rng = np.random.default_rng(0)

    def simulate_counts(mean):
        return (rng.poisson(mean) + rng.normal(100, 3, mean.shape)).astype(np.uint16)

    flat_intensities = np.tile(beam, (10, 1, 1))
    datasets = {
        "data": simulate_counts(beam * np.exp(-line_integrals)),
        "data_white": simulate_counts(flat_intensities),
        "data_dark": simulate_counts(0 * flat_intensities),
        "theta": OFF_CENTER_GEOMETRY.angles_deg,
    }
    write_hdf5(path, {f"exchange/{name}": values for name, values in datasets.items()})
    return path


def make_slit_beam(slit_type):
    beam = np.zeros((24, 96))
    beam[6:-6, 7:-3] = 20_000
    if slit_type == "soft":
        return gaussian_filter(beam, 1.5) + 15
    return np.maximum(beam, 500 if slit_type == "dim" else 0)


@pytest.mark.parametrize("slit_type", ["sharp", "soft", "dim"])
@pytest.mark.parametrize("rows", [None, "10:14"])
@pytest.mark.parametrize("attenuation", [0.003, 0.02])
def test_partial_illumination_does_not_bias_estimates(tmp_path, slit_type, rows, attenuation):
    line_integrals = np.repeat(
        project_ellipses(make_ellipses(40, attenuation), OFF_CENTER_GEOMETRY)[:, None], 24, axis=1
    )
    scan = tomo.load(
        write_counts_file(tmp_path / "scan.h5", line_integrals, make_slit_beam(slit_type)),
        rows=rows,
    )
    assert scan.geometry.center == pytest.approx(OFF_CENTER_GEOMETRY.center, abs=0.25)
    assert scan.geometry.columns == 96
    assert scan.settings["drift"] is None
    image = tomo.reconstruct(scan).image
    assert (
        compute_relative_error(
            image[len(image) // 2], rasterize_ellipses(make_ellipses(40, attenuation), 96)
        )
        < 0.1
    )


def test_object_truncated_by_slit_is_not_classified_as_air(tmp_path):
    ellipses = [*make_disk(0.01, 0, 0, 60), *make_ellipses(35, 0.01)]
    line_integrals = np.repeat(project_ellipses(ellipses, OFF_CENTER_GEOMETRY)[:, None], 24, axis=1)
    scan = tomo.load(
        write_counts_file(tmp_path / "scan.h5", line_integrals, make_slit_beam("sharp"))
    )
    assert scan.settings["air_offset"] == 0
    assert scan.geometry.center == pytest.approx(OFF_CENTER_GEOMETRY.center, abs=0.4)


def test_only_pixels_much_dimmer_than_their_row_get_zero_weight(tmp_path):
    beam = np.outer([60_000, 60_000, 150, 150], np.ones(96))
    beam[:2, :9] = 150
    path = write_counts_file(tmp_path / "scan.h5", np.zeros((90, 4, 96)), beam)
    settings = {"center": 47.5, "dead_pixels": False, "zingers": None, "blank_views": None}
    is_illuminated = (beam > 150) | (np.arange(4)[:, None] >= 2)
    np.testing.assert_array_equal(tomo.load(path, **settings).weights[0], is_illuminated)
    assert tomo.load(path, least_beam=0, **settings).weights is None
    geometry = tomo.ParallelBeam(make_angles(3), 96)
    array_scan = tomo.Scan.from_counts(np.tile(beam, (3, 1, 1)), geometry, flats=beam)
    np.testing.assert_array_equal(array_scan.weights[0], is_illuminated)


def test_saturated_pixels_do_not_mark_other_pixels_as_unilluminated():
    flat = np.full((4, 96), 100.0)
    flat[:, ::8] = flat[0] = 2**32 - 1
    scan = tomo.Scan.from_counts(np.tile(flat, (120, 1, 1)), GEOMETRY, flats=flat)
    assert scan.weights is None


def test_note_reports_count_of_unilluminated_rows(tmp_path):
    line_integrals = np.repeat(
        project_ellipses(make_ellipses(40, 0.02), OFF_CENTER_GEOMETRY)[:, None], 24, axis=1
    )
    beam = make_slit_beam("sharp")
    beam[6, 30:] = 0  # A partly illuminated row, as at the top of a circular aperture.
    notes = tomo.load(write_counts_file(tmp_path / "scan.h5", line_integrals, beam)).notes
    assert any(note.endswith("not measured: 12.") for note in notes)


def test_untruncated_low_contrast_object_uses_air_offset_of_requested_rows(tmp_path):
    line_integrals = np.zeros((90, 24, 96))
    line_integrals[:, :12] = (
        project_ellipses(make_ellipses(40, 0.001), OFF_CENTER_GEOMETRY)[:, None] + 0.03
    )
    line_integrals[:, 12:] = project_ellipses(make_disk(0.03, 3, 2, 30), OFF_CENTER_GEOMETRY)[
        :, None
    ]
    scan = tomo.load(
        write_counts_file(tmp_path / "scan.h5", line_integrals, np.full((24, 96), 2e4)), rows="2:6"
    )
    assert scan.settings["air_offset"] == pytest.approx(0.03, abs=0.003)


def test_center_for_empty_rows_is_estimated_from_object_rows(tmp_path):
    line_integrals = np.zeros((90, 24, 96))
    line_integrals[:, 12:] = project_ellipses(make_ellipses(40, 0.02), OFF_CENTER_GEOMETRY)[:, None]
    scan = tomo.load(
        write_counts_file(tmp_path / "scan.h5", line_integrals, np.full((24, 96), 2e4)), rows="2:6"
    )
    assert scan.geometry.center == pytest.approx(OFF_CENTER_GEOMETRY.center, abs=0.1)


def test_center_for_low_contrast_sample_ignores_rows_of_static_stage(tmp_path):
    line_integrals = np.zeros((90, 24, 96))
    line_integrals[:, :12] = project_ellipses(make_ellipses(40, 0.002), OFF_CENTER_GEOMETRY)[
        :, None
    ]
    line_integrals[:, 12:] = np.linspace(3, 5, 96)  # A stage that does not rotate.
    scan = tomo.load(
        write_counts_file(tmp_path / "scan.h5", line_integrals, np.full((24, 96), 2e4)), rows="2:6"
    )
    assert scan.geometry.center == pytest.approx(OFF_CENTER_GEOMETRY.center, abs=0.25)


@pytest.mark.parametrize("rows", ["0", "10:12", "60:62"])
def test_nearly_empty_rows_of_real_scan_get_global_center_and_air_offset(real_data, rows):
    settings = tomo.load(real_data / "dls_nxtomo" / "scan.nxs", rows=rows).settings
    assert settings["center"] == pytest.approx(85.85, abs=0.1)
    assert settings["air_offset"] == pytest.approx(0.37, abs=0.01)
