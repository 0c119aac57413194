"""Simulated raw scans in the Data Exchange format."""

from pathlib import Path

import h5py
import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED

PHOTONS = 3000


def write_scan(
    path: Path, row_count: int, column_count: int, view_count: int, distinct_rows: int = 64
) -> np.ndarray:
    """Write the raw counts of 3D ellipsoids, with flats and darks.

    Only `distinct_rows` rows are projected, and are then mirrored along the rotation axis. Each
    row has its own noise and detector gains.

    Returns:
        The ground truth of the distinct rows, shape (rows, column_count, column_count).
    """
    angles_deg = np.arange(view_count) * 180 / view_count
    geometry = tomo.ParallelBeam(angles_deg, column_count, center=column_count / 2 + 2.7)
    exact = tomo.simulate("ellipses", geometry, rows=min(row_count, distinct_rows), seed=SEED)
    scale, rng = 2 / exact.data.max(), np.random.default_rng(SEED)
    source_rows = np.pad(np.arange(exact.rows), (0, row_count - exact.rows), "symmetric")
    frame_shape = row_count, column_count
    open_beam = PHOTONS * rng.normal(1, 0.05, frame_shape)
    with h5py.File(path, "w") as file:
        data = file.create_dataset("exchange/data", (view_count, *frame_shape), np.uint16)
        for view, frame in enumerate(exact.data):
            data[view] = 100 + rng.poisson(open_beam * np.exp(-scale * frame[source_rows]))
        flats = 100 + rng.poisson(open_beam, (20, *frame_shape))
        file["exchange/data_white"] = flats.astype(np.uint16)
        file["exchange/data_dark"] = np.full((5, *frame_shape), 100, np.uint16)
        file["exchange/theta"] = geometry.angles_deg
    return exact.truth * scale
