"""`tomo-scmd watch`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tomo_scmd.cli.options import (
    RecipeOption,
    SchedulerOption,
    add_setting_options,
    parse_setting_options,
)
from tomo_scmd.recipe import Recipe


@add_setting_options(Recipe.model_fields)
def run_watch(
    directory: Annotated[Path, typer.Argument(help="The directory in which scans arrive.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The directory for the results and the summary.")
    ],
    recipe: RecipeOption = None,
    idle_seconds: Annotated[
        float, typer.Option(min=0, help="How long a scan's files must be unchanged.")
    ] = 10,
    timeout_seconds: Annotated[
        float,
        typer.Option(
            min=0, help="The same, if a scan's content does not show that it is complete."
        ),
    ] = 120,
    once: Annotated[
        bool, typer.Option("--once", help="Exit when no scan is pending, instead of waiting.")
    ] = False,
    scheduler: SchedulerOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace results whose scan or settings changed.")
    ] = False,
    **settings: Any,
) -> None:
    settings = parse_setting_options(settings)
    from tomo_scmd.batch.executors import open_executor
    from tomo_scmd.batch.runner import BatchRunner
    from tomo_scmd.batch.scan_job import RecipeDefaults
    from tomo_scmd.batch.watcher import Watcher
    from tomo_scmd.cli import console, watch_loop

    defaults = RecipeDefaults.from_file(recipe) if recipe else RecipeDefaults()
    with open_executor(scheduler, console.stderr.print) as executor:
        runner = BatchRunner(defaults, settings, executor, overwrite, has_generated_names=True)
        watcher = Watcher(
            directory, output, runner, idle_seconds, timeout_seconds, watch_loop.print_waiting
        )
        if not watch_loop.run_watcher(watcher, once):
            raise typer.Exit(1)
