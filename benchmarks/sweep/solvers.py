"""Time `reconstruct` for every method, regularizer and beam.

The peers of the classical methods are 2D, so their time for one slice is scaled to the stack.
"""

import functools
import time
from collections.abc import Iterator

import astra
import numpy as np
from algotom.rec.reconstruction import fbp_reconstruction
from skimage.transform import iradon

import tomo_scmd as tomo
from benchmarks.against_svmbir import reconstruct_with_svmbir
from benchmarks.sweep.cases import (
    REDUCED_SHAPES,
    SHAPES,
    PeerTiming,
    Shape,
    Timing,
    measure_seconds,
    simulate_scan,
)

# About the passes that each method needs to converge, or fewer where only the cost matters.
_PASSES = {"fbp": 1, "sirt": 20, "cgls": 10, "sart": 3, "kaczmarz": 1, "mlem": 5, "fista": 3}
# ASTRA's name for each method, and the target speedup.
_ASTRA_METHODS = {"fbp": ("FBP", 5), "sirt": ("SIRT", 8), "cgls": ("CGLS", 8), "sart": ("SART", 8)}
_ASTRA_METHODS |= {"kaczmarz": ("ART", 1)}
_REGULARIZERS = "adaptive", "tv", "huber", "tgv", "directional", "entropy", "l1", "l2", None
_FAN_SHAPES = tuple(SHAPES[index] for index in (0, 2, 3, 5, 6))
_CONE_SHAPES = tuple(SHAPES[index] for index in (1, 3, 5))


@functools.cache
def time_astra(method: str, shape: Shape, beam: str) -> float:
    """Time the setup and two passes on one slice, and extrapolate to `_PASSES[method]`."""
    scan, (_, size, view_count) = simulate_scan(shape, beam), shape
    angles, grid = np.deg2rad(scan.geometry.angles_deg), astra.create_vol_geom(size, size)
    if beam == "fan":
        detector = astra.create_proj_geom("fanflat", 1.0, size, angles, 2.0 * size, 0.0)
    else:
        detector = astra.create_proj_geom("parallel", 1.0, size, angles)
    iterations_per_pass = {"sart": view_count, "kaczmarz": view_count * size}.get(method, 1)
    times = []

    def reconstruct() -> None:
        start_time = time.perf_counter()
        config = astra.astra_dict(_ASTRA_METHODS[method][0]) | {
            "ProjectorId": astra.create_projector(
                "line_fanflat" if beam == "fan" else "linear", detector, grid
            ),
            "ProjectionDataId": astra.data2d.create("-sino", detector, scan.stack[:, 0]),
            "ReconstructionDataId": astra.data2d.create("-vol", grid),
        }
        algorithm = astra.algorithm.create(config)
        astra.algorithm.run(algorithm, iterations_per_pass)
        first_pass_end = time.perf_counter()
        if remaining_passes := _PASSES[method] - 1:
            astra.algorithm.run(algorithm, iterations_per_pass)
        pass_seconds = time.perf_counter() - first_pass_end
        times.append(first_pass_end - start_time + remaining_passes * pass_seconds)
        astra.clear()

    measure_seconds(reconstruct)
    return min(times)


@functools.cache
def time_peer_fbps(shape: Shape) -> tuple[PeerTiming, PeerTiming]:
    scan = simulate_scan(shape)
    data, angles, center = scan.stack[:, 0], scan.geometry.angles_deg, scan.geometry.center
    run_algotom = functools.partial(
        fbp_reconstruction, data, center, np.deg2rad(angles), apply_log=False, gpu=False
    )
    skimage_seconds = measure_seconds(lambda: iradon(data.T, angles, filter_name="hann"))
    algotom_seconds = measure_seconds(run_algotom)
    return PeerTiming("scikit-image", skimage_seconds, 5), PeerTiming("Algotom", algotom_seconds)


def time_peers(method: str, shape: Shape, beam: str) -> tuple[PeerTiming, ...]:
    slice_shape, peers = shape._replace(slice_count=1), []
    # On the CPU, ASTRA has no cone beam, and FBP for parallel beam only.
    if method in _ASTRA_METHODS and (beam == "parallel" or (beam == "fan" and method != "fbp")):
        seconds = time_astra(method, slice_shape, beam)
        peers.append(PeerTiming("ASTRA", seconds, _ASTRA_METHODS[method][1]))
    if method == "fbp" and beam == "parallel":
        peers += time_peer_fbps(slice_shape)
    return tuple(peer._replace(seconds=peer.seconds * shape.slice_count) for peer in peers)


def time_classical_method(method: str, shape: Shape, beam: str) -> Timing:
    scan, settings = simulate_scan(shape, beam), {"passes": _PASSES[method], "strength": 1}
    seconds = measure_seconds(lambda: tomo.reconstruct(scan, method=method, **settings))
    operation = f"`{method}`, {beam} beam, {_PASSES[method]} passes".removesuffix(", 1 passes")
    return Timing(operation, shape, seconds, shape.update_count, time_peers(method, shape, beam))


def time_default_call(shape: Shape, beam: str) -> Timing:
    scan, peers, pass_counts = simulate_scan(shape, beam), (), []
    seconds = measure_seconds(lambda: pass_counts.append(tomo.reconstruct(scan).recipe.passes))
    # At larger sizes, svmbir takes many minutes to build its matrix, or to solve.
    if beam == "parallel" and shape.voxel_count < 500_000:
        reconstruct_with_svmbir(scan.select_rows(slice(1)))
        peers = (PeerTiming("svmbir", measure_seconds(lambda: reconstruct_with_svmbir(scan))),)
    # The strength search costs about five passes.
    work_units = shape.update_count * (pass_counts[0] + 5)
    return Timing(f"Default call, {beam} beam", shape, seconds, work_units, peers)


def time_regularizer(name: str | None, shape: Shape) -> Timing:
    settings = {"regularizer": name, "strength": 1, "passes": 2}
    seconds = measure_seconds(functools.partial(tomo.reconstruct, simulate_scan(shape), **settings))
    return Timing(f"SCMD with `{name}`, 2 passes", shape, seconds, shape.update_count)


def load_kernels() -> None:
    for beam in "parallel", "fan", "cone":
        for slice_count in 2, 8:
            scan = simulate_scan(Shape(slice_count, 32, 48), beam)
            for method in "scmd", *_PASSES:
                tomo.reconstruct(scan, method=method, passes=2)
    for name in _REGULARIZERS:
        time_regularizer(name, SHAPES[0])
    time_peer_fbps.__wrapped__(SHAPES[0])


def measure_timings() -> Iterator[Timing]:
    load_kernels()
    for method in _PASSES:
        shapes = SHAPES if method in ("fbp", "sirt", "cgls", "sart") else REDUCED_SHAPES
        for shape in (*shapes[:3], SHAPES[6]) if method == "kaczmarz" else shapes:
            yield time_classical_method(method, shape, "parallel")
    for beam, shapes in ("fan", _FAN_SHAPES), ("cone", _CONE_SHAPES):
        for method in "fbp", "cgls":
            yield from (time_classical_method(method, shape, beam) for shape in shapes)
    yield time_classical_method("fbp", SHAPES[7], "cone")
    for beam, shapes in ("parallel", SHAPES), ("fan", _FAN_SHAPES), ("cone", _CONE_SHAPES):
        yield from (time_default_call(shape, beam) for shape in shapes)
    for name in _REGULARIZERS:
        yield from (time_regularizer(name, shape) for shape in REDUCED_SHAPES)
