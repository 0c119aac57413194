"""Find the pass after which a method without a regularizer starts to fit the noise."""

import math
from collections.abc import Iterator

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.preprocess.estimators.negative_values import has_negative_rays, has_negative_values
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.statistics import select_central_rows
from tomo_scmd.reconstruction.strength_search import compute_held_out_error, select_held_out_views
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.solvers.sample_fit import SampleFit

_REFERENCE_PASSES = 6
# Relative to the default weight of TV. A smoother reference would stop textured objects early.
_REFERENCE_STRENGTH = 0.62
# Detector pixels average over their width, so the projections are only a little smoother than the
# data. With more compensation, a run on a sharp object would stop while it is still blurred.
_NYQUIST_ATTENUATION = 0.3


class BestPassSearch:
    """Runs the job's method on the training views of one row, only as far as it is asked to.

    Two estimates of the image's error are followed, and the first to rise marks the best pass.
    Each alone stops late: held-out views miss the noise that only the training directions carry,
    and a TV image shares part of the noise.
    """

    def __init__(self, job: Job) -> None:
        self._errors = _iterate_errors(job)
        self._previous_errors, self._pass_count = np.full(2, np.inf), 0
        self._best_pass: int | None = None

    def is_reached(self, pass_count: int) -> bool:
        """Return whether the best pass is at most `pass_count`."""
        while self._best_pass is None and self._pass_count <= pass_count:
            errors = next(self._errors)
            if (errors > self._previous_errors).any():
                self._best_pass, self._errors = self._pass_count, iter(())
            self._previous_errors, self._pass_count = errors, self._pass_count + 1
        return self._best_pass is not None and self._best_pass <= pass_count


def _iterate_errors(job: Job) -> Iterator[Doubles]:
    """Yield each pass's error on the held-out views, and its squared distance to a TV image."""
    rows = select_central_rows(job.scan, 1)
    if job.scan.geometry.is_circular:
        job = job.select_planar_rows(slice(None)).select_data(rows)
    scan, parameters = job.scan, job.parameters
    # The constraint makes a better reference, also for a method that does not have it.
    sample, _, geometry = scan.select_sample()
    nonnegative = parameters.nonnegative or not (
        has_negative_values(sample, geometry, parameters.noise)
        if scan.geometry.is_circular
        else has_negative_rays(sample, parameters.noise)
    )
    fit = SampleFit(
        job.subtract_exterior(scan.stack),
        scan.geometry,
        _REFERENCE_STRENGTH * parameters.strength_scale / math.sqrt(scan.geometry.views),
        None if scan.weights is None else scan.weights / np.float32(parameters.weight_scale),
        job.grid,
        nonnegative,
    )
    fit.run_passes(_REFERENCE_PASSES)
    reference = np.moveaxis(fit.get_image(), 0, 2).astype(float) / job.data_unit
    del fit
    directions = scan.geometry.compute_view_directions()
    order, is_held_out = np.argsort(directions, kind="stable"), np.zeros(len(directions), bool)
    is_held_out[order] = select_held_out_views(directions[order])
    training, held_out = np.flatnonzero(~is_held_out), None
    if is_held_out.any() and (scan.weights is None or scan.weights[training].any()):
        held_out = job.problem.select_views(np.flatnonzero(is_held_out))
        job = job.select_data(views=training)
    for state in job.method.start(job):
        distance = np.square(to_host(state.volume) - reference).sum()
        yield np.array(
            [
                compute_held_out_error(state.volume, held_out, _NYQUIST_ATTENUATION)
                if held_out
                else 0,
                distance,
            ]
        )
