"""Simulated defects have their stated sizes, and comparisons show their correction."""

import numpy as np
import pytest
from scipy.ndimage import label

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles

GEOMETRY = tomo.ParallelBeam(make_angles(90), 96)


def simulate_pair(defects):
    return [tomo.simulate("shepp-logan", GEOMETRY, defects=each) for each in (None, defects)]


def test_rings_are_constant_offsets_of_the_stated_size():
    clean, scan = simulate_pair({"rings": 0.05})
    offsets = scan.data - clean.data
    assert np.ptp(offsets, axis=0).max() < 1e-4
    assert np.linalg.norm(offsets) == pytest.approx(0.05 * np.linalg.norm(clean.data), rel=1e-3)


def test_hardening_lowers_the_largest_line_integral_by_the_stated_fraction():
    clean, scan = simulate_pair("Beam-Hardening = 0.3")
    thin = (clean.data > 0) & (clean.data < 0.1 * clean.data.max())
    assert scan.data.max() == pytest.approx(0.7 * clean.data.max(), rel=1e-3)
    assert scan.data[thin] == pytest.approx(clean.data[thin], rel=0.08)


def test_jitter_moves_the_views_centers_of_mass_by_the_stated_rms():
    before, after = (
        s.data @ np.arange(96) / s.data.sum(axis=1) for s in simulate_pair("jitter=0.7")
    )
    assert np.std(after - before) == pytest.approx(0.7, rel=0.02)


def test_metal_is_in_the_truth_and_hardens_the_beam():
    clean, scan = simulate_pair("metal=3")
    pins = scan.truth - clean.truth
    assert label(pins > 0)[1] == 3
    assert 0.4 < (scan.data - clean.data).sum(axis=1).mean() / pins.sum() < 0.9


@pytest.mark.parametrize(
    ("defects", "message"),
    [("ring", "Did you mean rings"), ("metal=99", "up to 8"), (["rings"], "must be a text")],
)
def test_invalid_defects_are_refused(defects, message):
    with pytest.raises(tomo.InputError, match=message):
        tomo.simulate("foam", GEOMETRY, defects=defects)


def test_compare_scores_each_method_with_and_without_correction():
    scan = tomo.simulate("shepp-logan", GEOMETRY)
    comparison = tomo.compare(scan, "fbp,scmd", noise=0.01, defects="jitter,rings")
    psnr = {row["method"]: row["psnr"] for row in comparison.table}
    assert list(psnr) == ["fbp", "scmd", "fbp corrected", "scmd corrected"]
    assert psnr["scmd corrected"] > psnr["scmd"] + 5
    assert "Motion" in comparison.trials[-1].details["corrections"]
    with pytest.raises(tomo.InputError, match="from simulate"):
        tomo.compare(tomo.Scan(scan.data, GEOMETRY), "fbp", defects="rings")


def test_simulated_file_with_defects_is_corrected_on_loading(run_cli):
    command = "simulate -o a.h5 --columns 96 --views 90 --noise 0.01 --defects jitter"
    assert run_cli(command)[0] == 0
    corrected, raw = (tomo.load("a.h5", align=align) for align in ("auto", False))
    scores = [tomo.psnr(tomo.reconstruct(each).image, raw.truth) for each in (corrected, raw)]
    assert scores[0] > scores[1] + 5
