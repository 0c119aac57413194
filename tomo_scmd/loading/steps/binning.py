"""The step that averages adjacent columns and rows."""

from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.index_ranges import parse_row_step


class Binning(PreparationStep):
    stage = Stage.FINAL

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if reader.parameters.binning == 1:
            return
        for axis in (-1, -2) if count_rows_per_slice(reader) > 1 else (-1,):
            factor = min(reader.parameters.binning, block.data.shape[axis])
            block.data = bin_array(block.data, factor, axis)
            block.weights = (
                None if block.weights is None else bin_array(block.weights, factor, axis)
            )
            if block.open_beam is not None:
                block.open_beam = bin_array(block.open_beam, factor, axis) * factor

    def describe(self, parameters: ScanParameters) -> list[str]:
        return [f"binning by {parameters.binning}"] if parameters.binning > 1 else []


def count_rows_per_slice(reader: FrameReader) -> int:
    """Return the number of detector rows that are averaged into one. They must be adjacent."""
    binning = reader.parameters.binning
    if reader.is_cone or reader.has_trajectory:
        return binning
    return min(binning, len(reader.rows)) if parse_row_step(reader.parameters.rows) == 1 else 1
