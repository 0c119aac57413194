"""The requested settings of a run, and the digest that identifies them in a later run."""

import functools
from dataclasses import dataclass
from typing import Any, Self

from tomo_scmd.io.filesystem.fingerprints import Fingerprint, compute_digest
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.solver_settings import CustomComponent
from tomo_scmd.reconstruction.resolution import select_custom_objects
from tomo_scmd.reconstruction.voxel_arrays import read_voxel_arrays

_WRITER_SETTINGS = ("format", "bits", "value_range")
_NON_IMAGE_SETTINGS = (*_WRITER_SETTINGS, "memory")


@dataclass(frozen=True)
class RunRequest:
    """The settings of a run, before any is estimated.

    Attributes:
        recipe: The settings as given, with a description in place of each custom object.
        custom_objects: The settings that a recipe cannot store, such as a regularizer instance.
        load_setting_names: The settings that `load` applies, which the solver does not receive.
    """

    recipe: Recipe
    custom_objects: dict[str, Any]
    load_setting_names: tuple[str, ...]

    @classmethod
    def from_settings(
        cls, settings: dict[str, Any], load_setting_names: tuple[str, ...] = ()
    ) -> Self:
        objects = select_custom_objects(settings)
        descriptions = {
            name: CustomComponent(description=type(value).__name__)
            for name, value in objects.items()
        }
        return cls(Recipe.from_values(**settings | descriptions), objects, load_setting_names)

    @property
    def image_settings(self) -> dict[str, Any]:
        """The explicit settings that affect the reconstructed image."""
        settings = self.recipe.get_explicit_settings() | self.custom_objects
        return {k: v for k, v in settings.items() if k not in _NON_IMAGE_SETTINGS}

    @property
    def solver_settings(self) -> dict[str, Any]:
        return {k: v for k, v in self.image_settings.items() if k not in self.load_setting_names}

    @property
    def writer_settings(self) -> dict[str, Any]:
        return {name: getattr(self.recipe, name) for name in _WRITER_SETTINGS}

    @functools.cached_property
    def voxel_arrays(self) -> dict[str, Any]:
        """The per-voxel settings of the whole volume, such as the mask and the prior image."""
        return read_voxel_arrays(self.image_settings)

    def get_identity(self, fingerprint: Fingerprint) -> dict[str, Any]:
        """Return everything that the image depends on, in JSON types. Its keys are stored."""
        settings = self.recipe.model_dump(
            mode="json", exclude_defaults=True, exclude=set(_NON_IMAGE_SETTINGS)
        )
        return {"the scan": list(fingerprint), **settings}

    def create_origin(self, fingerprint: Fingerprint) -> dict[str, Any]:
        """Return the digests for a result's `origin`. They reveal no file name."""
        request_digest = compute_digest(self._get_output_identity(fingerprint))
        return {"scan": fingerprint.content, "request": request_digest}

    def matches_origin(self, origin: dict[str, Any], fingerprint: Fingerprint) -> bool:
        """Return whether this request produced the result with `origin`, ignoring `device`."""
        identity = self._get_output_identity(fingerprint)
        identity.pop("device", None)
        devices: list[dict[str, str]] = [{}, {"device": "cpu"}, {"device": "cuda"}]
        return origin.get("request") in [compute_digest(identity | device) for device in devices]

    def _get_output_identity(self, fingerprint: Fingerprint) -> dict[str, Any]:
        quantization = self.recipe.model_dump(mode="json", include={"bits", "value_range"})
        return self.get_identity(fingerprint) | quantization
