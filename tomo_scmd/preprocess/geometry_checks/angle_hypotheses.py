"""Compare a scan's angles with the plausible alternatives, by the fit of a coarse image."""

import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry
from tomo_scmd.preprocess.estimators import rotation_center
from tomo_scmd.preprocess.geometry_checks.geometry_fit import (
    DECISION_PASSES,
    DECISIVE_RATIO,
    TIE_RATIO,
    CoarseSample,
)

DEGREES_PER_RADIAN = 180 / np.pi
# An angular misfit below this is noise and model error.
_NOISE_MISFIT = 1.2
# As fractions of the angular contrast: the misfit that needs no comparison with alternatives, and
# the largest misfit of an alternative that explains the views.
_CONFIRMED_FRACTION, _EXPLAINED_FRACTION = 0.08, 0.15
_USUAL_ARCS_DEG = (180, 360, 720)
_OTHER_ARCS_DEG = (
    *range(45, 120, 15),
    *range(120, 180, 10),
    *(190, 200, 220, 240, 270, 300, 330, 345, 375, 400, 450, 540),
)
# Arcs that differ by less than this fraction are the same hypothesis.
_ARC_TOLERANCE = 0.12


@dataclass(frozen=True)
class AngleScorer:
    """The misfit of angles, under the center and the direction of rotation that suit them best.

    Attributes:
        sample: The coarse data, in acquisition order.
        geometry: The geometry of the data before binning.
        may_reverse: Whether the direction of rotation is yet to be estimated.
    """

    sample: CoarseSample
    geometry: Geometry
    may_reverse: bool

    @property
    def is_informative(self) -> bool:
        """False if the views hardly differ, so that all angles give the same image."""
        return self.sample.is_informative and self.sample.angular_contrast > 2 * _NOISE_MISFIT

    def is_confirmed(self, angles_deg: Doubles) -> bool:
        """Return whether a quick fit leaves so little misfit that no alternative is needed."""
        limit = max(_NOISE_MISFIT, _CONFIRMED_FRACTION * self.sample.angular_contrast)
        return any(
            self.sample.compute_misfit(self._fit_center(geometry, is_quick=True)).angular <= limit
            for geometry in self._list_directions(angles_deg)
        )

    def is_explained(self, misfit: float) -> bool:
        return misfit <= max(_NOISE_MISFIT, _EXPLAINED_FRACTION * self.sample.angular_contrast)

    def compute_misfit(self, angles_deg: Doubles, is_incumbent: bool = False) -> float:
        """Return the angular misfit; infinity for angles that no geometry accepts.

        The incumbent also tries the center of `geometry`, so that it does not lose by a bad one.
        """
        directions = self._list_directions(angles_deg)
        geometries = [*map(self._fit_center, directions), *(directions if is_incumbent else ())]
        misfits = [self.sample.compute_misfit(each, DECISION_PASSES).angular for each in geometries]
        return min(misfits, default=np.inf)

    def _list_directions(self, angles_deg: Doubles) -> list[Geometry]:
        signs = (1, -1) if self.may_reverse and self.geometry.divergence else (1,)
        try:
            return [self.geometry.with_angles(sign * angles_deg) for sign in signs]
        except InputError:
            return []

    def _fit_center(self, geometry: Geometry, is_quick: bool = False) -> Geometry:
        sample, coarse = self.sample, self.sample.to_coarse_geometry(geometry)
        with contextlib.suppress(InputError):
            if is_quick and not sample.is_truncated:
                center = rotation_center.fit_center_of_mass(sample.data[:, 0], coarse.angles_deg)
            else:
                center = rotation_center.estimate_center(sample.data, coarse).center
            if 0 <= center <= coarse.columns - 1:
                return geometry.with_center((center + 0.5) * sample.factor - 0.5)
        return geometry


class ScaleEstimate(NamedTuple):
    """A factor for the angles, and how many times smaller the misfit is with it."""

    scale: float
    improvement: float


def estimate_angle_scale(scorer: AngleScorer) -> ScaleEstimate | None:
    """Return the factor under which the angles clearly explain the views; None if they stand.

    The candidates are a whole turn stated as a half, the reverse, and the other unit.
    """
    angles_deg = scorer.geometry.angles_deg
    if not scorer.is_informative or scorer.is_confirmed(angles_deg):
        return None
    span = np.ptp(angles_deg)
    scales = [scale for scale in (2, 0.5) if _find_usual_arc(scale * span) in (180, 360)]
    if np.median(np.abs(np.diff(angles_deg))) < 2 * np.pi:
        scales.append(DEGREES_PER_RADIAN)
    if span > 30 * DEGREES_PER_RADIAN:
        scales.append(1 / DEGREES_PER_RADIAN)
    misfit, scale = min(
        ((scorer.compute_misfit(scale * angles_deg), scale) for scale in scales),
        default=(np.inf, 1),
    )
    if not scorer.is_explained(misfit):
        return None
    improvement = scorer.compute_misfit(angles_deg, is_incumbent=True) / misfit
    # A round object that drifts also fits better with its angles scaled.
    if improvement >= DECISIVE_RATIO and (aligned := scorer.sample.align_views(scorer.geometry)):
        aligned_misfit = replace(scorer, sample=aligned).compute_misfit(angles_deg)
        improvement = min(improvement, aligned_misfit / misfit)
    return ScaleEstimate(scale, improvement) if improvement >= DECISIVE_RATIO else None


def fit_whole_turn(scorer: AngleScorer) -> float | None:
    """Return the last angle of a whole turn, if one explains the views; it measures lines twice."""
    view_count = scorer.geometry.views
    misfit, last_angle = min(
        (scorer.compute_misfit(np.linspace(0, arc, view_count)), arc)
        for arc in (360, 360 * (view_count - 1) / view_count)
    )
    return last_angle if scorer.is_explained(misfit) else None


class ArcComparison(NamedTuple):
    """The outcome of `compare_arcs`."""

    last_angle: float | None
    """The last angle of the usual arc that alone explains the views; None if there is none."""
    plausible_range: tuple[float, float] | None
    """The least and greatest last angle that tie with the best; None if none explains the views."""
    is_default_refuted: bool
    """Whether another arc explains the views, and clearly better than the scorer's own."""


def compare_arcs(scorer: AngleScorer) -> ArcComparison:
    """Score evenly spaced angles from 0° over each of the usual arcs, and over others between."""
    view_count = scorer.geometry.views
    usual = [arc * (view_count - k) / view_count for arc in _USUAL_ARCS_DEG for k in (0, 1)]
    arcs = np.array([*usual, *_OTHER_ARCS_DEG])
    misfits = np.array([scorer.compute_misfit(np.linspace(0, arc, view_count)) for arc in arcs])
    if not scorer.is_explained(misfits.min()):
        return ArcComparison(None, None, False)
    tied = arcs[misfits <= TIE_RATIO * misfits.min()]
    best = int(misfits[: len(usual)].argmin())
    is_unique = misfits[best] <= 1.05 * misfits.min() and bool(
        (np.abs(tied / arcs[best] - 1) <= _ARC_TOLERANCE).all()
    )
    default_misfit = scorer.compute_misfit(scorer.geometry.angles_deg, is_incumbent=True)
    return ArcComparison(
        float(arcs[best]) if is_unique else None,
        (float(tied.min()), float(tied.max())),
        bool(default_misfit >= DECISIVE_RATIO * misfits.min()),
    )


def _find_usual_arc(span_deg: float) -> int | None:
    return next((arc for arc in _USUAL_ARCS_DEG if abs(span_deg / arc - 1) <= _ARC_TOLERANCE), None)
