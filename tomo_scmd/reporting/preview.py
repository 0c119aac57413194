"""A one-slice preview figure, which reveals a wrong geometry before a long run."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tomo_scmd.array_types import Array
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.writers.output import FIGURE_SUFFIXES, check_output, write_figure
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.loading.resolved_scan import ResolvedScan, open_scan
from tomo_scmd.recipe import Recipe, split_settings
from tomo_scmd.reconstruction.region_plan import has_region
from tomo_scmd.reconstruction.resolution import select_custom_objects
from tomo_scmd.reconstruction.run import reconstruct_in_memory, start_run
from tomo_scmd.reconstruction.slab_planner import RegionSlabPlanner
from tomo_scmd.reconstruction.voxel_arrays import read_voxel_arrays, select_slices
from tomo_scmd.reporting.summaries import SummaryLines, describe_result
from tomo_scmd.scan.model import Scan

_GRID_SETTINGS = ("size", "volume_shape", "volume_center", "voxel_size")


def write_preview(
    path: PathLike,
    output: PathLike,
    settings: dict[str, Any],
    overwrite: bool,
    input_paths: Sequence[PathLike] = (),
) -> SummaryLines:
    """Write a figure of one slice: its sinogram, FBP, the requested method and its residual.

    Args:
        path: The scan's path.
        output: The figure's path, a PNG or PDF file.
        settings: Settings of `load` and `reconstruct`.
        overwrite: Whether an existing preview at `output` may be replaced.
        input_paths: Paths that must never be overwritten.

    Returns:
        The summary that is printed below the images.

    Raises:
        FileError: If `path` cannot be read, or `output` cannot be written.
        InputError: If a setting is invalid.
    """
    policy = OverwritePolicy("preview", overwrite, input_paths)
    output = check_output(output, FIGURE_SUFFIXES, policy)
    load_settings, solver_settings = split_settings(settings)
    with open_scan(path, Recipe.from_values(**load_settings)) as resolved_scan:
        scan, row, solver_settings = _read_slice(resolved_scan, solver_settings)
    run = start_run(scan, None, solver_settings)
    for _ in run:
        pass
    result, solved = run.get_result(), run.job.scan
    order = np.argsort(solved.geometry.angles_deg, kind="stable")
    solved_row = solved.output_rows[len(solved.output_rows) // 2]
    residual = run.compute_residual()[order, solved_row]
    grid = {name: getattr(result.recipe, name) for name in _GRID_SETTINGS}
    fbp = reconstruct_in_memory(scan, method="fbp", window=result.recipe.window, **grid).image[0]

    lines = describe_result(result)
    rms = math.sqrt(np.mean(np.square(residual, dtype=float)))
    hint = "Strong or doubled outlines in it indicate a wrong center, angle or distance."
    lines += [("Row", str(row)), ("Residual", f"{rms:.3g} (root mean square). {hint}")]
    window, limit = DisplayWindow.from_image(fbp), DisplayWindow.from_image(np.abs(residual)).high
    sinogram = solved.stack[order, solved_row]
    panels = {
        f"Sinogram of row {row}": (sinogram, DisplayWindow.from_image(sinogram), "gray"),
        "FBP": (fbp, window, "gray"),
        "Residual: data minus forward projection": (
            residual,
            DisplayWindow(-limit, limit),
            "RdBu_r",
        ),
        # The space keeps this key distinct from the one above if the method is FBP.
        result.recipe.method.upper() + " ": (result.image[0], window, "gray"),
    }
    write_figure(output, _create_figure(panels, lines), policy)
    return lines


def _read_slice(source: ResolvedScan, settings: dict[str, Any]) -> tuple[Scan, int, dict[str, Any]]:
    """Return the rows of one slice, the file's row that shows it, and the settings that select it.

    That is a slice through the object, or the middle slice of a region.
    """
    plain = {k: v for k, v in settings.items() if k not in select_custom_objects(settings)}
    recipe = Recipe.from_values(**source.scan_settings | plain)
    geometry, slice_count = source.geometry, source.slice_count
    if has_region(recipe, geometry):
        planner = RegionSlabPlanner.from_scan(geometry, slice_count, source.readable_slices, recipe)
        index, slice_count = planner.slice_count // 2, planner.slice_count
        plan = planner.plan_slab(range(index, index + 1))
        scan = source.read_scan(plan.rows, include_required_rows=False)
        row = plan.rows[plan.output_rows[len(plan.output_rows) // 2]]
        slab_recipe = planner.create_slab_recipe(range(index, index + 1))
        settings = settings | {name: getattr(slab_recipe, name) for name in _GRID_SETTINGS}
    else:
        row = index = source.select_representative_slice()
        scan = source.read_scan(range(index, index + 1))
    arrays = select_slices(read_voxel_arrays(settings), [index], slice_count)
    return scan, source.get_file_rows(range(row, row + 1))[0], settings | arrays


def _create_figure(
    panels: dict[str, tuple[Array, DisplayWindow, str]], lines: SummaryLines
) -> Figure:
    """Draw four (image, window, colormap) `panels`, keyed by title, above the text of `lines`."""
    text_lines = [
        wrapped_line
        for label, line in lines
        for wrapped_line in textwrap.wrap(f"{label:<11} {line}", 150, subsequent_indent=" " * 12)
    ]
    heights = [11.4, 0.17 * len(text_lines) + 0.1]
    figure = Figure((13, sum(heights)), dpi=110, layout="constrained")
    image_area, text_area = figure.subfigures(2, 1, height_ratios=heights, squeeze=False)[:, 0]
    for index, (axes, (title, (image, window, colormap))) in enumerate(
        zip(image_area.subplots(2, 2).flat, panels.items(), strict=True)
    ):
        is_sinogram = index % 2 == 0
        aspect: Any = "auto" if is_sinogram else "equal"
        mappable = axes.imshow(image, colormap, vmin=window.low, vmax=window.high, aspect=aspect)
        axes.set(title=title, xlabel="column" * is_sinogram, ylabel="view, by angle" * is_sinogram)
        image_area.colorbar(mappable, ax=axes, shrink=0.7)
    text = "\n".join(text_lines)
    text_area.text(0.01, 1, text, va="top", family="monospace", size=9.5, parse_math=False)
    return figure
