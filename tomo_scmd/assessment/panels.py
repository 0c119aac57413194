"""The images of an assessment, with their color scales."""

from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.assessment.findings import get_attenuation_unit
from tomo_scmd.assessment.model import Assessment
from tomo_scmd.assessment.significance import THRESHOLD
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.reporting.rendering import GRAY

_HEAT = ("#000000", "#7a1f6b", "#e8602c", "#fcf6a4")
# The object's outline fills the gray middle of this scale, and significant values its ends.
_SIGNIFICANCE_COLORS = ("#0b3d91", "#4aa3ff", "#b0b0b0", "#ffffff", "#ffffff", "#ff9b4a", "#b2182b")


class Panel(NamedTuple):
    title: str
    image: Array
    window: DisplayWindow
    colors: tuple[str, ...]
    quantity: str
    caption: str


def create_image_panels(assessment: Assessment) -> list[Panel]:
    """Return the image and FBP, in one window."""
    window = DisplayWindow.from_image(np.array([assessment.slice_image, assessment.fbp_image]))
    if assessment.slice_image.min() >= 0 < window.high:
        window = DisplayWindow(0, window.high)
    quantity = f"attenuation {get_attenuation_unit(assessment)}"
    caption = (
        f"Filtered back projection of the same corrected data, with the "
        f"{assessment.result.recipe.window} window and no prior. A feature of the image that has "
        "no trace here deserves doubt."
    )
    return [
        Panel("The image", assessment.slice_image, window, GRAY, quantity, ""),
        Panel("FBP", assessment.fbp_image, window, GRAY, quantity, caption),
    ]


def create_error_panels(assessment: Assessment) -> list[Panel]:
    """Return the standard deviation, and the significant part of the residual."""
    deviation, scores = assessment.slice_deviation, assessment.residual_significance
    outline = -np.clip(np.abs(assessment.slice_image) / assessment.typical_attenuation / 2, 0, 1)
    marked = np.sign(scores) * np.interp(np.abs(scores), [THRESHOLD, 2 * THRESHOLD], [2, 3])
    return [
        Panel(
            "Standard deviation",
            deviation,
            DisplayWindow(0, DisplayWindow.from_image(deviation).high),
            _HEAT,
            get_attenuation_unit(assessment),
            "How much each voxel would vary over repeated scans. It does not include bias.",
        ),
        Panel(
            "Significant residual",
            np.where(np.abs(scores) > THRESHOLD, marked, outline),
            DisplayWindow(-3, 3),
            _SIGNIFICANCE_COLORS,
            "",
            f"Where the data differs from the image by more than {THRESHOLD:g} standard "
            "deviations, over the object in gray. In red the data has more attenuation, and in "
            "blue less. Spots are features that were smoothed away; outlines point to the "
            "geometry, motion or the spectrum.",
        ),
    ]
