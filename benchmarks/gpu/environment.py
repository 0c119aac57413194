"""The output files, and the options that the runner passes to workers as environment variables."""

import os
from pathlib import Path

from benchmarks.common import format_row


def configure(output_directory: Path, cache_directory: Path, emulate_gpu: bool) -> None:
    os.environ["TOMO_BENCHMARK_OUTPUT"] = str(output_directory.resolve())
    os.environ["TOMO_BENCHMARK_CACHE"] = str(cache_directory)
    os.environ["TOMO_BENCHMARK_EMULATE_GPU"] = "1" if emulate_gpu else ""


def is_emulated() -> bool:
    return bool(os.environ.get("TOMO_BENCHMARK_EMULATE_GPU"))


def get_output_path(filename: str) -> Path:
    return Path(os.environ["TOMO_BENCHMARK_OUTPUT"], filename)


def get_cache_path(filename: str) -> Path:
    return Path(os.environ["TOMO_BENCHMARK_CACHE"], filename)


def record_result(case: str, measured: str, target: str = "", is_met: bool = True) -> None:
    """Append a row to the table in results.md."""
    with get_output_path("results.md").open("a", encoding="utf-8") as results:
        print(format_row(case, measured, target, is_met), file=results)
