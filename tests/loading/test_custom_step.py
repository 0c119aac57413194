"""A new preparation step needs only its class and an entry in the list of steps."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

import tomo_scmd as tomo
from tests.support.ground_truth import write_exchange_file
from tomo_scmd.loading import preparation
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.loading.steps.alignment import Alignment
from tomo_scmd.reporting.summaries import describe_file
from tomo_scmd.scan.diagnostics import Diagnostic

ROW_COUNT, HALO_ROWS = 9, 2
SETTINGS = {"center": 36.3, "tilt_deg": 0, "air_offset": 0}


def filter_rows(data):
    return uniform_filter1d(data, 2 * HALO_ROWS + 1, axis=1, mode="nearest")


class RowSmoothing(PreparationStep):
    """Average neighboring rows, and divide by the sample's maximum.

    A real step declares its own setting. This one stores the maximum as `energy_kev`, which has no
    effect without `delta_beta`.
    """

    stage = Stage.ALIGNED

    def estimate(self, context):
        if context.recipe.energy_kev is None:
            context.override(energy_kev=float(context.get_sample()[0].max()))
            context.invalidate_sample()
            context.report("row_smoothing", "The rows are smoothed.")

    def apply(self, reader, block):
        if maximum := reader.parameters.energy_kev:
            block.data[:] = filter_rows(block.data) / maximum

    def halo_rows(self, reader):
        return HALO_ROWS if reader.parameters.energy_kev else 0

    def describe(self, parameters):
        return ["row smoothing"] if parameters.energy_kev else []


@pytest.fixture
def scan_file(tmp_path):
    write_exchange_file(tmp_path / "scan.h5", rows=ROW_COUNT)
    return tmp_path / "scan.h5"


@pytest.fixture
def baseline_scan(scan_file):
    return tomo.load(scan_file, **SETTINGS)


@pytest.fixture
def smoothed_scan(scan_file, baseline_scan, monkeypatch):
    """Insert the step once `baseline_scan` is loaded, and load all rows with it."""
    steps = list(preparation.STEPS)
    steps.insert(list(map(type, steps)).index(Alignment), RowSmoothing())
    monkeypatch.setattr(preparation, "STEPS", tuple(steps))
    return tomo.load(scan_file, **SETTINGS)


def test_step_is_estimated_applied_and_described(scan_file, baseline_scan, smoothed_scan):
    maximum = smoothed_scan.settings["energy_kev"]
    assert maximum == pytest.approx(baseline_scan.data.max(), rel=0.2)
    expected = filter_rows(baseline_scan.data) / maximum
    np.testing.assert_allclose(smoothed_scan.data, expected, atol=1e-6)
    assert Diagnostic("row_smoothing", "The rows are smoothed.") in smoothed_scan.diagnostics
    assert "row smoothing" in dict(describe_file(scan_file, **SETTINGS))["Steps"]


@pytest.mark.parametrize("rows", [[0], [4], [8], [2, 3, 4], [3, 5], [0, 7, 8]], ids=str)
def test_rows_are_equal_in_any_block(scan_file, smoothed_scan, rows):
    block = tomo.load(scan_file, **smoothed_scan.settings | {"rows": rows})
    np.testing.assert_array_equal(block.data, smoothed_scan.data[:, rows])


def test_rows_differ_if_the_halo_is_too_small(scan_file, smoothed_scan, monkeypatch):
    monkeypatch.setattr(RowSmoothing, "halo_rows", lambda *_: HALO_ROWS - 1)
    block = tomo.load(scan_file, **smoothed_scan.settings | {"rows": [1]})
    assert not np.allclose(block.data, smoothed_scan.data[:, [1]], atol=1e-4)
