"""The interface of a preparation step, and how a list of steps is applied to detector rows."""

import enum
from collections.abc import Iterable, Sequence
from itertools import compress, takewhile
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock, concatenate_blocks
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.scan.gap_filling import fill_invalid_values
from tomo_scmd.scan.index_ranges import split_into_runs
from tomo_scmd.scan.model import Scan

if TYPE_CHECKING:
    from tomo_scmd.loading.estimation import EstimationContext

_ROW_GROUP_VALUES = 500_000


class Stage(enum.IntEnum):
    """How far a block is prepared. Estimates read their samples at an intermediate stage."""

    VALIDATED = enum.auto()
    """All values are finite, and unusable ones have zero weight."""
    CORRECTED = enum.auto()
    """The defects of the beam and the detector are removed, each row by itself."""
    ALIGNED = enum.auto()
    """The operations that combine neighboring rows are done."""
    FINAL = enum.auto()


class PreparationStep:
    """One step from raw frames to a scan. Every method is optional.

    `estimate` looks at a sample and writes values into the recipe. `apply` needs only those values
    and the rows at hand, so a row's result does not depend on the other rows in the block.
    """

    stage: ClassVar[Stage] = Stage.VALIDATED
    """The first stage that includes this step's `apply`."""
    defect_messages: ClassVar[dict[str, str]] = {}
    """For each key that `apply` adds to `defect_counts`, a format string for the total."""

    def resolve_defaults(self, context: "EstimationContext") -> None:
        """Resolve settings by rule. It is called for all steps before any `estimate`."""

    def estimate(self, context: "EstimationContext") -> None:
        """Resolve this step's remaining settings from the data."""

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        """Correct `block` in place, as `reader.parameters` specify."""

    def halo_rows(self, reader: FrameReader) -> int:
        """Return the number of rows on either side of a row that `apply` reads."""
        return 0

    def describe(self, parameters: ScanParameters) -> list[str]:
        """Return the step's entries for a summary; none if it is off."""
        return []

    def update_scan(self, scan: Scan, recipe: Recipe) -> tuple[Scan, Recipe]:
        """Resolve and apply the settings that `reconstruct` can still change on a `Scan`."""
        return scan, recipe


def count_halo_rows(steps: Iterable[PreparationStep], reader: FrameReader) -> int:
    return sum(step.halo_rows(reader) for step in steps)


def apply_stage(
    steps: Iterable[PreparationStep], reader: FrameReader, block: RowBlock, stage: Stage
) -> None:
    for step in steps:
        if step.stage == stage:
            step.apply(reader, block)


def _apply_to_row_groups(
    steps: Sequence[PreparationStep], reader: FrameReader, block: RowBlock
) -> None:
    """Apply steps that treat each row by itself, to cache-sized groups of rows on all cores."""
    group_size = max(_ROW_GROUP_VALUES // block.data[:, 0].size, 1)
    groups = [slice(start, start + group_size) for start in range(0, len(block.rows), group_size)]
    if len(groups) == 1:
        for step in steps:
            step.apply(reader, block)
        return
    # Its memory is touched only if a step excludes a value.
    weights = np.empty_like(block.data) if block.weights is None else block.weights
    has_weights = [False] * len(groups)
    counts: list[dict[str, Indices]] = [{}] * len(groups)

    def prepare_groups(start: int, stop: int) -> None:
        for index in range(start, stop):
            rows = groups[index]
            part = RowBlock(
                block.data[:, rows].copy(),
                None if block.weights is None else block.weights[:, rows].copy(),
                None if block.open_beam is None else block.open_beam[rows],
                block.rows[rows],
                block.rows[rows],
            )
            for step in steps:
                step.apply(reader, part)
            block.data[:, rows], counts[index] = part.data, part.defect_counts
            if part.weights is not None:
                weights[:, rows], has_weights[index] = part.weights, True

    run_parallel_for(prepare_groups, len(groups), work=block.data.size)
    if any(has_weights):
        block.weights = weights
        for rows in compress(groups, np.logical_not(has_weights)):
            weights[:, rows] = 1
        # A row without any valid value is interpolated from rows that its group may lack.
        if (is_invalid_row := ~weights.any(axis=(0, 2))).any():
            is_invalid = np.broadcast_to(is_invalid_row[:, None], weights.shape)
            fill_invalid_values(block.data, is_invalid.copy())
    block.defect_counts |= {k: np.concatenate([each[k] for each in counts]) for k in counts[0]}


def read_block(
    steps: Sequence[PreparationStep], reader: FrameReader, rows: Indices, stage: Stage
) -> RowBlock:
    """Read ascending `rows`, with the halo that `steps` need, and prepare them up to `stage`."""
    if stage == Stage.FINAL:
        block = read_block(steps, reader, rows, Stage.ALIGNED)
        apply_stage(steps, reader, block, stage)
        return block
    if stage == Stage.ALIGNED and reader.parameters.crop and reader.parameters.shifts:
        # The shifts move values from outside the crop into it.
        uncropped = reader.with_settings(crop=None)
        return read_block(steps, uncropped, rows, stage).select_columns(reader.columns)
    steps = [step for step in steps if step.stage <= stage]
    halo, blocks = count_halo_rows(steps, reader), []
    for run in split_into_runs(rows, 2 * halo) if halo else [rows]:
        first, stop = max(run[0] - halo, 0), min(run[-1] + halo + 1, reader.height)
        input_rows = np.arange(first, stop) if halo else run
        data, beam = reader.read_line_integrals(input_rows)
        weights = None
        if reader.weights is not None:
            weights = np.array(reader.read_stored(reader.weights, input_rows))
        block = RowBlock(data, weights, beam, input_rows, run)
        row_steps = list(takewhile(lambda step: step.stage <= Stage.CORRECTED, steps))
        _apply_to_row_groups(row_steps, reader, block)
        for step in steps[len(row_steps) :]:
            step.apply(reader, block)
        block.discard_halo()
        blocks.append(block)
    return blocks[0] if len(blocks) == 1 else concatenate_blocks(blocks)
