import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error
from tests.support.trajectories import BALLS, make_vectors, project_balls, rasterize_balls
from tomo_scmd.batch.slab_task import SlabTask

HELIX_ANGLES, CIRCLE_ANGLES = np.arange(0, 1440, 10), np.arange(0, 360, 7.5)
CUBE = {"volume_shape": (32, 32, 32), "volume_center": (0, 0, 0), "voxel_size": 1}
TRUTH = rasterize_balls(BALLS, (32, 32, 32))


def make_scan(vectors, rows, is_cone=True):
    geometry = tomo.VectorGeometry(
        vectors, rows=rows, columns=32, beam="cone" if is_cone else "parallel"
    )
    return tomo.Scan(project_balls(BALLS, vectors, rows, 32, is_cone, 0.01), geometry)


@pytest.fixture(scope="module")
def helical_scan():
    return make_scan(make_vectors(HELIX_ANGLES, 8), 12)


@pytest.mark.parametrize(
    ("angles", "pitch", "inclination", "rows", "is_cone", "max_fbp_error"),
    [
        (HELIX_ANGLES, 8, 0, 12, True, 0.27),
        (HELIX_ANGLES, -9, 0, 7, False, 0.27),
        (CIRCLE_ANGLES, 0, 30, 32, True, 0.5),
    ],
)
def test_default_method_outperforms_fbp(angles, pitch, inclination, rows, is_cone, max_fbp_error):
    scan = make_scan(make_vectors(angles, pitch, inclination, is_cone), rows, is_cone)
    fbp_error, error = (
        compute_relative_error(tomo.reconstruct(scan, method=method, **CUBE).image, TRUTH)
        for method in ("fbp", "scmd")
    )
    assert fbp_error < max_fbp_error
    assert error < min(0.1, fbp_error / 10 ** (5 / 20))


@pytest.mark.parametrize("slice_count", [8, 2])
def test_thickness_of_a_wide_plate_is_used_only_if_the_views_agree(slice_count):
    inclusions = [(1, x, y, np.sign(x) / 2, 2.5) for _, x, y, *_ in BALLS]
    vectors = make_vectors(CIRCLE_ANGLES, 0, 45, False)
    data = project_balls(inclusions, vectors, 16, 32, False) + 0.2 * 8 / np.sin(np.pi / 4)
    geometry = tomo.VectorGeometry(vectors, rows=16, columns=32, beam="parallel")
    shape = slice_count, 16, 16
    image = tomo.reconstruct(
        tomo.Scan(data, geometry), volume_shape=shape, passes=6, strength=1
    ).image
    background = np.median(image - rasterize_balls(inclusions, shape))
    assert background == pytest.approx(0.2, abs=0.05) if slice_count == 8 else background < 0.2


def test_fbp_handles_an_orbit_around_x():
    vectors = make_vectors(CIRCLE_ANGLES).reshape(-1, 4, 3)[:, [0, 1, 3, 2]][..., [2, 0, 1]]
    image = tomo.reconstruct(make_scan(vectors.reshape(-1, 12), 32), method="fbp").image
    assert compute_relative_error(image, TRUTH) < 0.3


def test_fbp_handles_a_level_detector():
    sources = make_vectors(CIRCLE_ANGLES, 0, -45)[:, :3]
    vectors = np.hstack([sources, -sources, np.tile([2.5, 0, 0, 0, 2.5, 0], (len(sources), 1))])
    image = tomo.reconstruct(make_scan(vectors, 32), method="fbp", **CUBE).image
    assert compute_relative_error(image, TRUTH) < 0.65


def test_circular_vectors_give_the_image_of_a_cone_beam():
    scan = make_scan(make_vectors(CIRCLE_ANGLES, row_offset=2), 12)
    distances = {"source_to_axis": 70, "source_to_detector": 140, "pixel_size": 2}
    cone = tomo.ConeBeam(CIRCLE_ANGLES, 32, rows=12, center_row=3.5, **distances)
    images = [
        tomo.reconstruct(s, passes=2, strength=1).image for s in (scan, tomo.Scan(scan.data, cone))
    ]
    assert compute_relative_error(*images) < 1e-3


@pytest.mark.parametrize("method", ["sirt", "cgls", "sart", "mlem", "fista"])
def test_other_methods_reconstruct_a_helix(helical_scan, method):
    passes = {} if method == "cgls" else {"passes": {"sart": 3}.get(method, 12)}
    image = tomo.reconstruct(helical_scan[::3], method=method, **CUBE, **passes).image
    assert compute_relative_error(image, TRUTH) < 0.5


def test_views_of_two_turns_give_their_own_slices(helical_scan):
    result = tomo.reconstruct(helical_scan[72:], method="fbp")
    assert result.image.shape == (28, 32, 32)
    assert "slices 0:4,24:28 are seen over less than a half turn" in result.notes[-1]
    assert result.volume_center[2] == pytest.approx(8)
    assert compute_relative_error(result.image[6:22], TRUTH[16:]) < 0.3


def test_slabs_of_a_file_equal_the_whole_volume(helical_scan, tmp_path):
    np.save(tmp_path / "scan.npy", helical_scan.data)
    settings = {"angles_deg": "0:1430", "pixel_size": 2, "helical_pitch": 8, "center": 15.5}
    settings |= {"source_to_axis": 70, "source_to_detector": 140, "center_row": 5.5}
    settings |= {"tilt_deg": 0, "reverse": False, "strength": 1, "passes": 8}
    whole = tomo.reconstruct(tmp_path / "scan.npy", **settings)
    tomo.reconstruct(tmp_path / "scan.npy", output=tmp_path / "a.h5", slab=15, **settings)
    slabs = tomo.load_result(tmp_path / "a.h5")
    assert slabs.image.shape == (44, 32, 32)
    assert slabs.geometry == whole.geometry
    assert_allclose(slabs.volume_origin, whole.volume_origin)
    assert compute_relative_error(slabs.image, whole.image) < 0.03


def test_interrupted_slabs_of_a_helix_resume(helical_scan, tmp_path, monkeypatch):
    settings = {"method": "fbp", "slab": 16, "output": tmp_path / "a.h5"}
    compute_output, indices = SlabTask.compute_output, []

    def interrupt_second_slab(task, data):
        indices.append(task.slab_index)
        if indices == [0, 1]:
            raise KeyboardInterrupt
        return compute_output(task, data)

    monkeypatch.setattr(SlabTask, "compute_output", interrupt_second_slab)
    with pytest.raises(KeyboardInterrupt):
        tomo.reconstruct(helical_scan, **settings)
    tomo.reconstruct(helical_scan, **settings)
    assert indices == [0, 1, 1, 2]
    expected = tomo.reconstruct(helical_scan, method="fbp").image
    assert compute_relative_error(tomo.load_result(tmp_path / "a.h5").image, expected) < 0.02


def test_commands_simulate_preview_and_reconstruct_laminography(run_cli):
    assert run_cli("simulate -o a.h5 --size 24 --views 36 --laminography-deg 30")[0] == 0
    assert "laminography at 30°" in run_cli("info a.h5")[1]
    assert run_cli("reconstruct a.h5 --passes 2 --preview -o a.png")[0] == 0
    assert run_cli("reconstruct a.h5 --passes 2 -o a.tif")[0] == 0
    result = tomo.load_result("a.tif")
    assert result.geometry.laminography_deg == pytest.approx(30)
    assert_array_equal(tomo.reconstruct("a.h5", recipe=result.recipe).image, result.image)
