"""`tomo-scmd demo`"""

from pathlib import Path
from typing import Annotated

import typer

from tomo_scmd.cli import console
from tomo_scmd.cli.options import OverwriteOption


def run_demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="A PNG or PDF file.")] = Path(
        "demo.png"
    ),
    overwrite: OverwriteOption = False,
) -> None:
    from tomo_scmd.evaluation.demo import write_demo_figure

    with console.show_progress_bar("Simulating and reconstructing"):
        captions = write_demo_figure(output, overwrite)
    console.stdout.print(*captions, f"Wrote {output}", sep="\n")
