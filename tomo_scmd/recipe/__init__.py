"""All settings, each defined once with its default, limits and help text.

The API's keywords, the command-line options and the saved records all derive from `Recipe`. A run
resolves each "auto" setting to a value, so a result's recipe reproduces its image.
"""

from typing import Any, Self

from tomo_scmd.errors import InputError
from tomo_scmd.recipe.run_settings import RunSettings
from tomo_scmd.recipe.scan_settings import ScanSettings
from tomo_scmd.recipe.solver_settings import SolverSettings


class Recipe(RunSettings, SolverSettings, ScanSettings):
    """The immutable set of all settings, with one attribute each; see docs/settings.md.

    `Result.recipe` and `load_recipe` return one. Passed as the `recipe` argument of `load` or
    `reconstruct`, it supplies the defaults for the keyword settings.
    """

    case_sensitive_fields = (
        *ScanSettings.case_sensitive_fields,
        *SolverSettings.case_sensitive_fields,
    )

    def resolve(self, **values: object) -> Self:
        """Return a copy in which `values` replace "auto". Other settings are unchanged."""
        return self.model_copy(update={k: v for k, v in values.items() if self.is_auto(k)})

    def with_device(self, device: str) -> Self:
        """Return a copy that records `device` but does not request it when reused."""
        copy = self.model_copy(update={"device": device})
        copy.model_fields_set.discard("device")
        return copy

    def get_explicit_settings(self) -> dict[str, Any]:
        """Return the settings that were passed or resolved, omitting untouched defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def is_auto(self, name: str) -> bool:
        return bool(getattr(self, name) == "auto")

    @classmethod
    def get_group(cls, name: str) -> str:
        """Return the label of the group in which `--help` and the app show the setting `name`."""
        extra = cls.model_fields[name].json_schema_extra
        return str(extra["group"]) if isinstance(extra, dict) else ""


LOAD_SETTINGS = tuple(ScanSettings.model_fields)
# The settings that are fixed by loading; `center` and `air_offset` can still change afterward.
READING_SETTINGS = tuple(name for name in LOAD_SETTINGS if name not in ("center", "air_offset"))


def get_recipe_settings(recipe: object) -> dict[str, Any]:
    """Validate the argument `recipe`, a `Recipe` or None, and return its explicit settings."""
    if recipe is not None and not isinstance(recipe, Recipe):
        raise InputError(
            f"recipe must be a Recipe; got {type(recipe).__name__}. Pass result.recipe or "
            "load_recipe(path)."
        )
    return recipe.get_explicit_settings() if recipe else {}


def split_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `settings` into those of `load` and those of `reconstruct`."""
    load_settings = {name: value for name, value in settings.items() if name in LOAD_SETTINGS}
    return load_settings, {
        name: value for name, value in settings.items() if name not in load_settings
    }
