"""Simulated scans, generated on all cores and cached on disk for the later parts of a run."""

import functools
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, make_cone_beam, make_parallel_beam, time_call
from benchmarks.gpu.environment import get_cache_path, is_emulated
from tomo_scmd.geometry import Grid
from tomo_scmd.simulation.cone import project_solids, rasterize_solids
from tomo_scmd.simulation.exact import project_shapes, rasterize_shapes

SIZE, VIEW_COUNT, SLICE_COUNT = (16, 24, 4) if is_emulated() else (512, 360, 128)
LARGE_SIZE, LARGE_VIEW_COUNT, LARGE_SLICE_COUNT = (
    (32, 48, 4) if is_emulated() else (2048, 1500, 256)
)
RELATIVE_NOISE = 0.02
_SLAB_SLICES = 8
_FLAT_COUNTS, _DARK_COUNTS = 10_000, 100


class RawScan(NamedTuple):
    """The uint16 frames of a parallel-beam scan, and the ground truth of each slice."""

    counts: np.ndarray
    flats: np.ndarray
    darks: np.ndarray
    geometry: tomo.ParallelBeam
    truth: np.ndarray


def _cache_on_disk(simulate: Callable[[], tomo.Scan]) -> Callable[[], tomo.Scan]:
    @functools.cache
    def load_scan() -> tomo.Scan:
        path = get_cache_path(simulate.__name__)
        if path.exists():
            return pickle.loads(path.read_bytes())
        scan, seconds = time_call(simulate)
        print(f"{simulate.__name__}: {seconds:.1f} s")
        partial_path = path.with_suffix(".partial")  # A timeout must not leave a truncated file.
        partial_path.write_bytes(pickle.dumps(scan, protocol=5))
        partial_path.replace(path)
        return scan

    return load_scan


def _map_in_threads[Value](function: Callable[[int], Value], count: int) -> list[Value]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, range(count)))


def _map_in_processes[Value](function: Callable[[int], Value], count: int) -> list[Value]:
    """For the phantom's shapes, which are evaluated in Python loops that hold the GIL."""
    with ProcessPoolExecutor(min(16, os.cpu_count() or 1), get_context("spawn")) as pool:
        return list(pool.map(function, range(count)))


def _sample_solids(seed: int) -> list:
    return tomo.Phantom.from_name("ellipses").sample_solids(np.random.default_rng([seed, 0]))


def _simulate_slice(seed_step: int, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the exact sinogram and the ground truth of one row of a parallel-beam scan."""
    radius = SIZE / 2
    z = 0 if seed_step else (row - (SLICE_COUNT - 1) / 2) / radius
    solids = _sample_solids(SEED + seed_step * row)
    shapes = [shape for solid in solids for shape in solid.compute_cross_section(z)]
    sinogram = project_shapes(shapes, make_parallel_beam(SIZE, VIEW_COUNT), radius)
    return sinogram, rasterize_shapes(shapes, SIZE).astype(np.float32)


def _rasterize_cone_slab(slab_index: int) -> np.ndarray:
    geometry = make_cone_beam(SIZE, VIEW_COUNT)
    slab_geometry = geometry.select_rows(_SLAB_SLICES * slab_index, _SLAB_SLICES)
    return rasterize_solids(_sample_solids(SEED), slab_geometry, Grid.from_geometry(geometry))


def _create_noisy_scan(exact: np.ndarray, geometry: tomo.Geometry, truth: np.ndarray) -> tomo.Scan:
    noise_std = RELATIVE_NOISE * np.linalg.norm(exact) / np.sqrt(exact.size)
    data = np.empty(exact.shape, np.float32)

    def add_noise(view: int) -> None:
        data[view] = np.random.default_rng([SEED, 1, view]).normal(exact[view], noise_std)

    _map_in_threads(add_noise, len(data))
    return tomo.Scan(data, geometry).replace(truth=truth)


def _simulate_stack(seed_step: int) -> tomo.Scan:
    slices = _map_in_processes(functools.partial(_simulate_slice, seed_step), SLICE_COUNT)
    sinograms, images = zip(*slices, strict=True)
    return _create_noisy_scan(
        np.stack(sinograms, 1), make_parallel_beam(SIZE, VIEW_COUNT), np.stack(images)
    )


@_cache_on_disk
def simulate_parallel_scan() -> tomo.Scan:
    """Simulate the same object as `tomo.simulate("ellipses", ...)`, which uses one core."""
    return _simulate_stack(seed_step=0)


@_cache_on_disk
def simulate_independent_slices() -> tomo.Scan:
    """Use another phantom in each slice, so that regularization across slices cannot help."""
    return _simulate_stack(seed_step=1)


@_cache_on_disk
def simulate_cone_scan() -> tomo.Scan:
    geometry = make_cone_beam(SIZE, VIEW_COUNT)
    truth = np.concatenate(_map_in_processes(_rasterize_cone_slab, SIZE // _SLAB_SLICES))
    exact = project_solids(_sample_solids(SEED), geometry, Grid.from_geometry(geometry).radius)
    return _create_noisy_scan(exact, geometry, truth)


def simulate_raw_scan(size: int, view_count: int, row_count: int) -> RawScan:
    """Simulate counts with an off-center axis, 2% pixel gain variation and photon noise.

    For speed, all rows share one sinogram, and the noise is Gaussian with the Poisson variance.
    The returned geometry has the default center, so `tomo.prepare` must estimate it.
    """
    geometry = make_parallel_beam(size, view_count)
    shifted = tomo.ParallelBeam(geometry.angles_deg, size, center=geometry.center + size / 400)
    exact = tomo.simulate("ellipses", shifted, seed=SEED)
    attenuation_scale = 2 / exact.data.max()
    transmissions = np.exp(-attenuation_scale * exact.data)
    gains = np.random.default_rng(SEED).normal(1, 0.02, (row_count, size)).astype(np.float32)

    def simulate_frames(transmissions: np.ndarray) -> np.ndarray:
        frames = np.empty((len(transmissions), row_count, size), np.uint16)

        def simulate_frame(index: int) -> None:
            mean = _FLAT_COUNTS * gains * transmissions[index] + _DARK_COUNTS
            rng = np.random.default_rng([SEED, len(frames), index])
            frames[index] = mean + np.sqrt(mean) * rng.standard_normal(mean.shape, np.float32)

        _map_in_threads(simulate_frame, len(frames))
        return frames

    flats, darks = simulate_frames(np.ones(20)), simulate_frames(np.zeros(10))
    truth = attenuation_scale * exact.truth
    return RawScan(simulate_frames(transmissions), flats, darks, geometry, truth)
