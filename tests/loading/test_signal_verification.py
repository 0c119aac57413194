"""The signal type, axis direction, air level and drift are checked against the views."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    make_angles,
    make_disk,
    make_ellipses,
    project_ellipses,
    project_rod_phantom,
)
from tests.support.scan_files import write_hdf5
from tomo_scmd.preprocess.estimators.object_width import estimate_object_width

HALF_TURN = tomo.ParallelBeam(make_angles(90), 96)
LIMITED_ARC = tomo.ParallelBeam(np.linspace(-55, 65, 61), 96)
OFFSET_TURN = tomo.ParallelBeam(make_angles(120, 360), 96, center=14.3)
INTERIOR = [(0.006, 6, -4, 115, 100), *make_ellipses(40, 0.006)]
HOLLOW_INTERIOR = make_disk(0.03, 0, 0, 75) + make_disk(-0.03, 0, 0, 55)


@pytest.fixture
def load_frames(tmp_path):
    """Return a function that loads stored frames, with only the steps under test turned on."""

    def load(frames, geometry, flat=None, **settings):
        datasets = {"exchange/data": frames, "exchange/theta": geometry.angles_deg}
        if flat is not None:
            datasets["exchange/data_white"] = np.broadcast_to(flat, (1, *frames.shape[1:]))
        write_hdf5(tmp_path / "scan.h5", datasets)
        fixed = {"center": geometry.center, "rings": False, "align": False, "tilt_deg": 0}
        fixed |= {"beam_hardening": None, "metal": False}
        return tomo.load(tmp_path / "scan.h5", **fixed | settings)

    return load


def project_rows(ellipses, geometry, row_count=2):
    return np.repeat(project_ellipses(ellipses, geometry)[:, None], row_count, axis=1)


def sample_counts(line_integrals, beam=1e4):
    return np.random.default_rng(0).poisson(beam * np.exp(-line_integrals)).astype(np.uint16)


@pytest.mark.parametrize("offset", [0, 0.3])
@pytest.mark.parametrize("geometry", [HALF_TURN, LIMITED_ARC], ids=["half turn", "limited arc"])
@pytest.mark.parametrize(("length", "thickness"), [(300, 3), (300, 15), (900, 8), (110, 6)])
def test_wide_plate_is_neither_air_nor_drift(load_frames, length, thickness, geometry, offset):
    plate = [(0.004, 0, 0, length, thickness), (0.02, 12, 0, 5, 2)]
    counts = sample_counts(project_rows(plate, geometry) + offset)
    settings = load_frames(counts, geometry, 1e4).settings
    assert settings["drift"] is None
    if geometry is HALF_TURN or length > 110:
        assert settings["air_offset"] == pytest.approx(offset, abs=0.01 + 0.002 * thickness)


def test_light_matrix_around_dense_inclusion_is_not_air(load_frames):
    data = project_rows(make_disk(0.002, 1, 0, 80) + make_disk(0.15, 9, 4, 7), HALF_TURN)
    assert load_frames(sample_counts(data), HALF_TURN, 1e4).settings["air_offset"] == 0


@pytest.mark.parametrize(
    ("geometry", "radius", "crop"),
    [(HALF_TURN, 40, None), (HALF_TURN, 40, "30:66"), (OFFSET_TURN, 70, None)],
)
def test_air_and_drift_are_measured_wherever_air_is_visible(load_frames, geometry, radius, crop):
    data = project_rows(make_ellipses(radius, 0.015), geometry)
    drift = np.linspace(0.1, 0.3, geometry.views)[:, None, None]
    scan = load_frames(sample_counts(data + drift), geometry, 1e4, crop=crop)
    errors = scan.data - (data[..., 30:66] if crop else data)
    assert np.abs(errors.mean(axis=(1, 2))).max() < 0.012


def test_change_confined_to_the_edges_is_not_drift(load_frames):
    data = project_rows(make_ellipses(30, 0.015), HALF_TURN)
    data[..., :14] += np.linspace(0, 0.05, 90)[:, None, None]
    data[..., -14:] += np.linspace(0, 0.05, 90)[:, None, None]
    counts = sample_counts(data)
    assert load_frames(counts, HALF_TURN, 1e4).settings["drift"] is None
    assert load_frames(counts, HALF_TURN, 1e4, open_columns="0:10").settings["drift"]


@pytest.mark.parametrize("is_horizontal", [False, True])
@pytest.mark.parametrize(
    "case", ["slit", "rows and crop", "offset", "interior", "plate", "no flats"]
)
def test_axis_direction_is_found(load_frames, case, is_horizontal):
    geometry = OFFSET_TURN if case == "offset" else HALF_TURN
    ellipses = {"offset": make_ellipses(70, 0.01), "interior": INTERIOR}.get(case)
    if case == "plate":
        ellipses = [(0.004, 0, 0, 300, 10), (0.03, 12, 0, 5, 4)]
    data = project_rows(ellipses, geometry, 24) if ellipses else project_rod_phantom(geometry, 24)
    beam = np.full(data.shape[1:], 1e4)
    if case == "slit":
        beam[:, :5] = beam[:, -2:] = beam[:2] = 10
    counts = sample_counts(data, beam)
    if is_horizontal:
        counts, beam = counts.swapaxes(1, 2), beam.T
    selection = {"rows": "10:12", "crop": "20:80"} if case == "rows and crop" else {}
    scan = load_frames(counts, geometry, None if case == "no flats" else beam, **selection)
    assert scan.settings["axis"] == ("horizontal" if is_horizontal else "vertical")
    assert scan.settings["logarithm"]


def test_symmetric_tube_is_vertical_by_default_and_refused_if_horizontal(load_frames):
    tube = make_disk(0.03, 0, 0, 30) + make_disk(-0.03, 0, 0, 24)
    counts = sample_counts(project_rows(tube, HALF_TURN, 24))
    assert load_frames(counts, HALF_TURN, 1e4).settings["axis"] == "vertical"
    with pytest.raises(tomo.TomoError, match="Pass axis"):
        load_frames(counts.swapaxes(1, 2), HALF_TURN, 1e4)
    assert load_frames(counts.swapaxes(1, 2), HALF_TURN, 1e4, axis="horizontal").rows == 24


def test_moving_beam_stripes_do_not_transpose_an_interior_scan(load_frames):
    rng = np.random.default_rng(1)
    grains = [(0.004, *rng.uniform(-60, 60, 2), 3, 3) for _ in range(12)]
    data = project_rows(make_disk(0.005, 0, 0, 120) + grains, HALF_TURN, 48)
    data += 0.05 * np.sin(np.arange(48)[:, None] / 2 + np.linspace(0, 4, 90)[:, None, None])
    assert load_frames(sample_counts(data), HALF_TURN, 1e4).settings["axis"] == "vertical"


@pytest.mark.parametrize("is_intensity", [False, True])
@pytest.mark.parametrize(
    ("ellipses", "geometry"),
    [(INTERIOR, HALF_TURN), ([(0.01, 0, 0, 900, 30), (0.01, 9, 2, 5, 5)], LIMITED_ARC)],
    ids=["interior", "plate"],
)
def test_integer_values_without_air_are_classified(load_frames, ellipses, geometry, is_intensity):
    data = project_rows(ellipses, geometry, 4)
    data += np.random.default_rng(0).normal(0, 0.004, data.shape)
    stored = np.round(30_000 * np.exp(-data) if is_intensity else 9000 * data).astype(np.uint16)
    assert load_frames(stored, geometry).settings["logarithm"] is is_intensity


def test_tie_of_signal_types_is_refused_unless_the_noise_is_poisson(load_frames):
    counts = sample_counts(project_rows(HOLLOW_INTERIOR, HALF_TURN, 4))
    assert load_frames(counts, HALF_TURN).settings["logarithm"]
    with pytest.raises(tomo.TomoError, match="logarithm=false"):
        load_frames(3 * counts, HALF_TURN)
    assert not load_frames(3 * counts, HALF_TURN, logarithm=False).settings["logarithm"]


def test_slit_without_flats_is_not_taken_for_air(load_frames):
    data, beam = project_rows(make_ellipses(32, 0.02), HALF_TURN), np.full(96, 1e4)
    beam[:6] = beam[-4:] = 40
    with pytest.raises(tomo.TomoError, match="crop=6:92"):
        load_frames(sample_counts(data, beam), HALF_TURN)
    for crop in "6:92", "36:60":
        scan = load_frames(sample_counts(data, beam), HALF_TURN, crop=crop)
        assert scan.data.mean() == pytest.approx(
            data[..., slice(*map(int, crop.split(":")))].mean(), abs=0.025
        )


@pytest.mark.parametrize("view_count", [45, 60, 360])
@pytest.mark.parametrize("side", [96, 112])
def test_width_of_square_is_that_of_the_detector_only_if_it_ends_there(side, view_count):
    geometry = tomo.ParallelBeam(make_angles(view_count), 96)
    scan = tomo.simulate(np.ones((side, side)), geometry, size=side, noise=0.01)
    width = estimate_object_width(scan.stack, geometry, 0.01 * scan.data.mean())
    assert width == 96 if side == 96 else width >= side
    assert tomo.reconstruct(scan, method="sirt", passes=1).recipe.object_width == side
