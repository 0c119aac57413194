"""`tomo-scmd reconstruct --report`"""

from pathlib import Path
from typing import NamedTuple

from tomo_scmd.batch.batch_paths import get_companion_path
from tomo_scmd.batch.runner import ScanOutcome
from tomo_scmd.cli import console
from tomo_scmd.errors import InputError, TomoError
from tomo_scmd.io.writers.output import check_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.reconstruction.result import Result


class ReportRequest(NamedTuple):
    path: Path
    overwrite: bool


def plan_reports(
    outputs: list[Path], names: list[str], overwrite: bool
) -> dict[Path, ReportRequest]:
    """Return the report of each of `outputs`, or raise if one cannot be written."""
    if names and (len(names), len(outputs)) != (1, 1):
        raise InputError(
            f"A named report needs exactly one scan and one name; got {len(outputs)} and "
            f"{len(names)}. Omit the name to get NAME.report.html beside each result."
        )
    if any(output.suffix.lower() == ".png" for output in outputs):
        raise InputError("--report needs the image's values, which a PNG lacks. Write a TIFF.")
    # A report that is named after its result describes that result, so it is replaced with it.
    requests = {
        output: ReportRequest(Path(names[0]), overwrite)
        if names
        else ReportRequest(get_companion_path(output, ".report.html"), True)
        for output in outputs
    }
    for request in requests.values():
        check_output(request.path, [".html"], OverwritePolicy("report", request.overwrite))
    return requests


def write_report(outcome: ScanOutcome, request: ReportRequest) -> bool:
    """Assess the result of `outcome`, if it needs a report. Return False if that fails."""
    if outcome.status == "failed" or (
        outcome.status == "skipped" and _is_current(outcome, request)
    ):
        return True
    from tomo_scmd.assessment import findings
    from tomo_scmd.assessment.assess import assess

    try:
        with console.show_progress_bar(f"Assessing {outcome.output}") as update_progress:
            result = Result.open_lazily(outcome.output)
            assessment = assess(outcome.scan_path, result, progress=update_progress)
            assessment.save(request.path, overwrite=request.overwrite)
    except TomoError as error:
        console.print_error(error)
        return False
    limits = "; ".join(
        f"{row.relative_contrast or row.contrast} at a radius of {row.radius}"
        for row in findings.list_detection_limits(assessment)
    )
    console.print_labeled_lines([
        *findings.describe_assessment(assessment),
        ("Detects", limits or "not measured"),
        ("Wrote", str(request.path)),
    ])  # fmt: skip
    return True


def _is_current(outcome: ScanOutcome, request: ReportRequest) -> bool:
    return request.path.exists() and request.path.stat().st_mtime >= outcome.output.stat().st_mtime
