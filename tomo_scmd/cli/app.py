"""`tomo-scmd app`"""

from pathlib import Path
from typing import Annotated

import typer


def run_app(
    data: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="A directory of scans that the app may read."
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option(file_okay=False, help="The directory for volumes that run to a file.")
    ] = Path("volumes"),
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8501, or the next free port.")
    ] = None,
) -> None:
    from tomo_scmd.web.server import run_server

    run_server(data, port, output)
