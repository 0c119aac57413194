"""The JSON record that marks a file as an output of tomo-scmd, and the kind that it denotes."""

import json
from typing import Any, Literal

from tomo_scmd.version import VERSION

Record = dict[str, Any]
OutputKind = Literal[
    "result", "simulated scan", "comparison", "preview", "demo figure", "summary", "report"
]

RECORD_KEY = "tomo-scmd"
"""The record's name in formats with named attributes, and the key of the package version in it."""
LEFT_HANDED_AXES = "left_handed_axes"
"""The code of the diagnostic that marks a volume's (x, y, z) as physically left-handed."""
SIMULATION_GROUP = "process/tomo_scmd"
"""The HDF5 group whose attributes are the record of a simulated scan."""
COMPARISON_METRICS = ("error", "psnr", "ssim", "objective", "sparsity", "seconds", "passes")
"""A CSV file has no metadata, so the header with these columns is the record of a comparison."""
SUMMARY_HTML_HEADER = """<!doctype html>
<meta charset="utf-8"><title>tomo-scmd</title>
<meta name="viewport" content="width=device-width">
"""
"""The signature that starts every summary.html."""
REPORT_HTML_HEADER = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="generator" content="tomo-scmd report">
"""
"""The signature that starts every report of an assessment."""

_FIGURE_FORMAT_VERSION = 1
_KIND_BY_KEY: dict[str, OutputKind] = {
    "recipe": "result",
    "trials": "comparison",
    "scans": "summary",
}


def parse_record(text: object) -> Record | None:
    """Return None unless `text` is a record. Other programs use the same metadata fields."""
    try:
        record = json.loads(text) if isinstance(text, str | bytes) else None
    except ValueError:
        return None
    is_record = isinstance(record, dict) and {RECORD_KEY, "format_version"} <= record.keys()
    return record if is_record else None


def get_output_kind(record: Record | None) -> OutputKind | None:
    """Return the record's `kind` or, if it has none, the kind that its keys imply."""
    if record is None:
        return None
    implied_kind = next((kind for key, kind in _KIND_BY_KEY.items() if key in record), None)
    return record.get("kind") or implied_kind


def make_record(kind: OutputKind) -> Record:
    """Return the record of an output that stores nothing but its kind."""
    return {"format_version": _FIGURE_FORMAT_VERSION, RECORD_KEY: VERSION, "kind": kind}
