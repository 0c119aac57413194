"""The app's background tasks: reconstructing a volume, and assessing it."""

from collections.abc import Callable
from typing import Any

from tomo_scmd.array_types import Array
from tomo_scmd.assessment.assess import assess
from tomo_scmd.assessment.model import Assessment
from tomo_scmd.batch.volume_run import ProgressCallback, ProgressStage
from tomo_scmd.errors import DeviceError
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.run import start_run
from tomo_scmd.scan.model import Scan
from tomo_scmd.web.background_task import BackgroundTask, TaskCanceledError
from tomo_scmd.web.scan_file import ScanFile


class BackgroundRun(BackgroundTask):
    """A reconstruction in memory or, if that is impossible, in slabs to a file.

    Args:
        load_scan: Returns the scan. None skips the attempt in memory.
        settings: The solver settings.
        is_connected: As for `BackgroundTask`.
        write_volume: Reconstructs in slabs, and returns the result from its file.

    Attributes:
        preview_image: The middle slice after the latest pass in memory.
        result: The result, once the run has finished or was canceled after a pass in memory.
        is_complete: Whether the run reached its end.
        is_in_slabs: Whether `write_volume` was called.
    """

    def __init__(
        self,
        load_scan: Callable[[], Scan] | None,
        settings: dict[str, Any],
        is_connected: Callable[[], bool],
        write_volume: Callable[[ProgressCallback], Result] | None = None,
    ) -> None:
        self._load_scan, self._settings, self._write_volume = load_scan, settings, write_volume
        self.preview_image: Array | None = None
        self.result: Result | None = None
        self.is_in_slabs = self.is_complete = False
        super().__init__(is_connected)

    def _compute_result(self) -> None:
        try:
            if self._load_scan:
                self._reconstruct_in_memory(self._load_scan)
        except DeviceError:  # Slabs raise it again if its cause is not the memory.
            if not self._write_volume:
                raise
        if self.result is None and self._write_volume:
            self.is_in_slabs, self.preview_image = True, None
            self.result = self._write_volume(self._report_stage)
        self.is_complete = True

    def _reconstruct_in_memory(self, load_scan: Callable[[], Scan]) -> None:
        self._report_progress("Reading the scan")
        scan = load_scan()
        self._report_progress("Choosing the strength")
        run = start_run(scan, None, self._settings)
        self._report_progress("Pass 1")
        try:
            for state in run:
                self.preview_image = run.get_middle_slice()
                if not run.is_done():
                    self._report_progress(f"Pass {state.passes + 1}", run.estimate_progress())
        except TaskCanceledError:
            self.result = run.get_result()
            raise
        self.result = run.get_result()

    def _report_stage(self, stage: ProgressStage) -> None:
        fraction = stage.done / stage.total if stage.total else 0
        self._report_progress(f"In slabs, to a file: {stage.text}", fraction)


class BackgroundAssessment(BackgroundTask):
    """The assessment of `result`, which is a reconstruction of `file`."""

    def __init__(self, file: ScanFile, result: Result, is_connected: Callable[[], bool]) -> None:
        self._file, self._result = file, result
        self.assessment: Assessment | None = None
        super().__init__(is_connected)

    def _compute_result(self) -> None:
        def report_rerun(done: int, total: int) -> None:
            self._report_progress(f"{done} of {total} test reconstructions are done", done / total)

        self._report_progress("Measuring the noise")
        self.assessment = assess(
            self._file.path, self._result, progress=report_rerun, within=self._file.root_directory
        )
