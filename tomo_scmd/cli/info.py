"""`tomo-scmd info`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tomo_scmd.cli import console
from tomo_scmd.cli.options import add_setting_options, parse_setting_options
from tomo_scmd.recipe import LOAD_SETTINGS


@add_setting_options(LOAD_SETTINGS)
def run_info(
    file: Annotated[Path | None, typer.Argument(help="A scan, or a saved result.")] = None,
    **settings: Any,
) -> None:
    from tomo_scmd.reporting.summaries import describe_file, describe_machine

    console.print_labeled_lines(
        describe_file(file, **parse_setting_options(settings)) if file else describe_machine()
    )
