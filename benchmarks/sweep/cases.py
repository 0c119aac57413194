"""The scan sizes of the sweep, and the records of its measurements."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tomo_scmd as tomo
from benchmarks.common import SEED, time_call
from tomo_scmd.geometry import create_uniform_geometry


class Shape(NamedTuple):
    slice_count: int
    column_count: int
    view_count: int

    @property
    def ray_count(self) -> int:
        return self.slice_count * self.column_count * self.view_count

    @property
    def voxel_count(self) -> int:
        return self.slice_count * self.column_count**2

    @property
    def update_count(self) -> int:
        """The number of voxel updates in one back projection."""
        return self.voxel_count * self.view_count

    def __str__(self) -> str:
        return f"{self.slice_count} × {self.column_count}², {self.view_count} views"


# These cover each range of widths and slice counts, and each code path of the projector. The wide
# shapes have few views, to limit the time of the slowest peers.
SHAPES = (
    Shape(1, 32, 48),
    Shape(100, 32, 48),
    Shape(1, 256, 180),
    Shape(2, 257, 180),
    Shape(7, 256, 180),
    Shape(100, 256, 180),
    Shape(1, 1000, 120),
    Shape(7, 1001, 120),
    Shape(1, 2048, 120),
)
REDUCED_SHAPES = tuple(SHAPES[index] for index in (0, 2, 3, 5, 8))


class PeerTiming(NamedTuple):
    name: str
    seconds: float
    min_speedup: float = 1
    """The target for the peer's time divided by ours."""


class Timing(NamedTuple):
    operation: str
    shape: Shape | str
    seconds: float
    work_units: float = 0
    """The quantity that the time should be proportional to; 0 if there is none."""
    peers: tuple[PeerTiming, ...] = ()

    def format_result(self) -> str:
        speedups = (f"{peer.seconds / self.seconds:.3g}× {peer.name}" for peer in self.peers)
        return "; ".join([f"{self.seconds:.3g} s", *speedups])


def measure_seconds(function: Callable[[], object]) -> float:
    """Repeat `function` for 0.3 s and return its shortest time. There is no warm-up call."""
    times: list[float] = []
    while sum(times) < 0.3:
        times.append(time_call(function)[1])
    return min(times)


@functools.cache
def simulate_scan(shape: Shape, beam: str = "parallel") -> tomo.Scan:
    slice_count, column_count, view_count = shape
    distances = () if beam == "parallel" else (2.0 * column_count, 2.0 * column_count)
    cone_rows = slice_count if beam == "cone" else None
    geometry = create_uniform_geometry(
        column_count, view_count, None, *distances, cone_rows=cone_rows
    )
    return tomo.simulate("ellipses", geometry, rows=slice_count, noise=0.02, seed=SEED)
