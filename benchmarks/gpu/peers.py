"""ASTRA and mbirtorch on the GPU, each through its own interface and in its own array layout."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import time_call
from benchmarks.gpu.measurement import measure_gpu_seconds

# An iteration count must gain this many dB over the previous one for the search to continue.
_MIN_PSNR_GAIN = 0.05


class PeerResult(NamedTuple):
    label: str
    psnr: float
    seconds: float


def compute_gpu_psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """Like `tomo.psnr`, which takes seconds on the host for a 512³ volume."""
    import cupy

    image, truth = cupy.asarray(image), cupy.asarray(truth)
    mean_squared_error = float(((image - truth) ** 2).mean(dtype=np.float64))
    return float(10 * np.log10(float(truth.max() - truth.min()) ** 2 / mean_squared_error))


def _create_astra_geometries(geometry: tomo.Geometry, slice_count: int) -> tuple[dict, dict]:
    """Return ASTRA's projection geometry and volume geometry, for voxels of size 1."""
    import astra

    pitch, angles = geometry.pixel_size, np.deg2rad(geometry.angles_deg)
    detector = pitch, pitch, slice_count, geometry.columns, angles
    volume = astra.create_vol_geom(geometry.columns, geometry.columns, slice_count)
    if isinstance(geometry, tomo.ConeBeam):
        distances = geometry.source_to_axis, geometry.source_to_detector - geometry.source_to_axis
        return astra.create_proj_geom("cone", *detector, *distances), volume
    return astra.create_proj_geom("parallel3d", *detector), volume


def time_astra_projector(geometry: tomo.Geometry, slice_count: int) -> list[float]:
    """Return the seconds of a forward and of a back projection, between arrays on the GPU."""
    import astra
    import cupy

    projector = astra.create_projector("cuda3d", *_create_astra_geometries(geometry, slice_count))
    shape = slice_count, geometry.columns, geometry.columns
    volume = cupy.asarray(np.random.default_rng(0).random(shape, np.float32))
    data = cupy.zeros((slice_count, geometry.views, geometry.columns), np.float32)
    times = []
    for project in (
        lambda: astra.projector3d.direct_FP(projector, volume, out=data),
        lambda: astra.projector3d.direct_BP(projector, data, out=volume),
    ):
        project()
        times.append(measure_gpu_seconds(project))
    astra.projector3d.delete(projector)
    return times


@contextlib.contextmanager
def _create_astra_solver(
    scan: tomo.Scan, name: str
) -> Iterator[tuple[Callable[[int], float], np.ndarray]]:
    """Yield a function that runs and times n iterations, and the image that it updates."""
    import astra

    detector, grid = _create_astra_geometries(scan.geometry, scan.rows)
    data = astra.data3d.create("-sino", detector, np.ascontiguousarray(scan.data.swapaxes(0, 1)))
    volume = astra.data3d.create("-vol", grid)
    options = {"MinConstraint": 0} if name == "SIRT" else {}
    config = {"ProjectionDataId": data, "ReconstructionDataId": volume, "option": options}
    algorithm = astra.algorithm.create(astra.astra_dict(f"{name}3D_CUDA") | config)

    def time_iterations(count: int) -> float:
        return time_call(lambda: astra.algorithm.run(algorithm, count))[1]

    try:
        yield time_iterations, astra.data3d.get_shared(volume)
    finally:
        astra.algorithm.delete(algorithm)
        astra.data3d.delete([data, volume])


def run_astra(scan: tomo.Scan, name: str) -> PeerResult:
    """Run "CGLS" or nonnegative "SIRT" up to its best PSNR. The time excludes array allocation."""
    import cupy

    truth = cupy.asarray(scan.truth)[:, ::-1]

    def iterate_cgls() -> Iterator[tuple[int, float, float]]:
        """ASTRA restarts CGLS at each call, so each iteration count needs a separate run."""
        for count in itertools.count(8, 2):
            with _create_astra_solver(scan, "CGLS") as (time_iterations, image):
                seconds = time_iterations(count)
                psnr = compute_gpu_psnr(image, truth)
            yield count, psnr, seconds

    def iterate_sirt() -> Iterator[tuple[int, float, float]]:
        """Subtract the overhead, estimated by a call of one iteration, from each later call."""
        with _create_astra_solver(scan, "SIRT") as (time_iterations, image):
            seconds, overhead = time_iterations(1), time_iterations(1)
            for count in itertools.count(32, 30):
                seconds += time_iterations(30) - overhead
                yield count, compute_gpu_psnr(image, truth), seconds

    best = PeerResult(f"ASTRA's {name}", -np.inf, 0)
    with contextlib.closing(iterate_cgls() if name == "CGLS" else iterate_sirt()) as trials:
        for count, psnr, seconds in trials:
            print(f"ASTRA's {name}, {count} iterations: {psnr:.2f} dB in {seconds:.2f} s")
            if not psnr >= best.psnr + _MIN_PSNR_GAIN:  # Also stops at NaN.
                break
            best = PeerResult(f"ASTRA's {name}, {count} iterations", psnr, seconds)
    return best


def _compute_best_orientation_psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """Return the PSNR of a (y, x, z) volume, in the best of its 16 flips and rotations about z."""
    volume, index = np.moveaxis(np.asarray(image), 2, 0), len(truth) // 4
    orientations = [
        np.rot90(volume[::z_step, ::y_step], turns, (1, 2))
        for z_step, y_step, turns in itertools.product((1, -1), (1, -1), range(4))
    ]
    best = max(orientations, key=lambda candidate: tomo.psnr(candidate[index], truth[index]))
    return compute_gpu_psnr(np.ascontiguousarray(best), truth)


def run_mbirtorch(scan: tomo.Scan) -> PeerResult:
    """Run mbirtorch with its defaults. The time is that of the second call, after compilation."""
    import mbirtorch

    geometry, angles = scan.geometry, np.deg2rad(scan.geometry.angles_deg)
    # mbirtorch's length unit is the detector pitch.
    pitch = geometry.pixel_size
    score = functools.partial(_compute_best_orientation_psnr, truth=pitch * scan.truth)
    if isinstance(geometry, tomo.ConeBeam):
        distances = geometry.source_to_detector / pitch, geometry.source_to_axis / pitch
        # In a divergent beam, no flip of the image compensates for the direction of rotation.
        models = [
            mbirtorch.ConeBeamModel(scan.data.shape, sign * angles, *distances) for sign in (1, -1)
        ]
        model = max(models, key=lambda model: score(model.recon_direct(scan.data)))
    else:
        model = mbirtorch.ParallelBeamModel(scan.data.shape, angles)
    for _ in range(2):
        image, seconds = time_call(lambda: model.recon(scan.data, print_logs=False)[0])
        psnr = score(image)
        print(f"mbirtorch: {psnr:.2f} dB in {seconds:.2f} s")
    return PeerResult("mbirtorch's default", psnr, seconds)
