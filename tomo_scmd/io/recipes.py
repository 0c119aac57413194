"""Recipe files: TOML, with one line for each setting."""

import tomli_w

from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import PathLike, translate_read_errors
from tomo_scmd.io.formats.toml_errors import make_encoding_error, parse_toml
from tomo_scmd.io.versions import require_known_version
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.migration import migrate_settings

FORMAT_VERSION = 2
MAX_RECIPE_CHARACTERS = 2**24
"""The angles, drift and shifts of 100,000 views take up to about 10 million characters."""


def serialize_recipe(recipe: Recipe) -> str:
    """Return the TOML text of the settings that differ from their defaults."""
    changed_settings = recipe.model_dump(mode="json", exclude_defaults=True, exclude_unset=True)
    values = {name: "none" if value is None else value for name, value in changed_settings.items()}
    # tomli-w writes each list element on its own line, and `drift` has one element per view.
    return "".join(
        f"{name} = {value}\n" if isinstance(value, list) else tomli_w.dumps({name: value})
        for name, value in {"format_version": FORMAT_VERSION, **values}.items()
    )


def read_recipe(path: PathLike) -> Recipe:
    """Parse a TOML recipe. Keys are case-insensitive, and "-" is equivalent to "_"."""
    with translate_read_errors(path, "a TOML recipe") as path:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_RECIPE_CHARACTERS + 1)  # A pipe has no size to check first.
        except UnicodeDecodeError as error:
            raise make_encoding_error(error) from None
        if len(text) > MAX_RECIPE_CHARACTERS:
            raise InputError(
                f"it exceeds the limit of {MAX_RECIPE_CHARACTERS:,} characters for a recipe. "
                "Check that recipe is the path of a TOML recipe or of a saved result."
            )
        document = parse_toml(text)
        values = {name.lower().replace("-", "_"): value for name, value in document.items()}
        if not document:
            raise InputError("it contains no settings. Save it again, or omit recipe.")
        if len(values) < len(document):
            raise InputError("a setting occurs twice, in different spellings. Remove one.")
        version = int(values.pop("format_version", FORMAT_VERSION))
        require_known_version(version, FORMAT_VERSION)
        return Recipe.from_values(**(migrate_settings(values) if version < 2 else values))
