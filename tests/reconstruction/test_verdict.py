"""The verdict of a run: `converged`, `residual_ratio` and their warnings."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    make_angles,
    make_ellipse_scan,
    make_ellipses,
    project_ellipses,
)
from tomo_scmd.reconstruction.result import parse_result_fields
from tomo_scmd.reporting.summaries import describe_file, describe_result


def get_warning_codes(result):
    return [entry.code for entry in result.diagnostics if entry.severity == "warning"]


def project_phantom(range_deg):
    return project_ellipses(make_ellipses(32), tomo.ParallelBeam(make_angles(60, range_deg), 64))


def make_scan(data):
    return tomo.Scan(add_gaussian_noise(data, 0.01), tomo.ParallelBeam(make_angles(60), 64))


@pytest.mark.parametrize("method", ["scmd", "sart", "cgls"])
def test_consistent_scan_converges_to_noise(method):
    result = tomo.reconstruct(make_ellipse_scan(noise=0.05)[0], method=method)
    assert result.converged is True
    assert 0.7 < result.residual_ratio < 1.3
    assert not get_warning_codes(result)


def test_residual_ratio_excludes_rays_without_weight():
    scan = make_ellipse_scan(noise=0.05)[0]
    weights = np.random.default_rng(0).random(scan.data.shape) < 0.5
    true_noise = 0.05 * np.sqrt(np.mean(project_phantom(180) ** 2))
    result = tomo.reconstruct(
        tomo.Scan(scan.data, scan.geometry, weights=weights), noise=true_noise
    )
    assert result.residual_ratio == pytest.approx(1, abs=0.15)


def test_criterion_is_judged_with_explicit_passes():
    scan = make_ellipse_scan()[0]
    short, long = (tomo.reconstruct(scan, passes=passes) for passes in (1, 30))
    assert (short.converged, long.converged) == (False, True)
    assert not get_warning_codes(short)
    assert dict(describe_result(short))["Verdict"].startswith("not converged")


def test_fbp_and_noiseless_data_get_no_warning():
    scan = make_ellipse_scan(noise=0)[0]
    direct, iterative = tomo.reconstruct(scan, method="fbp"), tomo.reconstruct(scan, noise=0)
    assert (direct.converged, direct.residual_ratio) == (True, None)
    assert iterative.converged
    assert iterative.residual_ratio < 10
    assert not get_warning_codes(iterative)


def test_pass_limit_is_reported():
    geometry = tomo.ParallelBeam(make_angles(20, 20), 64)
    result = tomo.reconstruct(make_ellipse_scan(geometry=geometry, noise=0.002)[0], strength=0.2)
    assert (result.converged, result.recipe.passes) == (False, 60)
    assert get_warning_codes(result) == ["pass_limit"]


def test_wrong_angles_are_reported_and_stored(tmp_path):
    result = tomo.reconstruct(make_scan(project_phantom(360)))
    assert result.residual_ratio > 5
    assert "high_residual" in get_warning_codes(result)
    result.save(tmp_path / "image.h5")
    loaded = tomo.load_result(tmp_path / "image.h5")
    assert (loaded.converged, loaded.residual_ratio) == (result.converged, result.residual_ratio)
    assert f"{result.residual_ratio:.2f}" in dict(describe_file(tmp_path / "image.h5"))["Verdict"]
    record = result.to_record()
    del record["converged"], record["residual_ratio"]
    fields = parse_result_fields(tmp_path, record)
    assert (fields["converged"], fields["residual_ratio"]) == (None, None)


@pytest.mark.parametrize("has_inconsistent_rows", [False, True])
def test_verdict_is_combined_over_slabs(tmp_path, has_inconsistent_rows):
    data = project_phantom(180)[:, None].repeat(24, axis=1)
    data[:, :6] = 0
    if has_inconsistent_rows:  # Outside the calibration slab.
        data[:, 20:] = 2 * project_phantom(360)[:, None]
    scan = make_scan(data)
    whole, slabs = tomo.reconstruct(scan), tomo.reconstruct(scan, output=tmp_path / "a.h5", slab=4)
    assert slabs.residual_ratio == pytest.approx(whole.residual_ratio, rel=0.2)
    assert slabs.converged is not has_inconsistent_rows
    assert get_warning_codes(slabs) == ["high_residual"] * has_inconsistent_rows
