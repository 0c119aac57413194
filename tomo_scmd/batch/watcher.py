"""Poll a directory, and reconstruct each scan once its acquisition has ended.

File system events are not used, because a network file system delivers none for other machines'
writes. Durations come from this process's monotonic clock, so the server's clock does not matter.
"""

import contextlib
import dataclasses
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tomo_scmd.batch import batch_paths, summary
from tomo_scmd.batch.completeness import (
    Completeness,
    FileSnapshot,
    check_completeness,
    find_open_output,
    read_file_stat,
    take_snapshot,
)
from tomo_scmd.batch.runner import BatchRunner, ScanOutcome
from tomo_scmd.batch.scan_job import ScanJob
from tomo_scmd.batch.search_cache import SearchCache, is_recheck_due
from tomo_scmd.batch.volume_run import ProgressCallback, is_up_to_date
from tomo_scmd.errors import FileError, TomoError
from tomo_scmd.io.discovery.scans import find_scans, select_plain_images
from tomo_scmd.io.filesystem.files import is_within
from tomo_scmd.io.writers.identification import find_record, is_result
from tomo_scmd.recipe import Recipe

_MIN_IDLE_INTERVALS = 3
"""A scan must also be unchanged for this many of its own intervals between writes."""
_MAX_INTERVAL_SECONDS = 600
_TIMED_CHANGE_COUNT = 3
_ACQUISITION_KEY = "acquisition"


@dataclass
class WatchedScan:
    """The state of one scan. Times are values of the watcher's clock.

    Attributes:
        change_intervals: The seconds between the latest changes that were observed.
        completeness: The verdict on `snapshot`, once it was needed.
        is_handled: Whether `snapshot` was reconstructed, skipped or reported as failed.
        failure: The outcome of that, if it failed.
    """

    path: Path
    own_stat: tuple[int, int] | None = None
    snapshot: FileSnapshot | None = None
    change_time: float = 0
    check_time: float = 0
    change_intervals: list[float] = field(default_factory=list)
    completeness: Completeness | None = None
    waiting_reason: str | None = None
    is_handled: bool = False
    failure: ScanOutcome | None = None


@dataclass
class Watcher:
    """Reconstructs the scans under `directory` to `output_directory`.

    Attributes:
        idle_seconds: How long a complete scan's files must be unchanged.
        timeout_seconds: The same, for a scan whose content does not show that it is complete.
        report_waiting: Called with a scan's path and the reason, when an idle scan is held back.
    """

    directory: Path
    output_directory: Path
    runner: BatchRunner
    idle_seconds: float
    timeout_seconds: float
    report_waiting: Callable[[Path, str], object]
    clock: Callable[[], float] = time.monotonic
    scans: dict[Path, WatchedScan] = field(default_factory=dict)

    def __post_init__(self) -> None:
        settings = self.runner.defaults.explicit_settings | self.runner.settings
        settings.pop("views", None)  # Completeness concerns all views.
        self._recipe = Recipe.from_values(**settings)
        self._search_cache = SearchCache(self.clock)
        directory, output = self.directory, self.output_directory
        if not (directory.is_dir() and os.access(directory, os.R_OK)):
            raise FileError(f"{directory} is not a readable directory. Check the path.")
        if not batch_paths.is_output_directory(str(output)) or output.is_file():
            raise FileError(f"output must be a directory for the results; got {output}.")
        if is_within(directory, output) and is_within(output, directory):
            raise FileError(
                f"output must differ from the watched {directory}. Name a subdirectory."
            )
        summary.check_summary_files(output, [])
        summary.read_entries(output)  # Refuses a newer format version.

    @property
    def has_pending_scans(self) -> bool:
        return not all(scan.is_handled for scan in self.scans.values())

    def iter_ready_scans(self) -> Iterator[WatchedScan]:
        """List the directory once, and yield each scan that is due for `process_scan`."""
        self.scans = {
            path: self.scans.get(path) or WatchedScan(path) for path in self._list_scans()
        }
        for scan in self.scans.values():
            if not scan.is_handled or is_recheck_due(
                self.clock(), scan.change_time, scan.check_time
            ):
                self._update_snapshot(scan)
                if not scan.is_handled and self._is_ready(scan):
                    yield scan

    def _list_scans(self) -> list[Path]:
        relative_paths = find_scans(self.directory, follows_links=True, cache=self._search_cache)
        paths = [self.directory / path for path in relative_paths]
        new_paths = [path for path in paths if path not in self.scans]
        # The first frames of a series are too few to be recognized as one.
        excluded = select_plain_images(new_paths)
        if not is_within(self.directory, self.output_directory):
            excluded.update(path for path in new_paths if is_within(path, self.output_directory))
        return [path for path in paths if path not in excluded]

    def _update_snapshot(self, scan: WatchedScan) -> None:
        # A file that has just grown is not parsed, since its structure may be inconsistent.
        own_stat = read_file_stat(scan.path) if scan.path.is_file() else None
        is_growing, scan.own_stat = own_stat != scan.own_stat, own_stat
        snapshot = None if is_growing else take_snapshot(scan.path, self._recipe)
        now = scan.check_time = self.clock()
        if snapshot is not None and snapshot == scan.snapshot:
            return
        if is_growing or scan.snapshot or own_stat is None:
            if scan.change_time and not scan.is_handled:
                scan.change_intervals.append(now - scan.change_time)
                del scan.change_intervals[:-_TIMED_CHANGE_COUNT]
            scan.change_time = now
        scan.snapshot, scan.completeness, scan.is_handled = snapshot, None, False

    def _is_ready(self, scan: WatchedScan) -> bool:
        if scan.snapshot is None:
            return False
        interval = scan.snapshot.frame_interval_seconds
        if len(scan.change_intervals) == _TIMED_CHANGE_COUNT:
            interval = interval or statistics.median(scan.change_intervals)
        idle_seconds = self.clock() - scan.change_time
        min_seconds = _MIN_IDLE_INTERVALS * min(interval, _MAX_INTERVAL_SECONDS)
        if idle_seconds < max(self.idle_seconds, min_seconds):
            return False
        if scan.completeness is None:
            if self._is_open_for_writing(scan):
                return False
            scan.completeness = check_completeness(scan.path, self._recipe)
            # That check can be slow, so the files may have changed during it.
            if take_snapshot(scan.path, self._recipe) != scan.snapshot:
                return False
        # An unreadable scan is reported early, since it is tried again when its files change.
        is_decided = scan.completeness.state == "complete" or scan.snapshot.error
        if not is_decided and idle_seconds < self.timeout_seconds:
            self._report_once(scan, scan.completeness.reason)
            return False
        return not self._is_open_for_writing(scan)

    def _is_open_for_writing(self, scan: WatchedScan) -> bool:
        if open_path := scan.snapshot and find_open_output(scan.snapshot):
            self._report_once(scan, f"{open_path.name} is open for writing")
        return bool(open_path)

    def _report_once(self, scan: WatchedScan, reason: str) -> None:
        if reason != scan.waiting_reason:
            scan.waiting_reason = reason
            self.report_waiting(scan.path, reason)

    def process_scan(self, scan: WatchedScan, progress: ProgressCallback) -> ScanOutcome | None:
        """Reconstruct a ready scan and update the summary. Returns None if it needs neither."""
        assert scan.snapshot
        assert scan.completeness
        scan.is_handled, scan.waiting_reason, scan.failure = True, None, None
        if is_result(scan.path) or summary.contains_summary(scan.path):
            return None
        stems = {path: batch_paths.get_stem(path, self.directory) for path in self.scans}
        outputs = batch_paths.assign_output_paths(
            stems, f"{self.output_directory}/", self._recipe, [scan.path]
        )
        outcome = ScanOutcome(scan.path, outputs[list(stems).index(scan.path)])
        summary.check_summary_files(self.output_directory, [outcome.output])
        entries = summary.read_entries(self.output_directory)
        entry = next((e for e in entries if Path(e["output"]).name == outcome.output.name), {})
        if scan.completeness.state == "incomplete" and not entry.get("report"):
            outcome.status = "failed"
            outcome.error = scan.snapshot.error or f"{scan.path}: {scan.completeness.reason}"
        elif runner := self._select_runner(scan, outcome.output, entry):
            runner.run_scan(outcome, progress)
            if outcome.status != "failed":
                acquisition = scan.completeness.first_view_digest, scan.snapshot.total_bytes
                outcome.summary_fields[_ACQUISITION_KEY] = acquisition
        else:
            return None
        scan.failure = outcome if outcome.status == "failed" else None
        # The summary would drop the other failures, which have no output.
        failures = [other.failure for other in self.scans.values() if other is not scan]
        outcomes = [outcome, *filter(None, failures)]
        summary.write_summary(self.output_directory, outcomes, refreshes=True)
        return outcome

    def _select_runner(
        self,
        scan: WatchedScan,
        output: Path,
        entry: summary.SummaryEntry,
    ) -> BatchRunner | None:
        """Return a runner that may replace `output` if it should; None to keep `entry`."""
        assert scan.snapshot
        assert scan.completeness
        may_overwrite = self.runner.overwrite
        if scan.completeness.state == "incomplete":
            return None  # An earlier result outlives the deletion or replacement of its frames.
        if (record := find_record(output)) is None:
            may_overwrite = True  # Only a checkpoint of the scan's earlier state can be replaced.
        else:
            with contextlib.suppress(TomoError):  # The runner reports it.
                job = ScanJob.from_scan(scan.path, self.runner.defaults, self.runner.settings)
                has_same_content = job.origin["scan"] == (record.get("origin") or {}).get("scan")
                is_current = is_up_to_date(job, output) or (has_same_content and not may_overwrite)
                if is_current and entry.get("report"):
                    return None
            first_view_digest, total_bytes = entry.get(_ACQUISITION_KEY, (None, 0))
            if first_view_digest == scan.completeness.first_view_digest and not may_overwrite:
                if scan.snapshot.total_bytes < total_bytes:
                    return None
                may_overwrite = True  # The acquisition has continued.
        return dataclasses.replace(self.runner, overwrite=may_overwrite, is_resuming=True)
