"""The step that corrects the rays through metal. `BeamHardening` estimates its model."""

from tomo_scmd.array_types import as_stack
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.preprocess.corrections.metal import MetalModel, correct_metal
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.model import Scan


class Metal(PreparationStep):
    """The correction needs a first image. That of a cone beam needs all rows that cross a slice,
    so a cone beam is corrected in `update_scan`, and the other beams in `apply`.
    """

    stage = Stage.FINAL

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if not reader.is_cone and (model := _get_model(reader.parameters)):
            geometry = reader.geometry.bin_pixels(reader.parameters.binning)
            block.weights = correct_metal(block.data, block.weights, geometry, model)

    def update_scan(self, scan: Scan, recipe: Recipe) -> tuple[Scan, Recipe]:
        parameters = ScanParameters.from_recipe(recipe)
        if parameters.beam != "cone" or not (model := _get_model(parameters)):
            return scan, recipe
        data = scan.stack.copy()
        weights = None if scan.weights is None else as_stack(scan.weights)
        weights = correct_metal(data, weights, scan.geometry, model)
        weights = None if weights is None else weights.reshape(scan.data.shape)
        return scan.replace(data=data.reshape(scan.data.shape), weights=weights), recipe

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["metal"] if parameters.metal else []


def _get_model(parameters: ScanParameters) -> MetalModel | None:
    values = parameters.metal
    return None if isinstance(values, bool) else MetalModel.from_values(values)
