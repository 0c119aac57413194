"""The report of an assessment: one HTML page with its images embedded, and no script."""

import base64
import dataclasses
from importlib.resources import files

import jinja2

from tomo_scmd.assessment import findings, panels
from tomo_scmd.assessment.model import Assessment
from tomo_scmd.io.recipes import serialize_recipe
from tomo_scmd.io.records import REPORT_HTML_HEADER
from tomo_scmd.reconstruction.result import get_unit_name
from tomo_scmd.reporting import corrections, rendering
from tomo_scmd.reporting.summaries import describe_result
from tomo_scmd.version import VERSION

_MAX_IMAGE_SIZE = 2048


def render_report(assessment: Assessment) -> str:
    result, recipe = assessment.result, assessment.result.recipe
    source = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    template = jinja2.Template(
        source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    summary = dict(describe_result(dataclasses.replace(result, diagnostics=())))
    verdict = summary.pop("Verdict", "a direct method has no fit to judge")
    width = result.image.shape[-1] * (recipe.voxel_size or 1)
    bar_length = rendering.choose_scale_bar_length(width)
    return REPORT_HTML_HEADER + template.render(
        assessment=assessment,
        version=VERSION,
        findings=[("Fit", verdict), *findings.describe_assessment(assessment)],
        diagnostics=corrections.select_other_diagnostics(result.diagnostics),
        panels=[*panels.create_image_panels(assessment), *panels.create_error_panels(assessment)],
        encode_panel=_encode_panel,
        scale_bar_percent=100 * bar_length / width,
        scale_bar_label=rendering.format_length(bar_length, get_unit_name(recipe, result.geometry)),
        limits=findings.list_detection_limits(assessment),
        detection_rule=findings.DETECTION_RULE,
        corrections=corrections.describe_corrections(recipe, result.diagnostics),
        summary={k: v for k, v in summary.items() if k not in ("Steps", "Air offset")},
        recipe=serialize_recipe(recipe),
    )


def _encode_panel(panel: panels.Panel) -> str:
    png = rendering.encode_png(panel.image, panel.window, panel.colors, _MAX_IMAGE_SIZE)
    return "data:image/png;base64," + base64.b64encode(png).decode()
