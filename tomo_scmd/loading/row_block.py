"""A block of detector rows on its way through the preparation steps."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tomo_scmd.array_types import Array, Indices, Mask
from tomo_scmd.scan.gap_filling import fill_invalid_values


@dataclass
class RowBlock:
    """Line integrals as (views, rows, columns). Steps modify a block in place."""

    data: Array
    weights: Array | None
    open_beam: Array | None
    rows: Indices
    """The detector rows that `data` holds."""
    output_rows: Indices
    """Those of `rows` that were requested; the others are the halo."""
    defect_counts: dict[str, Indices] = field(default_factory=dict)
    """For each kind of defect, the number that was found in each row."""

    def exclude_values(self, is_invalid: Mask) -> None:
        """Set the weight of these values to zero, and interpolate them from their neighbors."""
        if not is_invalid.any():
            return
        if self.weights is None:
            self.weights = np.ones_like(self.data)
        self.weights[np.broadcast_to(is_invalid, self.data.shape)] = 0
        fill_invalid_values(self.data, self.weights == 0)

    def get_weights(self) -> Array:
        """Return `weights`, or a read-only array of ones if there are none."""
        if self.weights is None:
            return np.broadcast_to(np.float32(1), self.data.shape)
        return self.weights

    @property
    def is_usable(self) -> bool:
        return self.weights is None or bool(self.weights.any())

    def discard_halo(self) -> None:
        if len(self.rows) == len(self.output_rows):
            return
        indices = self.output_rows - self.rows[0]
        self.rows, self.data = self.output_rows, self.data[:, indices]
        self.weights = None if self.weights is None else self.weights[:, indices]
        self.open_beam = None if self.open_beam is None else self.open_beam[indices]
        self.defect_counts = {name: counts[indices] for name, counts in self.defect_counts.items()}

    def select_views(self, views: Indices) -> "RowBlock":
        weights = None if self.weights is None else self.weights[views]
        return dataclasses.replace(self, data=self.data[views], weights=weights)

    def select_columns(self, columns: range) -> Self:
        weights, beam = (
            None if array is None else array.take(columns, -1)
            for array in (self.weights, self.open_beam)
        )
        data = self.data.take(columns, -1)
        return dataclasses.replace(self, data=data, weights=weights, open_beam=beam)


def concatenate_blocks(blocks: list[RowBlock]) -> RowBlock:
    """Join blocks without halos along the rows."""
    beams = [block.open_beam for block in blocks if block.open_beam is not None]
    has_weights = any(block.weights is not None for block in blocks)
    rows = np.concatenate([block.rows for block in blocks])
    counts = blocks[0].defect_counts
    return RowBlock(
        np.concatenate([block.data for block in blocks], axis=1),
        np.concatenate([block.get_weights() for block in blocks], axis=1) if has_weights else None,
        np.concatenate(beams) if beams else None,
        rows,
        rows,
        {name: np.concatenate([block.defect_counts[name] for block in blocks]) for name in counts},
    )


def count_by_row(is_defect: Mask) -> Indices:
    return is_defect.sum(axis=(0, 2)) if is_defect.any() else np.zeros(is_defect.shape[1], np.intp)
