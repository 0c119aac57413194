"""The exception classes of the package."""


class TomoError(Exception):
    """Base class of all errors for invalid input, failed file access or unavailable resources."""


class InputError(TomoError, ValueError):
    """An invalid array, geometry or setting."""


class ViewIndexError(InputError, IndexError):
    """A view index out of range. As an `IndexError`, it terminates iteration over a geometry."""


class FileError(TomoError):
    """A file that cannot be read or written."""


class DeviceError(TomoError):
    """An unavailable device or back end, or insufficient memory."""


class GpuMemoryError(DeviceError):
    """Insufficient free GPU memory for a job."""


class DivergenceError(TomoError):
    """Unbounded growth of a solver's iterates, usually from too large a `step_size`."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "The iterates diverged. Use a smaller step_size, or auto.")
