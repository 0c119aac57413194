"""Geometries, timers and table output that the benchmarks share."""

import compileall
import functools
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tomo_scmd as tomo

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
TOOTH_PATH = DATA_DIRECTORY / "aps_tooth" / "tooth.h5"
# Not among the seeds that the automatic settings were fitted on.
SEED = 7
CLI_COMMAND = sys.executable, "-m", "tomo_scmd"


def make_parallel_beam(size: int, view_count: int) -> tomo.ParallelBeam:
    """Return a geometry with `size` columns and equally spaced views over 180°."""
    return tomo.ParallelBeam(np.arange(view_count) * 180 / view_count, size)


def make_cone_beam(size: int, view_count: int) -> tomo.ConeBeam:
    """Return a 360° orbit with a `size` × `size` detector and a half cone angle of 14°."""
    angles_deg = np.arange(view_count) * 360 / view_count
    distances = {"source_to_axis": 2.0 * size, "source_to_detector": 4.0 * size}
    return tomo.ConeBeam(angles_deg, size, rows=size, pixel_size=2, **distances)


def simulate_noisy_scan(
    size: int, view_count: int, phantom: str = "ellipses", rows: int | None = None
) -> tomo.Scan:
    """Simulate a parallel-beam scan with 2% Gaussian noise."""
    geometry = make_parallel_beam(size, view_count)
    return tomo.simulate(phantom, geometry, noise=0.02, rows=rows, seed=SEED)


def time_call[Value](function: Callable[[], Value]) -> tuple[Value, float]:
    """Return the value of `function` and its wall time in seconds."""
    start_time = time.perf_counter()
    value = function()
    return value, time.perf_counter() - start_time


def measure_min_seconds(function: Callable[[], object], min_repeats: int = 3) -> float:
    """Return the shortest wall time, after a warm-up call that loads kernels and fills caches."""
    function()
    times: list[float] = []
    # Repeat for at least 2 s, since one burst of background load can span several short calls.
    while len(times) < min_repeats or sum(times) < 2:
        times.append(time_call(function)[1])
    return min(times)


def measure_time_to_psnr(
    scan: tomo.Scan, target_psnr: float, **settings: object
) -> tuple[float, int]:
    """Return the seconds and passes of the shortest `reconstruct` call that reaches the target."""
    for result in tomo.iterate(scan, passes=300, **settings):
        if tomo.psnr(result.image, scan.truth) >= target_psnr:
            passes = len(result.history)
            reconstruct = functools.partial(tomo.reconstruct, scan, passes=passes, **settings)
            return measure_min_seconds(reconstruct), passes
    return float("inf"), 300


def compute_reconstruction_psnr(scan: tomo.Scan, **settings: object) -> float:
    return tomo.psnr(tomo.reconstruct(scan, **settings).image, scan.truth)


def run_cli(*arguments: str | Path, env: dict[str, str] | None = None) -> None:
    subprocess.run([*CLI_COMMAND, *arguments], env=env, check=True, capture_output=True)


def compile_bytecode() -> None:
    """Compile the package as pip does at installation, so that start-up times exclude it."""
    compileall.compile_dir(Path(tomo.__file__).parent, quiet=1)


def format_row(case: str, measured: str, target: str = "", is_met: bool = True) -> str:
    """Return a row of the Markdown table of results."""
    status = "" if not target else "met" if is_met else "MISSED"
    return f"| {case} | {measured} | {target} | {status} |"


def print_row(case: str, measured: str, target: str = "", is_met: bool = True) -> None:
    print(format_row(case, measured, target, is_met), flush=True)


def maximize_score(compute_score: Callable[[float], float], step: float = 0.5) -> float:
    """Return a local maximum, by hill climbing from x = 0 and then one parabolic interpolation."""
    score_at = functools.cache(lambda index: compute_score(index * step))
    best = 0
    for direction in 1, -1:
        while abs(best) < 12 and score_at(best + direction) > score_at(best):
            best += direction
    left, peak, right = (score_at(best + offset) for offset in (-1, 0, 1))
    if not left < peak > right:
        return peak
    vertex = best + (right - left) / (2 * (2 * peak - left - right))
    return max(peak, score_at(vertex))
