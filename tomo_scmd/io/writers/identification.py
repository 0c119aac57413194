"""Identify an existing file or directory as an output of tomo-scmd by its stored record."""

import contextlib
import mmap
import re
from collections.abc import Callable
from pathlib import Path

from tomo_scmd.errors import TomoError
from tomo_scmd.io import records
from tomo_scmd.io.filesystem.files import PathLike, translate_read_errors
from tomo_scmd.io.records import OutputKind, Record, get_output_kind, make_record, parse_record
from tomo_scmd.io.writers import registry

_MAX_HEADER_CHARACTERS = 1024
_MAX_PDF_TRAILER_BYTES = 1024


def find_record(path: PathLike) -> Record | None:
    """Return the record at `path`, or None if it is absent or unreadable. Reads no image data."""
    with contextlib.suppress(TomoError):
        return registry.read_record(path)
    read_record = _RECORD_READERS.get(Path(path).suffix.lower())
    with contextlib.suppress(TomoError), translate_read_errors(path, "an output") as file_path:
        return read_record(file_path) if read_record and file_path.is_file() else None
    return None


def identify_output(path: PathLike) -> OutputKind | None:
    """Return the kind of output at `path`, or None if tomo-scmd did not write it. Never raises."""
    return get_output_kind(find_record(path))


def is_result(path: PathLike) -> bool:
    return identify_output(path) == "result"


def _read_hdf5_record(path: Path) -> Record | None:
    import h5py

    # A Python file object takes no HDF5 lock, which would block the writer of a scan.
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        group = file.get(records.SIMULATION_GROUP)
        is_simulated = group is not None and {"format_version", "geometry"} <= group.attrs.keys()
    return make_record("simulated scan") if is_simulated else None


def _read_png_record(path: Path) -> Record | None:
    from tomo_scmd.io.writers import png

    return png.read_record(path)


def _read_pdf_record(path: Path) -> Record | None:
    """Read the Subject of the document itself, and not that of a figure embedded in it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        reference = re.search(rb"/Info\s+(\d+)\s+0\s+R", content[-_MAX_PDF_TRAILER_BYTES:])
        start = content.rfind(b"\n%b 0 obj\n" % reference[1]) if reference else -1
        if start < 0:
            return None
        information = content[start : content.find(b"endobj", start)]
    subject = re.search(rb"/Subject\s*\(([^()]*)\)", information)
    return parse_record(subject[1]) if subject else None


def _read_json_record(path: Path) -> Record | None:
    return parse_record(path.read_bytes())


def _read_csv_record(path: Path) -> Record | None:
    metric_columns = ",".join(f"{name},{name}_std" for name in records.COMPARISON_METRICS)
    headers = tuple(f"method,{model},seeds,{metric_columns}\n" for model in ("noise", "photons"))
    return make_record("comparison") if _read_header(path).startswith(headers) else None


def _read_html_record(path: Path) -> Record | None:
    header = _read_header(path)
    if header.startswith(records.REPORT_HTML_HEADER):
        return make_record("report")
    return make_record("summary") if header.startswith(records.SUMMARY_HTML_HEADER) else None


def _read_header(path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        return file.read(_MAX_HEADER_CHARACTERS)


_RECORD_READERS: dict[str, Callable[[Path], Record | None]] = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _read_hdf5_record),
    ".png": _read_png_record,
    ".pdf": _read_pdf_record,
    ".json": _read_json_record,
    ".csv": _read_csv_record,
    ".html": _read_html_record,
}
"""By suffix, for the outputs that are not results."""
