"""A comparison on a simulated scan, defined by settings that serialize to a URL query."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, field_validator

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.evaluation.compare import compare
from tomo_scmd.evaluation.comparison import Comparison
from tomo_scmd.geometry import create_uniform_geometry
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.objective.registry import get_mirror_map, get_regularizer
from tomo_scmd.objective.regularizers import create_composite_step
from tomo_scmd.recipe.solver_settings import MirrorName, RegularizerName
from tomo_scmd.recipe.validated_model import Settings
from tomo_scmd.scan.model import Scan
from tomo_scmd.simulation.phantoms import phantom_names
from tomo_scmd.simulation.simulate import simulate
from tomo_scmd.web.export_content import (
    format_call,
    format_command,
    format_comparison_output,
    format_script,
)

Baseline = Literal["fbp", "sirt", "sart", "kaczmarz", "cgls", "mlem", "fista"]
Defect = Literal["rings", "beam_hardening", "metal", "jitter"]
Tab = Literal["metrics", "errors", "zoom", "profile", "sinogram", "convergence"]
MAX_NOISE_LEVELS = 8
COMPLETE_ARCS = {"parallel": 180, "fan": 360}
_FAN_ANGLE_DEG = 28


class Experiment(Settings):
    """The Compare page's settings. The field names are the URL's query keys.

    The field limits bound the memory use of a run, because the URL is untrusted input.
    """

    phantom: str = Field("shepp-logan", description=f"Use one of {', '.join(phantom_names())}.")
    size: Annotated[int, Field(ge=32, le=512)] = 128
    beam: Literal["parallel", "fan"] = "parallel"
    views: Annotated[int, Field(ge=4, le=720)] = 60
    arc: Annotated[int, Field(ge=20, le=360)] = Field(
        default_factory=lambda values: COMPLETE_ARCS[values.get("beam", "parallel")]
    )
    defects: tuple[Defect, ...] = ()
    model: Literal["gaussian", "poisson"] = "gaussian"
    noise: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(
        (0.03,),
        min_length=1,
        max_length=MAX_NOISE_LEVELS,
        description=f"Use up to {MAX_NOISE_LEVELS} numbers from 0 to 1.",
    )
    photons: tuple[Annotated[float, Field(ge=10, le=1e9)], ...] = Field(
        (3000.0,),
        min_length=1,
        max_length=MAX_NOISE_LEVELS,
        description=f"Use up to {MAX_NOISE_LEVELS} counts from 10 to 1e9.",
    )
    regularizer: RegularizerName | None = "adaptive"
    mirror: MirrorName = "euclidean"
    strength: Annotated[float, Field(ge=0, le=1000)] | Literal["auto"] = "auto"
    baselines: tuple[Baseline, ...] = ("fbp", "sirt", "cgls")
    tab: Tab = "metrics"
    upload: bool = False
    """Whether an uploaded image replaces the phantom. A link cannot carry the image itself."""

    @field_validator("noise", "photons", "baselines", "defects", mode="before")
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        """Convert comma-separated text or a sequence to a tuple without duplicates."""
        items = filter(None, value.replace(" ", "").split(",")) if isinstance(value, str) else value
        return tuple(dict.fromkeys(items or ()))

    @field_validator("phantom")
    @classmethod
    def _validate_phantom(cls, name: str) -> str:
        if name not in phantom_names():  # `simulate` would open any other string as a path.
            raise ValueError(name)
        return name

    def to_query(self) -> dict[str, str]:
        """Return the non-default settings as query strings, which the fields' validators parse."""
        defaults = dict(self.from_values(beam=self.beam)) | {"beam": "parallel"}
        changed_settings = {name: value for name, value in self if value != defaults[name]}
        return {
            name: ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
            for name, value in changed_settings.items()
        }

    @property
    def noise_parameter(self) -> str:
        """The keyword of `compare` that takes this noise model's levels."""
        return "noise" if self.model == "gaussian" else "photons"

    @property
    def noise_levels(self) -> tuple[float, ...]:
        return self.noise if self.model == "gaussian" else self.photons

    @property
    def is_arc_complete(self) -> bool:
        return self.arc >= 180 + _FAN_ANGLE_DEG * (self.beam == "fan")

    @property
    def method_titles(self) -> dict[str, str]:
        """The title of each entry of `compare`'s `methods`."""
        scmd = "scmd" if self.mirror == "euclidean" else f"scmd:mirror={self.mirror}"
        refined = {f"{scmd}:refine=true": "SCMD refined"} if self.regularizer else {}
        return {scmd: "SCMD", **refined, **{name: name.upper() for name in self.baselines}}

    @property
    def shared_settings(self) -> dict[str, Any]:
        """The arguments of `compare` for all methods. They define the one objective."""
        settings = {"regularizer": self.regularizer or "none", "strength": self.strength}
        # Left to itself, SCMD would choose another regularizer for another mirror map.
        defaults = {"strength": "auto", "regularizer": "adaptive" * (self.mirror == "euclidean")}
        changed = {name: value for name, value in settings.items() if value != defaults[name]}
        return changed | ({"defects": ",".join(self.defects)} if self.defects else {})

    @property
    def _source_distances(self) -> dict[str, Any]:
        """Distances for a 28° fan with a virtual detector at the axis; empty for parallel beam."""
        names = ("source_to_axis", "source_to_detector") if self.beam == "fan" else ()
        return dict.fromkeys(names, 2.0 * self.size)

    def simulate_scan(self, image_path: PathLike | None = None) -> Scan:
        """Simulate a noise-free scan.

        Args:
            image_path: An image file to use instead of the built-in phantom.

        Returns:
            A single-slice scan with its ground truth.

        Raises:
            InputError: If the image is not 2D after removing axes of length 1.
        """
        geometry = create_uniform_geometry(
            self.size, self.views, self.arc, **self._source_distances
        )
        if image_path is None:
            return simulate(self.phantom, geometry)
        from tomo_scmd.io.formats.images import read_object_image  # Slow to import.

        image = read_object_image(image_path).squeeze()
        if image.ndim != 2:
            raise InputError(
                f"The image must be 2D; got shape {image.shape}. Upload a single grayscale slice."
            )
        return simulate(image, geometry)

    def run_comparison(
        self, scan: Scan, noise_level: float, watch: Callable[[str, Array], object]
    ) -> Comparison:
        """Run all methods on `scan` at one `noise_level`. `watch` is passed to `compare`."""
        noise_settings: dict[str, Any] = {self.noise_parameter: noise_level}
        return compare(
            scan, list(self.method_titles), watch=watch, **noise_settings, **self.shared_settings
        )

    def generate_code(self, image_name: str | None = None) -> tuple[str, str]:
        """Return the shell command and the Python script that reproduce the comparison."""
        phantom, methods = image_name or self.phantom, list(self.method_titles)
        settings = {self.noise_parameter: sorted(self.noise_levels), **self.shared_settings}
        geometry_settings = {
            "size": self.size,
            "views": self.views,
            "arc": self.arc,
            **self._source_distances,
        }
        class_name = "FanBeam" if self.beam == "fan" else "ParallelBeam"
        angles = f"[k / {self.views} * {self.arc} for k in range({self.views})]"
        return format_command(
            "compare",
            phantom=phantom,
            **geometry_settings,
            methods=methods,
            **settings,
            output="comparison",
            overwrite=True,
        ), format_script(
            f"geometry = {format_call(class_name, angles, self.size, **self._source_distances)}",
            f"scan = {format_call('simulate', repr(phantom), 'geometry')}",
            f"comparison = {format_call('compare', 'scan', methods, **settings)}",
            *format_comparison_output("comparison"),
        )


@functools.cache
def list_regularizers(mirror: str) -> list[str]:
    """Return the regularizers that can be paired with this mirror map."""

    def is_supported(name: str) -> bool:
        try:
            create_composite_step(get_mirror_map(mirror), get_regularizer(name), 1.0, True)
        except InputError:
            return False
        return True

    names = get_args(RegularizerName)
    return [*(name for name in names if mirror == "euclidean" or is_supported(name)), "none"]
