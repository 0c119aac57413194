"""Write a result directory atomically, without deleting files that are not part of a result."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from itertools import filterfalse
from pathlib import Path

from tomo_scmd.errors import FileError, TomoError
from tomo_scmd.io.filesystem import temporary_files
from tomo_scmd.io.filesystem.files import require_writable_parent, sync_to_disk, use_temporary_path
from tomo_scmd.io.writers.overwrite import OverwritePolicy

FileLister = Callable[[Path], set[str]]
"""Lists the relative paths of a result directory's files. Raises for any other directory."""


def check_directory(path: Path, list_files: FileLister, policy: OverwritePolicy) -> None:
    """Raise FileError if the directory cannot or must not be written."""
    real_path = Path(os.path.realpath(path))
    if os.path.lexists(real_path):
        if not real_path.is_dir():
            raise FileError(f"Cannot write {path}: it is a file, not a directory. Choose another.")
        if not os.access(real_path, os.R_OK | os.W_OK):
            raise FileError(f"Cannot write {path}: the directory is not writable. Choose another.")
        if not all(map(_is_os_metadata_file, real_path.iterdir())):
            _require_only_result_files(path, list_files)
            policy.check_replacement(path)
        if os.path.ismount(real_path) or real_path.samefile(os.curdir):
            raise FileError(
                f"Cannot write {path}: the working directory or a mount point cannot be replaced "
                "by renaming. Specify a new subdirectory of it."
            )
    require_writable_parent(real_path)


def _is_os_metadata_file(path: Path) -> bool:
    """Return whether Finder or Explorer created `path` while displaying or copying a directory."""
    is_resource_fork = path.name.startswith("._") and (path.parent / path.name[2:]).exists()
    return path.is_file() and (
        is_resource_fork or path.name in (".DS_Store", "Thumbs.db", "desktop.ini")
    )


def _require_only_result_files(path: Path, list_files: FileLister) -> None:
    try:
        files = {Path(name) for name in list_files(path)}
    except TomoError:
        files = set()
    directories = {directory for file in files for directory in file.parents}
    for entry in filterfalse(_is_os_metadata_file, path.rglob("*")):
        name = entry.relative_to(path)
        if entry.is_symlink() or name not in (directories if entry.is_dir() else files):
            raise FileError(
                f"Cannot write {path}: it contains {name}, which is not part of a result of this "
                "format, so the directory is never replaced. Specify a new or empty directory."
            )


@contextlib.contextmanager
def write_directory(path: Path, list_files: FileLister, policy: OverwritePolicy) -> Iterator[Path]:
    """Yield an empty temporary directory, and rename it to `path` on success.

    `path` is checked only at the end, so call `check_directory` before any long computation.
    """
    real_path = Path(os.path.realpath(path))
    with use_temporary_path(real_path) as temporary_path:
        temporary_path.mkdir()
        if real_path.exists():
            shutil.copymode(real_path, temporary_path)  # Preserve restrictive permissions.
        yield temporary_path
        for file in filter(Path.is_file, temporary_path.rglob("*")):
            sync_to_disk(file)
        check_directory(path, list_files, policy)
        _replace_directory(temporary_path, real_path)
        # Not earlier: the backup of a killed process may have been the only copy of the result.
        temporary_files.remove_stale(real_path, "replaced")


def _replace_directory(source: Path, target: Path) -> None:
    """Move `target` to a backup first, since no portable rename replaces a nonempty directory."""
    backup = temporary_files.make_path(target, "replaced")
    try:
        if target.exists():
            target.rename(backup)
        source.rename(target)
    except BaseException:
        if backup.exists() and not target.exists():
            backup.rename(target)
        raise
    temporary_files.remove_quietly(backup)
