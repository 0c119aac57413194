"""Tests of the classical methods against SciPy, ASTRA and oracle stopping."""

import numpy as np
import pytest
from scipy.sparse.linalg import lsqr

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error, make_ellipse_scan


def test_cgls_iterates_match_lsqr():
    scan, _ = make_ellipse_scan(32, 40)
    matrix = tomo.projector(scan.geometry).matrix().astype(float)
    expected = lsqr(matrix, scan.data.ravel(), atol=0, btol=0, iter_lim=6)[0]
    assert (
        compute_relative_error(
            tomo.reconstruct(scan, method="cgls", passes=6).image.ravel(), expected
        )
        < 1e-3
    )


@pytest.mark.parametrize(
    ("method", "max_passes"),
    [("sirt", 200), ("sart", 20), ("cgls", 30), ("kaczmarz", 20), ("mlem", 150)],
)
def test_stopping_criterion_is_near_minimum_error(method, max_passes):
    """The reference is oracle stopping: the pass with the lowest error against the truth."""
    scan, truth = make_ellipse_scan(96, 120, noise=0.02)
    min_error = min(
        compute_relative_error(result.image, truth)
        for result in tomo.iterate(scan, method=method, passes=max_passes)
    )
    assert (
        compute_relative_error(tomo.reconstruct(scan, method=method).image, truth)
        < 1.25 * min_error
    )


@pytest.mark.parametrize(
    ("method", "passes"), [("sirt", 60), ("sart", 3), ("kaczmarz", 3), ("fbp", 1)]
)
def test_error_is_within_ten_percent_of_astra(method, passes):
    astra = pytest.importorskip("astra")
    scan, truth = make_ellipse_scan(64, 60, noise=0.02)
    projection_geometry = astra.create_proj_geom(
        "parallel", 1, 64, np.deg2rad(scan.geometry.angles_deg)
    )
    volume_geometry = astra.create_vol_geom(64, 64)
    algorithm_name, iterations_per_pass = {
        "sirt": ("SIRT", 1),
        "sart": ("SART", 60),
        "kaczmarz": ("ART", 3840),
        "fbp": ("FBP", 1),
    }[method]
    config = astra.astra_dict(algorithm_name) | {
        "ProjectorId": astra.create_projector("linear", projection_geometry, volume_geometry),
        "ProjectionDataId": astra.data2d.create("-sino", projection_geometry, scan.data),
        "ReconstructionDataId": astra.data2d.create("-vol", volume_geometry),
        "option": {"FilterType": "hann"} if method == "fbp" else {"MinConstraint": 0},
    }
    astra.algorithm.run(astra.algorithm.create(config), passes * iterations_per_pass)
    astra_error = compute_relative_error(astra.data2d.get(config["ReconstructionDataId"]), truth)
    assert (
        compute_relative_error(tomo.reconstruct(scan, method=method, passes=passes).image, truth)
        < 1.1 * astra_error
    )
