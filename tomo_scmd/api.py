"""The public `reconstruct`: from a scan or its path, in memory or to an output."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.recipe import Recipe, get_recipe_settings, split_settings
from tomo_scmd.recipe.run_settings import RunSettings
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.scan.model import Scan, validate_scan


def reconstruct(
    scan: Scan | PathLike,
    *,
    output: PathLike | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    recipe: Recipe | None = None,
    progress: Callable[[Any], object] | None = None,
    **settings: Any,
) -> Result:
    """Reconstruct a scan. By default, `strength` and `passes` are estimated from the data.

    Args:
        scan: A `Scan`, or the path of one.
        output: The path to write the volume to. The volume is then solved in slabs that fit in
            the `memory` setting, and an interrupted run resumes from its finished slabs.
        overwrite: Replace an earlier result at `output`, and discard a checkpoint that cannot be
            resumed.
        scheduler: Where to solve the slabs: a Dask client, a Dask scheduler's address, or "gpus"
            for all local GPUs. By default, in this process. Requires `output`.
        recipe: Default values for `settings`.
        progress: Called after each pass. With `output`, it is called at each stage instead, with
            an object that has the attributes `text`, `done` and `total`.
        **settings: Fields of `Recipe`, such as `method`, `regularizer`, `strength`, `passes`,
            `size`, `voxel_size`, `backend`, `device` and `seed`. For a path, also the settings
            of `load`.

    Returns:
        A `Result`, whose image has shape (slices, size, size), or (size, size) for a single
        sinogram in memory. The image of a volume solved in slabs is read lazily from `output`.

    Raises:
        InputError: If the scan or a setting is invalid, or a setting requires `output`.
        FileError: If the scan cannot be read, or `output` cannot be written.
        DeviceError: If the memory is insufficient, or the device or the cluster is unavailable.
    """
    is_path = isinstance(scan, str | os.PathLike)
    if output is None:
        for name in [
            *(settings.keys() & RunSettings.model_fields),
            *["scheduler"] * (scheduler is not None),
        ]:
            raise InputError(
                f"{name} requires output; got output=None. Pass output, or omit {name}."
            )
        if not isinstance(scan, Scan) and is_path:
            from tomo_scmd.loading.load import load_for_reconstruction

            load_settings, settings = split_settings(settings)
            scan = load_for_reconstruction(scan, recipe, load_settings)
            solver_defaults = split_settings(get_recipe_settings(recipe))[1]
            recipe = Recipe.from_values(**solver_defaults)
        return reconstruct_in_memory(scan, recipe=recipe, progress=progress, **settings)  # type: ignore[arg-type]

    from tomo_scmd.batch.executors import open_executor
    from tomo_scmd.batch.scan_job import RecipeDefaults, ScanJob
    from tomo_scmd.batch.volume_run import ProgressStage, reconstruct_to_output

    if not is_path:
        validate_scan(scan)
    report_stage = progress or (lambda stage: None)
    job = ScanJob.from_scan(scan, RecipeDefaults(get_recipe_settings(recipe)), settings)
    with open_executor(scheduler, lambda text: report_stage(ProgressStage(text))) as executor:
        return reconstruct_to_output(job, Path(output), executor, overwrite, report_stage)
