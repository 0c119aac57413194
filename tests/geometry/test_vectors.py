import numpy as np
import pytest
from numpy.testing import assert_allclose

import tomo_scmd as tomo
from tests.support.trajectories import make_vectors
from tomo_scmd.geometry import deserialize_geometry

ANGLES = np.arange(0, 720, 24)
DISTANCES = {"source_to_axis": 70, "source_to_detector": 140, "pixel_size": 2}


def rebuild_geometry(geometry):
    """Return a `VectorGeometry` that knows only the numbers."""
    vectors = geometry.to_vectors()
    shape = {"rows": vectors.rows, "columns": vectors.columns}
    return tomo.VectorGeometry(np.array(vectors, np.float32), beam=vectors.beam, **shape)


@pytest.mark.parametrize("is_cone", [True, False])
@pytest.mark.parametrize(("pitch", "inclination"), [(0, 0), (-9, 0), (0, 30), (5, -20)])
def test_pitch_and_inclination_follow_the_documented_convention(is_cone, pitch, inclination):
    expected = make_vectors(ANGLES, pitch, inclination, is_cone)
    circle = (
        tomo.ConeBeam(ANGLES, 32, rows=8, **DISTANCES) if is_cone else tomo.ParallelBeam(ANGLES, 32)
    )
    actual = circle.to_vectors(8).with_laminography(inclination).with_helical_pitch(pitch)
    expected[:, :3] *= 1 if is_cone else -1  # The sign of a ray direction has no meaning.
    assert_allclose(actual.vectors, expected, atol=1e-6)
    measured = rebuild_geometry(actual)
    assert (measured.helical_pitch, measured.laminography_deg) == pytest.approx(
        (pitch, inclination), abs=1e-4
    )
    assert_allclose(measured.angles_deg, ANGLES, atol=1e-4)
    assert measured.axis_pixel_size == pytest.approx(1)


@pytest.mark.parametrize(
    "geometry",
    [
        tomo.ConeBeam(ANGLES, 32, rows=9, center=14.2, center_row=2, roll_deg=-3, **DISTANCES),
        tomo.ParallelBeam(ANGLES, 32, center=17, pixel_size=0.01),
    ],
)
def test_circular_vectors_simplify_to_their_beam(geometry):
    simplified = rebuild_geometry(geometry).simplify()
    assert type(simplified) is type(geometry)
    for name, value in geometry.to_dict().items():
        assert_allclose(simplified.to_dict()[name], value, atol=1e-4)
    displaced = np.array(geometry.to_vectors())
    displaced[3, 5] += 0.1 * geometry.pixel_size
    shape = {"rows": geometry.fixed_row_count or 1, "columns": 32}
    assert not tomo.VectorGeometry(displaced, beam=geometry.beam, **shape).simplify().is_circular


def test_detector_operations_commute_with_to_vectors():
    cone = tomo.ConeBeam(ANGLES, 33, rows=9, center=14.2, center_row=2, **DISTANCES)
    for operation in (
        lambda g: g.bin_pixels(2),
        lambda g: g.select_rows(-2, 5),
        lambda g: g.pad_columns(3, -1),
        lambda g: g.with_center(20),
        lambda g: g.with_angles(-ANGLES),
        lambda g: g[3:9],
    ):
        actual, expected = operation(rebuild_geometry(cone)), operation(cone).to_vectors()
        assert_allclose(actual.vectors, expected.vectors, atol=1e-4)
        assert (actual.rows, actual.columns) == (expected.rows, expected.columns)
        assert actual.center == pytest.approx(expected.center, abs=1e-4)


def test_serialization_round_trips():
    geometry = tomo.VectorGeometry(make_vectors(ANGLES, 7, 10), rows=4, columns=8)
    assert deserialize_geometry(geometry.to_dict()) == geometry != geometry[1:]


@pytest.mark.parametrize(
    ("columns", "values", "message_pattern"),
    [
        (slice(6, 9), 0, "view 2.*column step is zero"),
        (slice(9, 12), 0, "view 2.*row step is zero"),
        (slice(6, 12), [1, 2, 3, -2, -4, -6], "view 2.*steps are parallel"),
        (slice(4, 5), np.nan, "view 2.*NaN"),
        (slice(0, 6), 5, "view 2.*source lies in the detector's plane"),
        (slice(0, 3), 0, "view 2.*source.*inside the volume"),
        (slice(0, 3), [5, -5, 0], "view 2.*source is inside the volume"),
    ],
)
def test_degenerate_vectors_are_refused(columns, values, message_pattern):
    vectors = make_vectors(ANGLES)
    vectors[2, columns] = values
    with pytest.raises(tomo.InputError, match=message_pattern):
        tomo.projector(tomo.VectorGeometry(vectors, rows=8, columns=32))


def test_invalid_arguments_are_refused():
    vectors = make_vectors(ANGLES)
    for values, beam, pattern in (vectors.T, "cone", r"\(views, 12\)"), (vectors, "fan", "beam"):
        with pytest.raises(tomo.InputError, match=pattern):
            tomo.VectorGeometry(values, rows=8, columns=32, beam=beam)
    with pytest.raises(tomo.InputError, match="rows is 3"):
        tomo.FanBeam(ANGLES, 32, **DISTANCES).to_vectors(3)
