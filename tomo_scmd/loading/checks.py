"""Problems with a scan that do not prevent its reconstruction."""

import numpy as np

from tomo_scmd.geometry.directions import covers_all_directions, find_widest_gap
from tomo_scmd.loading.resolved_scan import ResolvedScan
from tomo_scmd.preprocess.estimators.rotation_center import is_object_truncated
from tomo_scmd.scan.model import Scan


def list_scan_warnings(resolved: ResolvedScan, scan: Scan) -> list[str]:
    """Check the file that `resolved` reads, and one of its slices, `scan`."""
    angles_deg, reader, warnings = scan.geometry.angles_deg, resolved.reader, []
    _, gap_deg = find_widest_gap(angles_deg)
    if not covers_all_directions(angles_deg) and gap_deg > 15:
        warnings.append(
            f"No view lies within an arc of {gap_deg:.0f}°, so edges along it will be blurred."
        )
    if size := scan.settings.get("size"):
        warnings.append(f"This is an offset scan; its full diameter is {size} voxels.")
    elif is_object_truncated(scan.stack):
        warnings.append("The detector cuts the object off, so its levels may be offset.")
    if scan.weights is not None and (excluded := float(np.mean(scan.weights == 0))) > 0.05:
        warnings.append(f"{excluded:.0%} of the values have no weight. Check the flats and darks.")
    if reader.is_from_counts and np.median(scan.data) < -0.1:
        warnings.append(
            "Most values are brighter than the flats. Check that those belong to this scan."
        )
    return warnings
