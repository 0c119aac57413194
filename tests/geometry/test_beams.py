import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, make_fan_beam
from tomo_scmd.geometry import Grid
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.operators.sparse import build_system_matrix
from tomo_scmd.solvers.fbp import back_project_filtered


def test_default_center_and_view_indexing():
    geometry = make_fan_beam(make_angles(180), 64)
    assert geometry.center == 31.5
    assert tomo.projector(geometry).voxel_size == pytest.approx(1.0)
    subset = geometry[3:8]
    assert subset.angles_deg.tolist() == [3, 4, 5, 6, 7]
    assert (subset.source_to_axis, subset.pixel_size) == (128, 1.5)
    assert geometry[5].angles_deg.tolist() == [5]
    assert geometry[np.arange(180)] == geometry != subset


def test_geometry_is_immutable_and_copies_angles():
    angles = make_angles(10)
    geometry = tomo.ParallelBeam(angles, 8)
    angles[0] = 99
    assert geometry.angles_deg[0] == 0
    with pytest.raises(AttributeError):
        geometry.center = 1
    with pytest.raises(ValueError, match="read-only"):
        geometry.angles_deg[0] = 1


@pytest.mark.parametrize(
    ("angles", "message"),
    [
        (np.deg2rad(np.arange(180)), "probably in radians"),
        (np.linspace(0, 2 * np.pi, 90), "probably in radians"),
        (np.deg2rad(np.deg2rad(np.arange(180))), "radians twice"),
        ([0, 10, np.nan, 30], "view 2 is nan.*angles_deg"),
        (np.zeros(20), "All 20 angles are 0.*angles_deg"),
        ([], "empty"),
        ([[0, 90], [10, 20]], "list"),
        (["a"], "real numbers"),
    ],
)
def test_invalid_angles_raise_error(angles, message):
    with pytest.raises(tomo.TomoError, match=message):
        tomo.ParallelBeam(angles, 32)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: tomo.ParallelBeam(make_angles(9), 0), "columns"),
        (lambda: tomo.ParallelBeam(make_angles(9), 10**9), "columns"),
        (lambda: tomo.ParallelBeam(make_angles(9), 8, pixel_size=-1), "pixel_size"),
        (lambda: tomo.ParallelBeam(make_angles(9), 8, center=np.nan), "center"),
        (lambda: make_fan_beam(make_angles(9), 8, source_to_detector=5), "from the source"),
        (
            lambda: tomo.projector(
                make_fan_beam(make_angles(9), 64, source_to_axis=20), voxel_size=1
            ),
            "passes through",
        ),
        (lambda: tomo.projector(tomo.ParallelBeam(make_angles(9), 8), voxel_size=1e-3), "one unit"),
        (
            lambda: tomo.projector(tomo.ParallelBeam(make_angles(9), 8), backend="fast"),
            "native, fourier, sparse",
        ),
    ],
)
def test_invalid_geometry_raises_error(create, message):
    with pytest.raises(tomo.TomoError, match=message):
        create()


@pytest.mark.parametrize(
    "function", [create_native_operator, build_system_matrix, back_project_filtered]
)
def test_geometry_subclass_can_register_its_own_implementation(function):
    class CustomBeam(tomo.ParallelBeam):
        pass

    function.register(CustomBeam, lambda geometry, grid: "custom")
    assert function(CustomBeam(make_angles(9), 8), Grid(8, 1)) == "custom"
