"""Screen and flat-field counts that are in memory, as the preparation steps do for a file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array, Doubles, get_spaced_indices
from tomo_scmd.scan import detector_limits, reference_frames
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.flat_field import (
    compute_mean_frame,
    convert_to_line_integrals,
    mask_unlit_pixels,
)
from tomo_scmd.scan.starved_rays import STARVED_RAYS_MESSAGE, restore_starved_rays
from tomo_scmd.scan.unlit_rows import UNLIT_ROWS_MESSAGE, find_unlit_rows


def convert_counts(
    counts: NDArray[Any], flats: NDArray[Any], darks: NDArray[Any], angles_deg: Doubles
) -> tuple[Array, Array, list[Diagnostic]]:
    """Convert projections to line integrals. All stacks are (frames, rows, columns).

    Returns:
        The line integrals, which are not finite where a ray has no valid value; the (rows, columns)
        open beam; and the findings.
    """
    rows = reference_frames.select_screening_rows(counts.shape[1])
    view_indices = get_spaced_indices(len(counts), reference_frames.SAMPLE_VIEW_COUNT)
    sample = np.ix_(view_indices, rows)
    gap_values = detector_limits.find_gap_values(counts[sample], flats[:, rows])
    diagnostics = detector_limits.describe_gap_values(gap_values, counts[sample])
    counts, flats, darks = (
        detector_limits.mask_gap_values(frames, gap_values) for frames in (counts, flats, darks)
    )
    faulty_flats, faulty_darks = reference_frames.find_faulty_references(
        flats[:, rows], darks[:, rows], counts[sample], np.zeros(len(flats), np.intp)
    )
    diagnostics += reference_frames.describe_excluded_frames("flats", faulty_flats, len(flats))
    diagnostics += reference_frames.describe_excluded_frames("darks", faulty_darks, len(darks))
    flats, darks = np.delete(flats, faulty_flats, axis=0), np.delete(darks, faulty_darks, axis=0)
    if level := detector_limits.find_saturation_level(counts[sample], flats[:, rows]):
        message = f"The detector saturates at {level:.0f}. Only load corrects that, from a file."
        diagnostics.append(Diagnostic("saturation", message, "warning"))
    dark = compute_mean_frame(darks)
    beam = mask_unlit_pixels(compute_mean_frame(flats) - dark)
    beam[find_unlit_rows(np.subtract(flats[0], darks[0], dtype=np.float32))] = 0
    data = np.subtract(counts, dark, dtype=np.float32)
    convert_to_line_integrals(data, beam)
    if unlit_count := np.count_nonzero(~beam.any(axis=1)):
        diagnostics.append(Diagnostic("unlit", UNLIT_ROWS_MESSAGE.format(unlit_count)))
    if starved_count := np.count_nonzero(restore_starved_rays(data, angles_deg)):
        diagnostics.append(Diagnostic("starved_rays", STARVED_RAYS_MESSAGE.format(starved_count)))
    return data, beam, diagnostics
