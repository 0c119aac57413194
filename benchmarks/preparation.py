"""Time and memory of `load`, and center estimation and ring removal against Algotom."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from algotom.prep.calculation import find_center_vo
from algotom.prep.removal import remove_all_stripe

import tomo_scmd as tomo
from benchmarks.common import SEED, make_parallel_beam, measure_min_seconds, print_row, time_call
from benchmarks.scan_files import write_scan
from tomo_scmd.geometry import create_uniform_geometry
from tomo_scmd.preprocess.estimators.rotation_center import estimate_center


def benchmark_loading(path: Path) -> None:
    for row_count, column_count, view_count in (1, 512, 360), (32, 512, 360), (128, 160, 90):
        write_scan(path, row_count, column_count, view_count, distinct_rows=8)
        load_seconds, scan = measure_min_seconds(partial(tomo.load, path), 2), tomo.load(path)
        tomo.reconstruct(scan.select_rows(slice(2)), passes=1)  # Loads the kernels.
        solver_seconds = tomo.reconstruct(scan).history[-1].seconds
        case = f"`load`, {row_count} rows of {column_count} columns, {view_count} views"
        measured = f"{load_seconds:.2f} s against {solver_seconds:.2f} s"
        print_row(case, measured, "< `reconstruct`", load_seconds < solver_seconds)
    peaks_mb = []
    for row_count in 16, 512:
        write_scan(path, row_count, 512, 360, distinct_rows=2)
        tracemalloc.start()
        tomo.load(path, rows=8)
        peaks_mb.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    case = "`load` of one row of 512 (a file of 200 MB)"
    measured = f"{peaks_mb[1]:.0f} MB; of 16 rows, {peaks_mb[0]:.0f} MB"
    print_row(case, measured, "the same", peaks_mb[1] < 1.1 * peaks_mb[0])


def benchmark_center_speed() -> None:
    nominal_geometry, true_center = make_parallel_beam(2048, 1500), 1100.3
    geometry = nominal_geometry.with_center(true_center)
    data = tomo.simulate("ellipses", geometry, size=1800, noise=0.02, seed=SEED).data
    estimate = partial(estimate_center, data[:, None], nominal_geometry)
    seconds = measure_min_seconds(estimate, 2)
    find_center_vo(data[::8, ::8])  # Warm-up.
    algotom_center, algotom_seconds = time_call(lambda: find_center_vo(data, 900, 1150))
    errors = abs(estimate()[0] - true_center), abs(algotom_center - true_center)
    measured = f"{seconds:.2f} s against {algotom_seconds:.2f} s"
    measured += f"; errors of {errors[0]:.2f} and {errors[1]:.2f} columns"
    case = "Center estimation, 2,048 columns, 1,500 views"
    print_row(case, measured, "no slower than Algotom", seconds <= algotom_seconds)


def benchmark_center_accuracy() -> None:
    rng = np.random.default_rng(SEED)
    beams = {"180°": (180,), "360°": (360,), "fan, 230°": (230, 600, 900, 1.5)}
    for relative_width in 0.5, 1, 1.5:
        for beam_name, beam_arguments in beams.items():
            nominal_geometry, errors = create_uniform_geometry(300, 240, *beam_arguments), []
            for seed, phantom in enumerate(["ellipses", "shepp-logan", "foam", "grains"] * 4, 100):
                geometry = nominal_geometry.with_center(149.5 + rng.uniform(-75, 75))
                size = int(300 * relative_width)
                scan = tomo.simulate(phantom, geometry, size=size, noise=0.01, seed=seed)
                center = estimate_center(scan.stack, nominal_geometry)[0]
                errors.append(abs(center - geometry.center))
            case = f"Center error, {beam_name}, object {relative_width} × the detector's width"
            measured = f"median {np.median(errors):.2f}, worst {max(errors):.2f}"
            print_row(case, measured, "≤ 0.25", max(errors) <= 0.25)


def benchmark_ring_removal() -> None:
    geometry, rng = make_parallel_beam(512, 720), np.random.default_rng(SEED)
    sparse_stripes = np.zeros(512)
    sparse_stripes[rng.choice(512, 15)] = rng.choice([-1, 1], 15) * rng.uniform(0.05, 0.3, 15)
    for phantom in "ellipses", "shepp-logan":
        scan = tomo.simulate(phantom, geometry, noise=0.005, seed=SEED)
        scale = scan.data.max() / 2
        for name, stripes in {
            "no stripes": 0,
            "2% in all columns": rng.normal(0, 0.02, 512),
            "15 of 5 to 30%": sparse_stripes,
        }.items():
            striped = tomo.Scan(scan.data + scale * stripes, geometry)
            algotom_data = scale * remove_all_stripe(striped.data / scale, 3, 31, 5)
            raw_psnr, psnr, algotom_psnr = (
                tomo.psnr(tomo.reconstruct(variant, method="fbp").image, scan.truth)
                for variant in (striped, tomo.prepare(striped), tomo.Scan(algotom_data, geometry))
            )
            case = f"Rings, {phantom}, {name}"
            measured = f"{psnr:.1f} dB; uncorrected {raw_psnr:.1f}, Algotom {algotom_psnr:.1f}"
            print_row(case, measured, "≥ uncorrected", psnr >= raw_psnr - 0.01)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        benchmark_loading(Path(directory, "scan.h5"))
    benchmark_center_speed()
    benchmark_center_accuracy()
    benchmark_ring_removal()
