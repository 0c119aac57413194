"""Run one part in this process. `benchmarks.gpu` starts it and sets its environment variables.

Times are from host array to host array, except those of the projectors.
"""

import functools
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, make_cone_beam, make_parallel_beam, time_call
from benchmarks.gpu import WORKER_COMMAND, peers, scans
from benchmarks.gpu.environment import is_emulated, record_result
from benchmarks.gpu.measurement import measure_gpu_seconds, profile_block, record_errors
from benchmarks.gpu.peers import PeerResult, compute_gpu_psnr
from benchmarks.gpu.scans import SIZE, SLICE_COUNT, VIEW_COUNT
from tomo_scmd.backends import gpu
from tomo_scmd.geometry import Grid
from tomo_scmd.operators.native import create_native_operator

TV_SETTINGS = {"regularizer": "tv", "strength": 1}
MAX_PASSES = 2 if is_emulated() else 20


def describe_scan(scan: tomo.Scan) -> str:
    geometry = scan.geometry
    return f"{type(geometry).__name__}, {scan.rows} × {geometry.columns}², {geometry.views} views"


def reconstruct_on_gpu(scan: tomo.Scan, **settings: object) -> tomo.Result:
    """Construct a new `Scan`, so that the time includes its validation."""
    return tomo.reconstruct(tomo.Scan(scan.data, scan.geometry), device="cuda", **settings)


def measure_time_to_psnr(scan: tomo.Scan, target: float, **settings: object) -> tuple[float, str]:
    """Return the seconds of the shortest call that reaches `target` dB, and a description."""
    import cupy

    truth = cupy.asarray(scan.truth)
    for result in tomo.iterate(scan, passes=MAX_PASSES, device="cuda", **settings):
        if compute_gpu_psnr(result.image, truth) >= target:
            break
    settings["passes"] = len(result.history)
    psnr = compute_gpu_psnr(reconstruct_on_gpu(scan, **settings).image, truth)
    seconds = measure_gpu_seconds(lambda: reconstruct_on_gpu(scan, **settings))
    with profile_block(f"{describe_scan(scan)}, {settings}"):
        reconstruct_on_gpu(scan, **settings)
    description = f"{psnr:.1f} dB in {seconds:.3f} s, {settings['passes']} passes"
    return seconds if psnr >= target else math.inf, description


def check_device() -> None:
    """Record the hardware and versions. Exit with status 1 if the GPU fails its self-test."""
    if failure := gpu.find_failure():
        sys.exit(f"The GPU is unusable: {failure.cause}")
    versions = f"Python {platform.python_version()}"
    versions += f", CuPy {getattr(sys.modules['cupy'], '__version__', 'emulated')}"
    record_result("Host", f"{gpu.describe_devices()[0]}; {os.cpu_count()} cores; {versions}")


def benchmark_projectors() -> None:
    import cupy

    cases = [
        (make_parallel_beam(SIZE, VIEW_COUNT), SLICE_COUNT, 3),
        (make_cone_beam(SIZE, VIEW_COUNT), SIZE, 2),
    ]
    native_times = []
    # Record the native times first, since a broken ASTRA can crash the process.
    for geometry, slice_count, _ in cases:
        operator = create_native_operator(geometry, Grid.from_geometry(geometry))
        shape = SIZE, SIZE, slice_count
        volume = gpu.upload(np.random.default_rng(SEED).random(shape, np.float32))
        forward = functools.partial(operator.forward, volume)
        adjoint = functools.partial(operator.add_adjoint, forward(), cupy.zeros_like(volume))
        adjoint()
        times = [measure_gpu_seconds(forward), measure_gpu_seconds(adjoint)]
        native_times.append(times)
        rates = [f"{1e3 * t:.1f} ms, {VIEW_COUNT * volume.size / t / 1e9:,.0f} G/s" for t in times]
        case = f"Forward; adjoint, {type(geometry).__name__}, {slice_count} × {SIZE}²"
        record_result(case, "; ".join(rates))
    for (geometry, slice_count, min_speedup), times in zip(cases, native_times, strict=True):
        case = f"Forward; adjoint against ASTRA, {type(geometry).__name__}"
        with record_errors(case):
            speedups = np.divide(peers.time_astra_projector(geometry, slice_count), times)
            measured = "; ".join(f"{speedup:.1f}×" for speedup in speedups)
            record_result(case, measured, f"≥ {min_speedup}×", speedups.min() >= min_speedup)


def benchmark_default_call(scan: tomo.Scan) -> None:
    for name, settings in ("FBP", {"method": "fbp"}), ("Default call", {}):
        case = f"{name}, {describe_scan(scan)}"
        reconstruct = functools.partial(reconstruct_on_gpu, scan, **settings)
        with record_errors(case):
            result = reconstruct()
            psnr = compute_gpu_psnr(result.image, scan.truth)
            seconds = measure_gpu_seconds(reconstruct, 2)
            record_result(case, f"{psnr:.1f} dB in {seconds:.3f} s, {len(result.history)} passes")
            with profile_block(case):
                reconstruct()


def benchmark_quality() -> None:
    tv_2d_settings = TV_SETTINGS | {"regularizer": tomo.TotalVariation(across_slices=False)}
    for case, simulate, settings in (
        ("TV at strength 1", scans.simulate_parallel_scan, TV_SETTINGS),
        (
            "2D TV at strength 1, independent slices",
            scans.simulate_independent_slices,
            tv_2d_settings,
        ),
    ):
        with record_errors(case):
            seconds, description = measure_time_to_psnr(simulate(), 39.8, **settings)
            record_result(case, description, "39.8 dB in ≤ 0.25 s", seconds <= 0.25)
    benchmark_default_call(scans.simulate_parallel_scan())


def compare_with_peer(scan: tomo.Scan, peer: PeerResult) -> None:
    if not math.isfinite(peer.psnr):
        raise ValueError(f"the PSNR of {peer.label} is {peer.psnr}")
    seconds, description = measure_time_to_psnr(scan, peer.psnr, **TV_SETTINGS)
    speedup = peer.seconds / seconds
    measured = f"{peer.psnr:.1f} dB in {peer.seconds:.2f} s; ours {description}: {speedup:.1f}×"
    record_result(f"{peer.label}, {type(scan.geometry).__name__}", measured, "≥ 10×", speedup >= 10)


def benchmark_astra(simulate: Callable[[], tomo.Scan]) -> None:
    """The target applies to the algorithm with the higher PSNR."""
    for name in "CGLS", "SIRT":
        with record_errors(f"ASTRA's {name}"):
            import astra  # noqa: F401  # Fail before the simulation.

            compare_with_peer(simulate(), peers.run_astra(simulate(), name))


def benchmark_mbirtorch(simulate: Callable[[], tomo.Scan]) -> None:
    with record_errors("mbirtorch's default"):
        import mbirtorch  # noqa: F401  # Fail before the simulation.

        compare_with_peer(simulate(), peers.run_mbirtorch(simulate()))


def benchmark_first_call() -> None:
    """Time a new process from its start to its result, with empty and with filled kernel caches."""
    scans.simulate_parallel_scan()
    for name in "default", "tv":
        with tempfile.TemporaryDirectory() as cache_directory:
            keys = "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH"
            variables = os.environ | {key: f"{cache_directory}/{key}" for key in keys}
            times = []
            for _ in range(2):
                start_time = time.time()
                output = subprocess.check_output([*WORKER_COMMAND, f"call_{name}"], env=variables)
                times.append(float(output.split()[-1]) - start_time)
        measured = f"{times[0]:.1f} s; {times[1]:.1f} s in the next process"
        record_result(f"First call with empty caches, {name}", measured, "≤ 10 s", times[0] <= 10)


def print_completion_time(**settings: object) -> None:
    reconstruct_on_gpu(scans.simulate_parallel_scan(), **settings)
    print(time.time())


def benchmark_raw_counts() -> None:
    """Time each stage of the default call. It runs once, under cProfile, after a small warm-up."""
    raw = scans.simulate_raw_scan(SIZE, VIEW_COUNT, min(SLICE_COUNT, 32))
    scan = tomo.Scan.from_counts(raw.counts, raw.geometry, flats=raw.flats, darks=raw.darks)
    tomo.reconstruct(tomo.prepare(scan), device="cuda")

    shape = scans.LARGE_SIZE, scans.LARGE_VIEW_COUNT, scans.LARGE_SLICE_COUNT
    raw, seconds = time_call(lambda: scans.simulate_raw_scan(*shape))
    print(f"simulate_raw_scan: {seconds:.1f} s")
    stage_times = []

    def run_stage[Value](name: str, function: Callable[[], Value]) -> Value:
        with profile_block(f"Raw counts: {name}"):
            value, seconds = time_call(function)
        stage_times.append(seconds)
        record_result(f"Raw counts: {name}", f"{seconds:.1f} s")
        return value

    scan = run_stage(
        "Scan.from_counts",
        lambda: tomo.Scan.from_counts(raw.counts, raw.geometry, flats=raw.flats, darks=raw.darks),
    )
    scan = run_stage("prepare", lambda: tomo.prepare(scan))
    result = run_stage("reconstruct", lambda: tomo.reconstruct(scan, device="cuda"))
    case, total_seconds = f"Default call from raw counts, {describe_scan(scan)}", sum(stage_times)
    measured = f"{total_seconds:.1f} s, {len(result.history)} passes"
    record_result(case, measured, "≤ 15 s", total_seconds <= 15)
    print(*result.notes, *result.history, sep="\n")
    middle_slices = [result.image[scan.rows // 2].copy()]
    del result
    result = run_stage("FBP instead", lambda: tomo.reconstruct(scan, device="cuda", method="fbp"))
    middle_slices.append(result.image[scan.rows // 2])
    measured = "; ".join(f"{tomo.psnr(image, raw.truth):.1f} dB" for image in middle_slices)
    record_result("Raw counts: PSNR of the default; FBP", measured)


def benchmark_cpu() -> None:
    """Time the CPU path on NUMBA_NUM_THREADS threads, at sizes that take seconds on one."""
    cases = [
        ("Default call", (SIZE, VIEW_COUNT, SLICE_COUNT // 4), {}),
        (
            "FBP",
            (scans.LARGE_SIZE, scans.LARGE_VIEW_COUNT, min(SLICE_COUNT, 16)),
            {"method": "fbp"},
        ),
    ]
    for name, (size, view_count, row_count), settings in cases:
        # The first scan, at an eighth of the size, compiles the kernels.
        for shape in (max(size // 8, 16), max(view_count // 8, 24)), (size, view_count):
            raw = scans.simulate_raw_scan(*shape, row_count)
            start_time = time.perf_counter()
            scan = tomo.Scan.from_counts(raw.counts, raw.geometry, flats=raw.flats, darks=raw.darks)
            scan = tomo.prepare(scan)
            preparation_seconds = time.perf_counter() - start_time
            result, seconds = time_call(
                functools.partial(tomo.reconstruct, scan, device="cpu", **settings)
            )
        record_result(
            f"CPU, {os.environ['NUMBA_NUM_THREADS']} threads: {name}, {describe_scan(scan)}",
            f"{seconds:.2f} s, {len(result.history)} passes; prepare {preparation_seconds:.2f} s",
        )


def run_sanitizer_workload() -> None:
    """Launch the kernels of each beam and regularizer, at sizes that are no multiple of a warp."""
    import cupy

    # With CuPy's memory pool, an out-of-bounds access would land in a valid allocation.
    if not is_emulated():
        cupy.cuda.set_allocator(None)
    fan = tomo.FanBeam(np.arange(20) * 18, 19, source_to_axis=60, source_to_detector=90)
    stacks = (
        (make_parallel_beam(19, 20), None),
        (make_parallel_beam(19, 20), 37),
        (fan, 5),
        (make_cone_beam(19, 20), None),
    )
    for geometry, row_count in stacks:
        scan = tomo.simulate("ellipses", geometry, rows=row_count, noise=0.02, seed=SEED)
        for regularizer in "tv", "tgv", "adaptive":
            print(describe_scan(scan), regularizer)
            reconstruct_on_gpu(scan, regularizer=regularizer, strength=1, passes=1)


PARTS: dict[str, Callable[[], None]] = {
    "device": check_device,
    "projectors": benchmark_projectors,
    "quality": benchmark_quality,
    "raw_counts": benchmark_raw_counts,
    "first_call": benchmark_first_call,
    "call_default": print_completion_time,
    "call_tv": lambda: print_completion_time(**TV_SETTINGS),
    "cone": lambda: benchmark_default_call(scans.simulate_cone_scan()),
    "astra_parallel": lambda: benchmark_astra(scans.simulate_parallel_scan),
    "astra_cone": lambda: benchmark_astra(scans.simulate_cone_scan),
    "mbirtorch_parallel": lambda: benchmark_mbirtorch(scans.simulate_parallel_scan),
    "mbirtorch_cone": lambda: benchmark_mbirtorch(scans.simulate_cone_scan),
    **dict.fromkeys(["cpu_1", "cpu_4", "cpu_16"], benchmark_cpu),
    **dict.fromkeys(["memcheck", "racecheck"], run_sanitizer_workload),
}

if __name__ == "__main__":
    if is_emulated():
        from tests.support import emulated_gpu

        emulated_gpu.install()
    # As the package does, but here a part may import CuPy before the package does.
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
    PARTS[sys.argv[1]]()
