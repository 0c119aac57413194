"""The interface between the projection back ends and the solvers."""

from typing import Protocol

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.geometry import Geometry, Grid


class Operator(Protocol):
    """The system matrix A, with lengths in voxels.

    The slice axis is last, because all slices share the same ray weights: volumes are
    (y, x, slices) and data is (views, columns, slices), both C-contiguous float32. For cone beam,
    the last axis of the data is the detector row, and the volume includes `grid.extra_slices`.
    """

    @property
    def geometry(self) -> Geometry: ...

    @property
    def grid(self) -> Grid: ...

    def forward(self, volume: Array) -> Array:
        """Return the forward projection A @ volume."""

    def add_adjoint(self, data: Array, volume: Array) -> None:
        """Add the back projection in place: volume += A.T @ data."""

    def subset(self, views: Indices) -> "Operator":
        """Return the operator restricted to the view indices `views`."""
