"""Digests that identify a scan and detect changes to it, without reading all of its files."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tomo_scmd.io.filesystem.files import PathLike

_TOTAL_SAMPLE_BYTES = 2**24
_BLOCK_BYTES = 2**14


class Fingerprint(NamedTuple):
    content: str
    """The digest of the file sizes and of a sample of the bytes. It is equal for a copy."""
    mtimes: str
    """The digest of the modification times, which detects changes that the sample misses."""


def compute_fingerprint(files: Sequence[Path]) -> Fingerprint:
    """Hash about 16 MiB of evenly spaced blocks of `files`, and at least one block of each."""
    content, mtimes = hashlib.blake2b(digest_size=12), hashlib.blake2b(digest_size=12)
    blocks_per_file = max(_TOTAL_SAMPLE_BYTES // _BLOCK_BYTES // max(len(files), 1), 1)
    for path in files:
        file_stat = path.stat()
        content.update(b"%d," % file_stat.st_size)
        mtimes.update(b"%d," % file_stat.st_mtime_ns)
        stride = max(file_stat.st_size // blocks_per_file, _BLOCK_BYTES)
        with path.open("rb") as file:
            for start in range((stride - _BLOCK_BYTES) // 2, file_stat.st_size, stride):
                file.seek(start)
                content.update(file.read(_BLOCK_BYTES))
    return Fingerprint(content.hexdigest(), mtimes.hexdigest())


def compute_digest(values: dict[str, Any]) -> str:
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=12).hexdigest()


def compute_path_digest(scan_path: PathLike | None) -> str:
    """Return a result's `origin["place"]`. `scan_path` is None for a scan made from arrays."""
    return compute_digest({"path": "" if scan_path is None else os.path.realpath(scan_path)})
