"""Long computations on a background thread, one at a time, with progress and cancellation."""

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numba.core import event

from tomo_scmd.errors import TomoError

# Tasks are serialized: each checks the free memory at its start, which a concurrent one would use.
_task_lock = threading.Lock()
_queued_tasks: set["BackgroundTask"] = set()


class TaskCanceledError(Exception):
    """Ends a task from within a progress callback."""


class _CompilationCounter(event.Listener):  # type: ignore[misc]
    """Counts the compilations in progress. Numba's lock serializes the events."""

    active_count = 0

    def on_start(self, _: Any) -> None:
        self.active_count += 1

    def on_end(self, _: Any) -> None:
        self.active_count -= 1


_compilations = _CompilationCounter()
event.register("numba:compile", _compilations)


class BackgroundTask(ABC):
    """A task that starts on construction and runs when no other one is active.

    Args:
        is_connected: Returns whether a page still shows the task. If not, the task is canceled as
            soon as it holds up another.

    Attributes:
        progress: The estimated completed fraction, from 0 to 1.
        error: The exception that ended the task, if any.
    """

    def __init__(self, is_connected: Callable[[], bool]) -> None:
        self._is_connected = is_connected
        self._stage = "Waiting for another run to finish"
        self.identifier = uuid.uuid4()
        self.progress, self.is_canceled = 0.0, False
        self.error: Exception | None = None
        self._thread = threading.Thread(target=self._run_exclusively, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def status(self) -> str:
        """The current stage, for display."""
        if self.is_canceled:
            return "Stopping after this step"
        return self._stage + ": compiling kernels, which only the first run does" * bool(
            _compilations.active_count
        )

    def cancel(self) -> None:
        """Stop after the current step."""
        self.is_canceled = True

    @abstractmethod
    def _compute_result(self) -> None:
        """Do the work, and call `_report_progress` between its steps."""

    def _report_progress(self, stage: str, fraction: float = 0) -> None:
        """Record the next `stage`, or raise `TaskCanceledError`."""
        if any(task._is_connected() for task in _queued_tasks.copy()) and not self._is_connected():
            self.cancel()
        if self.is_canceled:
            raise TaskCanceledError
        self._stage, self.progress = stage, max(self.progress, fraction)

    def _acquire_lock(self) -> bool:
        """Wait for `_task_lock`; return False if the task is canceled first."""
        _queued_tasks.add(self)
        try:
            while not _task_lock.acquire(timeout=0.1):
                if self.is_canceled:
                    return False
            return True
        finally:
            _queued_tasks.remove(self)

    def _run_exclusively(self) -> None:
        if not self._acquire_lock():
            return
        try:
            self._compute_result()
        except TaskCanceledError:
            pass
        except Exception as error:
            if not isinstance(error, TomoError):
                logging.getLogger(__name__).exception("A background task failed.")
            # The frames of the traceback and of the causes hold the task's arrays.
            error.__cause__ = error.__context__ = None
            self.error = error.with_traceback(None)
        finally:
            _task_lock.release()
