"""The step for Paganin phase retrieval."""

from tomo_scmd.errors import InputError
from tomo_scmd.loading.acquisition import resolve_unit
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.preprocess.corrections import phase_retrieval
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.units import get_conversion_factor


class PhaseRetrieval(PreparationStep):
    stage = Stage.ALIGNED

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if length := _compute_filter_length(reader):
            phase_retrieval.retrieve_phase(block.data, length)
            block.open_beam = None  # The noise no longer follows the counts.

    def halo_rows(self, reader: FrameReader) -> int:
        return phase_retrieval.compute_halo_rows(_compute_filter_length(reader))

    def describe(self, parameters: ScanParameters) -> list[str]:
        return [f"Paganin with δ/β = {parameters.delta_beta:g}"] if parameters.delta_beta else []


def _compute_filter_length(reader: FrameReader) -> float:
    """Return the decay length of the filter's kernel, in pixels; 0 without phase retrieval."""
    parameters, source, geometry = reader.parameters, reader.source, reader.geometry
    if not parameters.delta_beta:
        return 0.0
    unit = resolve_unit(source, parameters)
    scale = get_conversion_factor("mm", unit or "mm")
    energy_kev = parameters.energy_kev or source.energy_kev
    distance_mm = parameters.distance / scale if parameters.distance else source.distance_mm
    if distances := geometry.source_distances:
        # The Fresnel scaling theorem gives the parallel beam with the same fringes.
        distance_mm = (distances[1] - distances[0]) / geometry.magnification / scale
    if not (unit and energy_kev and distance_mm):
        required = {"pixel_size and unit": unit, "energy_kev": energy_kev, "distance": distance_mm}
        missing = ", ".join(name for name, value in required.items() if not value)
        raise InputError(f"Paganin's filter needs values that the file lacks. Pass {missing}.")
    pixel_size_mm = geometry.axis_pixel_size / scale
    length = phase_retrieval.compute_filter_length(
        parameters.delta_beta, energy_kev, distance_mm, pixel_size_mm
    )
    if length > reader.width / 2:
        raise InputError(
            f"Paganin's filter would blur over {length:,.0f} pixels, more than half of the "
            f"detector's {reader.width}. Check delta_beta, and that distance and pixel_size are "
            f"both in {unit}."
        )
    return length
