"""Peak memory, and the compilation time of the first run."""

import os
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

import tomo_scmd as tomo
from benchmarks.common import make_parallel_beam, print_row, run_cli, simulate_noisy_scan, time_call


def measure_peak_bytes(sinogram: np.ndarray, slice_count: int) -> int:
    """Return the peak growth in resident memory after the kernels and the scan are loaded."""
    view_count, size = sinogram.shape
    for backend in "native", "fourier":
        small_scan = simulate_noisy_scan(64, 160, rows=slice_count)
        tomo.reconstruct(small_scan, passes=2, backend=backend)
    geometry = make_parallel_beam(size, view_count)
    counts = np.repeat(1000 * np.exp(-sinogram[:, None] / sinogram.max()), slice_count, axis=1)
    scan = tomo.Scan.from_counts(counts, geometry, flats=1000)
    process, stop_event = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def sample_rss() -> None:
        while not stop_event.wait(0.001):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=sample_rss).start()
    tomo.reconstruct(scan)
    stop_event.set()
    return max(rss_samples) - rss_samples[0]


def measure_compile_seconds() -> float:
    """Return the time of the command with an empty kernel cache, minus that with a filled one."""
    with tempfile.TemporaryDirectory() as directory:
        run_cli("simulate", "-o", scan_path := Path(directory, "scan.h5"))
        arguments = "reconstruct", scan_path, "-o", Path(directory, "a.tif"), "--overwrite"
        env = os.environ | {"NUMBA_CACHE_DIR": str(Path(directory, "kernels"))}
        times = [time_call(lambda: run_cli(*arguments, env=env))[1] for _ in range(2)]
    return times[0] - times[1]


def main() -> None:
    shapes = (1, 512, 360), (64, 512, 360), (32, 1024, 750), (1, 2048, 1500), (32, 256, 1440)
    for slice_count, size, view_count in shapes:
        sinogram = simulate_noisy_scan(size, view_count).data
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            peak_bytes = executor.submit(measure_peak_bytes, sinogram, slice_count).result()
        max_bytes = 4 * slice_count * (8 * size**2 + 3 * view_count * size)
        case = f"Peak memory, {slice_count} × {size}², {view_count} views"
        target = f"≤ {max_bytes / 1e6:.0f} MB"
        print_row(case, f"{peak_bytes / 1e6:.0f} MB", target, peak_bytes <= max_bytes)
    seconds = measure_compile_seconds()
    print_row("Compilation in the first run", f"{seconds:.0f} s", "< 20 s", seconds < 20)
