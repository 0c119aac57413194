"""Parse the logs that TOMCAT, ALS and APS 1-ID write next to a TIFF series."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_VIEWS
from tomo_scmd.io.formats.text import read_lowercase_text
from tomo_scmd.io.read_context import ReadContext

LOG_SUFFIXES = (".log", ".sct", ".dat")


@dataclass
class BeamlineLog:
    name: str
    views: range
    """The file numbers of the projections."""
    flats: list[range] = field(default_factory=list)
    darks: list[range] = field(default_factory=list)
    arc_deg: tuple[float, float] | None = None
    pixel_size_mm: float | None = None
    energy_kev: float | None = None

    def compute_angles(self) -> Doubles | None:
        return np.linspace(*self.arc_deg, len(self.views)) if self.arc_deg else None


def find_beamline_log(
    files: list[Path], series_name: str, numbers: list[int], context: ReadContext
) -> BeamlineLog | None:
    for path in files:
        name = path.name.lower()
        stem = name.removesuffix("tomostillscan.dat") if name.endswith(".dat") else name[:-4]
        if not (name.endswith(LOG_SUFFIXES) and series_name.lower().startswith(stem)):
            continue
        text = read_lowercase_text(path, context)
        parse_log = {".log": _parse_tomcat_log, ".sct": _parse_als_log, ".dat": _parse_aps_1id_log}[
            name[-4:]
        ]
        if log := parse_log(path.name, text, numbers):
            return log
    return None


def _find_number(text: str, label: str) -> float | None:
    match = re.search(rf"^ *(?>{label})[ \t:=]*([-+]?\d+\.?\d*)", text, re.MULTILINE)
    return float(match[1]) if match else None


def _find_count(text: str, label: str) -> int:
    return int(min(max(_find_number(text, label) or 0, 0), MAX_VIEWS))


def _parse_tomcat_log(name: str, text: str, numbers: list[int]) -> BeamlineLog | None:
    """TOMCAT writes one series: darks, flats, projections and usually flats again."""
    views, darks, flats, inter_flats = (
        _find_count(text, f"number of {kind}")
        for kind in ("projections", "darks", "flats", "inter-flats")
    )
    if not views:
        return None
    if inter_flats:
        raise InputError(
            f"{name} reports flats between the projections, but not their positions. Move the "
            "flats and darks to directories with those names, and move the log out."
        )
    first = min(numbers[0], 1) + darks + flats
    log = BeamlineLog(
        name, range(first, first + views), darks=[range(first - flats - darks, first - flats)]
    )
    log.flats = [range(first - flats, first), range(first + views, first + views + flats)]
    start, end = (_find_number(text, rf"rot y {end} position *\[deg\]") for end in ("min", "max"))
    log.arc_deg = None if start is None or end is None else (start, end)
    log.energy_kev = _find_number(text, r"beam energy *\[kev\]") or None
    log.pixel_size_mm = (_find_number(text, r"actual pixel size *\[um\]") or 0) / 1e3 or None
    return log


def _parse_als_log(name: str, text: str, numbers: list[int]) -> BeamlineLog | None:
    views, arc = _find_count(text, "-nangles"), _find_number(text, "-arange")
    return BeamlineLog(name, range(views), arc_deg=(0, arc) if arc else None) if views else None


def _parse_aps_1id_log(name: str, text: str, numbers: list[int]) -> BeamlineLog:
    def find_range(start: str, kind: str) -> range:
        first = _find_count(text, rf"{start}[^\d\n]*")
        return range(first, first + _find_count(text, rf"number of {kind}[^\d\n]*"))

    views = find_range("tomography scan", "scan")
    if not views:
        raise InputError(
            f"{name} lacks the number of projections, so they cannot be separated from the flats "
            "and darks. Move those to directories with their names, and move the log out."
        )
    return BeamlineLog(
        name, views, [find_range("white field", "white")], [find_range("dark field", "dark")]
    )
