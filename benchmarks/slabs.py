"""File-to-file runs: memory, time, slab boundaries, resumption after SIGKILL, and Dask workers."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, LocalCluster

import tomo_scmd as tomo
from benchmarks.common import CLI_COMMAND, SEED, print_row, time_call
from benchmarks.scan_files import write_scan

ROW_COUNT, COLUMN_COUNT, VIEW_COUNT = 64, 320, 240
MEMORY_LIMIT_BYTES = 1_000_000_000


def build_command(scan_path: Path, output_path: Path, *options: str) -> list[str]:
    return [*CLI_COMMAND, "reconstruct", str(scan_path), "-o", str(output_path), *options]


def start_command(command: list[str]) -> psutil.Popen:
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def measure_command(command: list[str]) -> tuple[float, int]:
    """Return the wall time in seconds and the peak resident memory in bytes."""
    start_time, peak_bytes = time.perf_counter(), 0
    with start_command(command) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_time, peak_bytes


def benchmark_row_scaling(directory: Path) -> None:
    slice_times = []
    for row_count in ROW_COUNT, 10 * ROW_COUNT:
        write_scan(scan_path := directory / f"{row_count}.h5", row_count, COLUMN_COUNT, VIEW_COUNT)
        output_path = directory / f"{row_count}.tif"
        command = build_command(scan_path, output_path, f"--memory={MEMORY_LIMIT_BYTES}")
        seconds, peak_bytes = measure_command(command)
        slice_times.append(seconds / row_count)
        case, target = f"Peak memory, {row_count} rows", f"≤ {MEMORY_LIMIT_BYTES / 1e6:.0f} MB"
        print_row(case, f"{peak_bytes / 1e6:.0f} MB", target, peak_bytes <= MEMORY_LIMIT_BYTES)
    ratio = slice_times[1] / slice_times[0]
    measured = f"{slice_times[1]:.3f} s against {slice_times[0]:.3f} s: {ratio:.2f}×"
    print_row("Time per slice, at ten times the rows", measured, "≤ 1.1×", ratio <= 1.1)
    in_memory_seconds = tomo.reconstruct(tomo.load(scan_path)).history[-1].seconds
    ratio = seconds / in_memory_seconds
    case = f"The command against `reconstruct` in memory, {row_count} rows"
    measured = f"{seconds:.0f} s against {in_memory_seconds:.0f} s: {ratio:.2f}×"
    print_row(case, measured, "≤ 1.25×", ratio <= 1.25)


def benchmark_slab_boundaries(directory: Path) -> None:
    truth = write_scan(scan_path := directory / "scan.h5", ROW_COUNT, COLUMN_COUNT, VIEW_COUNT)
    result = tomo.reconstruct(scan_path, output=directory / "volume.tif", slab=16)
    slab_image = np.asarray(result.image)
    slab_psnr = tomo.psnr(slab_image, truth)
    in_memory_psnr = tomo.psnr(tomo.reconstruct(scan_path).image, truth)
    case = "Slabs of 16 against a single slab, each with automatic settings"
    measured = f"{slab_psnr:.2f} dB against {in_memory_psnr:.2f} dB"
    print_row(case, measured, "within 0.1 dB", slab_psnr > in_memory_psnr - 0.1)
    reference = tomo.reconstruct(scan_path, recipe=result.recipe).image
    max_difference = np.sqrt(np.mean((slab_image - reference) ** 2, axis=(1, 2))).max()
    ratio = max_difference / np.sqrt(np.mean((reference - truth) ** 2))
    case = "Largest RMS difference of a slice, with the same recipe"
    print_row(case, f"{ratio:.1%} of the image's RMS error", "< 10%", ratio < 0.1)


def benchmark_resumption(directory: Path) -> None:
    write_scan(scan_path := directory / "scan.h5", 48, 128, 90)
    reference_path = directory / "reference.tif"
    seconds, _ = measure_command(build_command(scan_path, reference_path, "--slab=6"))
    expected, match_count = tomo.load_result(reference_path).image, 0
    for index, delay in enumerate(np.random.default_rng(SEED).uniform(0.2, 1, 20) * seconds):
        output_path = directory / f"killed_{index}.tif"
        command = build_command(scan_path, output_path, "--slab=6")
        with start_command(command) as process:
            time.sleep(delay)
            if process.poll() is None:
                process.kill()
        if not output_path.exists():
            measure_command(command)
        match_count += np.array_equal(tomo.load_result(output_path).image, expected)
    measured = f"{match_count} identical images"
    print_row("20 runs killed at random times and resumed", measured, "20", match_count == 20)


def benchmark_worker_scaling(directory: Path) -> None:
    write_scan(scan_path := directory / "scan.h5", 12 * 56, 192, 180)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    times = []
    for worker_count in 1, 2:
        with LocalCluster(n_workers=worker_count, **options) as cluster, Client(cluster) as client:
            settings = {"output": directory / "volume.tif", "scheduler": client, "overwrite": True}
            tomo.reconstruct(scan_path, rows="0:16", slab=4, **settings)  # Loads the kernels.
            times.append(time_call(partial(tomo.reconstruct, scan_path, slab=56, **settings))[1])
    speedup = times[0] / times[1]
    measured = f"{times[1]:.0f} s against {times[0]:.0f} s: {speedup:.2f}×"
    print_row("Two single-threaded workers against one", measured, "≥ 1.8×", speedup >= 1.8)


def main() -> None:
    for run_benchmark in (
        benchmark_slab_boundaries,
        benchmark_resumption,
        benchmark_row_scaling,
        benchmark_worker_scaling,
    ):
        with tempfile.TemporaryDirectory() as directory:
            run_benchmark(Path(directory))
