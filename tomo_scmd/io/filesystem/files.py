"""Translate read errors, confine paths to a directory, and write files atomically."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tomo_scmd.errors import FileError, TomoError
from tomo_scmd.io.filesystem import temporary_files

PathLike = str | os.PathLike[str]


def is_within(path: PathLike, directory: PathLike) -> bool:
    """Return whether `path` is in `directory` after resolving `..` and symbolic links."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory))


def split_dataset(path: PathLike) -> tuple[Path, str | None]:
    """Split FILE::name into the file and the dataset, unless a file has that whole name."""
    name, _, dataset = os.fspath(path).partition("::")
    if not (name and dataset) or os.path.lexists(path):
        return Path(path), None
    return Path(name), dataset.replace(os.sep, "/")


@contextlib.contextmanager
def translate_read_errors(
    path: PathLike,
    description: str,
    within: PathLike | None = None,
    *,
    allow_directory: bool = False,
) -> Iterator[Path]:
    """Validate an input path, and convert exceptions in the block to errors that name it.

    Args:
        path: The file to read.
        description: The expected content, for messages, such as "a TOML recipe".
        within: If given, the directory that must contain `path`.
        allow_directory: Whether `path` may be a directory.

    Yields:
        `path` as a Path.

    Raises:
        FileError: If `path` is missing, outside `within` or a directory that is not allowed, or if
            a library raises in the block.
        TomoError: Any other TomoError of the block, with `path` prepended to its message.
    """
    path = Path(path)
    if within is not None and not is_within(path, within):
        raise FileError(f"{path.name} is outside the directory that may be read. Copy it there.")
    if not os.path.exists(path):  # noqa: PTH110  # Path.exists can raise.
        raise FileError(f"{path} does not exist. Check the path.")
    if path.is_dir() and not allow_directory:
        raise FileError(f"{path} is a directory. Specify {description} in it.")
    try:
        yield path
    except FileError:
        raise
    except TomoError as error:
        raise type(error)(f"{path}: {error}") from None
    except Exception as error:
        raise FileError(
            f"{path} cannot be read as {description}: {error}. Check its format, and that it was "
            "copied completely."
        ) from error


def require_writable_parent(path: Path) -> None:
    directory = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise FileError(
            f"Cannot write {path}: {directory} is not a writable directory. Choose another."
        )
    if any(len(os.fsencode(name)) > 255 for name in path.parts):
        raise FileError(f"Cannot write {path}: a name is too long; the limit is 255 bytes.")


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` at the end. For checkpoint files, not outputs."""
    with use_temporary_path(path) as temporary_path:
        yield temporary_path
        sync_to_disk(temporary_path)
        temporary_path.replace(path)


@contextlib.contextmanager
def use_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused path in the directory of `path`, and remove it on exit if it exists."""
    temporary_path = temporary_files.make_path(path, "partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_files.remove_stale(path, "partial")
        yield temporary_path
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        # Windows denies access to a file that a viewer has open.
        is_denied = isinstance(error, PermissionError)
        remedy = "that no program has it open" if is_denied else "the free space"
        raise FileError(f"Cannot write {path}: {cause}. Check the name and {remedy}.") from error
    finally:
        temporary_files.remove_quietly(temporary_path)


def sync_to_disk(path: Path) -> None:
    """Call fsync on the file, so that a power failure cannot leave it incomplete."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
