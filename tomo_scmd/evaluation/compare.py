"""Compare reconstruction methods on one scan, over noise levels and seeds."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tomo_scmd.array_types import Array
from tomo_scmd.backends.selection import resolve_backend
from tomo_scmd.errors import InputError
from tomo_scmd.evaluation.comparison import Comparison, Score, Trial, get_middle_slice
from tomo_scmd.evaluation.defect_trials import Reference, add_scan_defects, list_scan_variants
from tomo_scmd.geometry import ParallelBeam
from tomo_scmd.recipe.solver_settings import Seed
from tomo_scmd.recipe.validated_model import Settings
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.methods import create_workload
from tomo_scmd.reconstruction.resolution import create_job, merge_settings
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.run import ReconstructionRun, reconstruct_in_memory, start_run
from tomo_scmd.reconstruction.strength_search import resolve_strength
from tomo_scmd.reporting.corrections import describe_corrections
from tomo_scmd.scan.model import Scan
from tomo_scmd.simulation.defects import Defects, DefectSpec
from tomo_scmd.simulation.simulate import DetectorModel

DEFAULT_METHODS = ("fbp", "sirt", "cgls", "fista", "scmd", "scmd:refine=true")


class Conditions(Settings):
    """The validated noise levels and seeds of a comparison."""

    noise: tuple[Annotated[float, Field(ge=0, le=100)], ...] = Field(
        description="Use one or more numbers from 0, such as 0.02 for 2%."
    )
    photons: tuple[Annotated[float, Field(gt=0, le=1e15)], ...] = Field(
        description="Use one or more counts above 0, such as 10000."
    )
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] | Annotated[int, Field(ge=1, le=10_000)]

    @classmethod
    def list_combinations(
        cls, noise: object, photons: object, seeds: object
    ) -> list[tuple[float | None, int]]:
        """Return all distinct (level, seed) pairs. An integer `seeds` is the number of seeds."""

        def to_tuple(value: object) -> tuple[object, ...]:
            if isinstance(value, str):
                return tuple(value.split(","))
            return (
                () if value is None else tuple(value) if isinstance(value, Iterable) else (value,)
            )

        conditions = cls.from_values(noise=to_tuple(noise), photons=to_tuple(photons), seeds=seeds)
        if conditions.noise and conditions.photons:
            raise InputError(
                f"noise ({noise}) and photons ({photons}) are mutually exclusive. Pass only one."
            )
        all_seeds = (
            range(conditions.seeds) if isinstance(conditions.seeds, int) else conditions.seeds
        )
        levels: Sequence[float | None] = conditions.noise or conditions.photons or [None]
        return list(dict.fromkeys(itertools.product(levels, all_seeds)))


def compare(
    scan: Scan,
    methods: str | Sequence[str] | Mapping[str, Mapping[str, Any]] = DEFAULT_METHODS,
    *,
    noise: float | Sequence[float] | None = None,
    photons: float | Sequence[float] | None = None,
    defects: DefectSpec = None,
    seeds: int | Sequence[int] = 1,
    progress: Callable[[int, int], object] | None = None,
    watch: Callable[[str, Array], object] | None = None,
    **settings: Any,
) -> Comparison:
    """Run each method at each noise level with each seed.

    Args:
        scan: The scan. The error, PSNR and SSIM are computed only if it has a `truth`.
        methods: Method names, optionally with settings ("scmd:regularizer=l2:strength=3"), as a
            sequence or separated by commas; or a mapping from labels to settings. `refine` is off
            unless it is given, so that each method is compared as it is published.
        noise: Levels of Gaussian noise to add to `scan`, relative to the norm of the data.
        photons: Instead of `noise`, mean counts of an unattenuated pixel, for Poisson noise.
        defects: Defects to add to a simulated `scan`, as for `simulate`. Each method then also runs
            on the scan that `prepare` has corrected, with " corrected" after its label.
        seeds: The number of seeds, or the seeds themselves, for the noise and the solvers.
        progress: Called after each trial with the number of completed trials and their total.
        watch: Called after each scored pass with the method's label and its (y, x) middle slice.
        **settings: Settings of `reconstruct` for all methods.

    Returns:
        One trial for each method, noise level and seed.

    Raises:
        InputError: If an argument is invalid, both `noise` and `photons` are given, or the methods
            differ in `size` or `voxel_size`.
        DeviceError: If the requested device or the required memory is not available.
        DivergenceError: If a method diverges.
    """
    conditions = Conditions.list_combinations(noise, photons, seeds)
    instrument = Defects.from_spec(defects)
    noise_model = "noise" if photons is None else "photons"
    settings = {"refine": False} | settings
    if isinstance(scan, Scan) and scan.truth_grid:
        settings = {
            "size": scan.truth_grid.size,
            "voxel_size": scan.truth_grid.voxel_size,
        } | settings
    method_settings = {
        label: {**settings, **options} for label, options in _parse_methods(methods).items()
    }
    recipes = [merge_settings(scan, None, options)[0] for options in method_settings.values()]
    if len(grids := {(recipe.size, recipe.voxel_size) for recipe in recipes}) > 1:
        raise InputError(
            f"All methods must use one size and voxel_size; got {grids}. Pass these settings to "
            "compare, not to individual methods."
        )
    voxel_count = scan.rows * (recipes[0].size or scan.geometry.columns) ** 2
    for options, requested in zip(method_settings.values(), recipes, strict=True):
        # Run FBP on the device that an iterative method would use, so that times are comparable.
        workload = create_workload(requested, scan.geometry, voxel_count)
        recipe = resolve_backend(requested, workload._replace(is_iterative=True))[0]
        if not workload.is_iterative and recipe.device == "cuda":
            options["device"] = "cuda"
        regularizer = recipe.regularizer if isinstance(recipe.regularizer, str) else "auto"
        _load_kernels(
            method=requested.method,
            regularizer=regularizer,
            refine=recipe.refine,
            estimator=recipe.estimator,
            backend=recipe.backend,
            device=recipe.device,
        )

    trials: list[Trial] = []
    sinograms: dict[float | None, Array] = {}
    trial_count = len(conditions) * len(method_settings) * (2 if instrument else 1)
    for level, seed in conditions:
        measured, reference = add_scan_defects(scan, instrument, seed)
        if level is not None:
            detector = DetectorModel.from_values(**{noise_model: level}, seed=seed)
            measured = _add_noise(measured, detector)
        sinograms.setdefault(level, measured.stack[:, scan.rows // 2].copy())
        for suffix, variant in list_scan_variants(measured, instrument).items():
            for label, run, reference_job in _start_runs(variant, method_settings, settings, seed):
                curve = []
                for score, result in _score_passes(run, reference, reference_job):
                    curve.append(score)
                    if watch:
                        watch(label + suffix, get_middle_slice(result.image))
                details = result.recipe.model_dump(mode="json")
                details["selected_step"] = result.selected_step
                if suffix:
                    details["corrections"] = describe_corrections(result.recipe, result.diagnostics)
                image = get_middle_slice(result.image)
                trials.append(Trial(label + suffix, level, seed, tuple(curve), image, details))
                if progress:
                    progress(len(trials), trial_count)
    truth = None if reference.truth is None else get_middle_slice(reference.truth)
    return Comparison(tuple(trials), truth, sinograms, noise_model)


def _start_runs(
    scan: Scan, method_settings: dict[str, Any], shared_settings: dict[str, Any], seed: int
) -> Iterator[tuple[str, ReconstructionRun, Job]]:
    """Yield each method's label and run, and the job whose objective scores all of them.

    That is the job of SCMD with the shared settings.
    """
    default_settings = {**shared_settings, "method": "scmd"}
    # If that run is among the methods, start it first to reuse its strength search.
    runs = {
        label: start_run(scan, None, {"seed": seed, **options})
        for label, options in method_settings.items()
        if options.keys() == default_settings.keys()
        and all(_is_same_setting(options[name], default_settings[name]) for name in options)
    }
    reference_job = (
        next(iter(runs.values())).job
        if runs
        else resolve_strength(create_job(scan, None, default_settings))
    )
    for label, options in method_settings.items():
        run = runs.pop(label, None) or start_run(scan, None, {"seed": seed, **options})
        yield label, run, reference_job


def _is_same_setting(first: object, second: object) -> bool:
    return first is second or (isinstance(first, str) and first == second)


def _parse_methods(
    methods: str | Sequence[str] | Mapping[str, Mapping[str, Any]],
) -> dict[str, Any]:
    """Return the settings of each method, keyed by its label."""
    if not methods:
        raise InputError(f"methods must contain at least one method; got {methods!r}.")
    if isinstance(methods, Mapping):
        if not all(isinstance(settings, Mapping) for settings in methods.values()):
            raise InputError(
                "methods must map each label to a mapping of settings, such as "
                f"{{'A': {{'method': 'fbp'}}}}; got {methods!r:.80}."
            )
        return {str(label): settings for label, settings in methods.items()}
    method_settings = {}
    for label in methods.split(",") if isinstance(methods, str) else methods:
        method, *options = (token.strip() for token in str(label).split(":"))
        if not all("=" in option for option in options):
            raise InputError(
                f"Cannot parse {label!r} in methods. Write settings as name=value, as in "
                "scmd:strength=2."
            )
        pairs = (option.split("=", 1) for option in options)
        settings = {name.strip().replace("-", "_"): value for name, value in pairs}
        method_settings[str(label).strip()] = {"method": method, **settings}
    return method_settings


@functools.cache
def _load_kernels(**settings: Any) -> None:
    """Load a method's kernels, so that the time of its first trial does not include that."""
    small_scan = Scan(np.eye(12, 16), ParallelBeam(np.arange(12) * 15, 16))
    reconstruct_in_memory(small_scan, passes=1, **settings)


def _add_noise(scan: Scan, detector: DetectorModel) -> Scan:
    noisy_scan = detector.create_scan(scan.data.astype(float), scan.geometry, None)
    weights = [source.weights for source in (scan, noisy_scan) if source.weights is not None]
    open_beam_source = noisy_scan if detector.photons else scan
    return scan.replace(
        data=noisy_scan.data,
        weights=math.prod(weights) if weights else None,
        open_beam=open_beam_source.open_beam,
        settings=scan.settings | noisy_scan.settings,
    )


def _score_passes(
    run: ReconstructionRun, reference: Reference, reference_job: Job
) -> Iterator[tuple[Score, Result]]:
    """Score geometrically spaced passes and the last. The run's time excludes the scoring."""
    next_scored_pass = 1
    for state in run:
        if state.passes >= next_scored_pass or run.is_done():
            result = run.get_result()
            next_scored_pass = max(state.passes + 1, math.floor(1.3 * state.passes))
            cost = {"passes": state.passes, "seconds": state.seconds}
            objective, level = reference_job.compute_objective(result.image), reference_job.level
            image = reference.mask_image(result.image)
            yield (
                Score.from_image(image, reference.truth, level, objective=objective, **cost),
                result,
            )
