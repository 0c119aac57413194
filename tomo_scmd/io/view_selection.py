"""Restrict an open scan to the projections of the setting `views`."""

import dataclasses

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.io.frames import SelectedFrames
from tomo_scmd.io.source import Source
from tomo_scmd.scan.index_ranges import parse_indices


def parse_views(text: str | None, view_count: int) -> Indices:
    return parse_indices(text, view_count, "views", "views")


def select_views(source: Source, text: str) -> Source:
    """Return a copy of `source`, whose angles must be known, with only the views in `text`."""
    assert source.angles_deg is not None
    views = parse_views(text, source.projections.shape[0])
    flats, darks = (
        [each._replace(position=_convert_position(each.position, views)) for each in series]
        for series in (source.flats, source.darks)
    )
    return dataclasses.replace(
        source,
        projections=SelectedFrames(source.projections, views),
        angles_deg=source.angles_deg[views],
        flats=flats,
        darks=darks,
        shifts=source.shifts and source.shifts._replace(values=source.shifts.values[views]),
        geometry=source.geometry and source.geometry[views],
        vectors=source.vectors and source.vectors[views],
    )


def _convert_position(position: float, views: Indices) -> float:
    """Count a reference's position in selected views, so that it is interpolated as before."""
    times, step = views + 0.5, np.ptp(views) / max(len(views) - 1, 1) or 1
    inner = np.clip(position, times[0], times[-1])
    return float(np.interp(inner, times, np.arange(len(views)) + 0.5) + (position - inner) / step)
