"""Open HDF5 files for reading without HDF5's file lock, which would block their writer."""

from pathlib import Path
from typing import Any

import h5py

from tomo_scmd.errors import InputError

# HDF5 gives these two errors no code, so they are recognized by their text.
_LOCKING_MISMATCH, _OPEN_FOR_WRITING = "flag values don't match", "already open for write"


def open_read_only(path: Path, locking: bool = False, **options: Any) -> h5py.File:
    """Open `path` in mode r. `options` are passed to `h5py.File`.

    HDF5 requires one locking mode for all handles of a file in a process. If the process has the
    file open already, as in a notebook, that handle's mode takes precedence over `locking`.
    """
    requested_mode, other_mode = (None, False) if locking else (False, None)
    try:
        return h5py.File(path, "r", locking=requested_mode, **options)
    except OSError as error:
        if _LOCKING_MISMATCH in str(error):
            return h5py.File(path, "r", locking=other_mode, **options)
        if _OPEN_FOR_WRITING in str(error):
            raise InputError(
                "the file is marked as open for writing. Wait until its writer closes it; if the "
                "writer crashed, clear the mark with h5clear -s."
            ) from None
        raise


def uses_locking(file: h5py.File) -> bool:
    """Return the locking mode of `file`, with which HDF5 also opens its virtual sources."""
    return bool(file.id.get_access_plist().get_file_locking()[0])
