"""Detect faulty flats and darks, by comparing each frame with its series and the projections.

Frames are compared by the mean of a few hundred tiles, on a sample of rows that spans the detector.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Doubles, Indices, Mask
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.index_ranges import format_runs

SAMPLE_VIEW_COUNT = 6
_SAMPLE_ROW_COUNT = 24
_TILE_WIDTH, _MAX_TILES_PER_ROW = 8, 32
# A deviation counts from this many standard deviations of a tile's noise.
_MIN_SIGNIFICANCE = 7
# The excess of a faulty dark, as a fraction of the open beam.
_MIN_DARK_EXCESS = 0.02
# The local attenuation in a faulty flat, and the relative deviation of its overall intensity.
_MIN_FLAT_ATTENUATION, _MIN_INTENSITY_DEVIATION = 0.03, 0.1


class _Tiles(NamedTuple):
    means: Doubles
    """Shape (frames, tiles)."""
    noise: Doubles
    """The standard deviation of each frame's tile means, shape (frames,)."""
    is_unwritten: Mask
    """Whether all of a tile's values are zero or not finite, shape (frames, tiles)."""
    rows: Indices
    """Each tile's row in the sample, shape (tiles,)."""


def select_screening_rows(height: int) -> Indices:
    """Return evenly spaced rows, including the first and last, where incomplete frames differ."""
    return np.linspace(0, height - 1, min(height, _SAMPLE_ROW_COUNT)).round().astype(np.intp)


def find_faulty_references(
    flats: NDArray[Any], darks: NDArray[Any], views: NDArray[Any], series_labels: Indices
) -> tuple[Indices, Indices]:
    """Find the flats and darks that are mislabeled, incomplete, unlit or show the object.

    Args:
        flats: Stored values, shape (frames, rows, columns). There may be no frames.
        darks: The same pixels of the darks.
        views: The same pixels of a few projections.
        series_labels: For each flat, a number that is equal among consecutively acquired flats.

    Returns:
        The indices of the faulty flats and of the faulty darks; never all frames of either kind.
    """
    is_faulty_flat, is_faulty_dark = np.zeros(len(flats), bool), np.zeros(len(darks), bool)
    if views.shape[2] >= _TILE_WIDTH and max(len(flats), len(darks)) > 1:
        with np.errstate(all="ignore"):
            flat_tiles, dark_tiles, view_tiles = map(_measure_tiles, (flats, darks, views))
            dark = np.zeros(view_tiles.means.shape[1])
            if len(darks):
                is_faulty_dark = _find_faulty_darks(dark_tiles, flat_tiles, view_tiles)
                dark = dark_tiles.means[~is_faulty_dark].mean(axis=0)
            if len(flats) > 1:
                beams = flat_tiles._replace(means=flat_tiles.means - dark)
                is_faulty_flat = _find_faulty_flats(beams, view_tiles.means - dark, series_labels)
    return np.flatnonzero(is_faulty_flat), np.flatnonzero(is_faulty_dark)


def describe_excluded_frames(kind: str, indices: Indices, frame_count: int) -> list[Diagnostic]:
    """Report the faulty frames of one `kind`, "flats" or "darks", if there are any."""
    message = (
        f"The {kind} {format_runs(indices)} ({len(indices)} of {frame_count}) differ from their "
        "series, and are excluded."
    )
    return [Diagnostic(f"excluded_{kind}", message)] if len(indices) else []


def _measure_tiles(frames: NDArray[Any]) -> _Tiles:
    tile_count = min(frames.shape[2] // _TILE_WIDTH, _MAX_TILES_PER_ROW)
    columns = np.linspace(0, frames.shape[2] - 1, tile_count * _TILE_WIDTH).round().astype(np.intp)
    values = frames[..., columns].astype(float)
    values[~np.isfinite(values)] = 0
    values = values.reshape(len(frames), frames.shape[1] * tile_count, _TILE_WIDTH)
    # Omitting the maximum removes zingers.
    means = (values.sum(axis=2) - values.max(axis=2)) / (_TILE_WIDTH - 1)
    noise = np.zeros(len(frames))
    if len(frames) > 1:
        # A difference of frames cancels the fixed pattern. The closer neighbor is the valid one.
        differences = np.abs(np.diff(np.diff(values, axis=0), axis=2)).mean(axis=2)
        stds = np.quantile(differences, 0.75, axis=1) / (1.6 * np.sqrt(_TILE_WIDTH - 1))
        noise = np.minimum(np.append(stds, np.inf), np.insert(stds, 0, np.inf))
    return _Tiles(means, noise, ~values.any(axis=2), np.arange(means.shape[1]) // tile_count)


def _find_incomplete_frames(tiles: _Tiles, is_reference: Mask) -> Mask:
    """Flag the frames with unwritten tiles where a reference frame is clearly above zero."""
    if not is_reference.any():
        return np.zeros(len(is_reference), bool)
    levels = tiles.means[is_reference].max(axis=0)
    has_signal = levels > max(_MIN_SIGNIFICANCE * tiles.noise[is_reference].min(), 2)
    return np.asarray((tiles.is_unwritten & has_signal).mean(axis=1) > 0.01)


def _find_faulty_darks(darks: _Tiles, flats: _Tiles, views: _Tiles) -> Mask:
    """Light only adds signal, so the reference is the darkest complete frame, not the majority."""
    is_below_views = np.mean(darks.means < 0.8 * np.median(views.means, axis=0), axis=1) > 0.9
    is_faulty = _find_incomplete_frames(darks, is_below_views)
    if is_faulty.all():
        return ~is_faulty
    index = np.where(is_faulty, np.inf, darks.means.mean(axis=1)).argmin()
    lit_frames = np.concatenate([flats.means, views.means]) - darks.means[index]
    beam = np.median(np.quantile(lit_frames, 0.9, axis=1))
    excess = np.quantile(darks.means - darks.means[index], 0.98, axis=1)
    threshold = max(_MIN_DARK_EXCESS * beam, _MIN_SIGNIFICANCE * darks.noise.min())
    return is_faulty | (excess > threshold) if beam > 0 else is_faulty


def _find_faulty_flats(beams: _Tiles, views: Doubles, series_labels: Indices) -> Mask:
    """`beams` and `views` are dark-subtracted. Intensity and profile may vary among series."""
    levels, view_level = np.quantile(beams.means, 0.9, axis=1), np.quantile(views, 0.95)
    is_valid = (levels > 0.3 * levels.max()) | (levels > 0.5 * view_level)
    is_valid &= ~_find_incomplete_frames(beams, is_valid)
    if is_valid.sum() > 1:
        candidates = beams._replace(means=beams.means[is_valid], noise=beams.noise[is_valid])
        is_valid[is_valid] = ~_find_obstructed_flats(candidates, views, series_labels[is_valid])
    for label in np.unique(series_labels):
        indices = np.flatnonzero(is_valid & (series_labels == label))
        if len(indices) >= 3:
            deviations = np.abs(levels[indices] / np.median(levels[indices]) - 1)
            noise = np.median(beams.noise[indices] / np.abs(levels[indices]))
            threshold = max(_MIN_INTENSITY_DEVIATION, 8 * np.median(deviations), 3 * noise)
            is_valid[indices[deviations > threshold]] = False
    return ~is_valid if is_valid.any() else is_valid


def _find_obstructed_flats(tiles: _Tiles, views: Doubles, series_labels: Indices) -> Mask:
    """Flag the flats with a local attenuation that is unusual in their series, or the object's."""
    beams, noise = tiles.means, np.median(tiles.noise)
    # The least obstructed frame is the one that is closest to the envelope of all.
    normalized = beams / np.quantile(beams, 0.9, axis=1, keepdims=True)
    reference = beams[normalized.mean(axis=1).argmax()]
    is_lit = reference > max(0.3 * np.quantile(reference, 0.9), 2 * _MIN_SIGNIFICANCE * noise)
    if is_lit.sum() < 4:
        return np.zeros(len(beams), bool)
    attenuations, view_attenuations = (
        -np.log(np.maximum(frames[:, is_lit] / reference[is_lit], 0.01))
        for frames in (beams, views)
    )
    min_amplitude = max(
        _MIN_FLAT_ATTENUATION, _MIN_SIGNIFICANCE * noise / np.median(reference[is_lit])
    )
    # A beam that moves also changes the flats and the views alike, but mostly along the height.
    profiles, view_profiles = (
        _subtract_row_means(values, tiles.rows[is_lit])
        for values in (attenuations, view_attenuations)
    )
    correlations = np.corrcoef(profiles, view_profiles)[: len(beams), len(beams) :]
    min_object_amplitude = max(min_amplitude, 0.5 * np.median(_compute_amplitudes(view_profiles)))
    is_obstructed = (correlations > 0.7).any(axis=1)
    is_obstructed &= _compute_amplitudes(profiles) > min_object_amplitude
    for label in np.unique(series_labels):
        indices = np.flatnonzero(~is_obstructed & (series_labels == label))
        if len(indices) >= 3:
            baseline = np.quantile(attenuations[indices], 0.25, axis=0)
            deviations = _compute_amplitudes(attenuations[indices] - baseline)
            threshold = max(min_amplitude, 6 * np.quantile(deviations, 0.35))
            is_obstructed[indices[deviations > threshold]] = True
    return np.asarray(is_obstructed)


def _compute_amplitudes(attenuations: Doubles) -> Doubles:
    """Return each frame's robust range over its tiles."""
    return np.asarray(np.ptp(np.quantile(attenuations, [0.1, 0.99], axis=1), axis=0))


def _subtract_row_means(values: Doubles, rows: Indices) -> Doubles:
    """Center (frames, tiles) `values` within each of the tiles' ascending `rows`."""
    _, starts, counts = np.unique(rows, return_index=True, return_counts=True)
    return values - np.repeat(np.add.reduceat(values, starts, axis=1) / counts, counts, axis=1)
