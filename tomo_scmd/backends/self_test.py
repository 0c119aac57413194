"""Back end self-test, needed because a GPU or its library can return zeros without an error."""

from collections.abc import Callable

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry, Grid, ParallelBeam
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.runtime.array_dispatch import to_host

_GRID_SIZE = 8


def run_self_test(
    create_operator: Callable[[Geometry, Grid], Operator], to_device: Callable[[Array], Array]
) -> str | None:
    """Check a back end at 0° and 90°, where projections equal the volume's column and row sums.

    Args:
        create_operator: Factory of the operator under test.
        to_device: Copies a host array to the device under test.

    Returns:
        A clause that describes the failure, or None if both directions are correct to 1%.
    """
    operator = create_operator(ParallelBeam([0, 90], _GRID_SIZE), Grid(_GRID_SIZE, 1.0))
    volume = np.random.default_rng(0).random((_GRID_SIZE, _GRID_SIZE, 2), np.float32)
    expected = np.stack([volume.sum(axis=0), volume.sum(axis=1)[::-1]])
    if not np.allclose(to_host(operator.forward(to_device(volume))), expected, 0.01):
        return "it computes a known projection incorrectly"
    back_projection = to_device(np.zeros_like(volume))
    operator.add_adjoint(to_device(expected), back_projection)
    if not np.allclose(to_host(back_projection), expected[0] + expected[1, ::-1, None], 0.01):
        return "it computes a known back projection incorrectly"
    return None
