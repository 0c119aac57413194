"""Reconstruct the scans of a batch in sequence. A failure does not stop the remaining scans."""

import logging
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tomo_scmd.batch import checkpoint
from tomo_scmd.batch.executors.protocol import Executor
from tomo_scmd.batch.scan_job import RecipeDefaults, ScanJob, compute_series_key
from tomo_scmd.batch.volume_run import (
    ProgressCallback,
    check_job_output,
    is_up_to_date,
    reconstruct_to_output,
)
from tomo_scmd.errors import FileError, TomoError
from tomo_scmd.io.writers.identification import is_result
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reporting import rendering
from tomo_scmd.reporting.summaries import SummaryLines, describe_result
from tomo_scmd.scan.diagnostics import Diagnostic, serialize_diagnostics

ScanStatus = Literal["done", "skipped", "failed", "not run"]

# Reported for the batch only: it is not stored in the result.
_ESTIMATES_NOT_REUSED = Diagnostic(
    "estimates_not_reused",
    "The recipe's explicit settings were kept, and its estimated settings were estimated again.",
)


@dataclass
class ScanOutcome:
    """The state of one scan in a batch, which `BatchRunner.run_scan` updates.

    Attributes:
        report_lines: The (label, text) lines that describe the result.
        summary_fields: The result's shape, diagnostics, verdict and settings, for summary.json.
        thumbnail_png: The middle slice, until the summary has written it.
    """

    scan_path: Path
    output: Path
    status: ScanStatus = "not run"
    seconds: float = 0.0
    error: str | None = None
    report_lines: SummaryLines = field(default_factory=list)
    summary_fields: dict[str, Any] = field(default_factory=dict)
    thumbnail_png: bytes | None = None


@dataclass(frozen=True)
class BatchRunner:
    """Applies the same settings to each scan of a batch.

    Attributes:
        has_generated_names: Whether the output names were derived from the scans' names.
        is_resuming: Whether the previous batch in the output directory was interrupted.
    """

    defaults: RecipeDefaults
    settings: dict[str, Any]
    executor: Executor
    overwrite: bool
    has_generated_names: bool
    is_resuming: bool = False

    def run_scan(self, outcome: ScanOutcome, progress: ProgressCallback) -> None:
        """Reconstruct or skip one scan, and record its status and any error in `outcome`."""
        start_time = time.perf_counter()
        try:
            self._reconstruct_scan(outcome, progress)
        except TomoError as error:
            outcome.status, outcome.error = "failed", str(error)
        except Exception as error:
            logging.getLogger("tomo_scmd").exception("Reconstructing %s failed.", outcome.scan_path)
            outcome.status, outcome.error = "failed", f"{outcome.scan_path}: {error!r}"
        outcome.seconds = time.perf_counter() - start_time

    def should_skip(self, job: ScanJob, output: Path) -> bool:
        may_skip = self.has_generated_names and (self.is_resuming or not self.overwrite)
        directory = checkpoint.get_directory(output)
        return may_skip and not directory.exists() and is_up_to_date(job, output)

    def check_output(self, job: ScanJob, output: Path) -> None:
        """Raise if `output` is protected, or is an outdated result and `overwrite` is off."""
        is_generated = self.has_generated_names
        check_job_output(job, output, True, is_generated)
        is_outdated = is_generated and is_result(output) and not is_up_to_date(job, output)
        if is_outdated and not self.overwrite:
            raise FileError(
                f"{output} already exists, but the scan's files or the settings have changed "
                "since it was written. Delete it, or reconstruct all scans again with --overwrite."
            )

    def _reconstruct_scan(self, outcome: ScanOutcome, progress: ProgressCallback) -> None:
        job = ScanJob.from_scan(outcome.scan_path, self.defaults, self.settings)
        output = outcome.output
        if self.should_skip(job, output):
            outcome.status, result = "skipped", Result.open_lazily(output)
        else:
            self.check_output(job, output)
            result = reconstruct_to_output(
                job,
                output,
                self.executor,
                self.overwrite,
                progress,
                is_name_generated=self.has_generated_names,
            )
            outcome.status = "done"
        if self.defaults.origin and not job.inherited_names:
            result = replace(result, diagnostics=(*result.diagnostics, _ESTIMATES_NOT_REUSED))
        outcome.report_lines = describe_result(result)
        outcome.summary_fields = {
            "shape": result.image.shape,
            **serialize_diagnostics(result.diagnostics),
            "converged": result.converged,
            "residual_ratio": result.residual_ratio,
        } | result.recipe.model_dump(
            mode="json", include={"center", "tilt_deg", "noise", "strength", "passes"}
        )
        if series_key := compute_series_key(outcome.scan_path, job.fingerprinted_paths):
            outcome.summary_fields["series"] = series_key
        if self.has_generated_names:
            outcome.thumbnail_png = _render_thumbnail(result, output)


def _render_thumbnail(result: Result, output: Path) -> bytes:
    if output.suffix.lower() == ".png":
        return output.read_bytes()
    middle_slice = result.image[len(result.image) // 2]
    return rendering.encode_png(middle_slice, DisplayWindow.from_image(middle_slice), max_size=400)
