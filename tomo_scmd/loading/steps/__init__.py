"""The preparation steps, in the order in which they are estimated, applied and described."""

from tomo_scmd.loading.step import PreparationStep
from tomo_scmd.loading.steps import (
    air,
    alignment,
    angles,
    axis,
    beam,
    beam_hardening,
    binning,
    defects,
    drift,
    frames,
    metal,
    motion,
    phase,
    screening,
    stripes,
    views,
)

STEPS: tuple[PreparationStep, ...] = (
    screening.FrameScreening(),
    frames.SignalType(),
    frames.FrameOrientation(),
    screening.UnlitRows(),
    beam.BeamShape(),
    frames.AxisOrderCheck(),
    beam.IlluminatedCrop(),
    defects.InvalidValues(),
    views.BlankViews(),
    drift.BeamDrift(),
    angles.ScanArc(),
    defects.DeadPixels(),
    defects.Zingers(),
    stripes.Stripes(),
    phase.PhaseRetrieval(),
    alignment.Alignment(),  # It discards the halo, so no later step can have one.
    air.AirOffset(),
    axis.RotationAxis(),
    motion.Motion(),
    beam_hardening.BeamHardening(),
    binning.Binning(),
    metal.Metal(),
)
