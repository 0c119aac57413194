"""A binned sample of whole frames, for the estimates that reconstruct a coarse volume."""

import numpy as np

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.scan.index_ranges import parse_indices


def read_coarse_views(reader: FrameReader, factor: int, view_count: int) -> tuple[Array, Indices]:
    """Return up to `view_count` views in the order of their angles, binned, and their indices."""
    order = np.argsort(reader.angles_deg, kind="stable")
    if blank_views := reader.parameters.blank_views:
        order = order[~np.isin(order, parse_indices(blank_views, reader.view_count))]
    views = order[np.unique(np.linspace(0, len(order) - 1, view_count).round().astype(int))]
    data = np.array(
        [bin_array(bin_array(reader.read_view(view), factor), factor, 0) for view in views]
    )
    return data - np.float32(reader.parameters.air_offset), views
