"""The summary of a batch: summary.json, and summary.html with a thumbnail of each result."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from PIL import Image, PngImagePlugin

from tomo_scmd.batch.runner import ScanOutcome
from tomo_scmd.io.filesystem.files import translate_read_errors
from tomo_scmd.io.records import RECORD_KEY, SUMMARY_HTML_HEADER, make_record
from tomo_scmd.io.versions import require_known_version
from tomo_scmd.io.writers.identification import identify_output
from tomo_scmd.io.writers.output import check_output, write_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.reconstruction.verdict import HIGH_RESIDUAL, PASS_LIMIT
from tomo_scmd.version import VERSION

FORMAT_VERSION = 1
JSON_NAME, HTML_NAME = "summary.json", "summary.html"
_THUMBNAIL_DIRECTORY = "summary-previews"

SummaryEntry = dict[str, Any]

_POLICY = OverwritePolicy("summary", overwrite=True)

_IDENTITY_KEYS = ("series", "acquisition")
"""They describe the existing result, so they outlast a run that does not replace it."""

_HTML_TEMPLATE = """{% if refreshes %}
<meta http-equiv="refresh" content="30">
{% endif %}
<style>
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(22rem, 1fr)) }
article { border: 1px solid #888; border-radius: 6px; padding: 0 1rem; overflow-wrap: anywhere }
article.warning { border: 2px solid #d90 }
article.failed { border: 2px solid #d33 }
h2 { font-size: 1rem } img { width: 100% }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2rem 0.7rem }
dt { opacity: 0.7 } dd { margin: 0 }
</style>
<h1>{{ title }}</h1><main>
{% for entry in entries %}
<article class="{{ entry.status }}{{ " warning" if has_verdict_warning(entry) }}">
<h2>{{ entry.input }}</h2>
{% if entry.report %}
<img alt="The middle slice" loading="lazy" src="{{ get_thumbnail_url(entry) }}">
{% endif %}
<dl><dt>Status</dt><dd>{{ entry.status }}</dd>
<dt>{{ "Error" if entry.error else "Output" }}</dt><dd>{{ entry.error or entry.output }}</dd>
{% for label, text in entry.report %}
<dt>{{ label }}</dt><dd>{{ text }}</dd>
{% endfor %}
</dl></article>
{% endfor %}
</main>"""


def contains_summary(directory: Path) -> bool:
    return identify_output(directory / JSON_NAME) == "summary"


def check_summary_files(directory: Path, outputs: Sequence[Path]) -> None:
    """Raise if the summary of `outputs` would replace a file that is not part of a summary."""
    thumbnails = [directory / _get_thumbnail_path(output) for output in outputs]
    for path in directory / JSON_NAME, directory / HTML_NAME, *filter(os.path.lexists, thumbnails):
        check_output(path, [path.suffix], _POLICY)


def read_entries(directory: Path) -> list[SummaryEntry]:
    """Return the scans that the summary in `directory` lists, if there is one."""
    if not (directory / JSON_NAME).exists():
        return []
    with translate_read_errors(directory / JSON_NAME, "a batch summary") as path:
        summary = json.loads(path.read_bytes())
        require_known_version(summary["format_version"], FORMAT_VERSION)
        return list(summary["scans"])


def write_summary(
    directory: Path, outcomes: Sequence[ScanOutcome], refreshes: bool = False
) -> None:
    """Write the summary files. Entries of earlier batches are kept if their output still exists.

    With `refreshes`, a browser reloads the page periodically.
    """
    for outcome in outcomes:
        if outcome.thumbnail_png:
            _write_thumbnail(directory / _get_thumbnail_path(outcome.output), outcome.thumbnail_png)
            outcome.thumbnail_png = None
    entries = list(map(_create_entry, outcomes))
    new_entries = {Path(entry["output"]).name: entry for entry in entries}
    for entry in read_entries(directory):
        name = Path(entry["output"]).name
        if name not in new_entries and (directory / name).exists():
            entries.append(entry)
        elif name in new_entries:
            new_entries[name] |= {
                key: entry[key]
                for key in _IDENTITY_KEYS
                if key in entry and key not in new_entries[name]
            }
    summary = {"format_version": FORMAT_VERSION, RECORD_KEY: VERSION, "scans": entries}
    texts = {JSON_NAME: json.dumps(summary, indent=1), HTML_NAME: _render_html(entries, refreshes)}
    for name, text in texts.items():
        with write_output(directory / name, [Path(name).suffix], _POLICY) as temporary_path:
            temporary_path.write_text(text, "utf-8", "replace")


def format_status_counts(statuses: Sequence[str]) -> str:
    """Return a text such as "5 done, 1 failed"."""
    return ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))


def _get_thumbnail_path(output: Path) -> str:
    return f"{_THUMBNAIL_DIRECTORY}/{output.name}.slice.png"


def _get_thumbnail_url(entry: SummaryEntry) -> str:
    # Entries of earlier releases have no "thumbnail" key.
    path = entry.get("thumbnail") or f"{_THUMBNAIL_DIRECTORY}/{Path(entry['output']).name}.png"
    return quote(path, errors="surrogateescape")


def _write_thumbnail(path: Path, png_bytes: bytes) -> None:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(RECORD_KEY, json.dumps(make_record("summary")))
    with (
        Image.open(io.BytesIO(png_bytes)) as image,
        write_output(path, [".png"], _POLICY) as temporary_path,
    ):
        image.save(temporary_path, "PNG", pnginfo=metadata, compress_level=1)


def _create_entry(outcome: ScanOutcome) -> SummaryEntry:
    return {
        "input": str(outcome.scan_path),
        "output": str(outcome.output),
        "status": outcome.status,
        "seconds": round(outcome.seconds, 2),
        "error": outcome.error,
        **outcome.summary_fields,
        "report": outcome.report_lines,
        "thumbnail": _get_thumbnail_path(outcome.output) if outcome.report_lines else None,
    }


def _has_verdict_warning(entry: SummaryEntry) -> bool:
    codes = {diagnostic["code"] for diagnostic in entry.get("diagnostics", ())}
    return bool(codes & {PASS_LIMIT, HIGH_RESIDUAL})


def _render_html(entries: list[SummaryEntry], refreshes: bool) -> str:
    """Render the page, with the failed scans first, and then those with a verdict's warning."""
    template = jinja2.Template(_HTML_TEMPLATE, autoescape=True, trim_blocks=True)
    return SUMMARY_HTML_HEADER + template.render(
        title=format_status_counts([entry["status"] for entry in entries]),
        entries=sorted(
            entries,
            key=lambda entry: (entry["status"] != "failed", not _has_verdict_warning(entry)),
        ),
        refreshes=refreshes,
        has_verdict_warning=_has_verdict_warning,
        get_thumbnail_url=_get_thumbnail_url,
    )
