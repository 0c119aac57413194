"""A comparison's scans with simulated defects: as measured, and as `prepare` corrects them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from tomo_scmd.array_types import Array, Mask
from tomo_scmd.errors import InputError
from tomo_scmd.loading.load import prepare
from tomo_scmd.scan.model import Scan
from tomo_scmd.simulation.defects import Defects
from tomo_scmd.simulation.simulate import add_defects

CORRECTED_SUFFIX = " corrected"
_METAL_MARGIN = 2


class Reference(NamedTuple):
    """The true image, if there is one, and the voxels in and beside metal, which are not scored."""

    truth: Array | None
    is_excluded: Mask | None = None

    def mask_image(self, image: Array) -> Array:
        if self.truth is None or self.is_excluded is None:
            return image
        return np.where(self.is_excluded, self.truth, image)


def add_scan_defects(scan: Scan, defects: Defects, seed: int) -> tuple[Scan, Reference]:
    """Return a simulated `scan` with `defects`, and what to score its images against.

    The metal in the true image is clipped to the object's range, which is the peak of the PSNR.
    """
    if not defects:
        return scan, Reference(scan.truth)
    if scan.truth is None or scan.truth_grid is None or scan.is_prepared:
        raise InputError("defects need a scan from simulate. Omit defects, or simulate the scan.")
    truth = scan.truth.reshape(-1, *scan.truth.shape[-2:])
    data, pins = add_defects(
        scan.stack.astype(float), truth, scan.geometry, scan.truth_grid, defects, seed
    )
    is_excluded = binary_dilation(pins > 0, iterations=_METAL_MARGIN, axes=(1, 2))
    truth = np.minimum(truth + pins, truth.max()).reshape(scan.truth.shape)
    scan = scan.replace(data=data.astype(np.float32).reshape(scan.data.shape), truth=truth)
    return scan, Reference(truth, is_excluded.reshape(truth.shape))


def list_scan_variants(scan: Scan, defects: Defects) -> dict[str, Scan]:
    """Return the scans to reconstruct, by the suffix of their methods' labels."""
    if not defects:
        return {"": scan}
    # A user knows the geometry, and whether there is metal. The rest is estimated from the data.
    known = {"center": scan.geometry.center, "tilt_deg": 0, "reverse": False, "angle_scale": 1}
    corrected = prepare(scan, recipe=None, metal=bool(defects.metal), **known)
    return {"": scan, CORRECTED_SUFFIX: corrected}
