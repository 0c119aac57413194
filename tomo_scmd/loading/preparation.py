"""Run the list of preparation steps: to resolve a recipe, to read rows, or to describe them."""

import dataclasses
from collections.abc import Mapping

from tomo_scmd.array_types import Indices
from tomo_scmd.io.view_selection import parse_views, select_views
from tomo_scmd.loading.acquisition import resolve_unit
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import Stage, read_block
from tomo_scmd.loading.steps import STEPS
from tomo_scmd.loading.steps.angles import ASSUMED_ARC, ScanArc
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.model import Scan


def estimate_scan_settings(reader: FrameReader) -> tuple[FrameReader, tuple[Diagnostic, ...]]:
    """Return `reader` with all of its load settings resolved, and the findings of the estimates."""
    if reader.recipe.views and reader.source.angles_deg is None:
        reader = _select_views_of_arc(reader)
    context = _run_estimates(reader, len(STEPS))
    context.override(crop=context.output_crop)
    return context.reader, tuple(context.diagnostics)


def _select_views_of_arc(reader: FrameReader) -> FrameReader:
    """Estimate the angles of all views of a file that has none, and then select `views`."""
    parse_views(reader.recipe.views, reader.view_count)
    step_count = 1 + [type(step) for step in STEPS].index(ScanArc)
    per_view = {"shifts": None, "drift": None, "blank_views": None}  # They count selected views.
    context = _run_estimates(reader.with_settings(**per_view), step_count)
    findings = [entry for entry in context.diagnostics if entry.code == ASSUMED_ARC]
    source = dataclasses.replace(
        reader.source,
        angles_deg=context.reader.with_settings(reverse=False).angles_deg,
        diagnostics=[*reader.source.diagnostics, *findings],
    )
    reader = reader.with_settings(angles_deg=context.recipe.angles_deg, angle_scale=1.0)
    return dataclasses.replace(reader, source=select_views(source, str(reader.recipe.views)))


def _run_estimates(reader: FrameReader, step_count: int) -> EstimationContext:
    # Validate the angles and lengths before any frame is read. `crop` depends on the orientation.
    _ = reader.with_settings(crop=None).geometry
    context = EstimationContext(reader, STEPS)
    context.override(unit=resolve_unit(reader.source, reader.parameters))
    for step in STEPS:
        step.resolve_defaults(context)
    for step in STEPS[:step_count]:
        step.estimate(context)
    return context


def prepare_rows(reader: FrameReader, rows: Indices) -> RowBlock:
    """Return these ascending detector rows, ready to reconstruct."""
    return read_block(STEPS, reader, rows, Stage.FINAL)


def update_scan(scan: Scan, recipe: Recipe) -> tuple[Scan, Recipe]:
    """Resolve the load settings that `reconstruct` accepts too, and apply them to `scan`."""
    for step in STEPS:
        scan, recipe = step.update_scan(scan, recipe)
    return scan, recipe


def describe_steps(recipe: Recipe) -> list[str]:
    """Return the steps that `recipe` turns on, in their order."""
    parameters = ScanParameters.from_recipe(recipe)
    return [entry for step in STEPS for entry in step.describe(parameters)]


def describe_defects(defect_counts: Mapping[str, int]) -> list[Diagnostic]:
    return [
        Diagnostic(code, message.format(defect_counts[code]))
        for step in STEPS
        for code, message in step.defect_messages.items()
        if defect_counts.get(code)
    ]
