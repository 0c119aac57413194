"""Time every feature at many sizes against peer libraries, and rank the slowest cases.

`python -m benchmarks.sweep [PART...]` runs only the given parts.
"""

import importlib
from collections.abc import Sequence

from benchmarks.common import print_row
from benchmarks.sweep.ranking import print_lowest_speedups, print_scaling_outliers

PARTS = ("solvers", "steps", "formats", "fronts")


def main(parts: Sequence[str] = PARTS) -> None:
    timings = []
    for part in parts:
        for timing in importlib.import_module(f"{__name__}.{part}").measure_timings():
            timings.append(timing)
            print_row(f"{timing.operation}, {timing.shape}", timing.format_result())
    print_lowest_speedups(timings)
    print_scaling_outliers(timings)
