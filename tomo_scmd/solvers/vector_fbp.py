"""Filtered back projection for helical scans, laminography and other trajectories.

The views are filtered as in FDK. Their redundancy depends on the voxel, so it is divided during
the back projection. The result is approximate unless the orbit is a circle and the beam parallel.
"""

import math

import numpy as np
from scipy.ndimage import map_coordinates

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Grid, VectorGeometry, orbit, projective
from tomo_scmd.geometry.projective import dot_rows, normalize_rows, split_vectors
from tomo_scmd.operators.cpu.ray_tracing import back_project_normalized
from tomo_scmd.operators.vector import compute_index_bases
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.runtime.chunks import run_on_view_chunks
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.solvers.fbp_filter import compute_padding, compute_response, pad_and_filter

_MIN_VIEWS_PER_BIN, _MAX_BIN_COUNT = 4, 24
_MIN_TANGENT_COSINE = 0.9
# The fraction of the detector over which the weight falls to that of an extrapolated column.
_TAPER_FRACTION, _MIN_WEIGHT = 0.2, 1e-4


def reconstruct_trajectory(
    geometry: VectorGeometry, data: Array, grid: Grid, window: str, is_fourier: bool
) -> Array:
    """Implement `reconstruct_fbp` for any trajectory, on the CPU."""
    box, views = grid.get_box(geometry, geometry.rows), to_host(data)
    geometry, views = _orient_detector(geometry, views)
    pads = compute_padding(geometry, grid)
    padded = geometry.pad_columns(*pads)
    bases, normals = geometry.compute_ray_bases(), geometry.compute_central_directions()
    columns, rows = np.arange(padded.columns, dtype=float) - pads[0], np.arange(geometry.rows)
    middle_rays = projective.evaluate_rays(bases, columns, (geometry.rows - 1) / 2)[1]
    cosines = dot_rows(normalize_rows(middle_rays), normals[:, None])
    inclination_cosines = np.linalg.norm(np.cross(normals, geometry.rotation_axis), axis=1)
    pitches = np.linalg.norm(np.cross(geometry.vectors[:, 6:9], normals), axis=1)
    gains = (inclination_cosines * grid.voxel_size / pitches)[:, None] / cosines**2
    response = compute_response(geometry, grid, window, padded.columns)
    filtered = np.empty((geometry.views, padded.columns, geometry.rows), np.float32)

    def filter_views(chunk: slice) -> None:
        rays = projective.evaluate_rays(bases[chunk], np.arange(geometry.columns)[:, None], rows)[1]
        weights = np.abs(dot_rows(normalize_rows(rays), normals[chunk, None, None]))
        filtered[chunk] = pad_and_filter(views[chunk] * weights.astype(np.float32), pads, response)
        filtered[chunk] *= gains[chunk, :, None]

    run_on_view_chunks(filter_views, filtered)
    arcs_deg = _compute_arcs(geometry.angles_deg)
    bin_count = int(np.clip(180 / np.median(arcs_deg) / _MIN_VIEWS_PER_BIN, 1, _MAX_BIN_COUNT))
    azimuths_deg = orbit.compute_azimuths_deg(geometry.rotation_axis, middle_rays)
    bins = azimuths_deg % 180 * (bin_count / 180 * (1 - 1e-6))
    column_weights = np.outer(arcs_deg, _compute_taper(columns, geometry.columns))
    column_weights *= cosines**2
    volume = np.empty((*box.shape[1:], box.shape[0]), np.float32)
    run_parallel_for(
        back_project_normalized,
        len(volume),
        volume,
        projective.compute_projection_matrices(compute_index_bases(padded, box)),
        filtered,
        bins.astype(np.float32),
        column_weights.astype(np.float32),
        _compute_taper(np.arange(geometry.rows + 1, dtype=float) - 0.5, geometry.rows).astype(
            np.float32
        ),
        bin_count,
        work=volume.size * geometry.views,
    )
    return np.asarray(volume, like=data)


def _orient_detector(geometry: VectorGeometry, data: Array) -> tuple[VectorGeometry, Array]:
    """Resample the views, if needed, on a detector whose rows follow the source's motion.

    The ramp filter acts along the rows. It would miss in a transposed or a stationary detector.
    """
    source, center, column_step, _ = split_vectors(geometry.vectors)
    tangents = np.cross(geometry.compute_central_directions(), geometry.rotation_axis)
    cosines = dot_rows(normalize_rows(tangents), normalize_rows(column_step))
    if np.abs(cosines).mean() > _MIN_TANGENT_COSINE:
        return geometry, data
    rays = normalize_rows(center - source if geometry.beam == "cone" else source)
    tangents = np.cross(rays, orbit.fit_rotation_axis(rays))
    # A ray along the axis has no tangent, and keeps its own rows.
    tangents = normalize_rows(tangents + 1e-9 * np.cross(rays, normalize_rows(column_step)))
    steps = np.hstack([tangents, np.cross(tangents, rays)]) * geometry.pixel_size
    size = max(geometry.rows, geometry.columns)
    vectors = np.hstack([source, center, steps])
    oriented = VectorGeometry(vectors, rows=size, columns=size, beam=geometry.beam)
    pixels = np.concatenate([np.indices((size, size)), np.ones((1, size, size))])
    resampled = np.empty((len(data), size, size), np.float32)
    for view, matrix in enumerate(geometry.compute_projection_matrices()):
        points = oriented[view].compute_ray_bases()[0].sum(axis=0)
        homography = matrix @ np.r_[points.T, [[0, 0, 1]]]
        columns, rows, depths = np.tensordot(homography, pixels, 1)
        coordinates = np.array([columns, rows]) / np.maximum(depths, 1e-9)
        map_coordinates(data[view], coordinates, resampled[view], order=1, mode="nearest")
    return oriented, resampled


def _compute_arcs(angles_deg: Doubles) -> Doubles:
    """Return the rotation that each view stands for. A gap does not count toward its neighbors."""
    angles, indices, counts = np.unique(
        angles_deg.round(4), return_inverse=True, return_counts=True
    )
    if len(angles) < 2:
        return np.full(len(angles_deg), 180.0)
    arcs = np.gradient(angles)
    median = np.median(arcs)
    return np.asarray((np.clip(arcs, median / 3, 3 * median) / counts)[indices])


def _compute_taper(positions: Doubles, pixel_count: int) -> Doubles:
    """Return weights that fall smoothly toward both ends of `pixel_count` pixels."""
    distances = np.minimum(positions + 0.5, pixel_count - 0.5 - positions)
    fractions = np.clip(distances / (_TAPER_FRACTION * pixel_count), 0, 1)
    return np.asarray(np.sin(math.pi / 2 * fractions) ** 2 + _MIN_WEIGHT)
