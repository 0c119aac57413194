"""Scans in NumPy's .npy format."""

from pathlib import Path

import numpy as np

from tomo_scmd.io.discovery.sidecars import make_sidecar_finder
from tomo_scmd.io.frames import make_array_source, wrap_array
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, make_not_a_scan_error
from tomo_scmd.io.source import Frames, Source
from tomo_scmd.io.writers.identification import is_result


def read_scan(path: Path, context: ReadContext) -> Source:
    source = make_array_source("NumPy array", _open_array(path, context))
    make_sidecar_finder(path, context).add_sidecars(source, context)
    return source


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    return _open_array(path, context)


def _open_array(path: Path, context: ReadContext) -> Frames:
    with np.errstate(all="ignore"):
        values = np.lib.format.open_memmap(context.register_input_file(path), "r")
    if is_result(path):
        raise make_not_a_scan_error()
    return wrap_array("its array", values)
