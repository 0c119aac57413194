"""The polling loop of `tomo-scmd watch`, and its console output."""

import time
from pathlib import Path

import typer

from tomo_scmd.batch import summary
from tomo_scmd.batch.watcher import Watcher
from tomo_scmd.cli import console
from tomo_scmd.cli.batch_command import display_stages, interrupt_on_sigterm, print_outcome
from tomo_scmd.errors import TomoError

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 1
_SLEEP_PER_POLL_SECOND = 3
"""A large directory is polled less often, to limit the load on its server."""


def print_waiting(path: Path, reason: str) -> None:
    console.stderr.print(f"Waiting for {path}: {reason}")


def run_watcher(watcher: Watcher, exits_when_idle: bool) -> bool:
    """Poll until interrupted or, with `exits_when_idle`, done. Returns True if no scan failed."""
    sheet = watcher.output_directory / summary.HTML_NAME
    console.stderr.print(f"Watching {watcher.directory}; see {sheet}. Press Ctrl-C to stop.")
    period = min(max(watcher.idle_seconds / 4, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
    last_error, succeeded = None, True
    try:
        with interrupt_on_sigterm():
            while True:
                start_time, error = time.monotonic(), None
                try:
                    start_time += _process_ready_scans(watcher)
                except (TomoError, OSError) as exception:  # A disk may be full or unreachable.
                    error, succeeded = str(exception), False
                    if error != last_error:
                        console.print_error(error)
                last_error = error
                if exits_when_idle and (error or not watcher.has_pending_scans):
                    return succeeded and not any(scan.failure for scan in watcher.scans.values())
                poll_seconds = 0 if error else time.monotonic() - start_time
                time.sleep(max(period, min(_SLEEP_PER_POLL_SECOND * poll_seconds, 10)))
    except KeyboardInterrupt:
        console.stderr.print("Stopped. Rerun the command to resume.")
        raise typer.Exit(130) from None


def _process_ready_scans(watcher: Watcher) -> float:
    """Poll once, and return the seconds that were spent on reconstruction."""
    seconds = 0.0
    for scan in watcher.iter_ready_scans():
        with display_stages(str(scan.path)) as progress:
            outcome = watcher.process_scan(scan, progress)
        if outcome:
            print_outcome(outcome)
            seconds += outcome.seconds
    return seconds
