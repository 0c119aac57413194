"""Rank timings, worst first, by speedup over peers and by cost relative to smaller scans."""

from benchmarks.common import print_row
from benchmarks.sweep.cases import Timing

_MIN_PRINTED_ROWS = 10
# Arrays that exceed the CPU cache cost about this many times as much per element.
_MAX_COST_RATIO = 2


def print_lowest_speedups(timings: list[Timing]) -> None:
    """Print all cases that miss their target speedup, and those that come closest to missing it."""
    pairs = [(timing, peer) for timing in timings for peer in timing.peers]
    pairs.sort(key=lambda pair: pair[1].seconds / pair[0].seconds / pair[1].min_speedup)
    for rank, (timing, peer) in enumerate(pairs, 1):
        speedup = peer.seconds / timing.seconds
        if speedup < peer.min_speedup or rank <= _MIN_PRINTED_ROWS:
            print_row(
                f"Lowest speedup {rank} of {len(pairs)}: {timing.operation}, {timing.shape}",
                f"{timing.seconds:.3g} s against {peer.seconds:.3g} s: {speedup:.3g}× {peer.name}",
                f"≥ {peer.min_speedup:.3g}×",
                speedup >= peer.min_speedup,
            )


def print_scaling_outliers(timings: list[Timing]) -> None:
    """Print the cost per work unit, relative to the lowest at no more slices and columns."""
    scalable = [timing for timing in timings if timing.work_units]
    comparisons = []
    for timing in scalable:
        smaller = [
            other
            for other in scalable
            if other.operation == timing.operation
            and other.shape != timing.shape
            and other.shape.slice_count <= timing.shape.slice_count
            and other.shape.column_count <= timing.shape.column_count + 1
        ]
        if smaller:
            baseline = min(smaller, key=_compute_unit_cost)
            ratio = _compute_unit_cost(timing) / _compute_unit_cost(baseline)
            comparisons.append((ratio, timing, baseline))
    comparisons.sort(key=lambda comparison: -comparison[0])
    for rank, (ratio, timing, baseline) in enumerate(comparisons, 1):
        if ratio > _MAX_COST_RATIO or rank <= _MIN_PRINTED_ROWS:
            print_row(
                f"Worst scaling {rank} of {len(comparisons)}: {timing.operation}, {timing.shape}",
                f"{ratio:.2f}× the unit cost at {baseline.shape}",
                f"≤ {_MAX_COST_RATIO}×",
                ratio <= _MAX_COST_RATIO,
            )


def _compute_unit_cost(timing: Timing) -> float:
    return timing.seconds / timing.work_units
