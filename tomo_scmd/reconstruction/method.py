"""The interface of a reconstruction method. `methods` holds the table of all of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tomo_scmd.array_types import Array
from tomo_scmd.recipe import Recipe

if TYPE_CHECKING:
    from tomo_scmd.reconstruction.job import Job


class SolverState(NamedTuple):
    """A method's state after a pass. `volume` is in the solver's layout and units."""

    volume: Array
    steps: int | None = None
    selected_step: int | None = None


class StoppingRule(NamedTuple):
    """When a run with passes="auto" ends."""

    max_passes: int
    tolerance: float
    """Stop when the image's remaining change, relative to its norm, is below this."""
    stops_at_best_pass: bool = False
    """Also stop at the pass that `BestPassSearch` finds. From there on, a method without a
    regularizer fits the noise."""
    min_passes: int = 1
    """A method with momentum changes little in its first passes."""
    converges_linearly: bool = False
    """Extrapolate the remaining change geometrically, and scale `tolerance` with the noise."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """A solver, with the properties that the rest of the package asks about."""

    start: Callable[["Job"], Iterator[SolverState]]
    """Return the states after each pass. For an iterative method, the iterator is endless."""
    resolve_settings: Callable[["Job"], "Job"] = lambda job: job
    """Resolve the settings that only this method has."""
    stopping_rule: StoppingRule | None
    """None for a direct method."""
    typical_passes: float
    """The usual cost of an automatic run, in passes, for cost estimates."""
    beam_specific_names: dict[str, str] = field(default_factory=dict)
    """Its name in summaries for the beams where that is not its own name in capitals."""
    is_regularized: bool = False
    """Whether it takes a regularizer, ray weights from counts, constraints and prior images."""
    uses_mirror_map: bool = False
    is_positive_only: bool = False
    needs_nonnegative_weights: bool = False
    """Whether it divides by sums of ray weights."""
    is_nonnegative_by_default: bool = True
    """Whether nonnegative="auto" constrains the image, unless the data is clearly signed."""
    is_row_action: Callable[[Recipe], bool] = lambda recipe: False
    """Return whether it steps one ray at a time under these settings."""

    @property
    def is_iterative(self) -> bool:
        return self.stopping_rule is not None
