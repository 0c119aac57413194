"""Options that several commands share, and those generated from the fields of `Recipe`."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from tomo_scmd.recipe import Recipe

_Command = Callable[..., None]

OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier output of the same kind.")
]
RecipeOption = Annotated[
    Path | None,
    typer.Option(help="A recipe file or a saved result, whose settings become the defaults."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="A Dask scheduler for the slabs; or gpus, for all local GPUs."
    ),
]


def add_setting_options(names: Iterable[str]) -> Callable[[_Command], _Command]:
    """Return a decorator that replaces a command's **settings with an option for each of `names`.

    Each value is passed as a string, or as None if the option is omitted. `Recipe` validates it.
    """

    def add_options(command: _Command) -> _Command:
        signature = inspect.signature(command)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters += map(_create_option, names)
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return add_options


def _create_option(name: str) -> inspect.Parameter:
    field, allowed = Recipe.model_fields[name], Recipe.describe_allowed_values(name)
    option = typer.Option(
        help=f"{field.description} Takes {allowed}." if allowed else field.description,
        metavar="VALUE",
        show_default=field.default is not None and str(field.default),
        rich_help_panel=Recipe.get_group(name),
    )
    annotation = Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def parse_setting_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Validate the options that were given, and return their parsed values."""
    given_values = {name: value for name, value in settings.items() if value is not None}
    recipe = Recipe.from_values(**given_values)
    return {name: getattr(recipe, name) for name in given_values}
