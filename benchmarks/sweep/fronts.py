"""The front ends: each command from start-up to exit, and the Reconstruct page in Chromium."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import CLI_COMMAND, compile_bytecode
from benchmarks.scan_files import write_scan
from benchmarks.sweep.cases import SHAPES, PeerTiming, Timing, measure_seconds
from tests.support.browser import create_page, launch_chromium, run_app_server

_SHAPES = tuple(SHAPES[index] for index in (0, 3, 5, 6, 8))


def time_process(*command: str | Path, repeats: int = 1) -> float:
    return min(
        measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True))
        for _ in range(repeats)
    )


def time_cli(*arguments: str | Path, repeats: int = 1) -> float:
    return time_process(*CLI_COMMAND, *arguments, repeats=repeats)


def time_commands(output_directory: Path, scan_paths: list[Path]) -> Iterator[Timing]:
    numpy_seconds = time_process(sys.executable, "-c", "import numpy", repeats=5)
    peers = (PeerTiming("`import numpy`", numpy_seconds, 1 / 3),)
    yield Timing("`--help`", "no scan", time_cli("--help", repeats=5), peers=peers)
    yield Timing("`reconstruct --help`", "no scan", time_cli("reconstruct", "--help", repeats=3))
    output_directory.mkdir()
    output_path = output_directory / "image.tif"
    output_options = "--overwrite", "-o", output_path
    time_cli("reconstruct", scan_paths[1], *output_options)  # Loads the kernels.
    for name, options in {
        "demo": ("--overwrite", "-o", output_directory / "demo.png"),
        "simulate": ("--overwrite", "-o", output_directory / "scan.h5"),
        "compare": (),
    }.items():
        yield Timing(f"`{name}`", "defaults", time_cli(name, *options))
    for shape, scan_path in zip(_SHAPES, scan_paths, strict=True):
        output_path.unlink()  # --overwrite does not replace the result of another scan.
        yield Timing("`info`", shape, time_cli("info", scan_path), shape.ray_count)
        seconds = time_cli("reconstruct", scan_path, *output_options, "--method=fbp")
        yield Timing("`reconstruct --method fbp`", shape, seconds, shape.update_count)
        seconds = time_cli("reconstruct", scan_path, *output_options)
        yield Timing("`reconstruct`", shape, seconds, shape.update_count)


def time_app_previews(data_directory: Path, scan_paths: list[Path]) -> Iterator[Timing]:
    """Time from the selection of a file until one slice is shown by FBP and by SCMD."""
    with launch_chromium() as browser, run_app_server(data_directory) as (_, url):
        # The first case only loads the kernels.
        for shape, scan_path in [(None, scan_paths[1]), *zip(_SHAPES, scan_paths, strict=True)]:
            page = create_page(browser)
            page.goto(f"{url}/reconstruct")
            page.get_by_label("File", exact=True).click()
            start_time = time.perf_counter()
            page.get_by_role("option", name=scan_path.name).click()
            page.get_by_text(re.compile(r"SCMD [\d.]+ s")).wait_for()
            seconds = time.perf_counter() - start_time
            page.context.close()
            if shape is not None:
                yield Timing("App preview", shape, seconds, shape.update_count / shape.slice_count)


def measure_timings() -> Iterator[Timing]:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as directory:
        scan_paths = [Path(directory, f"{s.slice_count}x{s.column_count}.h5") for s in _SHAPES]
        for scan_path, shape in zip(scan_paths, _SHAPES, strict=True):
            write_scan(scan_path, *shape, distinct_rows=8)
        yield from time_app_previews(Path(directory), scan_paths)
        yield from time_commands(Path(directory, "out"), scan_paths)
