"""Time each preparation step alone, against its equivalent in Algotom or scikit-image."""

from collections.abc import Callable, Iterator

import numpy as np
from algotom.prep import calculation, correction, filtering, removal
from skimage import transform

import tomo_scmd as tomo
from benchmarks.sweep.cases import SHAPES, PeerTiming, Shape, Timing, measure_seconds, simulate_scan
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.corrections import phase_retrieval
from tomo_scmd.preprocess.corrections.dead_pixels import find_dead_pixels
from tomo_scmd.preprocess.corrections.fixed_pattern import FixedPatternEstimator, OffsetSpectra
from tomo_scmd.preprocess.corrections.frame_warp import FrameWarp
from tomo_scmd.preprocess.corrections.stripes import estimate_isolated_stripes
from tomo_scmd.preprocess.corrections.zingers import find_zingers
from tomo_scmd.preprocess.estimators import beam_drift, beam_intensity
from tomo_scmd.preprocess.estimators.air import estimate_air_offset
from tomo_scmd.preprocess.estimators.motion import tilt_series_alignment
from tomo_scmd.preprocess.estimators.noise import estimate_noise_std
from tomo_scmd.preprocess.estimators.rotation_center import estimate_center
from tomo_scmd.preprocess.stripe_bands import average_view_groups, count_bands

Operation = Callable[[], object]


def build_cases(shape: Shape) -> dict[str, tuple[Operation, tuple[str, int, Operation] | None]]:
    """Map each step's name to its call on the stack, and its peer's (name, call count, call)."""
    slice_count, column_count, view_count = shape
    scan = simulate_scan(shape)
    data, geometry = scan.stack * (2 / scan.stack.max()), scan.geometry
    angles, centers = geometry.angles_deg, np.full(slice_count, geometry.center)
    counts, flat = (
        100 + 3000 * np.exp(-data),
        np.full((slice_count, column_count), 3100, np.float32),
    )
    dark, ones, sinogram = flat - 3000, np.ones_like(data), counts[:, slice_count // 2] / 3000
    # The estimators use a sample of the rows.
    sample = data[:, :: -(-slice_count // 12)]
    warp = FrameWarp(0.5, (slice_count / 2, geometry.center), np.zeros((view_count, 2)))
    spectra = OffsetSpectra((0.01,) * count_bands(column_count), None)

    def remove_stripes() -> object:
        groups = average_view_groups(data, angles)
        offsets, _ = FixedPatternEstimator(data, geometry, groups, centers).estimate_offsets(
            spectra
        )
        offsets += estimate_isolated_stripes(groups.means, centers)
        return data - offsets.astype(np.float32)

    cases = {
        "Flat field": (
            lambda: tomo.Scan.from_counts(counts, geometry, flats=flat[None], darks=dark[None]),
            ("Algotom", 1, lambda: -np.log(correction.flat_field_correction(counts, flat, dark))),
        ),
        "Dead pixels": (
            lambda: find_dead_pixels(data, centers),
            ("Algotom", slice_count, lambda: removal.remove_dead_stripe(sinogram, size=11)),
        ),
        "Zingers": (
            lambda: find_zingers(data, angles, 5, True),
            ("Algotom", slice_count, lambda: removal.remove_zinger(sinogram, 0.08)),
        ),
        "Rings": (
            remove_stripes,
            ("Algotom", slice_count, lambda: removal.remove_all_stripe(sinogram, 3, 31, 5)),
        ),
        "Center": (
            lambda: estimate_center(sample, geometry),
            ("Algotom", 1, lambda: calculation.find_center_vo(sinogram)),
        ),
        "Phase retrieval": (
            lambda: phase_retrieval.retrieve_phase(data.copy(), 2),
            ("Algotom", view_count, lambda: filtering.fresnel_filter(counts[0], 100, 2, pad=16)),
        ),
        "Binning": (
            lambda: bin_array(data, 2),
            ("scikit-image", 1, lambda: transform.downscale_local_mean(data, (1, 1, 2))),
        ),
        "Drift and air": (
            lambda: (
                beam_drift.find_open_columns(sample, False),
                beam_drift.estimate_drift(sample, np.arange(4), False),
                estimate_air_offset(sample, 0.02),
            ),
            None,
        ),
        "Blank views": (
            lambda: beam_intensity.find_blank_views(data, ones == 0, angles, True),
            None,
        ),
        "Noise": (lambda: estimate_noise_std(sample, np.ones_like(sample), angles), None),
        "`prepare`, all steps": (lambda: tomo.prepare(scan), None),
    }
    if slice_count >= 7:
        cases["Tilt"] = (
            lambda: warp.apply(data, None, 0, np.arange(slice_count)),
            ("scikit-image", view_count, lambda: transform.rotate(data[0], 0.5, order=3)),
        )
        cases["Alignment"] = (
            lambda: tilt_series_alignment.estimate_shifts(data.__getitem__, angles),
            None,
        )
    return cases


def measure_timings() -> Iterator[Timing]:
    for run_step, peer in build_cases(SHAPES[1]).values():  # Loads libraries and kernels.
        run_step()
        if peer:
            peer[2]()
    for shape in SHAPES:
        for operation, (run_step, peer) in build_cases(shape).items():
            peers = ()
            if peer:
                name, call_count, run_peer = peer
                peers = (PeerTiming(name, call_count * measure_seconds(run_peer)),)
            yield Timing(operation, shape, measure_seconds(run_step), shape.ray_count, peers)
