"""Time and peak memory of the command on a scan with 2,048 columns."""

import tempfile
from pathlib import Path

import tomo_scmd as tomo
from benchmarks.common import print_row
from benchmarks.scan_files import write_scan
from benchmarks.slabs import build_command, measure_command

MEMORY_LIMIT_BYTES = 20_000_000_000


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        scan_path, output_path = Path(directory, "scan.h5"), Path(directory, "volume.tif")
        write_scan(scan_path, 64, 2048, 1500, distinct_rows=8)
        command = build_command(scan_path, output_path, f"--memory={MEMORY_LIMIT_BYTES}")
        seconds, peak_bytes = measure_command(command)
        recipe = tomo.load_recipe(output_path)
    print_row(
        "64 rows of 2,048 columns, 1,500 views",
        f"{seconds:.0f} s, {recipe.passes} passes, slabs of {recipe.slab}; "
        f"{peak_bytes / 1e9:.1f} GB",
        f"≤ {MEMORY_LIMIT_BYTES / 1e9:.0f} GB",
        peak_bytes <= MEMORY_LIMIT_BYTES,
    )
