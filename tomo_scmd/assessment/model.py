"""The `Assessment` of a result."""

import functools
from dataclasses import dataclass, field

from tomo_scmd.array_types import Array
from tomo_scmd.assessment.deviation import DeviationModel
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.writers.blocks import Volume
from tomo_scmd.io.writers.output import write_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.reconstruction.result import Result


@dataclass(frozen=True, eq=False, kw_only=True)
class Assessment:
    """What a reconstruction can show. Contrasts are in the image's units, and lengths in voxels.

    Attributes:
        result: The assessed result.
        slices: The slices that were reconstructed again.
        resolution: The full width at half maximum of the Gaussian blur that best explains the
            image of small, strong features. NaN if the image is too small to hold one.
        detection_limits: By radius, the least contrast at which a ball in a uniform part of the
            object is found in 90% of scans: the image keeps half of that contrast, at three
            standard deviations. Infinite if no contrast was enough. Radii that do not fit in the
            image are omitted.
        fbp_image: The FBP image of the slice `slice_index`.
        residual_significance: For the same slice, the structure that the data holds and the image
            lacks, in standard deviations. Magnitudes above 4.5 are significant.
        typical_attenuation: Of the object in that slice.
        resolution_contrast: The contrast of the features that gave `resolution`.
        scan_name: The scan's file name, if `assess` got its path.
    """

    result: Result = field(repr=False)
    slices: range
    resolution: float
    detection_limits: dict[float, float]
    fbp_image: Array = field(repr=False)
    residual_significance: Array = field(repr=False)
    typical_attenuation: float
    resolution_contrast: float = field(repr=False)
    deviation_model: DeviationModel = field(repr=False)
    scan_name: str | None = field(repr=False)

    @property
    def slice_index(self) -> int:
        """The middle one of `slices`, which holds the test objects and is shown in the report."""
        return self.slices[len(self.slices) // 2]

    @functools.cached_property
    def standard_deviation(self) -> Array:
        """Each voxel's standard deviation over repeated scans, shaped like the result's image.

        It is computed on first use, and takes as much memory as the image.
        """
        stack = get_stack(self.result)
        deviations = self.deviation_model.predict_slices(stack, range(stack.shape[0]))
        return deviations.reshape(self.result.image.shape)

    @functools.cached_property
    def slice_image(self) -> Array:
        """The slice `slice_index` of the result's image."""
        return get_stack(self.result)[self.slice_index : self.slice_index + 1][0]

    @functools.cached_property
    def slice_deviation(self) -> Array:
        """The slice `slice_index` of `standard_deviation`, without computing the others."""
        slices = range(self.slice_index, self.slice_index + 1)
        return self.deviation_model.predict_slices(get_stack(self.result), slices)[0]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the report, one HTML file that needs no other, atomically.

        Args:
            path: A name that ends in .html.
            overwrite: Whether to replace an earlier report.

        Raises:
            FileError: If `path` cannot be written or must not be replaced.
        """
        from tomo_scmd.assessment.report import render_report  # Slow to import.

        with write_output(path, [".html"], OverwritePolicy("report", overwrite)) as temporary_path:
            temporary_path.write_text(render_report(self), "utf-8", "replace")


def get_stack(result: Result) -> Volume:
    """Return the image as (z, y, x), without reading one that is in a file."""
    return result.image if result.image.ndim == 3 else result.image[:][None]
