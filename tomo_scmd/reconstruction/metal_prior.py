"""The prior image that exempts the shape of metal from the regularizer.

Rays through metal have low weights, so the regularizer would outweigh them there. It would deform
small parts, and take dozens of passes to do so. So it acts on the difference from this prior.
"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.preprocess.corrections.metal import MetalModel
from tomo_scmd.recipe import Recipe
from tomo_scmd.runtime.array_dispatch import get_scipy_module

if TYPE_CHECKING:
    from tomo_scmd.reconstruction.job import Job

# The image has further to move along rays of low weight than the regularizer's weight suggests.
MIN_PRIMAL_DUAL_RATIO = 3.0


def get_exempt_metal(recipe: Recipe) -> MetalModel | None:
    """Return the recipe's metal model, if it asks for a prior and the user gave none."""
    if not isinstance(recipe.metal, tuple) or recipe.prior is not None:
        return None
    model = MetalModel.from_values(recipe.metal)
    return model if model.edge_threshold else None


def compute_metal_prior(job: "Job", model: MetalModel) -> Array | None:
    """Return the metal's excess in the initial image, on the job's device; None without metal."""
    from tomo_scmd.reconstruction.initialization import compute_initial_volume  # It imports `Job`.

    plain_job = dataclasses.replace(
        job.with_settings(metal=False), voxel_arrays={}, initial_volume=None
    )
    volume = compute_initial_volume(plain_job, job.problem)
    # The mean includes the metal's blurred edge, but not thin streaks.
    means = get_scipy_module(volume).ndimage.uniform_filter(volume, (3, 3, 1))
    is_metal = means > model.threshold / job.level
    if not is_metal.any():
        return None
    volume -= np.float32(model.edge_threshold / job.level)
    volume *= is_metal
    return np.maximum(volume, 0, out=volume)
