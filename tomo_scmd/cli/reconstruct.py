"""`tomo-scmd reconstruct`"""

from typing import Annotated, Any

import typer

from tomo_scmd.cli.options import (
    OverwriteOption,
    RecipeOption,
    SchedulerOption,
    add_setting_options,
    parse_setting_options,
)
from tomo_scmd.errors import InputError
from tomo_scmd.recipe import Recipe


@add_setting_options(Recipe.model_fields)
def run_reconstruct(
    inputs: Annotated[
        list[str], typer.Argument(help="Scans: files, directories or quoted glob patterns.")
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            help="A .tif, .h5, .zarr, .npy, .nii, .mrc, .raw, .dcm or .png; or a directory.",
        ),
    ],
    recipe: RecipeOption = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Only plot one slice, with diagnostic panels.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate the time, memory and disk space.")
    ] = False,
    report: Annotated[
        bool,
        typer.Option(
            "--report",
            help="Also assess each image, in NAME.report.html or the .html file named next.",
        ),
    ] = False,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
    **settings: Any,
) -> None:
    settings = parse_setting_options(settings)
    modes = {"--preview": preview, "--dry-run": dry_run, "--report": report}
    if len(given := [name for name, is_given in modes.items() if is_given]) > 1:
        raise InputError(f"{given[0]} and {given[1]} are mutually exclusive. Omit one.")
    from tomo_scmd.cli.batch_command import BatchCommand

    # Typer has no option with an optional value, so the report's name arrives among the inputs.
    report_names = [name for name in inputs if report and name.lower().endswith(".html")]
    inputs = [name for name in inputs if name not in report_names]
    command = BatchCommand(inputs, output, recipe, settings, overwrite)
    if report:
        command.request_reports(report_names)
    if preview:
        succeeded = command.write_previews()
    elif dry_run:
        succeeded = command.estimate_costs(scheduler)
    else:
        succeeded = command.reconstruct_scans(scheduler)
    if not succeeded:
        raise typer.Exit(1)
