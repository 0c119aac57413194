"""Reconstruct a scan to an output, slab by slab, resuming from a checkpoint if there is one."""

import dataclasses
import itertools
import math
import secrets
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from rich.filesize import decimal

from tomo_scmd.array_types import Array
from tomo_scmd.batch import checkpoint
from tomo_scmd.batch.checkpoint import SlabStore
from tomo_scmd.batch.executors.protocol import Executor
from tomo_scmd.batch.request import RunRequest
from tomo_scmd.batch.scan_job import ScanJob
from tomo_scmd.batch.slab_plan import SlabPlan
from tomo_scmd.batch.slab_sizing import create_planner, resolve_slab_size
from tomo_scmd.batch.slab_task import SlabTask
from tomo_scmd.batch.slice_sources import SliceSource
from tomo_scmd.errors import FileError
from tomo_scmd.io.records import RECORD_KEY
from tomo_scmd.io.writers.identification import is_result
from tomo_scmd.io.writers.output import check_result_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.loading.preparation import describe_defects
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.reconstruction.result import (
    Result,
    parse_result_fields,
    read_result_fields,
    save_result,
)
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.reconstruction.verdict import SlabVerdict, combine_slab_verdicts
from tomo_scmd.scan.diagnostics import Diagnostic, merge_diagnostics, parse_diagnostics
from tomo_scmd.version import VERSION


class ProgressStage(NamedTuple):
    """A run's current stage: its description, and its completed and total slabs or passes."""

    text: str
    done: int = 0
    total: int | None = None


ProgressCallback = Callable[[ProgressStage], object]


def is_up_to_date(job: ScanJob, output: Path) -> bool:
    """Return whether `output` is the result of the same scan and request as `job`."""
    if job.request.custom_objects or not is_result(output):
        return False
    return job.request.matches_origin(
        read_result_fields(output)[1]["origin"] or {}, job.scan_fingerprint
    )


def check_job_output(
    job: ScanJob, output: Path, overwrite: bool, is_name_generated: bool
) -> OverwritePolicy:
    """Raise if the result of `job` must not be written to `output`. Return the policy applied."""
    policy = OverwritePolicy("result", overwrite, job.input_paths, job.origin, is_name_generated)
    check_result_output(output, policy, **job.request.writer_settings)
    return policy


def reconstruct_to_output(
    job: ScanJob,
    output: Path,
    executor: Executor,
    overwrite: bool,
    progress: ProgressCallback,
    *,
    is_name_generated: bool = False,
) -> Result:
    """Reconstruct `job` and write the volume atomically to `output`.

    Args:
        job: The scan and its settings.
        output: The result's path. The checkpoint directory is created next to it.
        executor: Runs the slab tasks.
        overwrite: Replace an earlier result, and discard a checkpoint that cannot be resumed.
        progress: Called at each stage, and after each slab or pass.
        is_name_generated: Whether the name of `output` was derived from the scan's.

    Returns:
        The result. Its image is read lazily from `output`, unless it was solved as a single slab.

    Raises:
        FileError: If `output` is protected or locked, the checkpoint belongs to another request,
            the disk space is insufficient, or an input changes during the run.
        DeviceError: If the memory limit is too low, or the executor fails.
    """
    # A run may have been killed between writing the output and deleting its checkpoint.
    needs_only_cleanup = checkpoint.get_directory(output).is_dir() and is_up_to_date(job, output)
    check_job_output(job, output, overwrite or needs_only_cleanup, is_name_generated)
    with checkpoint.lock_directory(output) as directory:
        if needs_only_cleanup and not overwrite:
            checkpoint.delete_files(directory)
            return Result.open_lazily(output)
        policy = check_job_output(job, output, overwrite, is_name_generated)
        result = _reconstruct_volume(job, output, directory, executor, overwrite, progress)
        if job.has_input_changed():
            checkpoint.delete_files(directory)
            raise FileError(
                f"{job.display_name} changed during the run. Rerun when its files are complete."
            )
        progress(ProgressStage("writing"))
        origin = job.origin | {"measured": job.list_estimated_names(result.recipe)}
        result = dataclasses.replace(result, origin=origin)
        diagnostics = save_result(result, output, policy, **job.request.writer_settings)
        checkpoint.delete_files(directory)
    if isinstance(result.image, SlabStore):
        return Result.open_lazily(output)
    return dataclasses.replace(result, diagnostics=(*result.diagnostics, *diagnostics))


def _reconstruct_volume(
    job: ScanJob,
    output: Path,
    directory: Path,
    executor: Executor,
    overwrite: bool,
    progress: ProgressCallback,
) -> Result:
    """Resume the checkpoint in the locked `directory`, or plan and start a new run."""
    request = job.request
    limit_bytes = float(request.recipe.memory or executor.get_memory_limit_bytes())
    calibration, run_key = _load_checkpoint(job, output, directory, overwrite)
    progress(ProgressStage("estimating the scan's settings"))
    source = job.create_slice_source(calibration.recipe if calibration else None, limit_bytes)
    if calibration:
        # The slab size is fixed; this raises if it exceeds the current memory limit.
        resolve_slab_size(create_planner(source, calibration.recipe), limit_bytes, 1)
    else:
        plan = SlabPlan.from_source(source, request, limit_bytes, executor)
        _require_disk_space(output, math.ceil(plan.estimate_disk_bytes(request.recipe.bits)))
        if plan.slab_size is None:
            return _reconstruct_single_slab(source, request, progress)
        progress(ProgressStage("calibrating strength and passes"))
        calibration = plan.calibrate_settings(request, executor)
        identity = request.get_identity(job.scan_fingerprint)
        manifest = {"key": run_key, "identity": identity, "result": calibration.to_record()}
        checkpoint.write_manifest(directory, manifest)
    return _reconstruct_slabs(request, source, calibration, directory, run_key, executor, progress)


def _require_disk_space(output: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(checkpoint.get_directory(output)).free
    if required_bytes > free_bytes:
        raise FileError(
            f"Writing {output} requires about {decimal(required_bytes)} of disk space, but the "
            f"free space is {decimal(free_bytes)}. Free at least "
            f"{decimal(required_bytes - free_bytes)}, or choose an output on another disk."
        )


def _load_checkpoint(
    job: ScanJob, output: Path, directory: Path, overwrite: bool
) -> tuple[Result | None, str]:
    """Return the calibration and run key of a resumable checkpoint; else None and a new key."""
    try:
        manifest = checkpoint.read_manifest(directory)
    except FileError:
        if not overwrite:
            raise
        manifest = None
    if manifest is not None and not job.request.custom_objects:
        old, new = manifest["identity"], job.request.get_identity(job.scan_fingerprint)
        changed_names = [
            name
            for name in old | new
            if name != "device" and (name in old, old.get(name)) != (name in new, new.get(name))
        ]
        if not changed_names:
            details = parse_result_fields(directory, manifest["result"])
            if (version := manifest["result"][RECORD_KEY]) != VERSION:
                message = f"The run was resumed from slabs of tomo-scmd {version}."
                details["diagnostics"] += (Diagnostic("resumed_from_other_version", message),)
            return Result(np.empty(0, np.float32), **details), manifest["key"]
        if not overwrite and checkpoint.has_slabs(directory):
            raise FileError(
                f"{output} has a checkpoint, but these inputs have changed since: "
                f"{', '.join(changed_names)}. Restore them to resume, or restart with --overwrite "
                "(overwrite=True in Python)."
            )
    checkpoint.delete_files(directory)
    return None, secrets.token_hex(4)


def _reconstruct_single_slab(
    source: SliceSource, request: RunRequest, progress: ProgressCallback
) -> Result:
    progress(ProgressStage("reading"))
    scan = source.read_scan()
    total_passes = SolverParameters.from_recipe(request.recipe).passes
    progress(ProgressStage("solving"))
    result = reconstruct_in_memory(
        scan,
        progress=lambda state: progress(
            ProgressStage(f"pass {state.passes} is done", state.passes, total_passes)
        ),
        **request.solver_settings,
    )
    return dataclasses.replace(result, recipe=result.recipe.resolve(slab=result.box.shape[0]))


def _reconstruct_slabs(
    request: RunRequest,
    source: SliceSource,
    calibration: Result,
    directory: Path,
    run_key: str,
    executor: Executor,
    progress: ProgressCallback,
) -> Result:
    """Reconstruct the slabs that are missing from the checkpoint in `directory`."""
    recipe = calibration.recipe.model_copy(update={"device": request.recipe.device})
    planner = create_planner(source, recipe)
    slab_size = planner.parameters.slab
    assert slab_size  # The calibration has resolved it.
    store = SlabStore(directory, run_key, planner.image_shape, slab_size)
    tasks = [
        SlabTask.from_plan(source, planner, request, store, index)
        for index in store.find_missing_slabs()
    ]
    done_counter = itertools.count(store.slab_count - len(tasks))

    def report_progress() -> None:
        done, total = next(done_counter), store.slab_count
        progress(ProgressStage(f"{done} of {total} slabs are done", done, total))

    report_progress()
    executor.run_tasks(tasks, report_progress)
    if missing_indices := store.find_missing_slabs():
        raise FileError(
            f"Slab {missing_indices[0]} is missing from {directory}. Check that the workers share "
            "this file system, then rerun the command to resume from the finished slabs."
        )
    return _assemble_result(calibration, store)


def _assemble_result(calibration: Result, store: SlabStore) -> Result:
    """Add the slabs' image, defect counts, diagnostics, verdict and most common back end."""
    details = [store.read_slab_details(index) or {} for index in range(store.slab_count)]
    defect_counts = sum((Counter(entry["found"]) for entry in details), Counter[str]())
    backends = [entry["where"] for entry in details if "where" in entry]
    backend_settings: dict[str, str] = max(backends, key=backends.count, default={})
    recipe = calibration.recipe.model_copy(update=backend_settings)
    verdicts = [SlabVerdict(**entry["verdict"]) for entry in details if "verdict" in entry]
    result = dataclasses.replace(
        calibration,
        recipe=recipe.resolve(backend="native", device="cpu"),
        image=cast(Array, store),
        diagnostics=merge_diagnostics(
            calibration.diagnostics,
            describe_defects(defect_counts),
            *map(parse_diagnostics, details),
        ),
    )
    return combine_slab_verdicts(result, verdicts)
