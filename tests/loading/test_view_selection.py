"""The setting `views`, and slicing a `Scan` by views."""

import h5py
import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_ellipse_scan,
    write_exchange_file,
)
from tomo_scmd.io.source import ArrayFrames, ReferenceSeries, Source
from tomo_scmd.io.view_selection import select_views
from tomo_scmd.loading.frame_reader import FrameReader


@pytest.mark.parametrize(
    ("views", "indices"),
    [("::3", np.s_[::3]), (range(6, 66), np.s_[6:66]), ("0:20,-40:", np.r_[0:20, 32:72])],
)
def test_load_reads_the_selected_views(views, indices, tmp_path):
    data, _ = write_exchange_file(tmp_path / "a.h5")
    scan = tomo.load(tmp_path / "a.h5", views=views, center=36.3)
    np.testing.assert_allclose(scan.geometry.angles_deg, make_angles(72)[indices])
    assert compute_relative_error(scan.data, data[indices]) < 0.01


@pytest.mark.parametrize("angles_deg", [None, "0:177.5"])
def test_angles_cover_all_views_of_a_file_without_any(angles_deg, tmp_path):
    write_exchange_file(tmp_path / "a.h5", theta=None)
    result = tomo.reconstruct(tmp_path / "a.h5", views="4:60:2", angles_deg=angles_deg, passes=1)
    all_angles = tomo.load(tmp_path / "a.h5", angles_deg=angles_deg).geometry.angles_deg
    np.testing.assert_allclose(result.geometry.angles_deg, all_angles[4:60:2])
    assert any("no angles" in note for note in result.notes) == (angles_deg is None)
    repeated = tomo.reconstruct(tmp_path / "a.h5", recipe=result.recipe)
    assert np.array_equal(repeated.image, result.image)


def test_command_line_reconstructs_one_turn_in_slabs(run_cli):
    _, truth = write_exchange_file("scan.h5")
    with h5py.File("scan.h5", "r+") as file:
        frames = file["exchange/data"][:]
        del file["exchange/data"], file["exchange/theta"]
        file["exchange/data"] = np.concatenate([frames[::-1], frames])
        file["exchange/theta"] = np.r_[make_angles(72), make_angles(72) + 360]
    assert run_cli("reconstruct scan.h5 -o a.h5 --views 72: --slab 2 --method fbp")[0] == 0
    result = tomo.load_result("a.h5")
    assert (result.geometry.views, result.recipe.views) == (72, "72:")
    assert compute_relative_error(result.image, truth) < 0.2
    status, output = run_cli("reconstruct scan.h5 -o b.h5 --views 100:200")
    assert status == 1
    assert "views must select from the views 0:144" in output


@pytest.mark.parametrize(("text", "views"), [("5:12", np.s_[5:12]), ("2::4", np.s_[2::4])])
def test_flats_are_interpolated_as_for_all_views(text, views):
    flats = [ReferenceSeries(ArrayFrames(np.full((1, 1, 2), v)), p) for v, p in [(9, 0), (5, 20)]]
    source = Source("test", ArrayFrames(np.ones((20, 1, 2))), make_angles(20), flats)
    recipe, rows = tomo.Recipe.from_values(logarithm=True, interpolate_flats=True), np.arange(1)
    whole, part = (
        FrameReader(each, recipe).read_line_integrals(rows)[0]
        for each in (source, select_views(source, text))
    )
    assert np.ptp(whole) > 0.5
    np.testing.assert_allclose(part, whole[views], rtol=1e-5)


def test_scan_is_sliced_by_views():
    plain, _ = make_ellipse_scan(24, 30)
    weights = np.random.default_rng(0).random(plain.data.shape, np.float32)
    scan = tomo.Scan(plain.data, plain.geometry, weights=weights)
    for views in np.s_[3:20:2], [7, 2, 29], np.arange(30) % 3 == 0, -1:
        part, indices = scan[views], np.atleast_1d(np.arange(30)[views])
        assert np.array_equal(part.data, scan.data[indices])
        assert np.array_equal(part.weights, weights[indices])
        assert np.array_equal(part.geometry.angles_deg, scan.geometry.angles_deg[indices])
    for views in 30, np.s_[5:5], np.s_[:, 2]:
        with pytest.raises(tomo.TomoError, match="30 views"):
            scan[views]
    prepared = tomo.prepare(scan, views="::2", center=11.5)
    assert prepared.geometry == scan.geometry[::2]
