"""Measure the detection limits and the resolution, from two reconstructions with probes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.assessment import probes
from tomo_scmd.assessment.probes import Probe, ProbeSites

RADII = (1.5, 2.5, 4.0, 7.0)
DETECTION_PROBABILITY = 0.9
# A feature is found if the image keeps this fraction of its contrast, at this many deviations.
MIN_KEPT_FRACTION, MIN_SIGNIFICANCE = 0.5, 3.0

_PROBES_PER_RADIUS = 24
_RESOLUTION_RADIUS, _RESOLUTION_PROBE_COUNT = 2.5, 6
# The contrasts of the first run, over FBP's noise; and of the second, over the first one's limits.
_FIRST_RANGE, _SECOND_RANGE = (1.5, 24.0), (0.5, 1.3)
# The logistic curve of the probability over the log contrast has weak Gaussian priors, which
# matter only if few probes fit in the image: (mean, deviation) of its slope, of its value at 6
# deviations, of that value's trend with the log radius, and of each radius's departure from it.
_REFERENCE_SNR = 6.0
_PRIORS = np.array([(10, 3), (0, 10), (0, 3), *[(0, 1)] * len(RADII)], float)


class DetectionResult(NamedTuple):
    limits: dict[float, float]
    resolution: float
    resolution_contrast: float


@dataclass
class DetectionExperiment:
    """Adds probes to the slab, and records which of them are found. Images are (y, x) slices.

    Attributes:
        compute_response: Returns the change of the image that these probes cause.
        image: The image without probes.
        level: The object's typical attenuation.
        image_noise: The change of the image under fresh noise.
        fbp_noise: The FBP image of the data's errors, which sets the scale.
    """

    compute_response: Callable[[Sequence[Probe]], Array]
    image: Array
    level: float
    image_noise: Array
    fbp_noise: Array
    rng: np.random.Generator
    _probes: list[Probe] = field(default_factory=list)
    _outcomes: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._sites = ProbeSites.from_image(self.image, self.level, self.rng)
        self._noise, self._scales = (
            {radius: probes.measure_contrast_noise(noise, self._sites, radius) for radius in RADII}
            for noise in (self.image_noise, self.fbp_noise)
        )

    def run(self) -> DetectionResult:
        """Run a wide range of contrasts, and then a narrow one around the limits that it gave."""
        radii = [*reversed(RADII)] * _PROBES_PER_RADIUS
        placed = self._sites.place_probes(radii, self.rng)
        if not placed:
            return DetectionResult({}, math.nan, math.nan)
        first = self._assign_contrasts(placed, self._scales, _FIRST_RANGE)
        self._record_outcomes(first, self.compute_response(first))
        limits = self._fit_limits()

        contrast = max(0.5 * self.level, 2 * limits[_RESOLUTION_RADIUS])
        count = min(_RESOLUTION_PROBE_COUNT, len(placed) // 4 + 1)
        placed = self._sites.place_probes([_RESOLUTION_RADIUS] * count + radii, self.rng)
        strong = [
            p._replace(contrast=contrast) for p in placed[:count] if p.radius == _RESOLUTION_RADIUS
        ]
        second = self._assign_contrasts(placed[len(strong) :], limits, _SECOND_RANGE)
        response = self.compute_response([*strong, *second])
        self._record_outcomes(second, response)
        resolution = probes.measure_resolution(response, strong) if strong else math.nan
        return DetectionResult(self._select_measured(self._fit_limits()), resolution, contrast)

    def _assign_contrasts(
        self, placed: list[Probe], scales: dict[float, float], factor_range: tuple[float, float]
    ) -> list[Probe]:
        """Spread each radius's probes over the range. Every other one is dark, if it can be."""
        assigned = []
        for radius in RADII:
            group = [probe for probe in placed if probe.radius == radius]
            factors = np.geomspace(*factor_range, 2 * len(group) + 1)[1::2]
            for index, (probe, factor) in enumerate(zip(group, factors, strict=True)):
                contrast = float(factor * scales[radius])
                is_dark = index % 2 and contrast < 0.8 * self.image[probe.y, probe.x]
                assigned.append(probe._replace(contrast=-contrast if is_dark else contrast))
        return assigned

    def _record_outcomes(self, placed: list[Probe], response: Array) -> None:
        """The response lacks the noise that the image has without probes, so that is added."""
        contrasts = np.array([probe.contrast for probe in placed])
        kept = np.sign(contrasts) * probes.measure_contrasts(response, placed)
        noise = probes.measure_contrasts(self.image_noise, placed)
        thresholds = np.maximum(
            MIN_KEPT_FRACTION * np.abs(contrasts),
            [MIN_SIGNIFICANCE * self._noise[probe.radius] for probe in placed],
        )
        self._probes += placed
        self._outcomes += (kept + np.outer([1, -1], noise) >= thresholds).mean(axis=0).tolist()

    def _fit_limits(self) -> dict[float, float]:
        references = {radius: _REFERENCE_SNR * scale for radius, scale in self._scales.items()}
        design = np.array([
            [math.log(abs(p.contrast) / references[p.radius]), *_encode_radius(p.radius)]
            for p in self._probes
        ])  # fmt: skip
        coefficients, covariance = _fit_logistic(design, np.array(self._outcomes))
        slope, limits = max(coefficients[0], 2), {}
        for radius in RADII:
            score, offset = logit(DETECTION_PROBABILITY), coefficients[1:] @ _encode_radius(radius)
            point = np.array([(score - offset) / slope, *_encode_radius(radius)])
            # Averaged over the fit's uncertainty, the curve is flatter: few probes raise a limit.
            score *= math.sqrt(1 + math.pi / 8 * (point @ covariance @ point))
            limits[radius] = references[radius] * math.exp((score - offset) / slope)
        return limits

    def _select_measured(self, limits: dict[float, float]) -> dict[float, float]:
        """Omit the radii above the largest probe's. A limit far above all its probes is infinite.

        In a small image, a smaller radius can be left without a site. It gets the fitted trend.
        """
        measured, max_radius = {}, max(probe.radius for probe in self._probes)
        for radius, limit in limits.items():
            contrasts = [abs(p.contrast) for p in self._probes if p.radius == radius]
            if radius <= max_radius:
                measured[radius] = limit if limit < 3 * max(contrasts, default=limit) else math.inf
        return measured


def _encode_radius(radius: float) -> list[float]:
    return [1.0, math.log(radius / _RESOLUTION_RADIUS), *(float(radius == each) for each in RADII)]


def _fit_logistic(design: Doubles, outcomes: Doubles) -> tuple[Doubles, Doubles]:
    """Return the most probable coefficients under `_PRIORS`, and their covariance."""
    from scipy.optimize import minimize  # Slow to import.

    means, deviations = _PRIORS.T

    def compute_cost(coefficients: Doubles) -> tuple[float, Doubles]:
        scores, departures = design @ coefficients, (coefficients - means) / deviations
        cost = np.sum(np.logaddexp(0, scores) - outcomes * scores) + departures @ departures / 2
        return float(cost), design.T @ (expit(scores) - outcomes) + departures / deviations

    coefficients = minimize(compute_cost, means, jac=True, method="L-BFGS-B").x
    probabilities = expit(design @ coefficients)
    hessian = design.T * probabilities * (1 - probabilities) @ design + np.diag(deviations**-2)
    return coefficients, np.linalg.inv(hessian)
