"""Results with synthetic images, for tests of the writers."""

import numpy as np

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles
from tomo_scmd.reconstruction.result import PassState, Result
from tomo_scmd.scan.diagnostics import Diagnostic


def make_random_image(*shape):
    return np.random.default_rng(0).uniform(-0.5, 2, shape).astype(np.float32)


def make_result(image, unit="um"):
    """Return a result with a voxel size of 2, a slice spacing of 1.5 and a non-ASCII note."""
    recipe = tomo.Recipe.from_values(voxel_size=2, unit=unit, strength=3)
    geometry = tomo.ParallelBeam(make_angles(5), 8, pixel_size=1.5)
    diagnostics = (Diagnostic("test", "Größe\n= 1 µm"),)
    return Result(image, recipe, geometry, (PassState(1, 0.5),), diagnostics, 7, 6)
