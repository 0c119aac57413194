"""The automatic stop of the methods without a regularizer."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    make_angles,
    make_ellipses,
    project_ellipses,
    rasterize_ellipses,
)

MAX_PASSES = {"sart": 10, "kaczmarz": 8, "cgls": 12, "sirt": 70, "mlem": 50}


def make_scan(radius, noise, view_count=100):
    geometry, ellipses = tomo.ParallelBeam(make_angles(view_count), 56), make_ellipses(radius)
    data = add_gaussian_noise(project_ellipses(ellipses, geometry), noise, seed=3)
    return tomo.Scan(data, geometry), rasterize_ellipses(ellipses, 56)


@pytest.mark.parametrize("method", MAX_PASSES)
@pytest.mark.parametrize(("radius", "noise"), [(10, 0.15), (28, 0.03)], ids=["small", "large"])
def test_stop_is_within_one_decibel_of_best_pass(method, radius, noise):
    scan, truth = make_scan(radius, noise)
    results = tomo.iterate(scan, method=method, passes=MAX_PASSES[method])
    best_psnr = max(tomo.psnr(result.image, truth) for result in results)
    assert tomo.psnr(tomo.reconstruct(scan, method=method).image, truth) > best_psnr - 1


def test_recipe_reproduces_image_without_searching_again():
    scan = make_scan(20, 0.05)[0]
    result = tomo.reconstruct(scan, method="sirt")
    repeated = tomo.reconstruct(scan, recipe=result.recipe)
    np.testing.assert_array_equal(repeated.image, result.image)
    assert (result.converged, repeated.converged) == (True, None)


def test_stop_needs_no_held_out_view():
    assert tomo.reconstruct(make_scan(20, 0.05, view_count=4)[0], method="sart").converged
