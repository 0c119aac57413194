"""The continuation of truncated and of saturated views, against exact projections."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
    rasterize_ellipses,
)
from tomo_scmd.preprocess.corrections.saturation import restore_clipped_rays
from tomo_scmd.preprocess.corrections.truncation import extend_truncated_views

PARALLEL = tomo.ParallelBeam(make_angles(90), 64)


@pytest.mark.parametrize("geometry", [PARALLEL, make_fan_beam(make_angles(90, 360), 64)])
def test_truncated_disk_is_continued(geometry):
    disk = make_disk(1, 0, 0, 44)
    data = project_ellipses(disk, geometry).astype(np.float32)[..., None]
    extended, wider = extend_truncated_views(data, geometry, 56)
    assert compute_relative_error(extended[..., 0], project_ellipses(disk, wider)) < 0.05


@pytest.mark.parametrize(
    "ellipses", [make_disk(1, 5, 1, 70) + make_ellipses(30)[1:], [(1, 0, 0, 100, 14)]]
)
def test_object_twice_as_wide_as_the_detector_has_its_level(ellipses):
    scan = tomo.Scan(project_ellipses(ellipses, PARALLEL), PARALLEL)
    image, truth = tomo.reconstruct(scan, passes=10).image, rasterize_ellipses(ellipses, 64)
    assert compute_relative_error(image[10:54, 10:54], truth[10:54, 10:54]) < 0.08


@pytest.mark.parametrize(
    "ellipses",
    [[(0.012, 3, 2, 55, 40)], make_disk(0.02, 0, 0, 55) + make_disk(-0.02, 0, 0, 35)],
    ids=["ellipse", "tube"],
)
def test_clipped_rays_are_restored(ellipses):
    exact = project_ellipses(ellipses, tomo.ParallelBeam(make_angles(30), 144))
    data = np.maximum(exact, 0.5).astype(np.float32)
    restore_clipped_rays(data, exact < 0.5)
    assert compute_relative_error(data, exact) < 0.01
