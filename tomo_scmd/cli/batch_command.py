"""The modes of `tomo-scmd reconstruct`, and their console output."""

import contextlib
import datetime
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from rich.filesize import decimal

from tomo_scmd.batch import batch_paths, summary
from tomo_scmd.batch.executors import open_executor
from tomo_scmd.batch.runner import BatchRunner, ScanOutcome
from tomo_scmd.batch.scan_job import RecipeDefaults, ScanJob
from tomo_scmd.batch.volume_run import ProgressCallback, ProgressStage, check_job_output
from tomo_scmd.cli import console
from tomo_scmd.cli.reports import ReportRequest, plan_reports, write_report
from tomo_scmd.errors import TomoError
from tomo_scmd.io.writers.output import FIGURE_SUFFIXES
from tomo_scmd.recipe import Recipe


class BatchCommand:
    """A parsed command line. Each public method is one mode, and returns True if no scan failed."""

    def __init__(
        self,
        inputs: list[str],
        output: str,
        recipe_path: Path | None,
        settings: dict[str, Any],
        overwrite: bool,
    ) -> None:
        self._defaults = RecipeDefaults.from_file(recipe_path) if recipe_path else RecipeDefaults()
        self._settings, self._overwrite = settings, overwrite
        recipe = Recipe.from_values(**self._defaults.explicit_settings | settings)
        self._scans = batch_paths.expand_patterns(inputs, recipe, output)
        self._output, self._is_directory = Path(output), batch_paths.is_output_directory(output)
        self._outputs = batch_paths.assign_output_paths(self._scans, output, recipe)
        self._reports: dict[Path, ReportRequest] = {}

    def request_reports(self, names: list[str]) -> None:
        """Have `reconstruct_scans` write a report of each result; to `names`, if any is given."""
        self._reports = plan_reports(self._outputs, names, self._overwrite)

    @contextlib.contextmanager
    def _open_runner(self, scheduler: str | None) -> Iterator[BatchRunner]:
        if self._is_directory:
            summary.check_summary_files(self._output, self._outputs)
        previous_entries = summary.read_entries(self._output) if self._is_directory else []
        with open_executor(scheduler, console.stderr.print) as executor:
            yield BatchRunner(
                self._defaults,
                self._settings,
                executor,
                self._overwrite,
                has_generated_names=self._is_directory,
                is_resuming=any(entry["status"] == "not run" for entry in previous_entries),
            )

    def reconstruct_scans(self, scheduler: str | None) -> bool:
        outcomes, has_all_reports = list(map(ScanOutcome, self._scans, self._outputs)), True
        with self._open_runner(scheduler) as runner, interrupt_on_sigterm():
            try:
                for number, outcome in enumerate(outcomes, 1):
                    if self._is_directory:
                        summary.write_summary(self._output, outcomes)
                    prefix = f"[{number}/{len(outcomes)}] " * (len(outcomes) > 1)
                    with display_stages(f"{prefix}{outcome.scan_path}") as progress:
                        runner.run_scan(outcome, progress)
                    print_outcome(outcome)
                    if report := self._reports.get(outcome.output):
                        has_all_reports &= write_report(outcome, report)
            except KeyboardInterrupt:
                console.stderr.print("Interrupted. Rerun the command to resume.")
                raise typer.Exit(130) from None
            finally:
                if self._is_directory:
                    _report_batch(self._output, outcomes)
        return has_all_reports and all(outcome.status != "failed" for outcome in outcomes)

    def estimate_costs(self, scheduler: str | None) -> bool:
        from tomo_scmd.batch.cost_estimate import estimate_cost

        rows, totals, succeeded = [], [0.0, 0.0, 0.0], True
        with self._open_runner(scheduler) as runner:
            for path, output in zip(self._scans, self._outputs, strict=True):
                try:
                    job = ScanJob.from_scan(path, self._defaults, self._settings)
                    if runner.should_skip(job, output):
                        rows.append([str(path), str(output), "up to date"])
                        continue
                    runner.check_output(job, output)
                    check_job_output(job, output, self._overwrite, self._is_directory)
                    with console.show_progress_bar(f"Estimating the cost of {path}"):
                        shape, slab_count, *costs = estimate_cost(job, runner.executor)
                except TomoError as error:
                    console.print_error(error)
                    succeeded = False
                    continue
                sizes = " × ".join(map(str, shape)), str(slab_count)
                rows.append([str(path), str(output), *sizes, *_format_costs(*costs)])
                totals = [totals[0] + costs[0], max(totals[1], costs[1]), totals[2] + costs[2]]
        if len(rows) > 1:
            rows.append(["total", "", "", "", *_format_costs(*totals)])
        if rows:
            headers = ["scan", "output", "voxels", "slabs", "time", "memory", "disk"]
            console.print_table(headers, rows)
            console.stdout.print("These are estimates; the time may be off by a factor of two.")
        return succeeded

    def write_previews(self) -> bool:
        from tomo_scmd.reporting.preview import write_preview

        succeeded = True
        for path, output in zip(self._scans, self._outputs, strict=True):
            # The volume's output path is reserved for the full reconstruction.
            if self._is_directory or output.suffix.lower() not in FIGURE_SUFFIXES:
                output = batch_paths.get_companion_path(output, ".preview.png")
            try:
                with console.show_progress_bar(f"Previewing {path}"):
                    job = ScanJob.from_scan(path, self._defaults, self._settings)
                    lines = write_preview(
                        path, output, job.request.image_settings, self._overwrite, job.input_paths
                    )
                console.print_labeled_lines([*lines, ("Wrote", str(output))])
            except TomoError as error:
                console.print_error(error)
                succeeded = False
        return succeeded


@contextlib.contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM, which job schedulers send to stop a job."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextlib.contextmanager
def display_stages(label: str) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar or, with no terminal, logs each slab or pass."""
    with console.show_progress_bar(label) as update_progress:

        def display_stage(stage: ProgressStage) -> None:
            update_progress(stage.done, stage.total, f"{label}: {stage.text}")
            if not console.stderr.is_terminal and (stage.total or stage.done):
                console.stderr.print(f"{datetime.datetime.now():%H:%M:%S} {label}: {stage.text}")

        yield display_stage


def print_outcome(outcome: ScanOutcome) -> None:
    if outcome.status == "failed":
        console.print_error(outcome.error)
    elif outcome.status == "skipped":
        console.print_labeled_lines([("Skipped", f"{outcome.output} is up to date")])
    else:
        console.print_labeled_lines(
            [*outcome.report_lines, ("Wrote", f"{outcome.output}, in {outcome.seconds:.1f} s")]
        )


def _report_batch(directory: Path, outcomes: list[ScanOutcome]) -> None:
    """Print the table of outcomes, and write the summary files."""
    rows = [
        [
            str(outcome.scan_path),
            outcome.status,
            f"{outcome.seconds:.1f}",
            str(outcome.summary_fields.get("center", "")),
            outcome.error or str(outcome.output),
        ]
        for outcome in outcomes
    ]
    console.stdout.print()
    console.print_table(["scan", "status", "seconds", "center", "output"], rows)
    summary.write_summary(directory, outcomes)
    counts = summary.format_status_counts([outcome.status for outcome in outcomes])
    console.stdout.print(
        f"{counts}; see {directory / summary.HTML_NAME} and {directory / summary.JSON_NAME}"
    )


def _format_costs(seconds: float, memory_bytes: float, disk_bytes: float) -> list[str]:
    duration = datetime.timedelta(seconds=max(round(seconds), 1))
    return [str(duration), decimal(round(memory_bytes)), decimal(round(disk_bytes))]
