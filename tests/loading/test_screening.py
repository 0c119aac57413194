"""Faulty flats and darks, detector limits, starved rays and unlit rows."""

import numpy as np
import pytest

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
from tomo_scmd.scan.reference_frames import find_faulty_references

GEOMETRY = tomo.ParallelBeam(make_angles(72), 64, center=32.3)
ELLIPSES = make_ellipses(26, 0.025)
SINOGRAM = project_ellipses(ELLIPSES, GEOMETRY)
TRUTH = rasterize_ellipses(ELLIPSES, 64)
SCREENING_SETTINGS = "excluded_flats", "excluded_darks", "unlit_rows", "gap_values", "saturation"


def simulate_frames(line_integrals=SINOGRAM, photons=8000, row_count=4, dark_level=100):
    """Return the int64 projections, 8 flats and 6 darks."""
    rng = np.random.default_rng(0)
    if line_integrals.ndim == 2:
        line_integrals = np.repeat(line_integrals[:, None], row_count, axis=1)
    shape = line_integrals.shape[1:]
    return [
        rng.poisson(np.broadcast_to(signal + dark_level, (count, *shape)))
        for signal, count in (
            (photons * np.exp(-line_integrals), len(line_integrals)), (photons, 8), (0, 6)
        )
    ]  # fmt: skip


@pytest.fixture
def write_scan(tmp_path):
    def write_frames(frames, dtype=np.uint16, angles_deg=GEOMETRY.angles_deg):
        names = "exchange/data", "exchange/data_white", "exchange/data_dark"
        datasets = {name: stack.astype(dtype) for name, stack in zip(names, frames, strict=True)}
        return write_hdf5(tmp_path / "scan.h5", datasets | {"exchange/theta": angles_deg})

    return write_frames


def get_codes(scan):
    return {diagnostic.code for diagnostic in scan.diagnostics}


@pytest.mark.parametrize(("photons", "dark_level"), [(2, 0), (30, 100), (400, 0), (50_000, 2000)])
def test_clean_scan_has_no_findings(write_scan, photons, dark_level):
    frames = simulate_frames(photons=photons * np.linspace(0.4, 1, 64), dark_level=dark_level)
    frames[1] = np.round(frames[1] * np.linspace(1, 0.93, 8)[:, None, None])  # The beam decays.
    scan = tomo.load(write_scan(frames), center=GEOMETRY.center)
    assert [scan.settings[name] for name in SCREENING_SETTINGS] == [None] * 5


@pytest.mark.parametrize("dark_level", [0, 600])
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("fault", ["lit darks", "closed shutter", "object", "incomplete flats"])
def test_faulty_frames_are_excluded(write_scan, fault, count, dark_level):
    views, flats, darks = frames = simulate_frames(dark_level=dark_level)
    if fault == "lit darks":
        darks[:count] = flats[:count]
    elif fault == "incomplete flats":
        flats[:count, 3:] = 0
    else:
        flats[:count] = views[:count] if fault == "object" else darks[:count]
    name = "excluded_darks" if fault == "lit darks" else "excluded_flats"
    scan = tomo.load(write_scan(frames), rows="0:2", center=GEOMETRY.center)
    assert scan.settings[name] == ("0" if count == 1 else f"0:{count}")
    for each in scan, tomo.Scan.from_counts(views, GEOMETRY, flats=flats, darks=darks):
        assert get_codes(each) & {"excluded_flats", "excluded_darks"} == {name}
        assert compute_relative_error(each.data[:, -1], SINOGRAM) < 0.04


def test_flats_of_a_moving_beam_are_kept():
    rows = np.arange(16)[:, None]
    beams = [8000 * np.exp(-(((rows - center) / 7) ** 2)) for center in (8, 9.5)]
    before, after = (simulate_frames(0.04 * SINOGRAM, beam, 16) for beam in beams)
    flats = np.concatenate([before[1], after[1]])
    labels = np.repeat([0, 1], 8)
    faulty_flats, _ = find_faulty_references(flats, after[2], after[0][::12], labels)
    assert not len(faulty_flats)


def test_incomplete_dark_is_excluded_unless_disabled(write_scan):
    frames = simulate_frames(dark_level=1500)
    frames[2][4, 2:] = 0
    path = write_scan(frames)
    assert tomo.load(path).settings["excluded_darks"] == "4"
    assert tomo.load(path, excluded_darks=None).open_beam[3].mean() > 8200
    with pytest.raises(tomo.TomoError, match="leaves no frame"):
        tomo.load(path, excluded_darks="0:6")


@pytest.mark.parametrize(
    ("value", "dtype", "stack_indices"),
    [
        (65535, np.uint16, (0, 1)),
        (16383, np.uint16, (0,)),
        (65535, np.uint16, (1,)),
        (-1, np.int32, (0, 1, 2)),
        (2**32 - 1, np.uint32, (0, 1)),
        (2**32 - 1, np.float32, (0, 1)),
        (5000, np.uint16, (0, 1)),
    ],
)
def test_detector_gap_gets_zero_weight(write_scan, value, dtype, stack_indices):
    frames = simulate_frames()
    for index in stack_indices:
        frames[index][..., 42:50] = value
    scan = tomo.load(write_scan(frames, dtype), center=GEOMETRY.center)
    assert np.flatnonzero(~scan.weights.any(axis=(0, 1))).tolist() == list(range(42, 50))
    assert scan.settings["saturation"] is None
    assert compute_relative_error(scan.data[:, 0], SINOGRAM) < 0.1


@pytest.mark.parametrize(
    ("saturation", "beam_profile"), [(4095, 1), (16383, np.exp(-(np.linspace(-1, 1, 64) ** 2)))]
)
def test_saturated_flats_and_air_are_restored(write_scan, saturation, beam_profile):
    frames = simulate_frames(photons=1.25 * saturation * beam_profile, row_count=1)
    path = write_scan([np.minimum(stack, saturation) for stack in frames])
    result = tomo.reconstruct(path)
    assert result.recipe.saturation == saturation
    assert result.recipe.gap_values is None
    assert "saturation" in get_codes(result)
    assert compute_relative_error(result.image[0], TRUTH) < 0.1
    np.testing.assert_array_equal(tomo.reconstruct(path, recipe=result.recipe).image, result.image)


def test_cone_beam_empties_only_the_slices_outside_the_beam():
    geometry = tomo.ConeBeam(
        make_angles(40, 360), rows=24, columns=32, source_to_axis=60, source_to_detector=120
    )
    photons = np.full((24, 1), 8000)
    photons[[0, 1, 2, 18]] = 1
    line_integrals = tomo.simulate("shepp-logan", geometry).data
    views, flats, darks = simulate_frames(line_integrals / line_integrals.max(), photons)
    scan = tomo.Scan.from_counts(views, geometry, flats=flats, darks=darks)
    image = tomo.reconstruct(scan, method="fbp").image
    assert np.flatnonzero(~image.any(axis=(1, 2))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("dark_level", [0, 100])
def test_starved_rays_are_measurements(write_scan, dark_level):
    pins = make_disk(3, -11, 6, 2.5) + make_disk(3, 12, -5, 2.5)
    line_integrals = SINOGRAM + project_ellipses(pins, GEOMETRY)
    frames = simulate_frames(line_integrals, row_count=1, dark_level=dark_level)
    scan = tomo.load(write_scan(frames), metal=False)
    assert "starved_rays" in get_codes(scan)
    assert scan.data[line_integrals[:, None] > 12].min() > 5
    result = tomo.reconstruct(scan)
    is_outside = rasterize_ellipses([(*pin[:3], 5, 5) for pin in pins], 64) == 0
    assert result.recipe.loss == "poisson"
    assert compute_relative_error(result.image[0][is_outside], TRUTH[is_outside]) < 0.2


@pytest.mark.parametrize("method", ["scmd", "fbp"])
@pytest.mark.parametrize(("unlit_photons", "dark_level"), [(0, 0), (1, 0), (10, 100)])
def test_slices_of_unlit_rows_are_empty(write_scan, method, unlit_photons, dark_level):
    photons = np.where(np.arange(8) < 3, unlit_photons, 8000)[:, None]
    views, flats, darks = frames = simulate_frames(SINOGRAM, photons, 8, dark_level)
    for scan in (
        write_scan(frames),
        tomo.Scan.from_counts(views, GEOMETRY, flats=flats, darks=darks),
    ):
        result = tomo.reconstruct(scan, method=method)
        assert "unlit" in get_codes(result)
        assert not result.image[:3].any()
        edge_error, inner_error = (compute_relative_error(result.image[k], TRUTH) for k in (3, 7))
        assert edge_error < 1.15 * inner_error


def test_slabs_leave_unlit_slices_empty(write_scan, tmp_path):
    path = write_scan(simulate_frames(SINOGRAM, np.where(np.arange(10) < 5, 1, 8000)[:, None], 10))
    image = np.asarray(tomo.reconstruct(path, output=tmp_path / "volume.npy", slab=2).image)
    assert not image[:5].any()
    assert compute_relative_error(image[5], TRUTH) < 0.1
    with pytest.raises(tomo.TomoError, match="does not reach the rows 0:5"):
        tomo.load(path, rows="1:3")
