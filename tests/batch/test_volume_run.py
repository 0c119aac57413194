"""Runs with an output: slabs, memory limits, resumption and a Dask cluster."""

import errno
import json
import os
import subprocess
import sys
import time

import h5py
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    project_rod_phantom,
    write_exchange_file,
)
from tomo_scmd.batch.checkpoint import SlabStore
from tomo_scmd.batch.slab_sizing import create_planner
from tomo_scmd.batch.slice_sources import MemorySliceSource
from tomo_scmd.reconstruction.slab_planner import BASE_BYTES

GEOMETRY = tomo.ParallelBeam(make_angles(48), 48, center=24.6)


@pytest.fixture
def scan_path(tmp_path, monkeypatch):
    """A scan file with 40 rows and a tilted axis, in an otherwise empty working directory."""
    monkeypatch.chdir(tmp_path)
    counts = np.random.default_rng(0).poisson(
        5000 * np.exp(-project_rod_phantom(GEOMETRY, 40, tilt_deg=2))
    )
    write_exchange_file(
        "scan.h5", views=48, data=counts, data_white=np.full((1, 40, 48), 5000), data_dark=None
    )
    return "scan.h5"


class RunInterrupted(Exception):
    pass


def interrupt_after_slabs(slab_count, *arguments, **settings):
    def interrupt_run(stage):
        if stage.total and stage.done >= slab_count:
            raise RunInterrupted

    with pytest.raises(RunInterrupted):
        tomo.reconstruct(*arguments, progress=interrupt_run, **settings)


def test_slabs_are_seamless_and_reproducible_from_their_recipe(scan_path):
    result = tomo.reconstruct(scan_path, output="a.tif", slab=10)
    slab_image = np.asarray(result.image)
    expected_image = tomo.reconstruct(scan_path, recipe=result.recipe).image
    assert max(map(compute_relative_error, slab_image, expected_image)) < 0.004
    without_halo = tomo.reconstruct(scan_path, output="b.tif", recipe=result.recipe, halo=0)
    assert max(map(compute_relative_error, np.asarray(without_halo.image), expected_image)) > 0.01
    assert compute_relative_error(slab_image, tomo.reconstruct(scan_path).image) < 0.02
    repeated = tomo.reconstruct(scan_path, output="c.h5", recipe=tomo.load_recipe("a.tif"))
    np.testing.assert_array_equal(repeated.image, slab_image)
    np.testing.assert_array_equal(repeated.image[-3, 5:9], slab_image[-3, 5:9])
    assert (2 * repeated.image).max() == 2 * repeated.image.max() == 2 * slab_image.max()
    assert sorted(os.listdir()) == ["a.tif", "b.tif", "c.h5", "scan.h5"]
    tomo.reconstruct(scan_path, output="c.h5", method="fbp", overwrite=True)
    with pytest.raises(tomo.TomoError, match="replaced"):
        repeated.image[0]


def test_single_slab_equals_in_memory_reconstruction(scan_path):
    tomo.reconstruct(scan_path, output="a.npy", rows="5:9")
    np.testing.assert_array_equal(
        np.load("a.npy"), tomo.reconstruct(tomo.load(scan_path, rows="5:9")).image
    )


@pytest.mark.parametrize("settings", [{"binning": 3}, {"rows": "1,4,5,6,30"}, {"rows": "::4"}])
def test_slabs_of_binned_or_noncontiguous_rows_match_in_memory_reconstruction(scan_path, settings):
    result = tomo.reconstruct(scan_path, output="a", slab=2, halo=13, passes=2, **settings)
    np.testing.assert_allclose(
        result.image, tomo.reconstruct(scan_path, recipe=result.recipe).image, atol=1e-5
    )


def test_in_memory_scan_with_invalid_rows_and_custom_regularizer(tmp_path):
    data = add_gaussian_noise(project_rod_phantom(GEOMETRY, 12), 0.01)
    data[:, 8:] = np.nan
    settings = {"regularizer": tomo.L2(), "slab": 4, "halo": 0, "center": "auto"}
    result = tomo.reconstruct(tomo.Scan(data, GEOMETRY), output=tmp_path / "a.zarr", **settings)
    expected = tomo.reconstruct(
        tomo.Scan(data[:, :8], GEOMETRY), recipe=result.recipe, regularizer=tomo.L2()
    )
    assert compute_relative_error(result.image[:8], expected.image) < 0.001
    assert not result.image[8:].any()


@given(st.integers(1, 3000), st.floats(1e7, 3e9), st.integers(1, 9))
def test_selected_slab_size_fits_memory_limit(slice_count, extra_bytes, worker_count):
    scan_stub = tomo.Scan(np.ones((48, 48)), GEOMETRY).replace(
        data=np.broadcast_to(1, (48, slice_count, 48))
    )
    planner = create_planner(
        MemorySliceSource(scan_stub), tomo.Recipe.from_values(size=140, object_width=0)
    )
    slab = planner.select_slab_size(BASE_BYTES + extra_bytes, worker_count)
    assert 1 <= slab <= slice_count
    assert planner.estimate_bytes(slab) <= BASE_BYTES + extra_bytes


def test_memory_limit_reduces_slab_size_or_raises_with_required_memory(scan_path):
    limit_bytes = int(BASE_BYTES + 2.5e7)
    result = tomo.reconstruct(scan_path, output="a.tif", memory=limit_bytes, passes=1, size=160)
    assert 1 < result.recipe.slab < 40
    with pytest.raises(tomo.TomoError, match=r"requires about 0\.\d+ GB.*limit is 0\.10 GB"):
        tomo.reconstruct(scan_path, output="b.tif", memory="100MB")
    with pytest.raises(tomo.TomoError, match="Pass output"):
        tomo.reconstruct(scan_path, memory="8G")


def test_run_resumes_after_interrupt_full_disk_and_truncated_slab(scan_path, monkeypatch, tmp_path):
    uninterrupted = tomo.reconstruct(scan_path, output="expected.tif", slab=8)
    interrupt_after_slabs(2, scan_path, output="a.tif", slab=8)
    assert not os.path.exists("a.tif")
    first, second, *_ = sorted(tmp_path.glob("a.tif.unfinished/*.slab"))
    os.truncate(second, second.stat().st_size - 5)

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(tomo.TomoError, match="No space left"):
            tomo.reconstruct(scan_path, output="a.tif", slab=8)
    written_indices, write_slab = [], SlabStore.write_slab
    monkeypatch.setattr(
        SlabStore, "write_slab", lambda *args: (written_indices.append(args[1]), write_slab(*args))
    )
    resumed = tomo.reconstruct(scan_path, output="a.tif", slab=8, memory="2GB")
    assert written_indices[0] == 1
    assert not first.parent.exists()
    np.testing.assert_array_equal(resumed.image, uninterrupted.image)
    assert (resumed.recipe, resumed.notes) == (uninterrupted.recipe, uninterrupted.notes)


def test_resume_rejects_changed_recipe_or_input(scan_path):
    interrupt_after_slabs(1, scan_path, output="a.tif", slab=8, method="fbp")
    with pytest.raises(tomo.TomoError, match="changed since: window"):
        tomo.reconstruct(scan_path, output="a.tif", slab=8, method="fbp", window="ramp")
    original_stat = os.stat(scan_path)
    with h5py.File(scan_path, "a") as file:
        file["exchange/data"][:, :5] = 2500
    os.utime(scan_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    with pytest.raises(tomo.TomoError, match="changed since: the scan"):
        tomo.reconstruct(scan_path, output="a.tif", slab=8, method="fbp")
    restarted = tomo.reconstruct(scan_path, output="a.tif", slab=8, method="fbp", overwrite=True)
    np.testing.assert_allclose(
        restarted.image, tomo.reconstruct(scan_path, method="fbp").image, atol=1e-5
    )


def test_input_modified_during_run_produces_no_output(scan_path):
    with pytest.raises(tomo.TomoError, match="changed during the run"):
        tomo.reconstruct(
            scan_path, output="a.tif", method="fbp", progress=lambda _: os.utime(scan_path, (1, 1))
        )
    assert os.listdir() == [scan_path]


def test_checkpoint_with_newer_format_version_is_rejected(scan_path, tmp_path):
    interrupt_after_slabs(1, scan_path, output="a.tif", slab=8, method="fbp")
    manifest_path = tmp_path / "a.tif.unfinished" / "run.json"
    manifest_path.write_text(
        json.dumps(json.loads(manifest_path.read_text()) | {"format_version": 99})
    )
    with pytest.raises(tomo.TomoError, match="Upgrade"):
        tomo.reconstruct(scan_path, output="a.tif", slab=8, method="fbp")
    assert manifest_path.exists()


def test_checkpoint_lock_is_held_until_the_process_is_killed(scan_path, tmp_path):
    command = [sys.executable, "-m", "tomo_scmd", "reconstruct", scan_path, "-o", "a.tif"]
    settings = {"slab": 2, "passes": 1}
    with psutil.Popen([*command, "--slab=2", "--passes=1"], stderr=subprocess.DEVNULL) as process:
        while not any(tmp_path.glob("a.tif.unfinished/*.slab")):
            assert process.poll() is None
            time.sleep(0.005)
        process.suspend()
        try:
            with pytest.raises(tomo.TomoError, match="Another run"):
                tomo.reconstruct(scan_path, output="a.tif", **settings)
        finally:
            process.kill()
    assert not os.path.exists("a.tif")
    resumed, uninterrupted = (
        tomo.reconstruct(scan_path, output=name, **settings) for name in ("a.tif", "b.tif")
    )
    np.testing.assert_array_equal(resumed.image, uninterrupted.image)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_cluster_run_survives_killed_worker(scan_path, tmp_path, worker_count):
    """The nanny starts a replacement. With one worker, it must run all remaining slabs."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    settings = {"slab": 4, "flats": "flat.npy", "method": "fbp" if worker_count == 1 else "scmd"}
    np.save("flat.npy", np.full((40, 48), 5000))
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        worker_pid, *_ = client.run(os.getpid).values()
        client.run(os.chdir, tmp_path.parent)

        def kill_worker(stage):
            if stage.done == 2:
                os.kill(worker_pid, 9)

        scheduler = cluster.scheduler_address if worker_count == 1 else client
        result = tomo.reconstruct(
            scan_path, output="a.tif", scheduler=scheduler, progress=kill_worker, **settings
        )
        assert worker_pid not in client.run(os.getpid).values()
    np.testing.assert_array_equal(
        result.image, tomo.reconstruct(scan_path, output="b.tif", **settings).image
    )
    assert result.recipe.flats == "flat.npy"


def test_mask_is_cropped_per_slab_and_changed_mask_is_detected(scan_path):
    mask = np.ones((40, 48, 48))
    mask[17:23, :, :20] = 0
    np.save("mask.npy", mask)
    settings = {"output": "a.tif", "slab": 8, "mask": "mask.npy", "strength": 1, "passes": 2}
    interrupt_after_slabs(1, scan_path, **settings)
    np.save("mask.npy", mask := mask[:, :, ::-1])
    with pytest.raises(tomo.TomoError, match="changed since"):
        tomo.reconstruct(scan_path, **settings)
    result = tomo.reconstruct(scan_path, **settings, overwrite=True)
    assert result.recipe.mask == "mask.npy"
    assert np.flatnonzero(~result.image[:, 24, 30:34].any(axis=1)).tolist() == list(range(17, 23))


def test_newer_release_resumes_checkpoint_of_older_release(scan_path, monkeypatch):
    interrupt_after_slabs(2, scan_path, output="a.tif", slab=8, method="fbp")
    monkeypatch.setattr("tomo_scmd.batch.volume_run.VERSION", "9.0")
    stages = []
    result = tomo.reconstruct(
        scan_path, output="a.tif", slab=8, method="fbp", progress=stages.append
    )
    assert next(stage.done for stage in stages if stage.total) >= 2
    assert any(tomo.__version__ in note for note in result.notes)
