"""Time of the default call, including its strength search, against svmbir with a cached matrix."""

from functools import partial

import tomo_scmd as tomo
from benchmarks.against_svmbir import reconstruct_with_svmbir, time_svmbir
from benchmarks.common import measure_min_seconds, print_row, simulate_noisy_scan, time_call


def main() -> None:
    for size, row_count, min_speedup in (256, 1, 2), (512, 1, 2), (256, 32, 10), (512, 32, 10):
        if row_count == 1:
            scan = simulate_noisy_scan(size, 360)
            svmbir_seconds, _ = time_svmbir(scan)
        else:  # Timed once, since it takes minutes. The single-row case has cached the matrix.
            scan = simulate_noisy_scan(size, 360, rows=row_count)
            _, svmbir_seconds = time_call(partial(reconstruct_with_svmbir, scan))
        seconds = measure_min_seconds(partial(tomo.reconstruct, scan), 2)
        case, speedup = f"{row_count} × {size}², 360 views", svmbir_seconds / seconds
        measured = f"{seconds:.2g} s against {svmbir_seconds:.3g} s: {speedup:.1f}×"
        print_row(case, measured, f"≥ {min_speedup}×", speedup >= min_speedup)
