"""An assessment in words and tables, for the report, the command line and the app."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label

from tomo_scmd.assessment.detection import DETECTION_PROBABILITY
from tomo_scmd.assessment.model import Assessment
from tomo_scmd.assessment.significance import THRESHOLD
from tomo_scmd.reconstruction.result import get_unit_name
from tomo_scmd.reporting.summaries import SummaryLines

DETECTION_RULE = (
    f"A feature of this contrast, in a uniform part of the object, is found in about "
    f"{DETECTION_PROBABILITY:.0%} of scans: the image keeps half of its contrast, at three "
    "standard deviations. A fainter one may be missing from the image."
)


class LimitRow(NamedTuple):
    radius: str
    contrast: str
    relative_contrast: str


def format_length(assessment: Assessment, voxels: float) -> str:
    """Return a length in voxels and, if the scan has one, in its unit."""
    recipe, text = assessment.result.recipe, f"{voxels:.2g} voxels"
    if recipe.unit is None:
        return text
    return f"{text} ({voxels * (recipe.voxel_size or 1):.3g} {recipe.unit})"


def get_attenuation_unit(assessment: Assessment) -> str:
    return f"per {get_unit_name(assessment.result.recipe, assessment.result.geometry)}"


def list_detection_limits(assessment: Assessment) -> list[LimitRow]:
    unit, level = get_attenuation_unit(assessment), assessment.typical_attenuation
    return [
        LimitRow(
            format_length(assessment, radius), f"{limit:.2g} {unit}", _format_percent(limit / level)
        )
        if math.isfinite(limit)
        else LimitRow(format_length(assessment, radius), "never found", "")
        for radius, limit in assessment.detection_limits.items()
    ]


def describe_assessment(assessment: Assessment) -> SummaryLines:
    """Summarize the noise, the resolution and the residual of the displayed slice."""
    level = assessment.typical_attenuation
    lines = []
    if (is_object := np.abs(assessment.slice_image) > 0.25 * level).any():
        median, peak = np.quantile(assessment.slice_deviation[is_object], [0.5, 0.99])
        lines.append((
            "Deviation",
            f"{median:.2g} {get_attenuation_unit(assessment)} in a typical voxel, which is "
            f"{_format_percent(median / level)} of the object's attenuation; up to "
            f"{_format_percent(peak / level)} at edges",
        ))  # fmt: skip
    if math.isfinite(assessment.resolution):
        lines.append((
            "Resolution",
            f"{format_length(assessment, assessment.resolution)} FWHM, for features of "
            f"{_format_percent(assessment.resolution_contrast / level)} contrast",
        ))  # fmt: skip
    is_significant = np.abs(assessment.residual_significance) > THRESHOLD
    region_count = label(is_significant, np.ones((3, 3)))[1]
    text = "nothing significant remains"
    if region_count:
        text = (
            f"{region_count} significant region{'s' * (region_count != 1)}, in "
            f"{_format_percent(is_significant.mean())} of the slice"
        )
    return [*lines, ("Residual", text)]


def _format_percent(fraction: float) -> str:
    return f"{float(f'{100 * fraction:.2g}'):g}%"
