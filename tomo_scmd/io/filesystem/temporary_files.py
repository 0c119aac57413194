"""Temporary paths that encode host and process ID, so that stale ones can be removed safely."""

import contextlib
import os
import platform
import re
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Literal

TemporaryKind = Literal["partial", "replaced"]


def make_path(target: Path, kind: TemporaryKind) -> Path:
    return target.with_name(f"{_get_prefix(target)}{os.getpid()}-{uuid.uuid4().hex[:8]}.{kind}")


def remove_stale(target: Path, kind: TemporaryKind) -> None:
    """Remove the files of terminated processes of this host. Those of other hosts may be in use."""
    pattern = re.compile(rf"{re.escape(_get_prefix(target))}(\d{{1,9}})-[0-9a-f]{{8}}\.{kind}")
    with contextlib.suppress(OSError):  # A directory may be writable but not listable.
        for path in target.parent.iterdir():
            if match := pattern.fullmatch(path.name):
                import psutil

                if not psutil.pid_exists(int(match[1])):
                    remove_quietly(path)


def remove_quietly(path: Path) -> None:
    """Remove a file or directory. Never raises, so that cleanup cannot mask a write error."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _get_prefix(target: Path) -> str:
    # The complete file name is limited to 255 bytes.
    name = os.fsencode(target.name)[:200].decode(errors="ignore")
    return f".{name}.{zlib.crc32(platform.node().encode()):08x}-"
