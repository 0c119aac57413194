"""Cone beam on the CPU against RTK (`itk-rtk`) and mbirjax, which must be installed.

Each peer's setting is chosen with the true image, and only the run at that setting is timed. The
peers do not model an object that is taller than the volume, so only the middle slices are scored.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import (
    SEED,
    make_cone_beam,
    measure_min_seconds,
    print_row,
    time_call,
)

SIZE, VIEW_COUNT, NOISE = 96, 135, 0.03
_MIN_PSNR_GAIN, _MAX_PASSES = 0.05, 20

Trial = tuple[str, np.ndarray, float]
"""A setting, the (z, y, x) image in any orientation about z, and the seconds."""


def compute_best_orientation_psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """Return the PSNR in the best of the image's 16 flips and rotations about z."""
    middle = slice(len(truth) // 4, -(len(truth) // 4))
    image, truth = image[middle], truth[middle]
    return max(
        tomo.psnr(np.rot90(image[::z_step, ::y_step], turns, (1, 2)), truth)
        for z_step, y_step, turns in itertools.product((1, -1), (1, -1), range(4))
    )


class RtkScan:
    """A scan in RTK's types. Its rotation axis is y."""

    def __init__(self, scan: tomo.Scan, direction: int) -> None:
        import itk

        self.itk, beam = itk, scan.geometry
        self.geometry = itk.RTK.ThreeDCircularProjectionGeometry.New()
        for angle in direction * beam.angles_deg:
            self.geometry.AddProjection(beam.source_to_axis, beam.source_to_detector, float(angle))
        self.projections = self._create_image(scan.data, beam.pixel_size)
        self.voxel_size, self.shape = beam.axis_pixel_size, scan.truth.shape

    def _create_image(self, values: np.ndarray, spacing: float) -> object:
        image = self.itk.image_from_array(np.array(values, np.float32))
        image.SetSpacing([spacing] * 3)
        image.SetOrigin([-(count - 1) / 2 * spacing for count in values.shape[::-1]])
        return image

    def run_filter(
        self, name: str, start: np.ndarray | None = None, **settings: object
    ) -> tuple[np.ndarray, float]:
        """Return the (z, y, x) image of a reconstruction filter, and its time in seconds."""
        template = getattr(self.itk.RTK, f"{name}ConeBeamReconstructionFilter")
        instance = template[next(iter(template))].New()  # The first types are float32.
        volume = np.zeros(self.shape) if start is None else start.swapaxes(0, 1)
        volume = self._create_image(volume, self.voxel_size)
        if hasattr(instance, "SetInputVolume"):
            instance.SetInputVolume(volume)
            instance.SetInputProjectionStack(self.projections)
            weights = np.ones(self.itk.array_view_from_image(self.projections).shape)
            instance.SetInputWeights(self._create_image(weights, self.projections.GetSpacing()[0]))
        else:
            instance.SetInput(0, volume)
            instance.SetInput(1, self.projections)
        instance.SetGeometry(self.geometry)
        for key, value in settings.items():
            getattr(instance, f"Set{key}")(value)
        seconds = time_call(instance.Update)[1]
        return self.itk.array_from_image(instance.GetOutput()).swapaxes(0, 1), seconds


def iterate_rtk_sart(rtk: RtkScan) -> Iterator[Trial]:
    image, total_seconds = None, 0.0
    for count in itertools.count(1):
        image, seconds = rtk.run_filter(
            "SART", image, NumberOfIterations=1, Lambda=0.15, EnforcePositivity=True
        )
        total_seconds += seconds
        yield f"{count} iterations", image, total_seconds


def iterate_rtk_tv(rtk: RtkScan) -> Iterator[Trial]:
    """Conjugate gradients from FDK, alternating with nonnegativity and TV denoising."""
    start, start_seconds = rtk.run_filter("FDK")
    for strength in 0.01 * start.max() * 2.0 ** np.arange(1, 8, 1.5):
        image, seconds = rtk.run_filter(
            "RegularizedConjugateGradient", start, MainLoop_iterations=3, CG_iterations=3,
            PerformPositivity=True, PerformTVSpatialDenoising=True, TV_iterations=10,
            GammaTV=float(strength),
        )  # fmt: skip
        yield f"TV strength {strength:.2g}", image, start_seconds + seconds


def iterate_mbirjax(scan: tomo.Scan, score: Callable) -> Iterator[Trial]:
    """Its defaults with nonnegativity, and then more smoothing. Compilation is not timed."""
    import mbirjax

    beam = scan.geometry
    pitch = beam.pixel_size  # mbirjax's unit of length.
    distances = beam.source_to_detector / pitch, beam.source_to_axis / pitch

    def to_image(volume: object) -> np.ndarray:
        return np.moveaxis(np.asarray(volume), 2, 0) / pitch

    models = (
        mbirjax.ConeBeamModel(scan.data.shape, direction * np.deg2rad(beam.angles_deg), *distances)
        for direction in (1, -1)
    )
    model = max(models, key=lambda model: score(to_image(model.direct_recon(scan.data))))
    model.set_params(verbose=0, positivity_flag=True)

    def reconstruct(**options: int) -> np.ndarray:
        return to_image(model.recon(scan.data, logfile_path=None, print_logs=False, **options)[0])

    reconstruct(max_iterations=4)
    for sharpness in 1.0, -0.5, -2.0:
        model.set_params(sharpness=sharpness)
        yield f"sharpness {sharpness:g}", *time_call(reconstruct)


def compare_with_peer(name: str, trials: Iterator[Trial], scan: tomo.Scan, score: Callable) -> None:
    best_psnr, best_setting, best_seconds = -np.inf, "", 0.0
    for setting, image, seconds in trials:
        psnr = score(image)
        print(f"{name}, {setting}: {psnr:.2f} dB in {seconds:.1f} s", file=sys.stderr)
        if not psnr > best_psnr + _MIN_PSNR_GAIN:
            break
        best_psnr, best_setting, best_seconds = psnr, setting, seconds
    results = tomo.iterate(scan, passes=_MAX_PASSES)
    passes = next((len(r.history) for r in results if score(r.image) >= best_psnr), 0)
    reconstruct = functools.partial(tomo.reconstruct, scan, passes=passes)
    seconds = measure_min_seconds(reconstruct) if passes else np.inf
    print_row(
        f"To the {best_psnr:.1f} dB of {name} ({best_setting})",
        f"{seconds:.2f} s against {best_seconds:.1f} s: {best_seconds / seconds:.0f}×",
        "≥ 10×",
        best_seconds >= 10 * seconds,
    )


def main() -> None:
    scan = tomo.simulate("ellipses", make_cone_beam(SIZE, VIEW_COUNT), noise=NOISE, seed=SEED)
    score = functools.partial(compute_best_orientation_psnr, truth=scan.truth)
    # In a divergent beam, no flip of the image compensates for the direction of rotation.
    candidates = (RtkScan(scan, direction) for direction in (1, -1))
    rtk = max(candidates, key=lambda candidate: score(candidate.run_filter("FDK")[0]))
    image, rtk_seconds = min((rtk.run_filter("FDK") for _ in range(2)), key=lambda pair: pair[1])
    reconstruct_fdk = functools.partial(tomo.reconstruct, scan, method="fbp", window="ramp")
    seconds = measure_min_seconds(reconstruct_fdk)
    print_row(
        f"FDK, {SIZE}³, {VIEW_COUNT} views, against RTK's",
        f"{seconds:.2f} s against {rtk_seconds:.2f} s: {rtk_seconds / seconds:.0f}×; "
        f"{score(reconstruct_fdk().image):.1f} and {score(image):.1f} dB",
        "≥ 2×",
        rtk_seconds >= 2 * seconds,
    )
    compare_with_peer("RTK's SART", iterate_rtk_sart(rtk), scan, score)
    compare_with_peer("RTK's regularized CG", iterate_rtk_tv(rtk), scan, score)
    compare_with_peer("mbirjax", iterate_mbirjax(scan, score), scan, score)
