"""The working set of a reconstruction."""

from tomo_scmd.backends.memory_model import WorkingSet
from tomo_scmd.backends.selection import prefers_fourier
from tomo_scmd.geometry import Geometry
from tomo_scmd.objective.registry import get_regularizer
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.solver_settings import VOXEL_SETTINGS, CustomComponent
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.metal_prior import get_exempt_metal
from tomo_scmd.reconstruction.methods import METHODS, create_workload


def estimate_working_set(recipe: Recipe, geometry: Geometry, regularizer: object) -> WorkingSet:
    """Return the arrays that a run holds at one time. A setting that is "auto" counts as on."""
    method = METHODS[recipe.method]
    # The Fourier back end adds a half-transformed volume, and its samples along the views' lines.
    is_fourier = recipe.backend == "fourier" or (
        recipe.is_auto("backend") and prefers_fourier(create_workload(recipe, geometry, 0))
    )
    if not method.is_iterative:
        return WorkingSet(2 + 2 * is_fourier, 2 + 3 * is_fourier)
    volume_count = 10 + 2 * is_fourier
    volume_count += 3 * sum(getattr(recipe, name) is not None for name in VOXEL_SETTINGS)
    volume_count += 3 * bool(get_exempt_metal(recipe))
    if isinstance(regularizer, CustomComponent):  # The object is unknown, so assume the largest.
        regularizer = "tgv"
    if method.is_regularized and regularizer not in ("auto", None):
        volume_count += getattr(get_regularizer(regularizer), "extra_images", 0)
    data_count = 2 + 2 * bool(recipe.count_weights) + 3 * (recipe.loss in ("poisson", "auto"))
    if method.is_regularized and recipe.refine is not False:  # Its residual and projections.
        data_count = max(data_count, 7)
    return WorkingSet(volume_count, data_count + is_fourier)


def require_job_memory(job: Job, device: str) -> None:
    """Raise `DeviceError` if `job` does not fit in the memory of the host, or of its GPU."""
    scan, size = job.scan, job.grid.size
    working_set = estimate_working_set(job.recipe, scan.geometry, job.components["regularizer"])
    if device != job.parameters.device:  # The host holds only the image and the user's arrays.
        working_set = WorkingSet(2 + 2 * len(job.voxel_arrays), 0)
    volume_shape = job.grid.count_slices(scan.rows), size, size
    task = f"Solving for {scan.rows} × {size} × {size} voxels"
    working_set.require_memory(volume_shape, scan.stack.shape, device, task)
