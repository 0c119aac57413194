"""The checkpoint directory of an unfinished run: a manifest and one file per finished slab.

Every file is written atomically, so the process can be killed at any time.
"""

import contextlib
import errno
import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from tomo_scmd.array_types import Array
from tomo_scmd.errors import FileError
from tomo_scmd.io.filesystem.files import translate_read_errors, write_atomically
from tomo_scmd.io.versions import require_known_version

FORMAT_VERSION = 1
DIRECTORY_SUFFIX = ".unfinished"

_MANIFEST_NAME, _LOCK_NAME = "run.json", "lock"
_CHECKPOINT_FILE_PATTERN = re.compile(r"\.?(run\.json|[0-9a-f]{8}-\d+\.slab)(\..*\.partial)?")
_LOCKING_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def get_directory(output: Path) -> Path:
    """Return the path of the checkpoint directory of `output`, which may not exist."""
    real_path = Path(os.path.realpath(output))
    return real_path.with_name(real_path.name + DIRECTORY_SUFFIX)


@contextlib.contextmanager
def lock_directory(output: Path) -> Iterator[Path]:
    """Create, lock and yield the checkpoint directory of `output`.

    The operating system releases the lock if the process dies. On exit, a directory that contains
    no slab is removed.

    Raises:
        FileError: If another run holds the lock, or the directory is not writable.
    """
    directory = get_directory(output)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = _acquire_lock(directory)
    except Timeout:
        raise FileError(
            f"Another run is writing {output}. Wait for it to finish, or choose another output."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise FileError(
            f"Cannot create or lock the checkpoint directory {directory}: {error}. Choose another "
            "output."
        ) from error
    if not lock.is_locked:
        logging.getLogger("tomo_scmd").warning(
            "The file system of %s does not support flock. Do not start a second run with the same "
            "output while this one is active.",
            output,
        )
    try:
        yield directory
    finally:
        if not has_slabs(directory):
            delete_files(directory)
        lock.release()
        if not (directory / _MANIFEST_NAME).exists():
            _remove_unless_locked(directory)


def _acquire_lock(directory: Path) -> BaseFileLock:
    """Return the directory's lock, which is not held if the file system does not support flock.

    filelock's own fallback is a marker file, which survives a kill and blocks every later run.
    """
    lock = FileLock(directory / _LOCK_NAME, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _LOCKING_UNSUPPORTED:
            raise
    return lock


def _remove_unless_locked(directory: Path) -> None:
    with contextlib.suppress(OSError):
        lock = _acquire_lock(directory)
        with contextlib.suppress(OSError):
            (directory / _LOCK_NAME).unlink()
        lock.release()
        directory.rmdir()


def has_slabs(directory: Path) -> bool:
    return any(directory.glob("*.slab"))


def delete_files(directory: Path) -> None:
    """Delete the slabs, then the manifest. Files that a user has added are kept."""
    for path in sorted(directory.glob("*"), key=lambda path: path.name == _MANIFEST_NAME):
        if _CHECKPOINT_FILE_PATTERN.fullmatch(path.name):
            path.unlink(missing_ok=True)


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the manifest, or None if there is none. Raise `FileError` if it is unreadable."""
    if not (directory / _MANIFEST_NAME).exists():
        return None
    with translate_read_errors(directory / _MANIFEST_NAME, "a checkpoint manifest") as path:
        manifest = dict(json.loads(path.read_bytes()))
        require_known_version(manifest.pop("format_version"), FORMAT_VERSION)
        return manifest


def write_manifest(directory: Path, manifest: dict[str, Any]) -> None:
    with write_atomically(directory / _MANIFEST_NAME) as temporary_path:
        text = json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1)
        temporary_path.write_text(text, "utf-8")


@dataclass(frozen=True)
class SlabStore:
    """The slab files of one run. Slicing it along z reads the volume that they form.

    Each file contains little-endian float32 slices, followed by the slab's details as JSON.

    Attributes:
        directory: The checkpoint directory.
        run_key: The prefix of the file names, so that a surviving worker of an abandoned run
            cannot add slabs to a new one.
        shape: The volume's (z, y, x) shape in voxels.
        slab_size: The number of slices in each slab but the last.
    """

    directory: Path
    run_key: str
    shape: tuple[int, int, int]
    slab_size: int
    ndim = 3

    @property
    def slab_count(self) -> int:
        return -(-self.shape[0] // self.slab_size)

    def get_slab_slices(self, index: int) -> range:
        return range(index * self.slab_size, min((index + 1) * self.slab_size, self.shape[0]))

    def _get_slab_path(self, index: int) -> Path:
        return self.directory / f"{self.run_key}-{index:05}.slab"

    @property
    def slice_bytes(self) -> int:
        return 4 * self.shape[1] * self.shape[2]

    def write_slab(self, index: int, image: Array, details: dict[str, Any]) -> None:
        if not (self.directory / _MANIFEST_NAME).exists():
            raise FileError(
                f"The checkpoint directory {self.directory} was deleted or is not accessible. "
                "Workers must access the scan and the output under the same paths as the client."
            )
        with (
            write_atomically(self._get_slab_path(index)) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            file.write(np.ascontiguousarray(image, "<f4").data)
            file.write(json.dumps(details).encode())

    def read_slab_details(self, index: int) -> dict[str, Any] | None:
        """Return the slab's JSON details, or None if its file is missing or truncated."""
        try:
            with self._get_slab_path(index).open("rb") as file:
                file.seek(len(self.get_slab_slices(index)) * self.slice_bytes)
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return None

    def find_missing_slabs(self) -> list[int]:
        return [index for index in range(self.slab_count) if self.read_slab_details(index) is None]

    def __getitem__(self, slices: slice) -> Array:
        # Memory-mapped pages would count against the memory limit, so the files are read.
        z_indices = range(self.shape[0])[slices]
        block = np.empty((len(z_indices), *self.shape[1:]), "<f4")
        for plane, z in zip(block, z_indices, strict=True):
            path = self._get_slab_path(z // self.slab_size)
            offset = z % self.slab_size * self.slice_bytes
            plane[:] = np.fromfile(path, "<f4", plane.size, offset=offset).reshape(plane.shape)
        return block
