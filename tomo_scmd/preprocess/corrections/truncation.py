"""Continue the views of an object that is wider than the detector."""

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry


def extend_truncated_views(
    data: Array, geometry: Geometry, max_radius: float
) -> tuple[Array, Geometry]:
    """Continue each side of each view as the uniform disk that has its edge and middle values.

    The measured rays hardly determine the level of a truncated object, so an iterative method keeps
    that of its start. FBP of these views has nearly the right one.

    Args:
        data: Line integrals on the host or a GPU, shape (views, columns, rows).
        geometry: The geometry of `data`, with the rotation axis on the detector.
        max_radius: The largest radius of a disk, which is centered on the axis.

    Returns:
        The wider data, and its geometry.
    """
    column_count = geometry.columns
    pad = min(round(max_radius / geometry.axis_pixel_size - column_count / 2) + 1, column_count)
    middle = data[:, 3 * column_count // 10 : 7 * column_count // 10 + 1]
    middle = np.maximum(np.median(middle, axis=1, keepdims=True), 1e-20)
    extensions = []
    for edge, direction in (0, -1), (column_count - 1, 1):
        distances = geometry.compute_ray_distances(edge + direction * np.arange(pad + 1))
        squares = (distances / max_radius).astype(np.float32) ** 2
        edge_square, values = float(squares[0]), data[:, edge : edge + 1]
        ratios = np.clip(values, 0, middle) / middle
        # The squared distance from the edge to the disk's rim, in the same unit.
        spans = edge_square * ratios**2 / (1 - ratios**2 + 1e-6)
        spans = np.minimum(spans, max(1 - edge_square, 0)) + 1e-12
        offsets = np.asarray(squares[1:, None] - edge_square, like=data)
        extensions.append((values * np.sqrt(np.clip(1 - offsets / spans, 0, 1)))[:, ::direction])
    extended = np.concatenate([extensions[0], data, extensions[1]], axis=1)
    return extended, geometry.pad_columns(pad, pad)
