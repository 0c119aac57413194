"""The uncorrected frames and metadata that a reader returns."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tomo_scmd.array_types import Doubles, Indices, Mask
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, VectorGeometry
from tomo_scmd.scan.diagnostics import Diagnostic


class Frames(Protocol):
    """A (frames, rows, columns) stack whose rows are read on demand."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    def read(self, rows: Indices, frames: slice = ...) -> NDArray[Any]:
        """Return the ascending `rows` of `frames` in the stored dtype. Do not modify the result."""


@dataclass(frozen=True)
class ArrayFrames:
    """Frames backed by an array or a memory map."""

    values: NDArray[Any]

    @classmethod
    def from_constant(cls, value: float, template: Frames) -> Self:
        return cls(np.broadcast_to(np.float32(value), (1, *template.shape[1:])))

    @property
    def shape(self) -> tuple[int, int, int]:
        frames, rows, columns = self.values.shape
        return frames, rows, columns

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        return np.asarray(self.values[frames][:, rows])


class ReferenceSeries(NamedTuple):
    """Flats or darks that were acquired consecutively."""

    frames: Frames
    position: float = 0
    """The number of projections acquired before them."""


class StoredShifts(NamedTuple):
    """The motion of the object that a file records. The data confirms or corrects its signs."""

    values: Doubles
    """The (row, column) displacement in each upright frame, shape (views, 2)."""
    origin: str
    """The name of the metadata, for messages."""
    is_in_mm: bool = False
    """Whether `values` are lengths at the rotation axis, not pixels."""


@dataclass
class Source:
    """An open scan. Metadata that the format does not store is None."""

    format: str
    projections: Frames
    angles_deg: Doubles | None = None
    """One angle per projection."""
    flats: list[ReferenceSeries] = field(default_factory=list)
    darks: list[ReferenceSeries] = field(default_factory=list)
    pixel_size_mm: float | None = None
    """The detector's pitch: at the sample for a parallel beam, at the detector for the others."""
    is_pixel_size_at_axis: bool = False
    """Whether `pixel_size_mm` is at the sample even if the recipe specifies a divergent beam."""
    source_distances_mm: tuple[float, float] | None = None
    """The source-to-axis and source-to-detector distances."""
    distance_mm: float | None = None
    """The sample-to-detector distance."""
    energy_kev: float | None = None
    center: float | None = None
    """The rotation center from the metadata, in columns. Used if its estimation fails."""
    center_row: float | None = None
    """The 0-based row of the central ray in `projections`; None for the middle row."""
    alternative_center_row: float | None = None
    """`center_row` under the opposite row order, if the format does not define the order."""
    axis_angle_deg: float | None = None
    """The axis direction, measured from increasing row index toward decreasing column index."""
    helical_pitch_pixels: float | None = None
    """The travel per turn, in pixels at the axis. The data determines its sign."""
    laminography_deg: float | None = None
    """The inclination of the axis toward the source. The data determines its sign."""
    vectors: VectorGeometry | None = None
    """The per-view geometry of a scan that is not circular; see `set_vectors`."""
    shifts: StoredShifts | None = None
    flat_scale: float = 1
    """The factor that converts dark-subtracted flats to the projections' exposure time."""
    may_be_transposed: bool = False
    """Whether this is a sinogram in a format that does not define the order of its axes."""
    contains_line_integrals: bool = False
    """True only if the format specifies it."""
    contains_intensities: bool = False
    """True only if the format specifies it."""
    is_tilt_series: bool = False
    default_arc_deg: float | None = None
    """The format's conventional angular range, for a file without angles."""
    geometry: Geometry | None = None
    """The exact geometry of a simulated scan."""
    truth: Frames | None = None
    """The ground truth of a simulated scan, as (y, slices, x)."""
    has_simulated_defects: bool = False
    open_beam: Frames | None = None
    """One frame of unattenuated counts, for a scan that was simulated from counts."""
    opacity: float | None = None
    """The `opacity` setting of that simulation."""
    angles_origin: str = "the file"
    """The origin of `angles_deg`, for messages only."""
    projection_mask: Mask | None = None
    """Which of the acquired frames are in `projections`; None if all are."""
    missing_files: str | None = None
    """A message that lists the files missing from a numbered series."""
    flipped_axes: tuple[bool, bool] = (False, False)
    """Whether (rows, columns) are stored in reverse order. `open_source` reverts that."""
    files: list[Path] = field(default_factory=list)
    """Every input file of the scan."""
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def set_vectors(self, vectors_mm: ArrayLike, beam: str = "cone") -> None:
        """Set the angles, lengths and central ray from the geometry of each projection.

        Args:
            vectors_mm: (views, 12) vectors as in `VectorGeometry`, for the frames as they are
                stored. The rotation axis should be z, and pass through the origin.
            beam: "cone" or "parallel".
        """
        view_count, rows, columns = self.projections.shape
        vectors = VectorGeometry(vectors_mm, rows=rows, columns=columns, beam=beam)
        if vectors.views != view_count:
            raise InputError(f"it has {view_count} projections, but {vectors.views} vectors.")
        geometry, planar = vectors.simplify(), vectors.to_planar()
        self.angles_deg, self.center = np.array(geometry.angles_deg), geometry.center
        self.pixel_size_mm, self.source_distances_mm = planar.pixel_size, planar.source_distances
        if geometry.is_circular and not geometry.roll_deg:  # All estimates apply to it.
            self.center_row = geometry.midplane_row
        else:
            self.vectors, self.center = vectors, vectors.center
            self.center_row = vectors.center_row

    def set_geometry(self, geometry: Geometry) -> None:
        """Set the exact geometry of a scan that was simulated, or given as arrays."""
        self.geometry = geometry.simplify()
        if not self.geometry.is_circular:
            self.geometry, self.vectors = geometry.to_planar(), geometry.to_vectors()
            self.center_row = self.vectors.center_row

    def add_note(self, code: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(code, message))

    def add_warning(self, code: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(code, message, "warning"))

    def check_pixel_aspect(self, width: float, height: float) -> None:
        """Report non-square pixels. On a circular orbit, they only stretch the volume axially."""
        if not math.isclose(width, height, rel_tol=1e-4):
            self.add_warning(
                "non_square_pixels",
                f"The detector pixels are not square, so the slice spacing is {height / width:.4g} "
                "times the voxel size.",
            )
